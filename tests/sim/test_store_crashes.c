/*
 * Random work on a few blocks of a small store, which therefore compacts all the time. After each
 * crash, every block must be as it was last acknowledged, or as the change under way would make it.
 */
#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "sim/model/store_rig.h"
#include "unit/runner.h"

enum { BLOCKS = 24, LENGTH_MAX = 150000 };

/* A block's state. Its copy may have any length from `least_length` to `info.length`. */
struct version {
	struct block_info info;
	uint64_t least_length;
	bool may_be_sealed, forgetting;
	struct attributes attributes;
	uint8_t bytes[LENGTH_MAX];
};

struct subject {
	struct trial *trial;
	struct block_key key;
	struct version *settled, *next; /* the same, unless a change is under way */
	struct version versions[2];
	bool busy, awaits_forgetting;
	struct store_writer *writer;
	enum store_barrier barrier;
	uint64_t barrier_length;
	uint64_t least_fence;
	struct block_info fed; /* as the change feed last told it */
	bool fed_unsynced;
};

struct trial {
	struct store_rig rig;
	struct random random;
	struct subject subjects[BLOCKS];
	uint32_t origin;
	uint64_t cursor, epoch, note, durable_note;
	bool note_in_flight;
	const char *violation;
};

static uint64_t below(struct trial *trial, uint64_t bound)
{
	return random_below(&trial->random, bound);
}

static void begin_change(struct subject *subject)
{
	subject->next = subject->versions + (subject->settled == subject->versions);
	memcpy(subject->next, subject->settled,
	       offsetof(struct version, bytes) + subject->settled->info.length);
	subject->busy = true;
}

static void remove_copy(struct version *version)
{
	version->info =
		(struct block_info){.fence = version->info.fence, .buried = version->info.buried};
	version->least_length = 0;
}

static void on_changed(void *context, const struct error *error)
{
	struct subject *subject = context;
	EXPECT(&subject->trial->rig.world, !error, "%s", error->text);
	subject->settled = subject->next;
	subject->settled->forgetting = false;
	subject->least_fence = subject->settled->info.fence;
	subject->busy = false;
}

static void await_sync(struct subject *subject)
{
	subject->busy = true;
	store_fence(subject->trial->rig.store, &subject->key, 0, on_changed, subject);
}

/* A copy that became visible stays with every byte; any other leaves only its fence. */
static void end_writer(struct subject *subject, bool overtake)
{
	struct store *store = subject->trial->rig.store;
	struct version *next = subject->next;
	bool visible = store_lookup(store, &subject->key).origin == next->info.origin;
	if (overtake)
		store_fence(store, &subject->key, next->info.fence = next->info.generation + 1,
			    NULL, NULL);
	store_write_close(subject->writer);
	subject->writer = NULL;
	if (!visible) {
		uint64_t fence = next->info.fence;
		begin_change(subject);
		subject->next->info.fence = fence;
	} else {
		EXPECT(&subject->trial->rig.world,
		       store_lookup(store, &subject->key).length == next->info.length,
		       "a closed copy lacks bytes");
	}
	await_sync(subject);
}

static void on_progress(void *context, const struct store_progress *progress)
{
	struct subject *subject = context;
	EXPECT(&subject->trial->rig.world, !progress->error.code, "%s", progress->error.text);
	subject->busy = false;
	if (subject->barrier == STORE_FLUSH)
		return;
	subject->settled = subject->next;
	subject->least_fence = subject->settled->info.fence;
	subject->settled->least_length = subject->barrier_length;
	if (subject->barrier == STORE_SEAL) {
		subject->settled->info.state = COPY_SEALED;
		store_write_close(subject->writer);
		subject->writer = NULL;
	}
}

static void append(struct subject *subject)
{
	struct trial *trial = subject->trial;
	struct version *next = subject->next;
	static const size_t scales[] = {8, 300, 9000, 70000};
	size_t length = 1 + below(trial, scales[below(trial, COUNT_OF(scales))]);
	length = MIN(length, LENGTH_MAX - next->info.length);
	struct slice data = slice_view(next->bytes + next->info.length, length);
	random_fill(&trial->random, data.data, length);
	struct span span = span_new(next->info.length, data);
	next->info.length += length;
	store_write_append(subject->writer, &span);
	span_release(&span);
}

static void go_on_writing(struct subject *subject)
{
	struct trial *trial = subject->trial;
	uint64_t choice = below(trial, 16);
	if (choice < 2) {
		end_writer(subject, choice);
		return;
	}
	for (uint64_t count = below(trial, 4); count > 0; count--)
		append(subject);
	if (choice < 7)
		return;
	subject->barrier = choice < 10 ? STORE_FLUSH : choice < 12 ? STORE_SYNC : STORE_SEAL;
	subject->barrier_length = subject->next->info.length;
	subject->next->may_be_sealed = subject->barrier == STORE_SEAL;
	subject->busy = true;
	store_write_barrier(subject->writer, subject->barrier, 1);
}

static void open_writer(struct subject *subject)
{
	struct trial *trial = subject->trial;
	const struct block_info *now = &subject->settled->info;
	struct store_write write =
		rig_write_of(subject->key, MAX(now->fence + below(trial, 2), now->buried + 1));
	write.origin = ++trial->origin;
	write.visibility = below(trial, 3);
	write.kept_length = below(trial, 2)   ? 0
			    : below(trial, 2) ? now->length
					      : below(trial, now->length + 1);
	write.attributes.length = below(trial, 2) ? below(trial, REPLICA_ATTRIBUTES_MAX + 1) : 0;
	random_fill(&trial->random, write.attributes.bytes, write.attributes.length);

	begin_change(subject);
	struct version *next = subject->next;
	next->info = (struct block_info){write.generation, now->buried,     COPY_UNSEALED,
					 write.generation, write.origin,    write.kept_length,
					 write.replicas,   .leaving = false};
	next->least_length = write.kept_length;
	next->may_be_sealed = subject->busy = false;
	next->attributes = write.attributes;
	struct error error;
	subject->writer = store_write_open(trial->rig.store, &write, on_progress, subject, &error);
	EXPECT(&trial->rig.world, subject->writer, "%s", error.text);
}

/* A crowded disk puts off forgetting a tombstone, and a sync does not wait for that. */
static void sync_once_forgotten(struct subject *subject)
{
	if (!subject->awaits_forgetting ||
	    store_lookup(subject->trial->rig.store, &subject->key).buried)
		return;
	subject->awaits_forgetting = false;
	await_sync(subject);
}

static void change(struct subject *subject)
{
	struct store *store = subject->trial->rig.store;
	uint64_t choice = below(subject->trial, 5);
	begin_change(subject);
	struct block_info *info = &subject->next->info;
	if (choice == 0) {
		store_fence(store, &subject->key, ++info->fence, on_changed, subject);
	} else if (choice == 1 && info->generation) {
		store_drop(store, &subject->key, info->generation, on_changed, subject);
		remove_copy(subject->next);
	} else if (choice == 2 && info->generation) {
		info->replicas.nodes[0]--;
		info->leaving = !info->leaving;
		store_relabel(store, &subject->key, &info->replicas, info->leaving, on_changed,
			      subject);
	} else if (choice == 3 && info->buried && info->fence <= info->buried) {
		store_forget_tombstone(store, &subject->key, info->buried);
		*info = (struct block_info){0};
		subject->least_fence = 0;
		subject->next->forgetting = subject->trial->rig.model.disks.count > 1;
		subject->fed_unsynced = true; /* the feed passes over it */
		subject->awaits_forgetting = true;
		sync_once_forgotten(subject);
	} else {
		info->buried = MAX(info->fence, info->buried + 1);
		remove_copy(subject->next);
		store_bury(store, &subject->key, info->buried, on_changed, subject);
	}
}

static void on_note(void *context, const struct error *error)
{
	struct trial *trial = context;
	EXPECT(&trial->rig.world, !error, "%s", error->text);
	trial->durable_note = trial->note;
	trial->note_in_flight = false;
}

static bool feed(void *context, const struct block_key *key, const struct block_info *info)
{
	struct trial *trial = context;
	if (block_is_managed(key))
		return true;
	struct subject *subject = &trial->subjects[key->id[REPLICA_ID_BYTES - 1]];
	subject->fed = *info;
	subject->fed_unsynced = subject->busy || subject->writer;
	return below(trial, 4);
}

static void act(struct trial *trial)
{
	struct subject *subject = &trial->subjects[below(trial, BLOCKS)];
	if (below(trial, 16) == 0)
		trial->cursor = store_changes(trial->rig.store, trial->cursor, feed, trial);
	if (below(trial, 64) == 0 && !trial->note_in_flight) {
		trial->note++;
		trial->note_in_flight = true;
		store_set_note(trial->rig.store, "count",
			       slice_view(&trial->note, sizeof trial->note), on_note, trial);
	}
	if (below(trial, 512) == 0)
		store_scrub_now(trial->rig.store);
	sync_once_forgotten(subject);
	if (subject->busy)
		return;
	if (subject->writer)
		go_on_writing(subject);
	else if (below(trial, 3))
		open_writer(subject);
	else
		change(subject);
}

/* Stops right after the disks' `completions`th answer, or at the end of the actions. */
static void work(struct trial *trial, uint64_t actions, uint64_t completions)
{
	struct store_rig *rig = &trial->rig;
	for (; actions > 0 && rig->completions < completions; actions--) {
		act(trial);
		rig_poll_soon(rig);
		uint64_t pause_ns = below(trial, 400) ? below(trial, 60 * MICROSECOND)
						      : below(trial, 2 * SECOND);
		uint64_t until_ns = rig->world.now_ns + pause_ns;
		while (rig->completions < completions && world_step(&rig->world, until_ns))
			;
		if (rig->completions < completions)
			rig->world.now_ns = until_ns;
	}
}

static bool fits(const struct block_info *found, const struct version *version)
{
	const struct block_info *info = &version->info;
	bool sealed = found->state == COPY_SEALED;
	bool partly_forgotten = version->forgetting && found->buried; /* on some disks only */
	if ((found->buried != info->buried && !partly_forgotten) || found->origin != info->origin)
		return false;
	return !info->generation ||
	       (found->generation == info->generation && found->length >= version->least_length &&
		found->length <= info->length && found->leaving == info->leaving &&
		!found->damaged && node_set_equal(&found->replicas, &info->replicas) &&
		(sealed ? version->may_be_sealed && found->length == info->length
			: info->state != COPY_SEALED));
}

static const char *check_contents(struct store_rig *rig, const struct subject *subject,
				  const struct block_info *found, const struct version *version)
{
	static uint8_t bytes[LENGTH_MAX];
	struct attributes attributes;
	uint64_t from = random_below(&rig->world.random, 2)
				? 0
				: random_below(&rig->world.random, found->length);
	if (rig_read(rig, &subject->key, found->generation, from,
		     slice_view(bytes, found->length - from)) ||
	    rig_read_attributes(rig, &subject->key, &attributes))
		return "a copy cannot be read";
	if (memcmp(bytes, version->bytes + from, found->length - from) != 0)
		return "a copy has other bytes";
	if (attributes.length != version->attributes.length ||
	    memcmp(attributes.bytes, version->attributes.bytes, attributes.length) != 0)
		return "a copy has other attributes";
	return NULL;
}

static void log_info(struct store_rig *rig, const struct subject *subject, const char *what,
		     const struct block_info *info)
{
	log_line(&rig->world.log, LOG_LEVEL_ERROR, (struct log_fields){.block = &subject->key},
		 "%s: fence %" PRIu64 ", buried %" PRIu64 ", generation %" PRIu64
		 ", origin %" PRIu32 ", length %" PRIu64 ", state %d",
		 what, info->fence, info->buried, info->generation, info->origin, info->length,
		 info->state);
}

static const char *check_subject(struct store_rig *rig, struct subject *subject)
{
	struct block_info found = store_lookup(rig->store, &subject->key);
	struct version *version = fits(&found, subject->next) ? subject->next : subject->settled;
	uint64_t most_fence = MAX(subject->settled->info.fence, subject->next->info.fence);
	if (!fits(&found, version)) {
		log_info(rig, subject, "found", &found);
		log_info(rig, subject, "acknowledged", &subject->settled->info);
		log_info(rig, subject, "asked", &subject->next->info);
		return "a block is neither as acknowledged nor as asked";
	}
	if (found.fence < subject->least_fence || found.fence > most_fence)
		return "a fence is wrong";
	const char *violation =
		found.generation ? check_contents(rig, subject, &found, version) : NULL;
	version->info = found;
	version->forgetting = false;
	subject->least_fence = found.fence;
	version->least_length = found.length;
	version->may_be_sealed = found.state == COPY_SEALED;
	subject->settled = subject->next = version;
	subject->busy = subject->awaits_forgetting = false;
	subject->writer = NULL;
	return violation;
}

static const char *check_feed_and_note(struct trial *trial)
{
	struct store *store = trial->rig.store;
	struct rig_answer synced = {0};
	store_fence(store, &trial->subjects->key, 0, rig_on_done, &synced);
	rig_await(&trial->rig, &synced);
	for (uint64_t last = UINT64_MAX; last != trial->cursor;)
		trial->cursor = store_changes(store, last = trial->cursor, feed, trial);
	for (const struct subject *subject = trial->subjects; subject < trial->subjects + BLOCKS;
	     subject++) {
		const struct block_info *info = &subject->settled->info, *fed = &subject->fed;
		if ((info->fence || info->buried) && !subject->fed_unsynced &&
		    (fed->buried != info->buried || fed->origin != info->origin ||
		     fed->fence != info->fence))
			return "the feed missed a change";
	}
	if (trial->durable_note && trial->epoch != store_epoch(store))
		return "a crash changed the epoch";
	trial->epoch = store_epoch(store);

	uint64_t note = 0;
	struct slice value = store_note(store, "count");
	if (value.length)
		memcpy(&note, value.data, sizeof note);
	if (note != trial->note && note != trial->durable_note)
		return "a note is lost";
	trial->note = trial->durable_note = note;
	trial->note_in_flight = false;
	return NULL;
}

static void crash_and_check(struct trial *trial, bool cut_power)
{
	struct store_rig *rig = &trial->rig;
	(cut_power ? store_rig_cut_power : store_rig_kill)(rig);
	while (below(trial, 4) == 0) { /* again, during the start */
		store_rig_boot(rig);
		store_rig_run(rig, below(trial, 20 * MILLISECOND));
		store_rig_cut_power(rig);
	}
	store_rig_start(rig);
	for (size_t i = 0; i < BLOCKS && !trial->violation; i++)
		trial->violation = check_subject(rig, &trial->subjects[i]);
	trial->violation = trial->violation ?: check_feed_and_note(trial);
}

static struct trial *new_trial(uint64_t seed, size_t disks, uint64_t disk_bytes)
{
	struct trial *trial = NEW(struct trial);
	store_rig_init(&trial->rig, seed, disks, DRIVE_SSD(disk_bytes));
	trial->random.state = ~seed;
	trial->epoch = store_epoch(trial->rig.store);
	for (uint32_t i = 0; i < BLOCKS; i++) {
		struct subject *subject = &trial->subjects[i];
		subject->trial = trial;
		subject->key = rig_key(i);
		subject->key.id[1] = i % 5 ? 0 : i;
		subject->key.pool[0] = (char)('a' + i % 3);
		subject->settled = subject->next = subject->versions;
	}
	return trial;
}

static void end_trial(struct trial *trial)
{
	EXPECT(&trial->rig.world, !trial->violation, "%s", trial->violation);
	EXPECT(&trial->rig.world, !trial->rig.damage_events && !trial->rig.disk_failures,
	       "a crash passed for damage");
	store_rig_free(&trial->rig);
	free(trial);
}

START_TEST(nothing_acknowledged_is_lost_over_repeated_crashes)
{
	struct trial *trial = new_trial(_i, 1 + _i % 3 / 2 * 2, _i % 7 ? 5 * MIB : 128 * MIB);
	trial->rig.model.drives[0]->short_write_chance = _i % 2 ? 0.3 : 0;
	for (int round = 0; round < 12 && !trial->violation; round++) {
		work(trial, 2000,
		     trial->rig.completions + 1 + below(trial, below(trial, 2) ? 30 : 800));
		crash_and_check(trial, below(trial, 4));
	}
	end_trial(trial);
}
END_TEST

/* Most of the disk is taken first, so that the stretch under test compacts from its start. */
static struct trial *crowded_trial(void)
{
	struct trial *trial = new_trial(1, 1, 5 * MIB);
	for (uint32_t i = 0; i < 100; i++)
		ck_assert(!rig_put(&trial->rig, rig_managed_key(i), 1, 30000));
	for (uint32_t i = 0; i < 100; i++)
		if (i % 3)
			store_drop(trial->rig.store, &(struct block_key[]){rig_managed_key(i)}[0],
				   1, NULL, NULL);
	return trial;
}

START_TEST(power_may_fail_at_every_write_and_sync_of_a_compaction)
{
	uint64_t compacted = 0;
	for (uint64_t boundary = 1; compacted < 6; boundary++) {
		struct trial *trial = crowded_trial();
		work(trial, UINT64_MAX, trial->rig.completions + boundary);
		compacted = store_rig_counter(&trial->rig, "compacted_segments");
		trial->rig.world.random.state += boundary;
		crash_and_check(trial, true);
		for (uint32_t i = 0; i < 100; i += 3)
			ck_assert(!rig_check(&trial->rig, rig_managed_key(i), 1, 30000));
		end_trial(trial);
	}
}
END_TEST

START_TEST(without_syncs_the_trial_fails)
{
	struct trial *trial = new_trial(_i, 1, 5 * MIB);
	trial->rig.model.drives[0]->ignores_syncs = true;
	for (int round = 0; round < 10 && !trial->violation; round++) {
		work(trial, 100, UINT64_MAX);
		crash_and_check(trial, true);
	}
	ck_assert_ptr_nonnull(trial->violation);
	store_rig_free(&trial->rig);
	free(trial);
}
END_TEST

void add_tests(TCase *tests)
{
	add_seeded_test(tests, nothing_acknowledged_is_lost_over_repeated_crashes, 30);
	tcase_add_test(tests, power_may_fail_at_every_write_and_sync_of_a_compaction);
	tcase_add_loop_test(tests, without_syncs_the_trial_fails, 1, 4);
}

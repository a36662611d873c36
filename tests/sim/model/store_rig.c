#include "sim/model/store_rig.h"

#include <inttypes.h>
#include <string.h>

#include "base/checksum.h"

#define PATIENCE_NS (600 * SECOND)
#define APPEND_BYTES UINT64_C(60000)

static void poll_store(struct happening *happening)
{
	struct store_rig *rig = CONTAINER_OF(happening, struct store_rig, poll);
	uint64_t now_ns = rig->world.now_ns;
	uint64_t wake_ns = store_poll(rig->store, now_ns, 1700000000 + now_ns / SECOND);
	if (wake_ns != NEVER && !rig->poll.happen)
		world_schedule(&rig->world, &rig->poll, MAX(wake_ns, now_ns + MICROSECOND),
			       poll_store);
}

void rig_poll_soon(struct store_rig *rig)
{
	world_schedule(&rig->world, &rig->poll, rig->world.now_ns, poll_store);
}

static void after_completion(void *context)
{
	struct store_rig *rig = context;
	rig->completions++;
	rig_poll_soon(rig);
}

static void on_ready(void *context, const struct error *error)
{
	struct store_rig *rig = context;
	rig->ready = true;
	rig->start_error = error ? *error : (struct error){0};
}

static void on_damaged(void *context, const struct block_key *key UNUSED)
{
	((struct store_rig *)context)->damage_events++;
}

static void on_disk_failed(void *context, const char *path UNUSED, const struct error *error UNUSED)
{
	((struct store_rig *)context)->disk_failures++;
}

void store_rig_boot(struct store_rig *rig)
{
	static const struct store_events events = {on_ready, on_damaged, on_disk_failed};
	rig->ready = false;
	rig->store = store_new(&rig->settings, &rig->model.disks, &rig->world.log, &events, rig,
			       random_next(&rig->world.random));
	rig_poll_soon(rig);
}

static void run_until(struct store_rig *rig, const bool *condition)
{
	uint64_t limit_ns = rig->world.now_ns + PATIENCE_NS;
	rig_poll_soon(rig);
	while (!*condition)
		EXPECT(&rig->world, world_step(&rig->world, limit_ns), "the store never answered");
}

void store_rig_start(struct store_rig *rig)
{
	store_rig_boot(rig);
	run_until(rig, &rig->ready);
}

void store_rig_init(struct store_rig *rig, uint64_t seed, size_t disks,
		    struct drive_profile profile)
{
	*rig = (struct store_rig){.settings.buffer_bytes = 16 * MIB};
	world_init(&rig->world, seed);
	disk_model_init(&rig->model, &rig->world);
	rig->model.after = after_completion;
	rig->model.context = rig;
	while (disks--)
		disk_model_add(&rig->model, profile);
	store_rig_start(rig);
}

void store_rig_kill(struct store_rig *rig)
{
	if (rig->store)
		store_free(rig->store);
	rig->store = NULL;
	world_cancel(&rig->world, &rig->poll);
}

void store_rig_cut_power(struct store_rig *rig)
{
	store_rig_kill(rig);
	disk_model_cut_power(&rig->model);
}

void store_rig_restart(struct store_rig *rig)
{
	store_rig_cut_power(rig);
	store_rig_start(rig);
}

void store_rig_free(struct store_rig *rig)
{
	store_rig_kill(rig);
	disk_model_free(&rig->model);
}

void store_rig_run(struct store_rig *rig, uint64_t duration_ns)
{
	rig_poll_soon(rig);
	world_run(&rig->world, duration_ns);
}

enum replica_code rig_await(struct store_rig *rig, struct rig_answer *answer)
{
	run_until(rig, &answer->done);
	answer->done = answer->error.code != REPLICA_OK;
	return answer->error.code;
}

void rig_on_done(void *context, const struct error *error)
{
	struct rig_answer *answer = context;
	answer->done = true;
	if (error)
		answer->error = *error;
}

void rig_on_progress(void *context, const struct store_progress *progress)
{
	((struct rig_answer *)context)->barrier = progress->barrier;
	rig_on_done(context, progress->error.code ? &progress->error : NULL);
}

struct block_key rig_key(uint32_t number)
{
	struct block_key key = rig_managed_key(number);
	key.id[0] = 0;
	return key;
}

struct block_key rig_managed_key(uint32_t number)
{
	struct block_key key = {.pool = "default"};
	block_id_mint(key.id, 7, number);
	return key;
}

struct store_write rig_write_of(struct block_key key, uint64_t generation)
{
	return (struct store_write){key, generation, .replicas = {3, {11, 22, 33}}};
}

void rig_pattern(const struct block_key *key, uint64_t generation, uint64_t offset,
		 struct slice into)
{
	struct random series = {crc32c(0, key, sizeof *key) + (generation << 32)};
	struct random random = {random_next(&series) + offset / 8 * 0x9e3779b97f4a7c15};
	size_t skipped = offset % 8, lead = skipped ? MIN(8 - skipped, into.length) : 0;
	if (lead) {
		uint8_t first[8];
		random_fill(&random, first, sizeof first);
		memcpy(into.data, first + skipped, lead);
	}
	random_fill(&random, into.data + lead, into.length - lead);
}

struct store_writer *rig_open(struct store_rig *rig, const struct store_write *write,
			      struct rig_answer *answer)
{
	*answer = (struct rig_answer){0};
	return store_write_open(rig->store, write, rig_on_progress, answer, &answer->error);
}

void rig_append(struct store_writer *writer, const struct store_write *write, uint64_t from,
		uint64_t to)
{
	for (uint64_t offset = from; offset < to; offset += APPEND_BYTES) {
		struct slice data = slice_new(MIN(APPEND_BYTES, to - offset));
		rig_pattern(&write->key, write->generation, offset, data);
		struct span span = span_new(offset, data);
		store_write_append(writer, &span);
		span_release(&span);
		slice_release(&data);
	}
}

enum replica_code rig_barrier(struct store_rig *rig, struct store_writer *writer,
			      enum store_barrier kind, struct rig_answer *answer)
{
	store_write_barrier(writer, kind, answer->barrier + 1);
	return rig_await(rig, answer);
}

enum replica_code rig_put(struct store_rig *rig, struct block_key key, uint64_t generation,
			  uint64_t length)
{
	struct store_write write = rig_write_of(key, generation);
	struct rig_answer answer;
	struct store_writer *writer = rig_open(rig, &write, &answer);
	if (!writer)
		return answer.error.code;
	rig_append(writer, &write, 0, length);
	rig_barrier(rig, writer, STORE_SEAL, &answer);
	store_write_close(writer);
	return answer.error.code;
}

enum replica_code rig_bury(struct store_rig *rig, struct block_key key, uint64_t generation)
{
	struct rig_answer answer = {0};
	store_bury(rig->store, &key, generation, rig_on_done, &answer);
	return rig_await(rig, &answer);
}

struct reading {
	struct rig_answer answer;
	struct span span;
	struct attributes *attributes;
};

static void on_read(void *context, const struct span *span, const struct error *error)
{
	struct reading *reading = context;
	if (!error)
		reading->span = span_hold(span);
	rig_on_done(&reading->answer, error);
}

enum replica_code rig_read(struct store_rig *rig, const struct block_key *key, uint64_t generation,
			   uint64_t offset, struct slice into)
{
	for (size_t done = 0; done < into.length;) {
		struct reading reading = {0};
		store_read(rig->store, key, generation, offset + done, into.length - done, on_read,
			   &reading);
		if (rig_await(rig, &reading.answer))
			return reading.answer.error.code;
		const struct span *span = &reading.span;
		EXPECT(&rig->world,
		       span->offset == offset + done && span->data.length &&
			       span->data.length <= into.length - done && span_is_intact(span),
		       "a malformed span");
		memcpy(into.data + done, span->data.data, span->data.length);
		done += span->data.length;
		span_release(&reading.span);
	}
	return REPLICA_OK;
}

static void on_attributes(void *context, const struct attributes *attributes,
			  const struct error *error)
{
	struct reading *reading = context;
	if (!error)
		*reading->attributes = *attributes;
	rig_on_done(&reading->answer, error);
}

enum replica_code rig_read_attributes(struct store_rig *rig, const struct block_key *key,
				      struct attributes *attributes)
{
	struct reading reading = {.attributes = attributes};
	store_read_attributes(rig->store, key, on_attributes, &reading);
	return rig_await(rig, &reading.answer);
}

enum replica_code rig_check(struct store_rig *rig, struct block_key key, uint64_t generation,
			    uint64_t length)
{
	struct block_info info = store_lookup(rig->store, &key);
	if (info.generation != generation)
		return REPLICA_NOT_FOUND;
	EXPECT(&rig->world, info.length == length, "%" PRIu64 " bytes instead of %" PRIu64,
	       info.length, length);
	struct slice found = slice_new(length), expected = slice_new(length);
	rig_pattern(&key, generation, 0, expected);
	enum replica_code code = rig_read(rig, &key, generation, 0, found);
	EXPECT(&rig->world, code || memcmp(found.data, expected.data, length) == 0,
	       "block %s has other bytes", block_id_text(key.id).text);
	slice_release(&found);
	slice_release(&expected);
	return code;
}

uint64_t store_rig_counter(const struct store_rig *rig, const char *name)
{
	struct counter_list list = store_counters(rig->store);
	for (size_t i = 0; i < list.count; i++)
		if (strcmp(list.counters[i].name, name) == 0)
			return list.counters[i].value;
	world_fail(&rig->world, __FILE__, __LINE__, "no counter is named %s", name);
}

uint64_t rig_find(struct store_rig *rig, struct block_key key, uint64_t generation, uint64_t offset)
{
	uint8_t wanted[32] = {0};
	rig_pattern(&key, generation, offset, slice_view(wanted, sizeof wanted));
	struct slice file = slice_new(drive_file_bytes(rig->model.drives[0]));
	drive_peek(rig->model.drives[0], 0, file.data, file.length);
	const uint8_t *found = memmem(file.data, file.length, wanted, sizeof wanted);
	EXPECT(&rig->world, found, "the bytes are not on the disk");
	uint64_t location = found - file.data;
	slice_release(&file);
	return location;
}

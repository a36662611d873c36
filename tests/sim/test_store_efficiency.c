/* What the store asks of a disk for a given load, counted on the model. */
#include <stdio.h>

#include "base/memory.h"
#include "sim/model/store_rig.h"
#include "unit/runner.h"

enum { DEPTH_MAX = 32, SPAN_BYTES = 61440 };

/* Closed loops of puts. With `kept` set, each put first deletes a random earlier block. */
struct load {
	struct store_rig rig;
	uint64_t turnaround_ns; /* the most that a stream takes to come back */
	uint64_t block_bytes, done_bytes, most_buffered_bytes;
	uint32_t next_number, *kept, kept_count, kept_max;
	struct span span;
	struct stream {
		struct happening pause;
		struct store_writer *writer;
		struct rig_answer answer;
		uint32_t number;
		uint64_t appended_bytes;
	} streams[DEPTH_MAX];
};

static void keep(struct load *load, uint32_t number)
{
	if (load->kept_count < load->kept_max) {
		load->kept[load->kept_count++] = number;
		return;
	}
	uint32_t *slot = &load->kept[random_below(&load->rig.world.random, load->kept_count)];
	struct block_key key = rig_managed_key(*slot);
	store_bury(load->rig.store, &key, 1, NULL, NULL);
	store_forget_tombstone(load->rig.store, &key, 1);
	*slot = number;
}

static void end_pause(struct happening *pause UNUSED)
{
}

static bool advance(struct load *load, struct stream *stream)
{
	if (stream->answer.done) {
		EXPECT(&load->rig.world, !stream->answer.error.code, "%s",
		       stream->answer.error.text);
		store_write_close(stream->writer);
		load->done_bytes += load->block_bytes;
		if (load->kept)
			keep(load, stream->number);
		stream->writer = NULL;
		stream->answer.done = false;
		struct world *world = &load->rig.world;
		if (load->turnaround_ns)
			world_schedule(world, &stream->pause,
				       world->now_ns +
					       random_below(&world->random, load->turnaround_ns),
				       end_pause);
	}
	if (stream->pause.happen)
		return false;
	if (!stream->writer) {
		struct store_write write =
			rig_write_of(rig_managed_key(stream->number = load->next_number++), 1);
		stream->writer = rig_open(&load->rig, &write, &stream->answer);
		EXPECT(&load->rig.world, stream->writer, "%s", stream->answer.error.text);
		stream->appended_bytes = 0;
	}
	if (stream->appended_bytes == load->block_bytes)
		return false;
	uint64_t buffered_bytes = store_load(load->rig.store).buffered_bytes;
	load->most_buffered_bytes = MAX(load->most_buffered_bytes, buffered_bytes);
	if (buffered_bytes >= load->rig.settings.buffer_bytes)
		return false;
	struct span span = span_range(&load->span, 0,
				      MIN(SPAN_BYTES, load->block_bytes - stream->appended_bytes));
	span.offset = stream->appended_bytes;
	store_write_append(stream->writer, &span);
	stream->appended_bytes = span_end(&span);
	span_release(&span);
	if (stream->appended_bytes == load->block_bytes)
		store_write_barrier(stream->writer, STORE_SEAL, 1);
	return true;
}

/* Returns the time that it took. */
static uint64_t run_load(struct load *load, size_t depth, uint64_t bytes)
{
	uint64_t start_ns = load->rig.world.now_ns;
	for (uint64_t end = load->done_bytes + bytes; load->done_bytes < end;) {
		bool advanced = false;
		for (size_t i = 0; i < depth; i++)
			advanced |= advance(load, &load->streams[i]);
		if (advanced)
			rig_poll_soon(&load->rig);
		else
			EXPECT(&load->rig.world, world_step(&load->rig.world, NEVER),
			       "the store is stuck");
	}
	return load->rig.world.now_ns - start_ns;
}

static struct load *new_load(struct drive_profile profile, uint64_t block_bytes)
{
	struct load *load = NEW(struct load);
	store_rig_init(&load->rig, 1, 1, profile);
	store_rig_run(&load->rig, SECOND);
	load->block_bytes = block_bytes;
	struct slice data = slice_new(SPAN_BYTES);
	random_fill(&load->rig.world.random, data.data, data.length);
	load->span = span_new(0, data);
	slice_release(&data);
	return load;
}

static void free_load(struct load *load)
{
	store_rig_free(&load->rig);
	span_release(&load->span);
	free(load->kept);
	free(load);
}

static void report(const char *what, double figure)
{
	if (getenv("SIM_LOG"))
		fprintf(stderr, "%s: %.2f\n", what, figure);
}

START_TEST(a_lone_small_write_is_one_request_and_waits_for_no_timer)
{
	struct load *load = new_load(DRIVE_SSD(GIB), 4 * KIB);
	const struct drive_profile *profile = &load->rig.model.drives[0]->profile;
	uint64_t completions = load->rig.completions;
	uint64_t took_ns = run_load(load, 1, 4 * KIB);
	ck_assert_uint_eq(load->rig.completions - completions, 1);
	ck_assert_uint_le(took_ns, profile->sync_ns + 2 * profile->latency_ns);
	free_load(load);
}
END_TEST

START_TEST(with_32_in_flight_a_sync_covers_many)
{
	struct load *load = new_load(_i ? DRIVE_HDD(GIB) : DRIVE_SSD(GIB), 4 * KIB);
	run_load(load, 32, 4 * KIB * 2000);
	ck_assert_uint_le(load->rig.model.drives[0]->syncs, 2000 / 8);
	free_load(load);
}
END_TEST

START_TEST(writers_that_take_turns_on_a_slow_disk_come_to_share_its_syncs)
{
	struct load *load = new_load(DRIVE_HDD(GIB), 4 * KIB);
	load->turnaround_ns = 500 * MICROSECOND;
	run_load(load, 16, 4 * KIB * 1600);
	report("writes per sync", 1600.0 / (double)load->rig.model.drives[0]->syncs);
	ck_assert_uint_le(load->rig.model.drives[0]->syncs, 1600 / 14);
	free_load(load);
}
END_TEST

START_TEST(three_streams_keep_a_disk_that_seeks_at_nine_tenths_of_its_rate)
{
	struct drive_profile profile = DRIVE_HDD(16 * GIB);
	struct load *load = new_load(profile, _i ? 4 * MIB : 32 * MIB);
	uint64_t took_ns = run_load(load, 3, 96 * MIB);
	double share = (double)store_load(load->rig.store).written_bytes * SECOND /
		       (double)took_ns / (double)profile.bytes_per_s;
	report("share of the disk's rate", share);
	ck_assert_double_ge(share, 0.9);
	ck_assert_uint_le(load->most_buffered_bytes, load->rig.settings.buffer_bytes + SPAN_BYTES);
	free_load(load);
}
END_TEST

START_TEST(ten_fills_of_a_disk_70_percent_full_are_written_few_times_over)
{
	uint64_t disk_bytes = _i ? 32 * MIB : 64 * MIB;
	struct load *load = new_load(DRIVE_SSD(disk_bytes), _i ? 4 * KIB : MIB);
	load->kept_max = (disk_bytes - disk_bytes / 20) * 7 / 10 / load->block_bytes;
	load->kept = must_resize(NULL, load->kept_max, sizeof *load->kept);
	run_load(load, _i ? 32 : 2, 10 * disk_bytes);
	double times = (double)load->rig.model.drives[0]->written_bytes / (double)load->done_bytes;
	report("bytes written per byte", times);
	ck_assert_double_le(times, _i ? 3.5 : 2.5);
	ck_assert_uint_eq(store_rig_counter(&load->rig, "full_retries"), 0);
	free_load(load);
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_test(tests, a_lone_small_write_is_one_request_and_waits_for_no_timer);
	tcase_add_loop_test(tests, with_32_in_flight_a_sync_covers_many, 0, 2);
	tcase_add_test(tests, writers_that_take_turns_on_a_slow_disk_come_to_share_its_syncs);
	tcase_add_loop_test(tests, three_streams_keep_a_disk_that_seeks_at_nine_tenths_of_its_rate,
			    0, 2);
	tcase_add_loop_test(tests, ten_fills_of_a_disk_70_percent_full_are_written_few_times_over,
			    0, 2);
}

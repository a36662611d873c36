/* Disks that fail, rot, fill up and come back. */
#include <string.h>

#include "sim/model/store_rig.h"
#include "unit/runner.h"

enum { BLOCKS = 40, LENGTH = 20000 };

static struct store_rig rig;

static void tear_down(void)
{
	store_rig_free(&rig);
}

/* Several segments of blocks, the first of them deleted. */
static struct drive *fill(uint64_t seed, size_t disks)
{
	store_rig_init(&rig, seed, disks, DRIVE_SSD(8 * MIB));
	for (uint32_t i = 0; i < BLOCKS; i++)
		ck_assert(!rig_put(&rig, rig_managed_key(i), 1, LENGTH));
	ck_assert(!rig_bury(&rig, rig_managed_key(0), 1));
	store_rig_run(&rig, 100 * MILLISECOND);
	return rig.model.drives[0];
}

static unsigned count_blocks(enum replica_code code)
{
	unsigned count = 0;
	for (uint32_t i = 1; i < BLOCKS; i++)
		count += rig_check(&rig, rig_managed_key(i), 1, LENGTH) == code;
	return count;
}

static void scrub(void)
{
	store_scrub_now(rig.store);
	store_rig_run(&rig, 5 * SECOND);
}

START_TEST(a_failed_sync_fails_the_disk_and_is_not_retried)
{
	struct drive *drive = fill(1, 1);
	uint64_t epoch = store_epoch(rig.store), syncs = drive->syncs;
	drive->fail_next_sync = true;
	ck_assert(rig_put(&rig, rig_key(1), 1, _i ? 300000 : 10) == REPLICA_DISK_FAILED);
	ck_assert(rig_bury(&rig, rig_key(2), 1) == REPLICA_DISK_FAILED);
	store_rig_run(&rig, 10 * SECOND);
	ck_assert(drive->syncs == syncs + 1 && rig.disk_failures == 1 &&
		  store_epoch(rig.store) != epoch);
	ck_assert_uint_eq(count_blocks(REPLICA_NOT_FOUND), BLOCKS - 1);
	store_rig_restart(&rig);
	ck_assert_uint_eq(count_blocks(REPLICA_OK), BLOCKS - 1);
}
END_TEST

START_TEST(a_write_is_acknowledged_only_after_a_sync_that_follows_its_last_byte)
{
	store_rig_init(&rig, _i, 1, DRIVE_SSD(64 * MIB));
	rig.model.drives[0]->short_write_chance = 0.7;
	rig.model.drives[0]->profile.latency_ns = 5 * MILLISECOND;
	for (uint32_t i = 0; i < 5; i++) {
		uint64_t length = random_below(&rig.world.random, 600000);
		ck_assert(!rig_put(&rig, rig_key(i), 1, length));
		store_rig_restart(&rig);
		ck_assert(!rig_check(&rig, rig_key(i), 1, length));
	}
}
END_TEST

/* Every sector's frames, tables and payloads get their turn. */
START_TEST(a_flipped_bit_anywhere_costs_one_block_at_most_and_deletes_nothing)
{
	static const unsigned places[] = {9, 70, 2000, SECTOR_BYTES - 80, SECTOR_BYTES - 30};
	uint64_t sectors = drive_file_bytes(fill(1, 1)) / SECTOR_BYTES;
	for (uint64_t sector = _i; sector < sectors; sector += 5) {
		store_rig_free(&rig);
		struct drive *drive = fill(1, 1);
		uint64_t epoch = store_epoch(rig.store);
		drive_flip(drive, sector * SECTOR_BYTES + places[sector / 5 % COUNT_OF(places)],
			   sector % 8);
		store_rig_restart(&rig);
		scrub();
		ck_assert_uint_le(rig.damage_events, 1);
		ck_assert_uint_eq(count_blocks(REPLICA_OK), BLOCKS - 1 - rig.damage_events);
		ck_assert_uint_eq(store_load(rig.store).block_count, BLOCKS - 1);
		ck_assert(store_load(rig.store).tombstone_count == 1 &&
			  store_epoch(rig.store) == epoch);
	}
}
END_TEST

START_TEST(a_damaged_copy_keeps_its_sound_bytes_through_compaction_and_is_mended_in_place)
{
	struct block_key key = rig_managed_key(5);
	struct drive *drive = fill(1, 1);
	drive_flip(drive, rig_find(&rig, key, 1, 13000), 3);
	for (uint32_t i = 1; i < BLOCKS; i++)
		ck_assert(i == 5 || !rig_bury(&rig, rig_managed_key(i), 1));
	store_rig_run(&rig, 5 * SECOND);
	ck_assert(store_rig_counter(&rig, "compacted_bytes") >= LENGTH && rig.damage_events == 1);
	store_rig_restart(&rig);
	ck_assert(store_lookup(rig.store, &key).damaged);
	uint8_t bytes[12288] = {0};
	ck_assert(!rig_read(&rig, &key, 1, 0, slice_view(bytes, sizeof bytes)));
	ck_assert(rig_check(&rig, key, 1, LENGTH) == REPLICA_DAMAGED);

	ck_assert(!rig_put(&rig, key, 1, LENGTH) && !rig_check(&rig, key, 1, LENGTH));
	ck_assert(!store_lookup(rig.store, &key).damaged);
}
END_TEST

START_TEST(an_unreadable_sector_damages_only_its_block)
{
	struct drive *drive = fill(1, 1);
	drive->bad_offset = rig_find(&rig, rig_managed_key(7), 1, 9000);
	drive->bad_bytes = 1;
	store_rig_restart(&rig);
	scrub();
	ck_assert(rig.damage_events == 1 && !rig.disk_failures);
	ck_assert_uint_eq(count_blocks(REPLICA_OK), BLOCKS - 2);
}
END_TEST

START_TEST(a_wiped_stretch_loses_only_what_it_held_and_changes_the_epoch)
{
	static const uint8_t zeros[40000];
	struct drive *drive = fill(1, 1);
	uint64_t epoch = store_epoch(rig.store);
	drive_poke(drive, rig_find(&rig, rig_managed_key(BLOCKS - 4), 1, 0) - 5000, zeros,
		   sizeof zeros);
	store_rig_restart(&rig);
	ck_assert_uint_ge(count_blocks(REPLICA_OK), BLOCKS - 4);
	ck_assert(!rig_check(&rig, rig_managed_key(BLOCKS - 1), 1, LENGTH));
	ck_assert(store_load(rig.store).tombstone_count == 1 && store_epoch(rig.store) != epoch);
}
END_TEST

START_TEST(steady_rot_never_yields_other_bytes)
{
	struct drive *drive = fill(_i, 1);
	for (uint32_t round = 0; round < 300; round++) {
		drive_rot(drive);
		struct block_key key =
			rig_managed_key(1 + random_below(&rig.world.random, BLOCKS - 1));
		ck_assert(!rig_put(&rig, key, 1, LENGTH));
		if (round % 50 == 49) {
			store_rig_restart(&rig);
			ck_assert_uint_eq(count_blocks(REPLICA_NOT_FOUND), 0);
		}
	}
	ck_assert_uint_eq(rig.disk_failures, 0);
}
END_TEST

START_TEST(a_block_that_holds_a_log_passes_for_no_record)
{
	struct drive *drive = fill(1, 1);
	struct slice log = slice_new(drive_file_bytes(drive));
	drive_peek(drive, 0, log.data, log.length);
	for (uint32_t i = 0; i < BLOCKS; i++)
		store_drop(rig.store, (struct block_key[]){rig_managed_key(i)}, 1, NULL, NULL);
	for (size_t shift = 0; shift < SECTOR_BYTES; shift += 97) {
		struct store_write write = rig_write_of(rig_key(1), 1 + shift);
		struct rig_answer answer;
		struct store_writer *writer = rig_open(&rig, &write, &answer);
		struct span span = span_new(0, slice_part(log, shift, 200000));
		store_write_append(writer, &span);
		span_release(&span);
		ck_assert(!rig_barrier(&rig, writer, STORE_SEAL, &answer));
		store_write_close(writer);
		store_rig_restart(&rig);
		ck_assert_uint_eq(store_load(rig.store).block_count, 1);
	}
	slice_release(&log);
}
END_TEST

START_TEST(a_segment_is_reused_under_a_serial_past_its_free_marks)
{
	struct drive *drive = fill(1, 1);
	store_rig_kill(&rig);
	struct stamp stamp = rig.model.disks.facts(&rig.model.disks, 0).stamp;
	struct frame mark = {FRAME_FREE, howmany(drive_file_bytes(drive), stamp.segment_bytes),
			     .bytes = SECTOR_BYTES, .serial = 100};
	for (; mark.offset < stamp.segment_bytes;
	     mark.offset += stamp.segment_bytes - SECTOR_BYTES) {
		uint8_t sector[SECTOR_BYTES] = {0};
		frame_encode(&mark, stamp.secret, sector);
		frame_encode(&mark, stamp.secret, sector + SECTOR_BYTES - FRAME_BYTES);
		drive_poke(drive, mark.segment * stamp.segment_bytes + mark.offset, sector,
			   sizeof sector);
	}
	store_rig_start(&rig);
	for (uint32_t i = 0; i < 20; i++) {
		ck_assert(!rig_put(&rig, rig_key(i), 1, LENGTH));
		store_rig_restart(&rig);
		ck_assert(!rig_check(&rig, rig_key(i), 1, LENGTH));
	}
}
END_TEST

static uint32_t put_until_full(uint32_t first, uint64_t length)
{
	enum replica_code code;
	while (!(code = rig_put(&rig, rig_managed_key(first), 1, length)))
		first++;
	ck_assert_int_eq(code, REPLICA_NO_SPACE);
	return first;
}

START_TEST(a_full_disk_refuses_writes_but_starts_reads_deletes_and_recovers)
{
	uint64_t length = _i ? 50000 : 1500;
	store_rig_init(&rig, 1, 1, DRIVE_SSD(5 * MIB));
	uint32_t count = put_until_full(0, length);
	ck_assert_uint_lt(store_load(rig.store).free_bytes, length);
	store_rig_restart(&rig);
	for (uint32_t i = 0; i < count; i++) {
		ck_assert(!rig_check(&rig, rig_managed_key(i), 1, length));
		ck_assert(i % 2 || !rig_bury(&rig, rig_managed_key(i), 1));
	}
	ck_assert_uint_ge(put_until_full(count + 1, length) - count, count * 2 / 5);
	ck_assert_uint_eq(store_rig_counter(&rig, "full_retries"), 0);
}
END_TEST

START_TEST(a_file_system_that_others_fill_is_not_a_failed_disk)
{
	struct drive *drive = fill(1, 1);
	drive->foreign_bytes = drive->profile.size_bytes;
	ck_assert(rig_put(&rig, rig_key(1), 1, 100000) == REPLICA_NO_SPACE);
	store_rig_restart(&rig);
	ck_assert_uint_eq(count_blocks(REPLICA_OK), BLOCKS - 1);
	drive->foreign_bytes = 0;
	store_rig_run(&rig, SECOND);
	ck_assert(!rig_put(&rig, rig_key(1), 2, 100000) && !rig.disk_failures);
}
END_TEST

static uint32_t fail_first_disk(void)
{
	fill(1, 2)->broken = true;
	for (uint32_t i = 0; !rig.disk_failures; i++)
		rig_put(&rig, rig_key(i), 1, 10);
	uint32_t lost = 1;
	while (!rig_check(&rig, rig_managed_key(lost), 1, LENGTH))
		lost++;
	return lost;
}

START_TEST(the_other_disks_go_on_and_a_returning_one_obeys_their_tombstones)
{
	uint32_t lost = fail_first_disk();
	ck_assert_uint_ge(count_blocks(REPLICA_OK), BLOCKS / 2 - 1);
	ck_assert(!rig_put(&rig, rig_key(9), 1, LENGTH) &&
		  !rig_bury(&rig, rig_managed_key(lost), 1));
	ck_assert(!rig_put(&rig, rig_managed_key(lost + 2), 1, LENGTH));
	rig.model.drives[0]->broken = false;
	store_rig_restart(&rig);
	ck_assert(rig_check(&rig, rig_managed_key(lost), 1, LENGTH) == REPLICA_NOT_FOUND);
	ck_assert_uint_eq(count_blocks(REPLICA_OK), BLOCKS - 2);
	ck_assert(!rig_bury(&rig, rig_managed_key(lost + 2), 1));
	ck_assert_uint_eq(count_blocks(REPLICA_OK), BLOCKS - 3);
}
END_TEST

START_TEST(a_disk_that_was_away_while_a_tombstone_was_forgotten_stays_out)
{
	struct block_key key = rig_managed_key(fail_first_disk());
	ck_assert(!rig_bury(&rig, key, 1));
	store_forget_tombstone(rig.store, &key, 1);
	store_rig_run(&rig, SECOND);
	rig.model.drives[0]->broken = false;
	store_rig_restart(&rig);
	ck_assert(store_load(rig.store).working_disks == 1 &&
		  !store_lookup(rig.store, &key).generation);
}
END_TEST

START_TEST(a_disk_that_hangs_is_taken_out_unless_it_is_the_last)
{
	fill(1, 2);
	struct rig_answer answer = {0};
	for (size_t i = 0; i < 2; i++)
		rig.model.drives[i]->stalled_until_ns = rig.world.now_ns + 300 * SECOND;
	store_set_note(rig.store, "both", slice_view("disks", 5), rig_on_done, &answer);
	store_rig_run(&rig, 50 * SECOND);
	ck_assert_uint_eq(rig.disk_failures, 0);
	store_rig_run(&rig, 20 * SECOND);
	ck_assert_uint_eq(rig.disk_failures, 1);
	ck_assert(!rig_put(&rig, rig_key(1), 1, LENGTH) && rig.disk_failures == 1);
}
END_TEST

START_TEST(a_scrub_comes_on_schedule_and_resumes_after_a_restart)
{
	store_rig_init(&rig, 1, 1, DRIVE_SSD(16 * MIB));
	rig.settings.scrub_period_ns = 3600 * SECOND;
	ck_assert(!rig_put(&rig, rig_key(1), 1, 8 * MIB));
	struct drive *drive = rig.model.drives[0];
	drive_flip(drive, rig_find(&rig, rig_key(1), 1, 8 * MIB - 100), 0);
	store_rig_run(&rig, 3590 * SECOND);
	drive->profile.bytes_per_s = 400000;
	store_rig_run(&rig, 25 * SECOND);
	ck_assert(store_rig_counter(&rig, "scrubbed_bytes") > 4 * MIB && !rig.damage_events);
	store_rig_restart(&rig);
	store_rig_run(&rig, 60 * SECOND);
	ck_assert(store_rig_counter(&rig, "scrubbed_bytes") < 4 * MIB && rig.damage_events == 1);
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, NULL, tear_down);
	tcase_add_loop_test(tests, a_failed_sync_fails_the_disk_and_is_not_retried, 0, 2);
	add_seeded_test(tests, a_write_is_acknowledged_only_after_a_sync_that_follows_its_last_byte,
			10);
	tcase_add_loop_test(
		tests, a_flipped_bit_anywhere_costs_one_block_at_most_and_deletes_nothing, 0, 5);
	tcase_add_test(
		tests,
		a_damaged_copy_keeps_its_sound_bytes_through_compaction_and_is_mended_in_place);
	tcase_add_test(tests, an_unreadable_sector_damages_only_its_block);
	tcase_add_test(tests, a_wiped_stretch_loses_only_what_it_held_and_changes_the_epoch);
	add_seeded_test(tests, steady_rot_never_yields_other_bytes, 5);
	tcase_add_test(tests, a_segment_is_reused_under_a_serial_past_its_free_marks);
	tcase_add_test(tests, a_block_that_holds_a_log_passes_for_no_record);
	tcase_add_loop_test(tests, a_full_disk_refuses_writes_but_starts_reads_deletes_and_recovers,
			    0, 2);
	tcase_add_test(tests, a_file_system_that_others_fill_is_not_a_failed_disk);
	tcase_add_test(tests, the_other_disks_go_on_and_a_returning_one_obeys_their_tombstones);
	tcase_add_test(tests, a_disk_that_was_away_while_a_tombstone_was_forgotten_stays_out);
	tcase_add_test(tests, a_disk_that_hangs_is_taken_out_unless_it_is_the_last);
	tcase_add_test(tests, a_scrub_comes_on_schedule_and_resumes_after_a_restart);
}

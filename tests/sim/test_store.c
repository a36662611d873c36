/* What the store promises to the layers above, on disks that behave. */
#include <string.h>

#include "base/memory.h"
#include "sim/model/store_rig.h"
#include "unit/runner.h"

static struct store_rig rig;

static void set_up(void)
{
	store_rig_init(&rig, 1, 1, DRIVE_SSD(64 * MIB));
}

static void tear_down(void)
{
	store_rig_free(&rig);
}

static struct block_info info_of(struct block_key key)
{
	return store_lookup(rig.store, &key);
}

START_TEST(blocks_of_any_length_come_back_after_a_power_cut)
{
	static const uint64_t lengths[] = {0, 1, 4095, 4096, 4097, 60000, 1 << 20, 9000001};
	for (uint32_t i = 0; i < COUNT_OF(lengths); i++)
		ck_assert(!rig_put(&rig, rig_managed_key(i), 1, lengths[i]));
	store_rig_restart(&rig);
	for (uint32_t i = 0; i < COUNT_OF(lengths); i++) {
		ck_assert(!rig_check(&rig, rig_managed_key(i), 1, lengths[i]));
		ck_assert(info_of(rig_managed_key(i)).state == COPY_SEALED);
	}
	ck_assert_uint_eq(store_load(rig.store).block_count, COUNT_OF(lengths));
}
END_TEST

START_TEST(an_open_block_is_read_up_to_its_flushed_length)
{
	struct store_write write = rig_write_of(rig_managed_key(1), 1);
	struct rig_answer answer;
	struct store_writer *writer = rig_open(&rig, &write, &answer);
	for (uint64_t length = 100; length <= 20000; length += 100) {
		rig_append(writer, &write, length - 100, length);
		ck_assert_uint_eq(info_of(write.key).length, length - 100);
		ck_assert(!rig_barrier(&rig, writer, STORE_FLUSH, &answer));
	}
	rig_append(writer, &write, 20000, 900000);
	store_rig_run(&rig, SECOND);
	ck_assert(info_of(write.key).state == COPY_OPEN);
	ck_assert(!rig_check(&rig, write.key, 1, 20000));
	ck_assert_uint_eq(store_pool_bytes(rig.store, "default"), 0);

	rig_append(writer, &write, 900000, 900007);
	store_write_close(writer);
	ck_assert(info_of(write.key).state == COPY_UNSEALED);
	ck_assert(!rig_check(&rig, write.key, 1, 900007));
	ck_assert_uint_eq(store_pool_bytes(rig.store, "default"), 900007);
}
END_TEST

START_TEST(a_block_that_was_never_flushed_leaves_nothing)
{
	struct store_write write = rig_write_of(rig_managed_key(1), 1);
	struct rig_answer answer;
	uint64_t used_bytes = store_load(rig.store).used_bytes;
	struct store_writer *writer = rig_open(&rig, &write, &answer);
	rig_append(writer, &write, 0, 3 * MIB);
	store_rig_run(&rig, SECOND);
	if (_i)
		store_rig_restart(&rig);
	else
		store_write_close(writer);
	struct block_info info = info_of(write.key);
	ck_assert(info.state == COPY_ABSENT && !info.fence);
	ck_assert_uint_eq(store_load(rig.store).used_bytes, used_bytes);
}
END_TEST

START_TEST(the_old_generation_is_read_until_its_replacement_is_synced)
{
	struct store_write write = rig_write_of(rig_key(1), 2);
	write.visibility = _i;
	ck_assert(!rig_put(&rig, write.key, 1, 500000));
	struct rig_answer answer;
	struct store_writer *writer = rig_open(&rig, &write, &answer);
	rig_append(writer, &write, 0, 300000);
	store_write_barrier(writer, STORE_SEAL, 1);
	for (rig_poll_soon(&rig); !answer.done; world_step(&rig.world, NEVER)) {
		struct block_info info = info_of(write.key);
		ck_assert(info.fence == 2 && info.generation == 1 && info.length == 500000);
	}
	store_write_close(writer);
	ck_assert(!rig_check(&rig, write.key, 2, 300000));
	uint8_t byte = 0;
	ck_assert(rig_read(&rig, &write.key, 1, 0, slice_view(&byte, 1)) == REPLICA_NOT_FOUND);
}
END_TEST

START_TEST(a_new_writer_fences_the_old_and_can_keep_its_bytes)
{
	struct store_write write = rig_write_of(rig_key(1), 4);
	write.visibility = STORE_VISIBLE_AT_ONCE;
	struct rig_answer old_answer, answer;
	struct store_writer *old = rig_open(&rig, &write, &old_answer);
	rig_append(old, &write, 0, 5000);
	write.kept_length = 5001;
	ck_assert(!rig_open(&rig, &write, &answer) && answer.error.code == REPLICA_INVALID);

	write.kept_length = 4500;
	struct store_writer *writer = rig_open(&rig, &write, &answer);
	ck_assert(rig_barrier(&rig, old, STORE_SEAL, &old_answer) == REPLICA_FENCED);
	store_write_close(old);
	rig_append(writer, &write, 4500, 9000);
	ck_assert(!rig_barrier(&rig, writer, STORE_SEAL, &answer));
	store_write_close(writer);
	store_rig_restart(&rig);
	ck_assert(!rig_check(&rig, write.key, 4, 9000));
	ck_assert(rig_put(&rig, write.key, 3, 10) == REPLICA_FENCED);
}
END_TEST

START_TEST(a_buried_generation_is_refused_and_a_dropped_one_is_not)
{
	struct block_key buried = rig_key(1), dropped = rig_key(2);
	ck_assert(!rig_put(&rig, buried, 3, 100) && !rig_put(&rig, dropped, 3, 100));
	store_drop(rig.store, &dropped, 3, NULL, NULL);
	ck_assert(!rig_bury(&rig, buried, 3));
	store_rig_restart(&rig);
	ck_assert_uint_eq(store_load(rig.store).block_count, 0);
	ck_assert(rig_put(&rig, buried, 3, 100) == REPLICA_DELETED);
	ck_assert(rig_put(&rig, dropped, 2, 100) == REPLICA_FENCED);
	ck_assert(!rig_put(&rig, buried, 4, 100) && !rig_put(&rig, dropped, 3, 100));
}
END_TEST

START_TEST(only_a_mend_of_the_present_copy_passes_the_fence)
{
	struct store_write write = rig_write_of(rig_key(1), 2);
	struct rig_answer answer;
	ck_assert(!rig_put(&rig, write.key, 2, 100));
	store_fence(rig.store, &write.key, 5, NULL, NULL);
	ck_assert(!rig_open(&rig, &write, &answer) && answer.error.code == REPLICA_FENCED);
	write.visibility = STORE_VISIBLE_WHEN_SYNCED;
	struct store_writer *writer = rig_open(&rig, &write, &answer);
	rig_append(writer, &write, 0, 100);
	ck_assert(!rig_barrier(&rig, writer, STORE_SEAL, &answer));
	store_write_close(writer);
	ck_assert_uint_eq(info_of(write.key).fence, 5);
	write.origin++;
	ck_assert(!rig_open(&rig, &write, &answer) && answer.error.code == REPLICA_FENCED);
}
END_TEST

struct page {
	struct block_key last;
	size_t count, limit;
};

static bool collect(void *context, const struct block_key *key,
		    const struct block_info *info UNUSED)
{
	struct page *page = context;
	ck_assert(block_key_compare(&page->last, key) < 0);
	page->last = *key;
	return ++page->count < page->limit;
}

START_TEST(pages_list_every_key_of_every_disk_once_and_in_order)
{
	disk_model_add(&rig.model, DRIVE_SSD(64 * MIB));
	store_rig_restart(&rig);
	for (uint32_t i = 0; i < 300; i++) {
		struct block_key key = rig_key(i);
		if (i % 2)
			random_fill(&rig.world.random, key.id, sizeof key.id);
		memset(key.pool, 'p', i % 3 * REPLICA_NAME_MAX / 2);
		ck_assert(!(i % 7 ? rig_put(&rig, key, 1, 10) : rig_bury(&rig, key, 1)));
	}
	struct page page = {0};
	while (page.count == page.limit) {
		page.limit += 7;
		store_list(rig.store, page.count ? &page.last : NULL, collect, &page);
	}
	ck_assert_uint_eq(page.count, 300);
}
END_TEST

START_TEST(the_feed_tells_only_what_changed_since_a_cursor_and_is_synced)
{
	for (uint32_t i = 0; i < 100; i++)
		ck_assert(!rig_put(&rig, rig_managed_key(i), 1, 10));
	struct page page = {.limit = SIZE_MAX};
	uint64_t cursor = store_changes(rig.store, 0, collect, &page),
		 epoch = store_epoch(rig.store);
	ck_assert_uint_eq(page.count, 100);
	ck_assert(!rig_bury(&rig, rig_managed_key(5), 1));
	struct block_key unsynced = rig_managed_key(6);
	store_bury(rig.store, &unsynced, 1, NULL, NULL);
	for (int start = 0; start < 2; start++, store_rig_restart(&rig)) {
		page = (struct page){.limit = SIZE_MAX};
		store_changes(rig.store, cursor, collect, &page);
		ck_assert(page.count == 1 && page.last.id[REPLICA_ID_BYTES - 1] == 5);
		ck_assert_uint_eq(store_epoch(rig.store), epoch);
	}
}
END_TEST

START_TEST(deleted_blocks_leave_no_space_taken_and_never_return)
{
	uint64_t used_bytes = store_load(rig.store).used_bytes;
	for (uint32_t i = 0; i < 200; i++)
		ck_assert(!rig_put(&rig, rig_managed_key(i), 1, 100000));
	for (uint32_t i = 0; i < 200; i++) {
		struct block_key key = rig_managed_key(i);
		store_bury(rig.store, &key, 1, NULL, NULL);
		store_forget_tombstone(rig.store, &key, 1);
	}
	store_rig_run(&rig, 10 * SECOND);
	ck_assert_uint_lt(drive_allocated_bytes(rig.model.drives[0]), MIB);
	ck_assert_uint_lt(store_load(rig.store).used_bytes, used_bytes + 200 * 100000 / 500);
	store_rig_restart(&rig);
	struct page page = {.limit = SIZE_MAX};
	store_list(rig.store, NULL, collect, &page);
	ck_assert_uint_eq(page.count, 0);
}
END_TEST

START_TEST(an_idle_store_asks_for_no_timer)
{
	ck_assert(!rig_put(&rig, rig_key(1), 1, 2 * MIB) && !rig_bury(&rig, rig_key(1), 1));
	store_rig_run(&rig, 5 * SECOND);
	ck_assert(!world_step(&rig.world, NEVER));
}
END_TEST

START_TEST(disks_fill_evenly_and_one_can_be_added)
{
	struct drive *added = disk_model_add(&rig.model, DRIVE_SSD(128 * MIB));
	store_reconfigure(rig.store, &rig.settings);
	store_rig_run(&rig, SECOND);
	for (uint32_t i = 0; i < 300; i++)
		ck_assert(!rig_put(&rig, rig_managed_key(i), 1, 100000));
	double ratio = (double)drive_allocated_bytes(added) /
		       (double)drive_allocated_bytes(rig.model.drives[0]);
	ck_assert_double_eq_tol(ratio, 2, 0.2);
	store_rig_restart(&rig);
	for (uint32_t i = 0; i < 300; i++)
		ck_assert(!rig_check(&rig, rig_managed_key(i), 1, 100000));
}
END_TEST

static void count_note(void *context, const char *name UNUSED, struct slice value UNUSED)
{
	++*(size_t *)context;
}

START_TEST(notes_survive_while_any_disk_does)
{
	store_set_note(rig.store, "a/1", slice_view("one", 3), NULL, NULL);
	store_set_note(rig.store, "a/2", slice_view("two", 3), NULL, NULL);
	store_set_note(rig.store, "b", slice_view("three", 5), NULL, NULL);
	disk_model_add(&rig.model, DRIVE_SSD(64 * MIB));
	store_reconfigure(rig.store, &rig.settings);
	store_rig_run(&rig, SECOND);
	struct rig_answer answer = {0};
	store_set_note(rig.store, "a/2", (struct slice){0}, rig_on_done, &answer);
	ck_assert(!rig_await(&rig, &answer));
	store_rig_cut_power(&rig);
	disk_model_replace(&rig.model, 0);
	store_rig_start(&rig);
	size_t count = 0;
	store_notes(rig.store, "a/", count_note, &count);
	ck_assert_uint_eq(count, 1);
	ck_assert_mem_eq(store_note(rig.store, "a/1").data, "one", 3);
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, set_up, tear_down);
	tcase_add_test(tests, blocks_of_any_length_come_back_after_a_power_cut);
	tcase_add_test(tests, an_open_block_is_read_up_to_its_flushed_length);
	tcase_add_loop_test(tests, a_block_that_was_never_flushed_leaves_nothing, 0, 2);
	tcase_add_loop_test(tests, the_old_generation_is_read_until_its_replacement_is_synced, 0,
			    3);
	tcase_add_test(tests, a_new_writer_fences_the_old_and_can_keep_its_bytes);
	tcase_add_test(tests, a_buried_generation_is_refused_and_a_dropped_one_is_not);
	tcase_add_test(tests, only_a_mend_of_the_present_copy_passes_the_fence);
	tcase_add_test(tests, pages_list_every_key_of_every_disk_once_and_in_order);
	tcase_add_test(tests, the_feed_tells_only_what_changed_since_a_cursor_and_is_synced);
	tcase_add_test(tests, deleted_blocks_leave_no_space_taken_and_never_return);
	tcase_add_test(tests, an_idle_store_asks_for_no_timer);
	tcase_add_test(tests, disks_fill_evenly_and_one_can_be_added);
	tcase_add_test(tests, notes_survive_while_any_disk_does);
}

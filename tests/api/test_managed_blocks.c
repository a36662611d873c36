#include <stdlib.h>

#include "api/support.h"
#include "base/random.h"

static const size_t sizes[] = {0, 1, 511, 4095, 4096, 4097, 65536, 65537, 262145, 5 * MIB + 3};

START_TEST(a_put_is_on_three_nodes_and_reads_back_from_all_four)
{
	struct replica_block block = put(managed(), sizes[_i]);
	ck_assert_uint_eq(result.length, sizes[_i]);
	ck_assert_int_eq(result.state, REPLICA_STATE_SEALED);
	ck_assert_uint_eq(result.copy_count, 3);
	for (size_t i = 0; i < 3; i++) {
		ck_assert_int_eq(result.copies[i].code, REPLICA_OK);
		ck_assert_uint_eq(result.copies[i].length, sizes[_i]);
	}
	struct replica *readers[] = {n1, n2, n3, n4};
	for (size_t i = 0; i < COUNT_OF(readers); i++)
		expect_bytes(readers[i], (struct replica_read){.block = block}, data, sizes[_i]);
}
END_TEST

START_TEST(a_stream_of_uneven_appends_knows_its_id_from_the_start)
{
	struct replica_writer *writer = open_writer(n1, managed());
	struct replica_block block = block_of(result.id);
	struct random random = {7};
	size_t length = 0;
	for (int i = 0; i < 400; i++) {
		size_t more = random_below(&random, UINT64_C(1) << random_below(&random, 18));
		EXPECT_OK(replica_append(writer, data + length, more, &result));
		length += more;
		ck_assert_uint_eq(result.length, length);
	}
	EXPECT_OK(replica_commit(writer, &result));
	ck_assert_mem_eq(&result.id, &block.id, sizeof block.id);
	EXPECT_CODE(replica_append(writer, data, 1, &result), REPLICA_INVALID);
	replica_writer_close(writer);
	expect_bytes(n4, (struct replica_read){.block = block}, data, length);
}
END_TEST

START_TEST(ranges_are_exact_and_cut_at_the_end)
{
	enum { LENGTH = 3 * MIB + 77 };
	struct replica_write request = managed();
	request.block.nodes = FIRST_THREE;
	struct replica_read read = {.block = put(request, LENGTH)};
	struct random random = {3};
	uint8_t *buffer = malloc(2 * MIB);
	for (int i = 0; i < 100; i++) {
		read.offset = i ? random_below(&random, LENGTH) : LENGTH;
		read.length = random_below(&random, UINT64_C(2) << random_below(&random, 21));
		EXPECT_OK(replica_read(i % 2 ? n1 : n4, &read, buffer, &result));
		ck_assert_uint_eq(result.read_bytes, MIN(read.length, LENGTH - read.offset));
		ck_assert_uint_eq(result.length, LENGTH);
		ck_assert(memcmp(buffer, data + read.offset, result.read_bytes) == 0);
	}
	read.offset = LENGTH + 1;
	EXPECT_CODE(replica_read(n1, &read, buffer, &result), REPLICA_INVALID);
	EXPECT_MENTION("past the end");
	read = (struct replica_read){read.block, .length = 1, .local = true};
	EXPECT_CODE(replica_read(n4, &read, buffer, &result), REPLICA_NOT_FOUND);
	free(buffer);
}
END_TEST

START_TEST(an_open_block_is_read_to_its_flushed_length_and_only_on_request)
{
	struct replica_writer *writer = open_writer(n1, managed());
	struct replica_read read = {block_of(result.id), .unsealed = true};
	EXPECT_OK(replica_append(writer, data, 5000, &result));
	EXPECT_OK(replica_flush(writer, &result));
	ck_assert_uint_eq(result.length, 5000);
	EXPECT_OK(replica_append(writer, data + 5000, 3000, &result));
	expect_bytes(n2, read, data, 5000);
	ck_assert_int_eq(result.state, REPLICA_STATE_OPEN);
	EXPECT_OK(replica_sync(writer, &result));
	expect_bytes(n4, read, data, 8000);
	EXPECT_CODE(replica_read(n2, &(struct replica_read){.block = read.block}, NULL, &result),
		    REPLICA_UNSEALED);

	replica_writer_close(writer);
	EVENTUALLY(!replica_stat(n2, &read.block, &result) &&
		   result.state == REPLICA_STATE_UNSEALED);
	expect_bytes(n3, read, data, 8000);
}
END_TEST

static size_t count_blocks(struct replica *replica, bool local, size_t page_entries)
{
	struct replica_entry entries[64];
	struct replica_id after, last = {{0}};
	struct replica_list request = {own_pool(), NULL, local};
	size_t count = 0;
	do {
		EXPECT_OK(replica_list(replica, &request, entries, page_entries, &result));
		ck_assert_uint_le(result.page.count, page_entries);
		for (size_t i = 0; i < result.page.count; i++, count++) {
			ck_assert_mem_gt(&entries[i].id, &last, sizeof last);
			last = entries[i].id;
		}
		after = result.page.next;
		request.after = &after;
	} while (result.page.more);
	return count;
}

START_TEST(a_write_that_is_aborted_or_never_flushed_leaves_nothing)
{
	struct replica_writer *aborted = open_writer(n1, managed());
	struct replica_block block = block_of(result.id);
	struct replica_writer *vanishing = open_writer(n1, managed());
	EXPECT_OK(replica_append(vanishing, data, MIB, &result));
	replica_writer_close(vanishing);
	EXPECT_OK(replica_append(aborted, data, MIB, &result));
	EXPECT_OK(replica_sync(aborted, &result));
	EXPECT_OK(replica_abort(aborted, &result));
	replica_writer_close(aborted);
	ck_assert_int_ne(replica_stat(n2, &block, &result), REPLICA_OK);
	ck_assert_uint_eq(count_blocks(n2, false, 64), 0);
}
END_TEST

START_TEST(stat_gives_the_attributes_and_each_copy)
{
	struct replica_write request = managed();
	request.attributes = data + 1;
	request.attributes_length = REPLICA_ATTRIBUTES_MAX;
	request.block.nodes = "n2,N3,n4";
	struct replica_block block = put(request, 1234);
	EXPECT_OK(replica_stat(n1, &block, &result));
	ck_assert_uint_eq(result.attributes_length, REPLICA_ATTRIBUTES_MAX);
	ck_assert_mem_eq(result.attributes, data + 1, REPLICA_ATTRIBUTES_MAX);
	ck_assert_uint_eq(result.copy_count, 3);
	ck_assert_uint_eq(copy_on("n3")->length, 1234);
	ck_assert_int_eq(copy_on("n4")->state, REPLICA_STATE_SEALED);

	request.attributes_length++;
	EXPECT_CODE(replica_put(n1, &request, data, 1, &result), REPLICA_LIMIT);
}
END_TEST

START_TEST(a_deleted_block_is_gone_and_pools_are_apart)
{
	struct replica_block block = put(managed(), 100), elsewhere = {.id = block.id};
	EXPECT_CODE(replica_stat(n1, &elsewhere, &result), REPLICA_NOT_FOUND);
	char id[REPLICA_ID_TEXT_BYTES];
	EXPECT_MENTION(replica_id_format(&block.id, id));
	EXPECT_OK(replica_delete(n4, &block, &result));
	enum replica_code code =
		replica_read(n4, &(struct replica_read){.block = block}, NULL, &result);
	ck_assert(code == REPLICA_DELETED || code == REPLICA_NOT_FOUND);
	EVENTUALLY(count_blocks(n1, false, 64) == 0);
}
END_TEST

START_TEST(pages_of_any_size_list_each_block_once_in_order)
{
	enum { BLOCKS = 70 };
	struct replica *nodes[] = {n1, n2, n3, n4};
	struct replica_write request = managed();
	for (int i = 0; i < BLOCKS; i++)
		EXPECT_OK(replica_put(nodes[i % 4], &request, data, 10, &result));
	size_t copies = 0, page_entries[] = {1, 7, 35, 64};
	for (size_t i = 0; i < 4; i++) {
		ck_assert_uint_eq(count_blocks(nodes[i], false, page_entries[i]), BLOCKS);
		copies += count_blocks(nodes[i], true, page_entries[i]);
	}
	ck_assert_uint_eq(copies, 3 * BLOCKS);
}
END_TEST

START_TEST(usage_names_the_node_and_counts_the_pool)
{
	struct replica_write request = managed();
	request.block.nodes = "n2";
	put(request, MIB);
	ck_assert_uint_eq(result.copy_count, 1);
	EXPECT_OK(replica_usage(n2, own_pool(), &result));
	ck_assert_str_eq(result.usage.node_name, "n2");
	ck_assert_str_eq(result.usage.cluster_name, "test");
	ck_assert_uint_ge(result.usage.pool_bytes, MIB);
	ck_assert_uint_ge(result.usage.node.used_bytes, MIB);
	ck_assert_uint_gt(result.usage.node.free_bytes, 0);
	ck_assert_uint_eq(result.usage.nodes, 4);
	EXPECT_OK(replica_usage(n1, own_pool(), &result));
	ck_assert_uint_eq(result.usage.pool_bytes, 0);
}
END_TEST

void add_tests(TCase *tests)
{
	use_cluster(tests);
	tcase_add_loop_test(tests, a_put_is_on_three_nodes_and_reads_back_from_all_four, 0,
			    COUNT_OF(sizes));
	tcase_add_test(tests, a_stream_of_uneven_appends_knows_its_id_from_the_start);
	tcase_add_test(tests, ranges_are_exact_and_cut_at_the_end);
	tcase_add_test(tests, an_open_block_is_read_to_its_flushed_length_and_only_on_request);
	tcase_add_test(tests, a_write_that_is_aborted_or_never_flushed_leaves_nothing);
	tcase_add_test(tests, stat_gives_the_attributes_and_each_copy);
	tcase_add_test(tests, a_deleted_block_is_gone_and_pools_are_apart);
	tcase_add_test(tests, pages_of_any_size_list_each_block_once_in_order);
	tcase_add_test(tests, usage_names_the_node_and_counts_the_pool);
}

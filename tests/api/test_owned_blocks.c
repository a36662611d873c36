#include "api/support.h"

static struct replica_write reopened(uint64_t generation, uint64_t length)
{
	struct replica_write request = owned(generation);
	request.reopen = true;
	request.reopen_length = length;
	return request;
}

START_TEST(a_higher_generation_replaces_and_a_lower_one_is_fenced)
{
	struct replica_write older = owned(4), newer = owned(6);
	struct replica_block block = put(owned(5), 9000);
	EXPECT_CODE(replica_put(n2, &older, data, 10, &result), REPLICA_FENCED);
	EXPECT_OK(replica_put(n4, &newer, data + 1, 300, &result));
	expect_on_first_three(block, data + 1, 300);
	ck_assert_uint_eq(result.generation, 6);
	block.generation = 7;
	EXPECT_CODE(replica_read(n1, &(struct replica_read){.block = block}, NULL, &result),
		    REPLICA_STALE);
}
END_TEST

static const size_t retry_sizes[] = {0, 100, 3 * MIB};

START_TEST(an_identical_retry_succeeds_and_any_other_conflicts)
{
	size_t length = retry_sizes[_i];
	struct replica_write request = owned(1);
	struct replica_block block = put(request, length);
	EXPECT_OK(replica_put(n2, &request, data, length, &result));
	EXPECT_CODE(replica_put(n1, &request, data, length + 1, &result), REPLICA_CONFLICT);
	if (length) {
		EXPECT_CODE(replica_put(n1, &request, data + 1, length, &result), REPLICA_CONFLICT);
		EXPECT_CODE(replica_put(n1, &request, data, length - 1, &result), REPLICA_CONFLICT);
	}
	expect_on_first_three(block, data, length);
}
END_TEST

START_TEST(a_retry_finishes_what_a_vanished_writer_began)
{
	struct replica_writer *writer = open_writer(n1, owned(1));
	EXPECT_OK(replica_append(writer, data, 70000, &result));
	EXPECT_OK(replica_sync(writer, &result));
	replica_writer_close(writer);
	expect_on_first_three(put(owned(1), 200000), data, 200000);
}
END_TEST

START_TEST(a_reopen_appends_at_the_end_and_keeps_the_attributes)
{
	struct replica_write first = owned(1);
	first.attributes = "mine";
	first.attributes_length = 4;
	struct replica_block block = put(first, 5001);
	struct replica_writer *writer = open_writer(n4, reopened(2, REPLICA_END));
	ck_assert_uint_eq(result.length, 5001);
	EXPECT_OK(replica_append(writer, data + 5001, MIB, &result));
	EXPECT_OK(replica_commit(writer, &result));
	replica_writer_close(writer);

	struct replica_write third = reopened(3, REPLICA_END);
	EXPECT_OK(replica_put(n2, &third, data + 5001 + MIB, 9, &result));
	expect_on_first_three(block, data, 5010 + MIB);
	EXPECT_OK(replica_stat(n1, &block, &result));
	ck_assert_uint_eq(result.attributes_length, 4);
	ck_assert_mem_eq(result.attributes, "mine", 4);
}
END_TEST

START_TEST(truncating_keeps_a_prefix_and_never_grows_a_block)
{
	struct replica_block block = put(owned(1), 100000), next = owned(2).block;
	EXPECT_OK(replica_truncate(n2, &next, 4097, &result));
	expect_on_first_three(block, data, 4097);
	next.generation++;
	EXPECT_CODE(replica_truncate(n2, &next, 4098, &result), REPLICA_INVALID);
	expect_on_first_three(block, data, 4097);
	next.generation++;
	EXPECT_OK(replica_truncate(n2, &next, 0, &result));
	expect_on_first_three(block, data, 0);
	next.id.bytes[9] = 1;
	EXPECT_CODE(replica_truncate(n2, &next, 0, &result), REPLICA_NOT_FOUND);
}
END_TEST

START_TEST(a_reopen_fences_the_old_writer)
{
	struct replica_writer *old = open_writer(n1, owned(1));
	EXPECT_OK(replica_append(old, data, 6000, &result));
	EXPECT_OK(replica_flush(old, &result));
	struct replica_block recovery = owned(2).block;
	EXPECT_OK(replica_truncate(n2, &recovery, REPLICA_END, &result));
	ck_assert_uint_eq(result.length, 6000);

	replica_append(old, data, 10, NULL);
	EXPECT_CODE(replica_commit(old, &result), REPLICA_FENCED);
	EXPECT_CODE(replica_flush(old, &result), REPLICA_FENCED);
	replica_writer_close(old);
	expect_on_first_three(recovery, data, 6000);
}
END_TEST

START_TEST(the_old_generation_is_read_until_the_new_one_has_synced)
{
	struct replica_block block = put(owned(1), 700);
	struct replica_writer *writer = open_writer(n1, owned(2));
	EXPECT_OK(replica_append(writer, data + 1, MIB, &result));
	expect_on_first_three(block, data, 700);
	EXPECT_OK(replica_commit(writer, &result));
	replica_writer_close(writer);
	expect_on_first_three(block, data + 1, MIB);
}
END_TEST

START_TEST(copy_and_drop_move_a_block)
{
	struct replica_block block = put(owned(3), 2 * MIB + 5);
	struct replica_read local = {block, .local = true};
	block.nodes = "n4";
	EXPECT_OK(replica_copy(n2, &block, &result));
	ck_assert_uint_eq(copy_on("n4")->generation, 3);
	expect_bytes(n4, local, data, 2 * MIB + 5);

	block.nodes = "n1,n2";
	EXPECT_OK(replica_drop(n3, &block, &result));
	EXPECT_CODE(replica_read(n1, &local, NULL, &result), REPLICA_NOT_FOUND);
	expect_bytes(n1, (struct replica_read){.block = local.block}, data, 2 * MIB + 5);
	block.nodes = "n1,n4";
	EXPECT_OK(replica_stat(n1, &block, &result));
	ck_assert_int_eq(copy_on("n1")->code, REPLICA_NOT_FOUND);
	ck_assert_int_eq(copy_on("n4")->code, REPLICA_OK);

	EXPECT_OK(replica_copy(n2, &block, &result)); /* a drop leaves no tombstone */
	expect_bytes(n1, local, data, 2 * MIB + 5);
}
END_TEST

START_TEST(a_delete_buries_a_generation_and_not_the_next)
{
	struct replica_write request = owned(2);
	struct replica_block block = put(request, 10);
	EXPECT_OK(replica_delete(n1, &request.block, &result));
	EXPECT_CODE(replica_put(n1, &request, data, 10, &result), REPLICA_DELETED);
	put(owned(3), 20);
	expect_on_first_three(block, data, 20);
}
END_TEST

START_TEST(a_managed_id_is_not_the_callers_to_write_or_move)
{
	struct replica_write request = owned(9);
	request.block.id = put(managed(), 10).id;
	EXPECT_CODE(replica_put(n1, &request, data, 1, &result), REPLICA_INVALID);
	EXPECT_CODE(replica_copy(n1, &request.block, &result), REPLICA_INVALID);
	EXPECT_CODE(replica_drop(n1, &request.block, &result), REPLICA_INVALID);
	expect_bytes(n1, (struct replica_read){.block = block_of(request.block.id)}, data, 10);
}
END_TEST

START_TEST(bad_node_lists_are_refused_by_name)
{
	static const struct {
		const char *nodes, *mention;
		enum replica_code code;
	} cases[] = {
		{"n1,n9", "n9", REPLICA_INVALID},
		{"n1,N1", "twice", REPLICA_INVALID},
		{"n1,,n2", "cannot name a node", REPLICA_INVALID},
		{"n1,\033[2J", "\\x1b", REPLICA_INVALID},
		{"a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q", "16", REPLICA_LIMIT},
	};
	struct replica_write request = owned(1);
	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		request.block.nodes = cases[i].nodes;
		EXPECT_CODE(replica_put(n1, &request, data, 1, &result), cases[i].code);
		EXPECT_MENTION(cases[i].mention);
	}
	struct replica_read hinted = {.block = put(owned(1), 10)};
	hinted.block.nodes = "retired,n2";
	expect_bytes(n4, hinted, data, 10);
}
END_TEST

void add_tests(TCase *tests)
{
	use_cluster(tests);
	tcase_add_loop_test(tests, an_identical_retry_succeeds_and_any_other_conflicts, 0,
			    COUNT_OF(retry_sizes));
	tcase_add_test(tests, a_higher_generation_replaces_and_a_lower_one_is_fenced);
	tcase_add_test(tests, a_retry_finishes_what_a_vanished_writer_began);
	tcase_add_test(tests, a_reopen_appends_at_the_end_and_keeps_the_attributes);
	tcase_add_test(tests, truncating_keeps_a_prefix_and_never_grows_a_block);
	tcase_add_test(tests, a_reopen_fences_the_old_writer);
	tcase_add_test(tests, the_old_generation_is_read_until_the_new_one_has_synced);
	tcase_add_test(tests, copy_and_drop_move_a_block);
	tcase_add_test(tests, a_delete_buries_a_generation_and_not_the_next);
	tcase_add_test(tests, a_managed_id_is_not_the_callers_to_write_or_move);
	tcase_add_test(tests, bad_node_lists_are_refused_by_name);
}

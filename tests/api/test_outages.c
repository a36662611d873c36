/* Events, and daemons that are absent, stopped or restarted. */
#include "api/support.h"

struct heard {
	unsigned counts[256];
	struct replica_event last[256];
};

static void hear(void *context, const struct replica_event *event)
{
	struct heard *heard = context;
	heard->counts[event->kind]++;
	heard->last[event->kind] = *event;
}

static void await_event(struct replica *replica, const struct heard *heard,
			enum replica_event_kind kind, unsigned count)
{
	while (heard->counts[kind] < count)
		replica_wait(replica, -1);
}

START_TEST(a_subscriber_hears_what_happens_to_its_pool)
{
	static struct heard heard;
	struct replica_subscription request = {.pool = own_pool()};
	put(owned(1), 1);
	EXPECT_OK(replica_subscribe(n2, &request, hear, &heard, &result));
	struct replica_write elsewhere = {.block.nodes = FIRST_THREE};
	put(elsewhere, 5);
	struct replica_block block = put(owned(2), 777);
	await_event(n2, &heard, REPLICA_EVENT_STORED, 1);
	const struct replica_event *stored = &heard.last[REPLICA_EVENT_STORED];
	ck_assert_mem_eq(&stored->id, &block.id, sizeof block.id);
	ck_assert(stored->generation == 2 && stored->length == 777);
	ck_assert_str_eq(stored->pool, own_pool());

	block.nodes = "n2";
	EXPECT_OK(replica_drop(n1, &block, &result));
	await_event(n2, &heard, REPLICA_EVENT_DROPPED, 1);
	EXPECT_OK(replica_copy(n1, &block, &result));
	EXPECT_OK(replica_delete(n1, &block, &result));
	await_event(n2, &heard, REPLICA_EVENT_DELETED, 1);
	ck_assert_uint_eq(heard.counts[REPLICA_EVENT_STORED], 2);

	EXPECT_OK(replica_subscribe(n2, NULL, NULL, NULL, &result));
	put(owned(3), 1);
	EXPECT_OK(replica_usage(n2, NULL, &result));
	ck_assert_uint_eq(heard.counts[REPLICA_EVENT_STORED], 2);

	request.history = true;
	replica_subscribe_async(n2, &request, hear, NULL, &heard);
	await_event(n2, &heard, REPLICA_EVENT_STORED, 2 + 4);
	ck_assert_uint_eq(heard.counts[REPLICA_EVENT_MISSED], 0);
}
END_TEST

START_TEST(an_absent_daemon_is_named)
{
	struct replica *replica = replica_open("/nonexistent/replicad.sock");
	struct replica_write request = managed();
	EXPECT_CODE(replica_put(replica, &request, data, 1, &result), REPLICA_NO_DAEMON);
	EXPECT_MENTION("/nonexistent/replicad.sock");
	ck_assert_ptr_null(replica_writer_open(replica, &request, &result));
	EXPECT_CODE(replica_usage(replica, NULL, &result), REPLICA_NO_DAEMON);
	replica_close(replica);
}
END_TEST

START_TEST(calls_to_a_stopped_daemon_time_out_and_the_handle_goes_on)
{
	struct replica_write request = managed();
	struct replica_block block = put(request, 10);
	order("pause", 1);
	replica_set_timeout(n1, 20);
	EXPECT_CODE(replica_stat(n1, &block, &result), REPLICA_TIMEOUT);
	for (int i = 0; i < 12; i++) /* until the socket is full, in the middle of a message */
		EXPECT_CODE(replica_put(n1, &request, data, MIB, &result), REPLICA_TIMEOUT);
	order("resume", 1);
	order("await", 0);
	replica_set_timeout(n1, 0);
	expect_bytes(n1, (struct replica_read){.block = put(request, MIB)}, data, MIB);
}
END_TEST

START_TEST(a_write_that_fails_between_calls_still_names_the_node)
{
	struct replica_write request = managed();
	request.block.nodes = "n1,n2";
	struct replica_writer *writer = open_writer(n1, request);
	struct replica_block block = put(request, 1);
	order("kill", 2);
	EVENTUALLY(!replica_stat(n1, &block, &result) && copy_on("n2")->code);
	EXPECT_OK(replica_usage(n1, NULL, &result));
	EXPECT_CODE(replica_flush(writer, &result), REPLICA_UNREACHABLE);
	ck_assert_int_eq(copy_on("n1")->code, REPLICA_CANCELLED);
	ck_assert_int_eq(copy_on("n2")->code, REPLICA_UNREACHABLE);
	replica_writer_close(writer);
	order("start", 2);
	order("await", 0);
}
END_TEST

START_TEST(a_handle_and_its_subscription_outlive_the_daemon)
{
	static struct heard heard, neighbour;
	struct replica_subscription request = {.pool = own_pool()};
	EXPECT_OK(replica_subscribe(n3, &request, hear, &heard, &result));
	EXPECT_OK(replica_subscribe(n2, &request, hear, &neighbour, &result));
	struct replica *idle = replica_open(socket_of(3));
	struct replica_write other = owned(1);
	other.block.id.bytes[9] = 1;
	struct replica_writer *writer = open_writer(idle, other);
	EXPECT_OK(replica_append(writer, data, 5000, &result));
	EXPECT_OK(replica_sync(writer, &result));

	order("kill", 3);
	await_event(n2, &neighbour, REPLICA_EVENT_NODE_DOWN, 1);
	struct replica_block block = put(owned(1), 10);
	ck_assert_int_eq(copy_on("n2")->code, REPLICA_OK);
	ck_assert_int_eq(copy_on("n3")->code, REPLICA_UNREACHABLE);
	struct replica_write doomed = owned(2);
	doomed.block.nodes = "n1,n3";
	EXPECT_CODE(replica_put(n1, &doomed, data, 1, &result), REPLICA_UNREACHABLE);
	EXPECT_MENTION("n3");
	ck_assert_int_eq(copy_on("n3")->code, REPLICA_UNREACHABLE);
	EXPECT_CODE(replica_usage(n3, NULL, &result), REPLICA_NO_DAEMON);
	order("start", 3);

	expect_bytes(idle, (struct replica_read){.block = block}, data, 10);
	EXPECT_CODE(replica_commit(writer, &result), REPLICA_NO_DAEMON);
	replica_close(idle);
	expect_bytes(n3, (struct replica_read){other.block, .local = true, .unsealed = true}, data,
		     5000);
	await_event(n3, &heard, REPLICA_EVENT_MISSED, 1);
	put(owned(3), 33);
	while (heard.last[REPLICA_EVENT_STORED].generation != 3)
		replica_wait(n3, -1);
}
END_TEST

void add_tests(TCase *tests)
{
	use_cluster(tests);
	tcase_add_test(tests, a_subscriber_hears_what_happens_to_its_pool);
	tcase_add_test(tests, an_absent_daemon_is_named);
	tcase_add_test(tests, calls_to_a_stopped_daemon_time_out_and_the_handle_goes_on);
	tcase_add_test(tests, a_write_that_fails_between_calls_still_names_the_node);
	tcase_add_test(tests, a_handle_and_its_subscription_outlive_the_daemon);
}

/* The asynchronous form, bad arguments, and the handle itself. */
#include <poll.h>
#include <stdlib.h>

#include "api/support.h"
#include "base/memory.h"

static void count_success(void *context, const struct replica_result *ended)
{
	if (ended->code)
		ck_abort_msg("%s", ended->message);
	++*(unsigned *)context;
}

/* As a server's own loop would: it sleeps without limit, so a lost wake-up hangs. */
static void poll_until(struct replica *replica, const unsigned *count, unsigned wanted)
{
	struct pollfd watched = {replica_fd(replica), POLLIN, 0};
	while (*count < wanted && poll(&watched, 1, -1) == 1)
		replica_process(replica);
	ck_assert_uint_eq(*count, wanted);
}

START_TEST(a_writers_calls_need_not_wait_and_end_in_order)
{
	struct ending endings[7] = {0};
	struct replica_write request = managed();
	struct replica_writer *writer =
		replica_writer_open_async(n1, &request, note_ending, endings);
	replica_append_async(writer, data, 100, note_ending, &endings[1]);
	replica_flush_async(writer, note_ending, &endings[2]);
	replica_append_async(writer, data + 100, 3 * MIB, note_ending, &endings[3]);
	replica_sync_async(writer, note_ending, &endings[4]);
	replica_append_async(writer, NULL, 0, note_ending, &endings[5]);
	replica_commit_async(writer, note_ending, &endings[6]);
	ck_assert_uint_eq(endings[0].count, 0);
	poll_until(n1, &endings[6].count, 1);
	for (size_t i = 0; i < COUNT_OF(endings); i++) {
		ck_assert_msg(!endings[i].result.code, "%s", endings[i].result.message);
		ck_assert_uint_eq(endings[i].order, endings[0].order + i);
		ck_assert_uint_eq(endings[i].result.length, i == 0  ? 0
							    : i < 3 ? 100
								    : 100 + 3 * MIB);
	}
	replica_writer_close(writer);
	expect_bytes(n1, (struct replica_read){.block = block_of(endings[0].result.id)}, data,
		     100 + 3 * MIB);
}
END_TEST

START_TEST(hundreds_of_open_blocks_share_one_handle)
{
	enum { WRITERS = 300, ROUNDS = 4, BYTES = 9000 };
	struct replica_writer *writers[WRITERS];
	struct replica_write request = owned(1);
	unsigned ended = 0;
	for (int i = 0; i < WRITERS; i++) {
		memcpy(request.block.id.bytes + 8, &i, sizeof i);
		writers[i] = replica_writer_open_async(n1, &request, NULL, NULL);
	}
	for (int i = 0; i < WRITERS * ROUNDS; i++) {
		replica_append_async(writers[i % WRITERS], data + i % WRITERS + i / WRITERS * BYTES,
				     BYTES, NULL, NULL);
		replica_flush_async(writers[i % WRITERS], count_success, &ended);
	}
	for (int i = 0; i < WRITERS; i++)
		replica_commit_async(writers[i], count_success, &ended);
	poll_until(n1, &ended, WRITERS * (ROUNDS + 1));
	expect_on_first_three(request.block, data + WRITERS - 1, ROUNDS * BYTES);
}
END_TEST

START_TEST(more_calls_than_the_daemon_takes_at_once_wait_their_turn)
{
	struct replica_block block = put(managed(), 1);
	struct replica_writer *writer = open_writer(n1, managed());
	struct replica_block streamed = block_of(result.id);
	unsigned ended = 0;
	replica_cork(n1);
	for (int i = 0; i < 6000; i++) {
		replica_stat_async(n1, &block, count_success, &ended);
		replica_append_async(writer, data + i, 1, count_success, &ended);
	}
	for (int i = 0; i < 200; i++) {
		replica_admin_async(n1, "status", NULL, count_success, &ended);
		replica_sync_async(writer, count_success, &ended);
	}
	replica_uncork(n1);
	poll_until(n1, &ended, 12400);
	expect_bytes(n1, (struct replica_read){streamed, .unsealed = true}, data, 6000);
}
END_TEST

START_TEST(a_small_write_overtakes_a_large_one)
{
	struct ending large = {0}, small = {0};
	struct replica_write request = managed();
	replica_put_async(n1, &request, data, DATA_BYTES, note_ending, &large);
	replica_put_async(n1, &request, data, 4096, note_ending, &small);
	await_ending(n1, &large);
	ck_assert(!large.result.code && !small.result.code);
	ck_assert(small.count && small.order < large.order);
}
END_TEST

START_TEST(every_call_has_an_asynchronous_form)
{
	struct replica_block block = put(owned(1), 50), next = owned(2).block;
	struct replica_entry entry;
	uint8_t buffer[20];
	unsigned ended = 0;
	replica_truncate_async(n1, &next, 20, count_success, &ended);
	poll_until(n1, &ended, 1);
	block.nodes = "n4";
	replica_copy_async(n1, &block, count_success, &ended);
	replica_usage_async(n1, NULL, count_success, &ended);
	replica_list_async(n1, &(struct replica_list){.pool = own_pool()}, &entry, 1, count_success,
			   &ended);
	replica_read_async(n1, &(struct replica_read){block, .length = 20}, buffer, count_success,
			   &ended);
	poll_until(n1, &ended, 5);
	ck_assert(entry.length == 20 && entry.generation == 2 && entry.copies >= 3);
	ck_assert_mem_eq(buffer, data, 20);
	replica_drop_async(n1, &block, count_success, &ended);
	replica_abort_async(open_writer(n1, managed()), count_success, &ended);
	replica_delete_async(n1, &next, count_success, &ended);
	poll_until(n1, &ended, 8);
}
END_TEST

struct drain {
	uint64_t bytes;
	enum replica_flow flow;
	struct ending ending;
};

static enum replica_flow take(void *context, const struct replica_result *block, const void *bytes,
			      size_t length)
{
	struct drain *drain = context;
	ck_assert(block->read_bytes == drain->bytes && !memcmp(bytes, data + drain->bytes, length));
	drain->bytes += length;
	return drain->flow;
}

static void drained(void *context, const struct replica_result *ended)
{
	note_ending(&((struct drain *)context)->ending, ended);
}

START_TEST(a_paused_read_gets_one_window_and_holds_up_nothing)
{
	struct replica_read read = {put(managed(), 8 * MIB), .length = REPLICA_END,
				    .window_bytes = 100000};
	struct drain paused = {.flow = REPLICA_PAUSE}, blocking = paused;
	struct drain stopped = {.flow = REPLICA_STOP};
	replica_call call = replica_stream_async(n1, &read, take, drained, &paused);
	EVENTUALLY(paused.bytes == read.window_bytes);
	EXPECT_OK(replica_stream(n1, &read, take, &blocking, &result));
	ck_assert_uint_eq(blocking.bytes, 8 * MIB);
	EXPECT_CODE(replica_stream(n1, &read, take, &stopped, &result), REPLICA_CANCELLED);
	ck_assert_uint_eq(paused.bytes, read.window_bytes);

	paused.flow = REPLICA_CONTINUE;
	replica_resume(n1, call);
	await_ending(n1, &paused.ending);
	EXPECT_OK(result.code);
	ck_assert_uint_eq(paused.bytes, 8 * MIB);
}
END_TEST

START_TEST(a_cancelled_call_ends_once_and_lets_go_of_its_buffer)
{
	struct ending putting = {0}, reading = {0}, first = {0}, second = {0};
	struct replica_write request = managed();
	struct replica_read read = {put(request, MIB), .length = MIB};
	uint8_t *buffer = must_alloc(4 * MIB);
	replica_call call = replica_put_async(n1, &request, buffer, 4 * MIB, note_ending, &putting);
	replica_cancel(n1, call);
	replica_cancel(n1, call);
	replica_cancel(n1, replica_read_async(n1, &read, buffer, note_ending, &reading));
	struct replica_writer *writer = replica_writer_open_async(n1, &request, NULL, NULL);
	replica_append_async(writer, buffer, 4 * MIB, note_ending, &first);
	replica_cancel(n1, replica_commit_async(writer, note_ending, &second));
	free(buffer);
	ck_assert_uint_eq(putting.count, 0);

	expect_bytes(n1, read, data, MIB);
	ck_assert(putting.result.code == REPLICA_CANCELLED &&
		  reading.result.code == REPLICA_CANCELLED);
	ck_assert(first.result.code == REPLICA_CANCELLED && second.order == first.order + 1);
}
END_TEST

START_TEST(an_interrupt_cancels_one_blocking_call)
{
	replica_interrupt(n1);
	EXPECT_CODE(replica_usage(n1, NULL, &result), REPLICA_CANCELLED);
	EXPECT_OK(replica_usage(n1, NULL, &result));
}
END_TEST

static void block_and_close(void *context, const struct replica_result *ended UNUSED)
{
	EXPECT_CODE(replica_usage(context, NULL, &result), REPLICA_INVALID);
	EXPECT_MENTION("callback");
	replica_close(context);
	ck_assert_uint_eq(replica_usage_async(context, NULL, NULL, NULL), 0);
}

START_TEST(a_callback_may_close_the_handle_but_not_block)
{
	struct replica *replica = replica_open(socket_of(1));
	struct replica_write request = managed();
	struct ending pending = {0};
	replica_usage_async(replica, NULL, block_and_close, replica);
	replica_put_async(replica, &request, data, DATA_BYTES, note_ending, &pending);
	EXPECT_CODE(replica_put(replica, &request, data, DATA_BYTES, &result), REPLICA_CANCELLED);
	ck_assert_int_eq(pending.result.code, REPLICA_CANCELLED);
}
END_TEST

START_TEST(bad_arguments_are_errors)
{
	struct replica_write request = managed();
	struct replica_read read = {.length = 1};
	EXPECT_CODE(replica_put(NULL, &request, data, 1, &result), REPLICA_INVALID);
	EXPECT_CODE(replica_put(n1, NULL, data, 1, &result), REPLICA_INVALID);
	EXPECT_CODE(replica_put(n1, &request, NULL, 1, &result), REPLICA_INVALID);
	EXPECT_CODE(replica_put(n1, &request, data, REPLICA_BLOCK_MAX + 1, &result), REPLICA_LIMIT);
	EXPECT_CODE(replica_truncate(n1, NULL, 0, &result), REPLICA_INVALID);
	EXPECT_CODE(replica_append(NULL, data, 1, &result), REPLICA_INVALID);
	EXPECT_CODE(replica_read(n1, NULL, NULL, &result), REPLICA_INVALID);
	EXPECT_CODE(replica_read(n1, &read, NULL, &result), REPLICA_INVALID);
	EXPECT_CODE(replica_stream(n1, &read, NULL, NULL, &result), REPLICA_INVALID);
	EXPECT_CODE(replica_stat(n1, NULL, &result), REPLICA_INVALID);
	EXPECT_CODE(replica_list(n1, &(struct replica_list){0}, NULL, 0, &result), REPLICA_INVALID);
	EXPECT_CODE(replica_admin(n1, NULL, NULL, NULL, &result), REPLICA_INVALID);
	EXPECT_CODE(replica_usage(n1, "a b", &result), REPLICA_INVALID);
	ck_assert_str_eq(replica_error(n1), result.message);
	EXPECT_MENTION("usage: \"a b\" cannot name a pool");
	request.reopen = true;
	ck_assert_ptr_null(replica_writer_open(n1, &request, &result));
	EXPECT_CODE(result.code, REPLICA_INVALID);

	struct ending ending = {0};
	replica_delete_async(n1, NULL, note_ending, &ending);
	ck_assert_uint_eq(ending.count, 0);
	poll_until(n1, &ending.count, 1);
	ck_assert(!replica_wait(n1, -1));
}
END_TEST

START_TEST(administration_takes_and_gives_json)
{
	char *json;
	EXPECT_OK(replica_admin(n2, "status", "{}", &json, &result));
	ck_assert_ptr_nonnull(strstr(json, "\"node\":\"n2\""));
	free(json);
	EXPECT_CODE(replica_admin(n2, "status", "{", &json, &result), REPLICA_INVALID);
	EXPECT_MENTION("JSON");
	EXPECT_CODE(replica_admin(n2, "levitate", NULL, &json, &result), REPLICA_INVALID);
	EXPECT_MENTION("no command named levitate");
	ck_assert_ptr_null(json);
	char *large = memset(must_alloc(REPLICA_ADMIN_MAX + 2), ' ', REPLICA_ADMIN_MAX + 1);
	EXPECT_CODE(replica_admin(n2, "status", large, NULL, &result), REPLICA_LIMIT);
	free(large);
}
END_TEST

START_TEST(ids_and_numbers_have_text_forms)
{
	struct replica_id id;
	char text[REPLICA_ID_TEXT_BYTES];
	ck_assert(replica_id_parse("00112233445566778899AABBccddeeff", &id));
	ck_assert_str_eq(replica_id_format(&id, text), "00112233445566778899aabbccddeeff");
	ck_assert(!replica_id_parse("0011", &id) && !replica_id_parse(NULL, &id));
	ck_assert_str_eq(replica_code_name(REPLICA_DEADLINE), "deadline");
	ck_assert_str_eq(replica_code_name((enum replica_code)200), "unknown");
	ck_assert_str_eq(replica_state_name(REPLICA_STATE_UNSEALED), "unsealed");
	ck_assert_str_eq(replica_event_name(REPLICA_EVENT_MISSED), "missed");
	ck_assert_str_eq(replica_version(), REPLICAD_VERSION);
}
END_TEST

void add_tests(TCase *tests)
{
	use_cluster(tests);
	tcase_add_test(tests, a_writers_calls_need_not_wait_and_end_in_order);
	tcase_add_test(tests, hundreds_of_open_blocks_share_one_handle);
	tcase_add_test(tests, more_calls_than_the_daemon_takes_at_once_wait_their_turn);
	tcase_add_test(tests, a_small_write_overtakes_a_large_one);
	tcase_add_test(tests, every_call_has_an_asynchronous_form);
	tcase_add_test(tests, a_paused_read_gets_one_window_and_holds_up_nothing);
	tcase_add_test(tests, a_cancelled_call_ends_once_and_lets_go_of_its_buffer);
	tcase_add_test(tests, an_interrupt_cancels_one_blocking_call);
	tcase_add_test(tests, a_callback_may_close_the_handle_but_not_block);
	tcase_add_test(tests, bad_arguments_are_errors);
	tcase_add_test(tests, administration_takes_and_gives_json);
	tcase_add_test(tests, ids_and_numbers_have_text_forms);
}

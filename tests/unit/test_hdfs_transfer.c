/* The data transfer protocol, where the order of events must be exact. */
#include <string.h>
#include <sys/socket.h>

#include "base/random.h"
#include "hdfs/chunks.h"
#include "hdfs/ops.h"
#include "hdfs/rig/rig.h"
#include "unit/runner.h"

enum { CHUNK = 512, STAMP = 1001 };

static struct rig *rig;
static struct far_end *client;
static uint8_t bytes[300000];
static Pb__Chunking chunking = PB__CHUNKING__INIT;
static Pb__PoolBlock block;
static Pb__Subject subject = PB__SUBJECT__INIT;
static Pb__ClientSubject header = PB__CLIENT_SUBJECT__INIT;
static Pb__OpReply *reply;

static void set_up(void)
{
	rig = rig_new(0);
	client = rig_add_client(rig, &op_dispatcher);
	random_fill(&(struct random){1}, bytes, sizeof bytes);
	chunking.crc = PB__CRC__CRC32C;
	chunking.chunk_bytes = CHUNK;
	block = test_block(5, STAMP);
	subject.block = &block;
	header.subject = &subject;
	header.client = "client";
}

static void tear_down(void)
{
	message_free(reply);
	reply = NULL;
	rig_free(rig);
}

static void send_op(enum op_code code, const ProtobufCMessage *op)
{
	evbuffer_add(client->output, (uint8_t[]){0, 28, code}, 3);
	put_delimited(client->output, op);
	rig_turn(rig);
}

static void *receive(const ProtobufCMessageDescriptor *type)
{
	rig_turn(rig);
	struct slice input = far_end_unread(client);
	void *message = take_message(&input, type);
	far_end_keep(client, input);
	ck_assert_msg(message, "no %s came", type->short_name);
	return message;
}

static void expect_reply(Pb__Status status, const char *words)
{
	message_free(reply);
	reply = receive(&pb__op_reply__descriptor);
	ck_assert_int_eq(reply->status, status);
	ck_assert_msg(strstr(reply->text ?: "", words), "it said: %s", reply->text);
}

static void expect_silence(void)
{
	rig_turn(rig);
	ck_assert_uint_eq(far_end_unread(client).length, 0);
}

/* `statuses` has a digit for each node. */
static void expect_ack(int64_t number, const char *statuses)
{
	Pb__PacketAck *ack = receive(&pb__packet_ack__descriptor);
	ck_assert_int_eq(ack->number, number);
	ck_assert_uint_eq(ack->n_statuses, strlen(statuses));
	for (size_t i = 0; i < ack->n_statuses; i++)
		ck_assert_int_eq(ack->statuses[i], statuses[i] - '0');
	message_free(ack);
}

static const struct stub_call *expect_call(const char *name)
{
	rig_turn(rig);
	ck_assert_msg(rig->replica->calls, "no %s was asked for", name);
	ck_assert_str_eq(rig->replica->calls->name, name);
	return rig->replica->calls;
}

static void grant(const char *name)
{
	expect_call(name);
	stub_answer(rig->replica, REPLICA_OK, NULL);
}

static void ask_to_write(Pb__WriteOp__Stage stage, uint64_t length, uint64_t new_stamp,
			 const char *third_cluster)
{
	struct test_node nodes[2];
	Pb__WriteOp op = PB__WRITE_OP__INIT;
	op.header = &header;
	op.n_targets = 2;
	op.targets = (Pb__Node *[]){test_node(&nodes[0], "test", "n2"),
				    test_node(&nodes[1], third_cluster, "n3")};
	op.stage = stage;
	op.acknowledged_length = length;
	op.new_stamp = new_stamp;
	op.chunking = &chunking;
	send_op(OP_WRITE, &op.base);
}

static void create(void)
{
	ask_to_write(PB__WRITE_OP__STAGE__CREATE, 0, 0, "test");
	ck_assert_str_eq(expect_call("open")->nodes, "n1,n2,n3");
	rig_settle(rig);
	expect_reply(PB__STATUS__SUCCESS, "");
}

static void queue_packet(struct packet packet, size_t length)
{
	packet.data = slice_view(bytes + packet.offset, length);
	packet.checksums = chunks_checksums(&chunking, packet.data);
	put_packet(client->output, &packet);
	slice_release(&packet.checksums);
}

static void send_packet(struct packet packet, size_t length)
{
	queue_packet(packet, length);
	rig_turn(rig);
}

static void expect_stored(size_t length)
{
	ck_assert_uint_eq(evbuffer_get_length(rig->replica->block), length);
	ck_assert(!length || memcmp(evbuffer_pullup(rig->replica->block, -1), bytes, length) == 0);
}

START_TEST(no_packet_is_acknowledged_before_its_barrier)
{
	static const char *const barriers[] = {"flush", "sync", "commit"};
	create();
	for (int i = 0; i < 3; i++) {
		send_packet((struct packet){i * CHUNK, i, .sync = i == 1, .last = i == 2}, CHUNK);
		grant("append");
		expect_silence();
		grant(barriers[i]);
		expect_ack(i, "000");
	}
	expect_stored(3 * CHUNK);
	ck_assert(client->closed);
}

START_TEST(a_flush_does_not_answer_for_packets_that_came_after_it)
{
	create();
	for (int i = 0; i < 3; i++)
		send_packet((struct packet){.offset = i * CHUNK, .number = i}, CHUNK);
	grant("append");
	grant("flush");
	expect_ack(0, "000");
	grant("append");
	grant("append");
	expect_silence();
	grant("flush");
	expect_ack(1, "000");
	expect_ack(2, "000");
}

START_TEST(packets_that_come_together_make_one_append_up_to_a_sync)
{
	create();
	for (int i = 0; i < 8; i++)
		queue_packet((struct packet){i * CHUNK, i, .sync = i == 4}, CHUNK + 100);
	ck_assert_uint_eq(expect_call("append")->length, 5 * CHUNK + 100);
	grant("append");
	grant("sync");
	for (int i = 0; i <= 4; i++)
		expect_ack(i, "000");
	ck_assert_uint_eq(expect_call("append")->length, 3 * CHUNK);
	grant("append");
	expect_silence();
	grant("flush");
	for (int i = 5; i < 8; i++)
		expect_ack(i, "000");
	expect_stored(8 * CHUNK + 100);
}

START_TEST(resent_bytes_are_stored_once)
{
	struct random random = {_i};
	create();
	size_t length = 0;
	for (int number = 0; length < sizeof bytes; number++) {
		size_t start = length - length % CHUNK,
		       step = random_below(&random, 2 << number % 17);
		length = MIN(length + step, sizeof bytes);
		send_packet((struct packet){.offset = start, .number = number}, length - start);
		if (random_below(&random, 2))
			rig_settle(rig);
	}
	rig_settle(rig);
	expect_stored(sizeof bytes);
}

START_TEST(a_node_left_behind_is_named_though_replicad_succeeds)
{
	enum replica_code each[3] = {REPLICA_OK};
	char statuses[] = "000";
	each[_i] = REPLICA_UNREACHABLE;
	statuses[_i] = '1';
	create();
	send_packet((struct packet){.sync = true}, CHUNK);
	grant("append");
	stub_answer(rig->replica, REPLICA_OK, each);
	expect_ack(0, statuses);
	ck_assert(client->closed);
}

START_TEST(a_write_that_fails_blames_no_sound_node)
{
	create();
	send_packet((struct packet){0}, CHUNK);
	if (_i)
		grant("append");
	stub_answer(
		rig->replica, REPLICA_UNREACHABLE,
		(enum replica_code[]){REPLICA_CANCELLED, REPLICA_UNREACHABLE, REPLICA_NO_SPACE});
	expect_ack(0, "010");
}

START_TEST(a_node_that_is_down_at_the_start_is_named)
{
	ask_to_write(PB__WRITE_OP__STAGE__CREATE, 0, 0, "test");
	grant("open");
	stub_answer(rig->replica, REPLICA_OK, (enum replica_code[]){0, 0, REPLICA_UNREACHABLE});
	expect_reply(PB__STATUS__ERROR, "n3");
	ck_assert_str_eq(reply->bad_node, "10.77.0.3:9866");
}

START_TEST(a_gateway_that_cannot_write_names_itself)
{
	rig->options.listen = (struct endpoint){.address = 0x7f00007f, .port = 9866};
	ask_to_write(PB__WRITE_OP__STAGE__CREATE, 0, 0, "test");
	grant("open");
	stub_answer(rig->replica, REPLICA_NO_DAEMON, NULL);
	expect_reply(PB__STATUS__ERROR, "the stub says no");
	ck_assert_str_eq(reply->bad_node, "127.0.0.127:9866");
}

START_TEST(a_target_that_is_no_gateway_of_this_cluster_is_named)
{
	ask_to_write(PB__WRITE_OP__STAGE__CREATE, 0, 0, "other");
	expect_reply(PB__STATUS__ERROR, "not a gateway");
	ck_assert_str_eq(reply->bad_node, "10.77.0.3:9866");
	ck_assert(!rig->replica->calls);
}

START_TEST(a_damaged_packet_is_not_stored)
{
	create();
	struct packet packet = {.data = slice_view(bytes, 2 * CHUNK)};
	packet.checksums = chunks_checksums(&chunking, packet.data);
	packet.checksums.data[7] ^= 1;
	put_packet(client->output, &packet);
	slice_release(&packet.checksums);
	rig_settle(rig);
	expect_ack(-2, "200");
	expect_stored(0);
}

START_TEST(a_packet_after_a_gap_is_not_stored)
{
	create();
	send_packet((struct packet){.offset = CHUNK}, CHUNK);
	rig_settle(rig);
	expect_ack(-2, "100");
	expect_stored(0);
}

START_TEST(a_slow_daemon_holds_the_client_back)
{
	create();
	for (int i = 0; i < 100; i++) {
		struct packet packet = {i * sizeof bytes, i,
					.data = slice_view(bytes, sizeof bytes)};
		put_packet(client->output, &packet);
	}
	rig_turn(rig);
	ck_assert_uint_gt(evbuffer_get_length(client->output), 85 * sizeof bytes);
	rig_settle(rig);
	ck_assert_uint_eq(evbuffer_get_length(rig->replica->block), 100 * sizeof bytes);
}

START_TEST(resent_bytes_count_against_the_memory_that_new_ones_hold)
{
	create();
	send_packet((struct packet){0}, sizeof bytes - 100);
	rig_settle(rig);
	for (int i = 1; i <= 100; i++) {
		queue_packet((struct packet){.number = 2 * i}, sizeof bytes - 100);
		size_t start = sizeof bytes - 100 + i - 1;
		queue_packet((struct packet){.offset = start, .number = 2 * i + 1}, 1);
	}
	rig_turn(rig);
	ck_assert_uint_gt(evbuffer_get_length(client->output), 85 * sizeof bytes);
	rig_settle(rig);
	expect_stored(sizeof bytes);
}

START_TEST(a_datanode_may_hang_up_as_soon_as_it_has_sent_its_copy)
{
	header.client = "";
	ask_to_write(PB__WRITE_OP__STAGE__CREATE, 0, 0, "test");
	for (int i = 0; i < 3; i++)
		send_packet((struct packet){i * CHUNK, i, .last = i == 2}, CHUNK);
	shutdown(client->fd, SHUT_WR);
	rig_settle(rig);
	expect_stored(3 * CHUNK);
	ck_assert_uint_eq(rig->gateway->counters.blocks_written.value, 1);
	expect_silence();
}

START_TEST(part_of_a_datanodes_copy_is_removed_but_a_clients_bytes_stay)
{
	static const Pb__WriteOp__Stage stages[] = {PB__WRITE_OP__STAGE__CREATE,
						    PB__WRITE_OP__STAGE__CREATE,
						    PB__WRITE_OP__STAGE__TRANSFER_OPEN};
	header.client = _i == 1 ? "" : "client";
	ask_to_write(stages[_i], 0, 0, "test");
	send_packet((struct packet){0}, CHUNK);
	rig_settle(rig);
	shutdown(client->fd, SHUT_WR);
	if (_i)
		grant("abort");
	rig_turn(rig);
	ck_assert(client->closed && !rig->replica->calls);
}

START_TEST(a_datanodes_copy_of_a_known_block_is_made_from_replicads_own)
{
	header.client = "";
	rig->replica->holders = "n4";
	ask_to_write(PB__WRITE_OP__STAGE__CREATE, 0, 0, "test");
	for (int i = 0; i < 3; i++)
		send_packet((struct packet){i * CHUNK, i, .last = i == 2}, CHUNK);
	shutdown(client->fd, SHUT_WR);
	grant("stat");
	const struct stub_call *copy = expect_call("copy");
	ck_assert(!copy->cancelled && !copy->next);
	ck_assert_str_eq(copy->nodes, "n1,n2,n3");
}

START_TEST(a_copy_is_catching_up_until_its_transfer_is_synced)
{
	ask_to_write(PB__WRITE_OP__STAGE__TRANSFER_OPEN, 0, 0, "test");
	send_packet((struct packet){0}, CHUNK);
	rig_settle(rig);
	ck_assert(write_is_catching_up(rig->gateway, block.id));
	ck_assert(!write_is_catching_up(rig->gateway, block.id + 1));
	send_packet((struct packet){CHUNK, 1, .last = true}, 0);
	grant("sync");
	expect_reply(PB__STATUS__SUCCESS, "");
	ck_assert(!write_is_catching_up(rig->gateway, block.id));
}

START_TEST(recovery_syncs_the_new_stamp_before_it_answers)
{
	bool closing = _i;
	ask_to_write(closing ? PB__WRITE_OP__STAGE__RECOVER_CLOSE
			     : PB__WRITE_OP__STAGE__RECOVER_STREAM,
		     700, STAMP + 1, "test");
	ck_assert_uint_eq(expect_call("stat")->generation, STAMP);
	grant("stat");
	ck_assert_uint_eq(expect_call("reopen")->length, 700);
	ck_assert_uint_eq(expect_call("reopen")->generation, STAMP + 1);
	grant("reopen");
	expect_silence();
	grant(closing ? "commit" : "sync");
	expect_reply(PB__STATUS__SUCCESS, "");
	ck_assert(client->closed == closing);
}

static void store_bytes(void)
{
	evbuffer_add(rig->replica->block, bytes, sizeof bytes);
	rig->replica->attributes.length =
		chunking_encode(&chunking, rig->replica->attributes.bytes);
}

static void ask_to_read(uint64_t offset, uint64_t length)
{
	Pb__ReadOp op = PB__READ_OP__INIT;
	op.header = &header;
	op.offset = offset;
	op.length = length;
	send_op(OP_READ, &op.base);
	rig_settle(rig);
}

static void expect_packets(uint64_t offset, uint64_t end)
{
	expect_reply(PB__STATUS__SUCCESS, "");
	ck_assert_uint_eq(reply->reading->offset, offset);
	struct slice input = far_end_unread(client);
	for (struct packet packet = {0}; !packet.last; offset += packet.data.length) {
		ck_assert_int_eq(take_packet(&input, &packet), FRAME_WHOLE);
		ck_assert(packet.offset == offset && (packet.last || offset % CHUNK == 0));
		ck_assert(memcmp(packet.data.data, bytes + offset, packet.data.length) == 0);
		ck_assert(packet.last || packet.checksums.length);
		ck_assert(chunks_are_intact(&chunking, packet.data, packet.checksums));
	}
	ck_assert_uint_eq(offset, end);
	far_end_keep(client, input);
}

START_TEST(one_connection_serves_any_ranges_in_whole_chunks)
{
	struct random random = {2};
	store_bytes();
	for (int i = 0; i < 40; i++) {
		uint64_t offset = random_below(&random, sizeof bytes);
		uint64_t length = random_below(&random, 1 << i % 20);
		length = MIN(length, sizeof bytes - offset);
		ask_to_read(offset, length);
		expect_packets(offset - offset % CHUNK,
			       MIN(roundup(offset + length, CHUNK), sizeof bytes));
		evbuffer_add(client->output, (uint8_t[]){2, 8, 6},
			     3); /* the checksums were right */
	}
}

START_TEST(a_range_past_the_end_is_refused)
{
	static const uint64_t ranges[][2] = {{0, sizeof bytes + 1}, {1, UINT64_MAX}, {GIB, 0}};
	store_bytes();
	ask_to_read(ranges[_i][0], ranges[_i][1]);
	expect_reply(PB__STATUS__ERROR, "past the block's end");
}

START_TEST(a_short_copy_gives_no_checksum)
{
	store_bytes();
	block.has_length = true;
	block.length = sizeof bytes + 1;
	Pb__DigestOp op = PB__DIGEST_OP__INIT;
	op.subject = &subject;
	send_op(OP_DIGEST, &op.base);
	rig_settle(rig);
	expect_reply(PB__STATUS__ERROR, "past the block's end");
}

START_TEST(a_copy_is_the_whole_block_and_a_closing_mark)
{
	store_bytes();
	Pb__CopyOp op = PB__COPY_OP__INIT;
	op.subject = &subject;
	send_op(OP_COPY, &op.base);
	rig_settle(rig);
	expect_packets(0, sizeof bytes);
	ck_assert_uint_eq(far_end_unread(client).length, 2);
}

START_TEST(a_request_without_a_token_reaches_no_block)
{
	rig->gateway->keyring.enforced = true;
	ask_to_write(PB__WRITE_OP__STAGE__CREATE, 0, 0, "test");
	expect_reply(PB__STATUS__BAD_TOKEN, "token");
	ck_assert(!rig->replica->calls);
}

START_TEST(an_append_under_the_old_stamp_is_refused)
{
	ask_to_write(PB__WRITE_OP__STAGE__APPEND, 700, STAMP, "test");
	expect_reply(PB__STATUS__UNSUPPORTED, "new generation stamp");
}

START_TEST(sasl_is_refused_in_its_own_terms)
{
	evbuffer_add(client->output, (uint8_t[]){0xde, 0xad, 0xbe, 0xef, 2, 8, 0}, 7);
	Pb__SaslRefusal *refusal = receive(&pb__sasl_refusal__descriptor);
	ck_assert(strstr(refusal->text, "does not support SASL"));
	message_free(refusal);
}

START_TEST(an_oversized_request_is_refused_before_it_arrives)
{
	evbuffer_add(client->output, (uint8_t[]){0, 28, OP_READ, 0xff, 0xff, 0x7f}, 6);
	expect_reply(PB__STATUS__ERROR, "data transfer protocol");
}

START_TEST(connections_past_the_limit_are_closed)
{
	struct far_end *second = rig_add_client(rig, &op_dispatcher);
	rig_turn(rig);
	ck_assert(second->closed && !client->closed);
}

void add_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, set_up, tear_down);
	tcase_add_test(tests, no_packet_is_acknowledged_before_its_barrier);
	tcase_add_test(tests, a_flush_does_not_answer_for_packets_that_came_after_it);
	tcase_add_test(tests, packets_that_come_together_make_one_append_up_to_a_sync);
	tcase_add_loop_test(tests, resent_bytes_are_stored_once, 0, 5);
	tcase_add_loop_test(tests, a_node_left_behind_is_named_though_replicad_succeeds, 0, 3);
	tcase_add_loop_test(tests, a_write_that_fails_blames_no_sound_node, 0, 2);
	tcase_add_test(tests, a_node_that_is_down_at_the_start_is_named);
	tcase_add_test(tests, a_gateway_that_cannot_write_names_itself);
	tcase_add_test(tests, a_target_that_is_no_gateway_of_this_cluster_is_named);
	tcase_add_test(tests, a_damaged_packet_is_not_stored);
	tcase_add_test(tests, a_packet_after_a_gap_is_not_stored);
	tcase_add_test(tests, a_slow_daemon_holds_the_client_back);
	tcase_add_test(tests, resent_bytes_count_against_the_memory_that_new_ones_hold);
	tcase_add_test(tests, a_datanode_may_hang_up_as_soon_as_it_has_sent_its_copy);
	tcase_add_loop_test(tests, part_of_a_datanodes_copy_is_removed_but_a_clients_bytes_stay, 0,
			    3);
	tcase_add_test(tests, a_datanodes_copy_of_a_known_block_is_made_from_replicads_own);
	tcase_add_test(tests, a_copy_is_catching_up_until_its_transfer_is_synced);
	tcase_add_loop_test(tests, recovery_syncs_the_new_stamp_before_it_answers, 0, 2);
	tcase_add_test(tests, one_connection_serves_any_ranges_in_whole_chunks);
	tcase_add_loop_test(tests, a_range_past_the_end_is_refused, 0, 3);
	tcase_add_test(tests, a_short_copy_gives_no_checksum);
	tcase_add_test(tests, a_copy_is_the_whole_block_and_a_closing_mark);
	tcase_add_test(tests, a_request_without_a_token_reaches_no_block);
	tcase_add_test(tests, an_append_under_the_old_stamp_is_refused);
	tcase_add_test(tests, sasl_is_refused_in_its_own_terms);
	tcase_add_test(tests, an_oversized_request_is_refused_before_it_arrives);
	tcase_add_test(tests, connections_past_the_limit_are_closed);
}

/* The gateway against scripted NameNodes: whom it obeys, and what it may conclude. */
#include <string.h>

#include "hdfs/namenode.h"
#include "hdfs/ops.h"
#include "hdfs/rig/rig.h"
#include "unit/runner.h"

enum { ACTIVE, STANDBY, STAMP = 1001, BLOCK = 5 };

static struct rig *rig;
static uint32_t call_ids[RIG_PEERS_MAX];
static void *request;

/* Takes the gateway's next call to that NameNode. */
static void *expect_call(int namenode, const char *name, const ProtobufCMessageDescriptor *type)
{
	rig_turn(rig);
	struct slice input = far_end_unread(&rig->peers[namenode]), parts;
	ck_assert_msg(take_rpc(&input, MIB, &parts) == FRAME_WHOLE, "no %s came", name);
	far_end_keep(&rig->peers[namenode], input);
	Pb__CallHeader *header = take_message(&parts, &pb__call_header__descriptor);
	Pb__Method *method = take_message(&parts, &pb__method__descriptor);
	ck_assert_str_eq(method->name, name);
	call_ids[namenode] = header->call_id;
	message_free(header);
	message_free(method);
	message_free(request);
	request = take_message(&parts, type);
	return request;
}

static void expect_no_call(int namenode)
{
	rig_turn(rig);
	ck_assert_uint_eq(far_end_unread(&rig->peers[namenode]).length, 0);
}

static void answer_with(int namenode, Pb__ReplyHeader header, const ProtobufCMessage *reply)
{
	header.call_id = call_ids[namenode];
	put_rpc(rig->peers[namenode].output,
		(const ProtobufCMessage *[]){&header.base, reply, NULL});
	rig_turn(rig);
}

static void answer(int namenode, const ProtobufCMessage *reply)
{
	answer_with(namenode, (Pb__ReplyHeader)PB__REPLY_HEADER__INIT,
		    reply ?: &((Pb__Empty)PB__EMPTY__INIT).base);
}

static void tell_version(int namenode, char *pool)
{
	expect_call(namenode, "versionRequest", &pb__empty__descriptor);
	Pb__Namespace name_space = PB__NAMESPACE__INIT;
	Pb__VersionReply__Facts facts = PB__VERSION_REPLY__FACTS__INIT;
	facts.pool = pool;
	facts.name_space = &name_space;
	Pb__VersionReply reply = PB__VERSION_REPLY__INIT;
	reply.facts = &facts;
	answer(namenode, &reply.base);
}

static void answer_heartbeat(int namenode, int state, uint64_t transaction, uint64_t lease,
			     Pb__Command *command)
{
	expect_call(namenode, "sendHeartbeat", &pb__heartbeat__descriptor);
	Pb__HeartbeatReply__Role role = PB__HEARTBEAT_REPLY__ROLE__INIT;
	role.state = state;
	role.transaction = transaction;
	Pb__HeartbeatReply reply = PB__HEARTBEAT_REPLY__INIT;
	reply.role = &role;
	reply.has_lease = true;
	reply.lease = lease;
	reply.n_commands = command != NULL;
	reply.commands = &command;
	answer(namenode, &reply.base);
}

static void heartbeat(int namenode, int state, uint64_t transaction, Pb__Command *command)
{
	namenode_tick(rig->gateway->namenodes[namenode]);
	answer_heartbeat(namenode, state, transaction, 0, command);
}

static void connect_namenodes(int count)
{
	rig = rig_new(count);
	for (int i = 0; i < count; i++) {
		struct far_end *peer = rig_add_namenode(rig);
		struct slice input = far_end_unread(peer), greeting;
		ck_assert_int_eq(take_rpc_preamble(&input), FRAME_WHOLE);
		ck_assert_int_eq(take_rpc(&input, MIB, &greeting), FRAME_WHOLE);
		far_end_keep(peer, input);
	}
}

/* Leaves a heartbeat waiting at each. */
static void register_with(int count)
{
	connect_namenodes(count);
	for (int i = 0; i < count; i++) {
		tell_version(i, RIG_POOL);
		answer(i, expect_call(i, "registerDatanode", &pb__register__descriptor));
	}
	rig_settle(rig);
}

static void tear_down(void)
{
	message_free(request);
	request = NULL;
	rig_free(rig);
}

/* Returns the call to replicad that the command led to, or "". */
static const char *invalidate(int namenode, int state, uint64_t transaction, uint64_t length)
{
	Pb__Block block = PB__BLOCK__INIT;
	block.stamp = STAMP;
	block.has_length = true;
	block.length = length;
	Pb__Command__Blocks blocks = PB__COMMAND__BLOCKS__INIT;
	blocks.action = PB__COMMAND__BLOCKS__ACTION__INVALIDATE;
	blocks.pool = RIG_POOL;
	blocks.n_blocks = 1;
	blocks.blocks = (Pb__Block *[]){&block};
	Pb__Command command = PB__COMMAND__INIT;
	command.kind = PB__COMMAND__KIND__BLOCKS;
	command.blocks = &blocks;
	heartbeat(namenode, state, transaction, &command);
	const char *call = rig->replica->calls ? rig->replica->calls->name : "";
	rig_settle(rig);
	return call;
}

START_TEST(only_the_newest_active_namenode_is_obeyed)
{
	register_with(2);
	ck_assert_str_eq(invalidate(0, ACTIVE, 10, 1), "drop");
	ck_assert_str_eq(invalidate(1, STANDBY, 10, 1), "");
	ck_assert_str_eq(invalidate(1, ACTIVE, 12, 1), "drop");
	ck_assert_str_eq(invalidate(0, ACTIVE, 10, 1), "");
	ck_assert_str_eq(invalidate(1, STANDBY, 12, 1), "");
	ck_assert_str_eq(invalidate(0, ACTIVE, 10, 1), "");
	ck_assert_str_eq(invalidate(0, ACTIVE, 14, 1), "drop");
}

START_TEST(only_a_block_that_has_no_file_is_deleted_everywhere)
{
	register_with(1);
	ck_assert_str_eq(invalidate(0, ACTIVE, 1, 0), "drop");
	ck_assert_str_eq(invalidate(0, ACTIVE, 1, INT64_MAX), "delete");
}

START_TEST(a_namenode_of_another_pool_gets_no_registration)
{
	connect_namenodes(2);
	tell_version(0, RIG_POOL);
	tell_version(1, "BP-2");
	expect_no_call(1);
	ck_assert(strstr(rig->last_warning, "one nameservice"));
}

START_TEST(a_demand_for_kerberos_is_explained)
{
	connect_namenodes(1);
	Pb__ReplyHeader header = PB__REPLY_HEADER__INIT;
	header.outcome = PB__REPLY_HEADER__OUTCOME__FATAL;
	header.text = "SIMPLE authentication is not enabled.  Available:[TOKEN, KERBEROS]";
	answer_with(0, header, NULL);
	ck_assert(strstr(rig->last_warning, "Kerberos, which replicad-hdfs does not support"));
}

static void post(enum replica_event_kind kind)
{
	struct replica_event event = {kind, .pool = RIG_POOL, .id = replica_id_of(BLOCK),
				      .generation = STAMP, .state = REPLICA_STATE_SEALED};
	rig->replica->listener(rig->replica->listener_context, &event);
}

static void expect_change(Pb__Change__Kind kind)
{
	Pb__ChangeReport *report =
		expect_call(0, "blockReceivedAndDeleted", &pb__change_report__descriptor);
	ck_assert_uint_eq(report->listings[0]->n_changes, 1);
	ck_assert_int_eq(report->listings[0]->changes[0]->kind, kind);
}

START_TEST(a_change_during_a_listing_is_reported_after_it)
{
	register_with(1);
	rig->replica->listed =
		&(struct replica_entry){replica_id_of(BLOCK), STAMP, 9, REPLICA_STATE_OPEN, 1};
	answer_heartbeat(0, ACTIVE, 1, 77, NULL);
	post(REPLICA_EVENT_STORED);
	expect_no_call(0);
	rig_settle(rig);
	Pb__FullReport *report = expect_call(0, "blockReport", &pb__full_report__descriptor);
	ck_assert_uint_eq(report->context->lease, 77);
	ck_assert_uint_eq(report->listings[0]->varints->len, 5);
	ck_assert_mem_eq(report->listings[0]->varints->data, "\x0a\x09\xe9\x07\x01", 5);
	expect_no_call(0);
	answer(0, NULL);
	expect_change(PB__CHANGE__KIND__RECEIVED);
}

START_TEST(a_change_is_kept_until_that_very_change_is_confirmed)
{
	register_with(1);
	heartbeat(0, ACTIVE, 1, NULL);
	post(REPLICA_EVENT_STORED);
	expect_change(PB__CHANGE__KIND__RECEIVED);
	Pb__ReplyHeader refusal = PB__REPLY_HEADER__INIT;
	refusal.outcome = PB__REPLY_HEADER__OUTCOME__ERROR;
	answer_with(0, refusal, NULL);
	heartbeat(0, ACTIVE, 1, NULL);
	expect_change(PB__CHANGE__KIND__RECEIVED);
	post(REPLICA_EVENT_DROPPED);
	answer(0, NULL);
	heartbeat(0, ACTIVE, 1, NULL);
	expect_change(PB__CHANGE__KIND__DELETED);
	answer(0, NULL);
	heartbeat(0, ACTIVE, 1, NULL);
	expect_no_call(0);
}

START_TEST(a_blocks_last_packet_is_acknowledged_once_the_namenode_knows_it)
{
	register_with(1);
	heartbeat(0, ACTIVE, 1, NULL);
	struct far_end *client = rig_add_client(rig, &op_dispatcher);
	Pb__PoolBlock block = test_block(BLOCK, STAMP);
	Pb__Subject subject = {PROTOBUF_C_MESSAGE_INIT(&pb__subject__descriptor), .block = &block};
	Pb__ClientSubject header = PB__CLIENT_SUBJECT__INIT;
	header.subject = &subject;
	header.client = "client";
	Pb__Chunking chunking = PB__CHUNKING__INIT;
	chunking.chunk_bytes = 512;
	Pb__WriteOp op = PB__WRITE_OP__INIT;
	op.header = &header;
	op.stage = PB__WRITE_OP__STAGE__CREATE;
	op.chunking = &chunking;
	evbuffer_add(client->output, (uint8_t[]){0, 28, OP_WRITE}, 3);
	put_delimited(client->output, &op.base);
	rig_settle(rig);
	put_packet(client->output, &(struct packet){.last = true, .data = slice_view("x", 1)});
	rig_turn(rig);
	while (rig->replica->calls)
		stub_answer(rig->replica, REPLICA_OK, NULL);
	rig_turn(rig);
	ck_assert(!rig->replica->calls);
	post(REPLICA_EVENT_STORED);
	expect_change(PB__CHANGE__KIND__RECEIVED);
	const struct gateway_counters *counters = &rig->gateway->counters;
	ck_assert_uint_eq(counters->blocks_written.value, counters->reports_late.value);
	answer(0, NULL);
	ck_assert(counters->blocks_written.value == 1 && client->closed);
}

START_TEST(no_heartbeat_goes_out_while_replicad_is_away)
{
	register_with(1);
	heartbeat(0, ACTIVE, 1, NULL);
	gateway_tick(rig->gateway);
	stub_answer(rig->replica, REPLICA_NO_DAEMON, NULL);
	expect_no_call(0);
}

static void order_recovery(Pb__Block *truncated)
{
	struct test_node nodes[3];
	Pb__PoolBlock block = test_block(BLOCK, STAMP);
	Pb__Token token = PB__TOKEN__INIT;
	Pb__PlacedBlock placed = PB__PLACED_BLOCK__INIT;
	placed.block = &block;
	placed.token = &token;
	placed.n_nodes = 3;
	placed.nodes = (Pb__Node *[]){test_node(&nodes[0], "test", "n1"),
				      test_node(&nodes[1], "test", "n2"),
				      test_node(&nodes[2], "test", "n3")};
	Pb__Recovery recovery = PB__RECOVERY__INIT;
	recovery.new_stamp = STAMP + 1;
	recovery.placed = &placed;
	recovery.truncated = truncated;
	Pb__Command__Recover recover = PB__COMMAND__RECOVER__INIT;
	recover.n_recoveries = 1;
	recover.recoveries = (Pb__Recovery *[]){&recovery};
	Pb__Command command = PB__COMMAND__INIT;
	command.kind = PB__COMMAND__KIND__RECOVER;
	command.recover = &recover;
	register_with(1);
	heartbeat(0, ACTIVE, 1, &command);
}

static const Pb__Recovered *expect_outcome(void)
{
	rig_settle(rig);
	return expect_call(0, "commitBlockSynchronization", &pb__recovered__descriptor);
}

START_TEST(recovery_leaves_out_silent_nodes_and_stale_copies)
{
	enum replica_code second = _i ? REPLICA_STALE : REPLICA_UNREACHABLE;
	order_recovery(NULL);
	evbuffer_add(rig->replica->block, "abc", 3);
	stub_answer(rig->replica, REPLICA_OK, (enum replica_code[]){0, second, 0});
	ck_assert_str_eq(rig->replica->calls->nodes, "n1,n3");
	ck_assert_uint_eq(rig->replica->calls->length, REPLICA_END);
	const Pb__Recovered *outcome = expect_outcome();
	ck_assert(outcome->new_length == 3 && !outcome->delete_block && outcome->n_nodes == 2);
	ck_assert_str_eq(outcome->nodes[1]->address, "10.77.0.3");
}

START_TEST(recovery_gives_a_block_up_only_if_every_node_lacks_it)
{
	static const enum replica_code third[] = {REPLICA_NOT_FOUND, REPLICA_UNREACHABLE,
						  REPLICA_STALE, REPLICA_DISK_FAILED};
	order_recovery(NULL);
	stub_answer(rig->replica, REPLICA_NOT_FOUND,
		    (enum replica_code[]){REPLICA_NOT_FOUND, REPLICA_NOT_FOUND, third[_i]});
	ck_assert(!rig->replica->calls);
	if (third[_i] == REPLICA_NOT_FOUND)
		ck_assert(expect_outcome()->delete_block);
	expect_no_call(0);
}

START_TEST(truncating_under_a_snapshot_leaves_the_old_block_alone)
{
	Pb__Block truncated = PB__BLOCK__INIT;
	truncated.id = BLOCK + 1;
	truncated.has_length = true;
	truncated.length = 2;
	order_recovery(&truncated);
	evbuffer_add(rig->replica->block, "abc", 3);
	static const char *const calls[] = {"stat", "open", "read", "append", "commit"};
	for (size_t i = 0; i < COUNT_OF(calls); i++) {
		ck_assert_str_eq(rig->replica->calls->name, calls[i]);
		stub_answer(rig->replica, REPLICA_OK, NULL);
	}
	ck_assert_mem_eq(evbuffer_pullup(rig->replica->block, 5), "abcab", 5);
	ck_assert_uint_eq(expect_outcome()->block->id, BLOCK);
}

void add_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, NULL, tear_down);
	tcase_add_test(tests, only_the_newest_active_namenode_is_obeyed);
	tcase_add_test(tests, only_a_block_that_has_no_file_is_deleted_everywhere);
	tcase_add_test(tests, a_namenode_of_another_pool_gets_no_registration);
	tcase_add_test(tests, a_demand_for_kerberos_is_explained);
	tcase_add_test(tests, a_change_during_a_listing_is_reported_after_it);
	tcase_add_test(tests, a_change_is_kept_until_that_very_change_is_confirmed);
	tcase_add_test(tests, a_blocks_last_packet_is_acknowledged_once_the_namenode_knows_it);
	tcase_add_test(tests, no_heartbeat_goes_out_while_replicad_is_away);
	tcase_add_loop_test(tests, recovery_leaves_out_silent_nodes_and_stale_copies, 0, 2);
	tcase_add_loop_test(tests, recovery_gives_a_block_up_only_if_every_node_lacks_it, 0, 4);
	tcase_add_test(tests, truncating_under_a_snapshot_leaves_the_old_block_alone);
}

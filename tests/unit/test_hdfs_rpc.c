#include "hdfs/rig/rig.h"
#include "hdfs/rpc_server.h"
#include "unit/runner.h"

START_TEST(a_copy_without_a_writer_does_not_decide_a_blocks_length)
{
	bool abandoned = _i;
	struct rig *rig = rig_new(0);
	struct far_end *reader = rig_add_client(rig, &rpc_greeter);
	Pb__CallHeader header = PB__CALL_HEADER__INIT;
	Pb__Method method = PB__METHOD__INIT;
	method.name = "getReplicaVisibleLength";
	Pb__PoolBlock block = test_block(5, 1001);
	Pb__LengthQuery query = PB__LENGTH_QUERY__INIT;
	query.block = &block;
	put_rpc_preamble(reader->output);
	put_rpc(reader->output,
		(const ProtobufCMessage *[]){&header.base, &method.base, &query.base, NULL});
	rig_turn(rig);

	rig->replica->state = abandoned ? REPLICA_STATE_UNSEALED : REPLICA_STATE_OPEN;
	evbuffer_add(rig->replica->block, "local", 5);
	ck_assert_str_eq(rig->replica->calls->nodes, "n1");
	stub_answer(rig->replica, REPLICA_OK, NULL);
	ck_assert(!abandoned || !*rig->replica->calls->nodes);
	evbuffer_add(rig->replica->block, "+peers", 6);
	rig_settle(rig);

	struct slice input = far_end_unread(reader), parts;
	ck_assert_int_eq(take_rpc(&input, MIB, &parts), FRAME_WHOLE);
	message_free(take_message(&parts, &pb__reply_header__descriptor));
	Pb__LengthReply *reply = take_message(&parts, &pb__length_reply__descriptor);
	ck_assert_uint_eq(reply->length, abandoned ? 11 : 5);
	message_free(reply);
	rig_free(rig);
}

void add_tests(TCase *tests)
{
	tcase_add_loop_test(tests, a_copy_without_a_writer_does_not_decide_a_blocks_length, 0, 2);
}

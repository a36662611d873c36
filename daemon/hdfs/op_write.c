/* Setting a write up, for a client or for a stock DataNode, and taking it down. */
#include "base/memory.h"
#include "hdfs/chunks.h"
#include "hdfs/pipeline.h"

static bool reopens(const Pb__WriteOp *op)
{
	return op->stage != PB__WRITE_OP__STAGE__CREATE && !is_transfer(op);
}

static void on_ready(struct session *session, const struct replica_result *result)
{
	struct pipeline *pipeline = session->state;
	if (pipeline_broke(session, result))
		return;
	if (pipeline->from_client)
		op_reply(session, PB__STATUS__SUCCESS);
	if (pipeline->op->stage == PB__WRITE_OP__STAGE__RECOVER_CLOSE) {
		session_finish(session);
		return;
	}
	pipeline->streaming = true;
	pipeline_resume(session);
}

static void open_writer(struct session *session)
{
	struct gateway *gateway = session->gateway;
	struct pipeline *pipeline = session->state;
	const Pb__WriteOp *op = pipeline->op;
	const Pb__PoolBlock *block = op->header->subject->block;
	uint8_t attributes[CHUNKING_BYTES_MAX];
	struct replica_write request = {.block = gateway_block(gateway, block->id,
							       MAX(block->stamp, op->new_stamp),
							       pipeline->nodes.text)};
	/* The first barrier shows that every node is there. A new stamp counts once synced. */
	barrier_call *barrier = replica_flush_async;
	if (reopens(op)) {
		request.reopen = true;
		request.reopen_length = pipeline->length = op->acknowledged_length;
		barrier = op->stage == PB__WRITE_OP__STAGE__RECOVER_CLOSE ? replica_commit_async
									  : replica_sync_async;
	} else {
		request.attributes = attributes;
		request.attributes_length = chunking_encode(op->chunking, attributes);
	}
	pipeline->writer = gateway_open_writer(gateway, request);
	session_await(session, barrier(pipeline->writer, session_resume, session), on_ready);
}

/* A reopen builds on the newest copy among the nodes, which this one shows to be new enough. */
static void on_local_copy(struct session *session, const struct replica_result *result)
{
	if (!op_failed(session, result))
		open_writer(session);
}

/* To replicad, two writes of the same bytes are rivals, and neither can mend the other. */
static void on_other_copies(struct session *session, const struct replica_result *result)
{
	struct pipeline *pipeline = session->state;
	for (size_t i = 0; i < result->copy_count; i++) {
		const struct replica_copy *copy = &result->copies[i];
		if (!copy->code && !copy->damaged && copy->state == REPLICA_STATE_SEALED &&
		    copy->generation == pipeline->op->header->subject->block->stamp) {
			move_in_place_of_write(session, &pipeline->nodes);
			return;
		}
	}
	open_writer(session);
}

static void close_writer(void *writer, const struct replica_result *result UNUSED)
{
	replica_writer_close(writer);
}

static void stop_pipeline(struct session *session)
{
	struct pipeline *pipeline = session->state;
	pipeline_stop_waiting(pipeline);
	if (!pipeline->writer)
		return;
	/* Part of a DataNode's copy would bear the block's stamp, and pass for all that it has. */
	if (!pipeline->from_client && !reopens(pipeline->op) && !pipeline->got_last)
		must_call(replica_abort_async(pipeline->writer, close_writer, pipeline->writer));
	else
		replica_writer_close(pipeline->writer);
}

static const char *obstacle_to(const Pb__WriteOp *op)
{
	const Pb__PoolBlock *block = op->header->subject->block;
	if (!protobuf_c_enum_descriptor_get_value(&pb__write_op__stage__descriptor, op->stage))
		return "replicad-hdfs does not know that stage of a write";
	if (!chunking_is_valid(op->chunking))
		return "replicad-hdfs supports CRC32 and CRC32C over chunks of up to 1 MiB";
	if (!block->stamp)
		return "the block has no generation stamp";
	if (block->length > REPLICA_BLOCK_MAX || op->acknowledged_length > REPLICA_BLOCK_MAX)
		return "replicad-hdfs supports blocks of up to 4 GiB: lower dfs.blocksize";
	if (reopens(op) && op->new_stamp <= block->stamp)
		return "to append, a client must get a new generation stamp from the NameNode";
	return NULL;
}

static const struct activity writing = {pipeline_take_packets, pipeline_resume, stop_pipeline,
					pipeline_release};

bool write_is_catching_up(const struct gateway *gateway, uint64_t block_id)
{
	const struct session *session;
	LIST_FOREACH (session, &gateway->sessions, entry) {
		const Pb__WriteOp *op = session->request;
		if (session->activity == &writing && !session->ended && is_transfer(op) &&
		    op->header->subject->block->id == block_id)
			return true;
	}
	return false;
}

void write_start(struct session *session)
{
	struct gateway *gateway = session->gateway;
	const Pb__WriteOp *op = session->request;
	const char *obstacle = obstacle_to(op);
	if (obstacle) {
		op_refuse(session, PB__STATUS__UNSUPPORTED, NULL, obstacle);
		return;
	}
	struct pipeline *pipeline = NEW(struct pipeline);
	pipeline->op = op;
	pipeline->from_client = *op->header->client && !is_transfer(op);
	STAILQ_INIT(&pipeline->receipts);
	session_begin(session, &writing, pipeline);

	node_list_add(&pipeline->nodes, gateway->usage.node_name);
	for (size_t i = 0; i < op->n_targets; i++) {
		struct error error;
		/* A DataNode's copy may pass a target by: the NameNode will order another. */
		if (!gateway_add_node(gateway, &pipeline->nodes, op->targets[i]->id, &error) &&
		    pipeline->from_client) {
			op_refuse(session, PB__STATUS__ERROR, op->targets[i]->id, error.text);
			return;
		}
	}
	const Pb__PoolBlock *block = op->header->subject->block;
	if (reopens(op))
		session_stat(session, gateway_local_block(gateway, block), on_local_copy);
	else if (!pipeline->from_client)
		session_stat(session, gateway_block(gateway, block->id, block->stamp, NULL),
			     on_other_copies);
	else
		open_writer(session);
}

/*
 * A write. The client takes this node for the head of a chain; in fact replicad sends each byte to
 * all of the chain's nodes at once, and the acknowledgement speaks for each of them.
 *
 * hflush only waits for acknowledgements, and leaves no mark on a packet. So every packet is
 * acknowledged by a barrier: a flush, a sync if it asks for one, or the commit if it is the last.
 */
#include <string.h>

#include "base/memory.h"
#include "hdfs/chunks.h"
#include "hdfs/ops.h"
#include "hdfs/reports.h"

#define LENT_BYTES_MAX MIB
#define UNREAD_ACK_BYTES_MAX (64 * KIB)

enum { UNACKNOWLEDGED_MAX = 1024, REPORT_WAIT_S = 2, NO_PACKET = -2 };

/* A packet that is not acknowledged yet. */
struct receipt {
	STAILQ_ENTRY(receipt) entry;
	struct session *session;
	int64_t number;
	bool last;
};

/* The new bytes of packets that came together, joined where they lie in the input: one append. */
struct run {
	struct session *session;
	struct slice data;
	size_t input_bytes; /* taken since the last run: what this one may keep from being freed */
};

struct pipeline {
	const Pb__WriteOp *op;
	struct node_list nodes; /* this node first */
	bool from_client;       /* else from a stock DataNode, which expects no acknowledgements */
	struct replica_writer *writer;
	uint64_t length;
	bool streaming, paused, got_last;
	struct error failure; /* while the node to blame for it is being found */

	STAILQ_HEAD(, receipt) receipts;
	struct receipt *newest;
	size_t receipt_count, lent_bytes;
	struct run next; /* it has bytes only within take_packets() */
	unsigned barriers;

	struct report_wait report; /* while it has a `wake` */
	bool sealed;
};

static bool is_transfer(const Pb__WriteOp *op)
{
	return op->stage == PB__WRITE_OP__STAGE__TRANSFER_OPEN ||
	       op->stage == PB__WRITE_OP__STAGE__TRANSFER_CLOSED;
}

static bool reopens(const Pb__WriteOp *op)
{
	return op->stage != PB__WRITE_OP__STAGE__CREATE && !is_transfer(op);
}

/* Failures. */

static void put_ack(struct session *session, int64_t number, size_t culprit, Pb__Status status)
{
	struct pipeline *pipeline = session->state;
	Pb__Status statuses[REPLICA_NODES_MAX] = {PB__STATUS__SUCCESS};
	statuses[culprit] = status;
	Pb__PacketAck ack = PB__PACKET_ACK__INIT;
	ack.number = number;
	ack.n_statuses = pipeline->nodes.count;
	ack.statuses = statuses;
	put_delimited(link_output(session->link), &ack.base);
}

/* The client goes on without the node at `culprit`, under a new stamp. */
static void break_pipeline(struct session *session, size_t culprit, Pb__Status status,
			   const char *cause)
{
	struct pipeline *pipeline = session->state;
	session->gateway->counters.pipelines_broken.value++;
	if (pipeline->from_client && pipeline->streaming) {
		struct receipt *oldest = STAILQ_FIRST(&pipeline->receipts);
		put_ack(session, oldest ? oldest->number : NO_PACKET, culprit, status);
		op_log_refusal(session, cause);
		session_finish(session);
		return;
	}
	bool named = culprit && pipeline->from_client;
	op_refuse(session, status, named ? pipeline->op->targets[culprit - 1]->id : NULL, cause);
}

/* The culprit is a node that has no copy to show, or else the one with the shortest. */
static void on_failure_surveyed(struct session *session, const struct replica_result *result)
{
	struct pipeline *pipeline = session->state;
	size_t culprit = 0;
	int64_t least = INT64_MAX;
	for (size_t i = 0; i < pipeline->nodes.count; i++) {
		const struct replica_copy *copy = copy_on(result, pipeline->nodes.names[i]);
		int64_t length = copy && !copy->code ? (int64_t)copy->length : -1;
		if (length < least) {
			least = length;
			culprit = i;
		}
	}
	break_pipeline(session, culprit, PB__STATUS__ERROR, pipeline->failure.text);
}

/* A write that failed between two calls tells the next one why, but not on which node. */
static void survey_failure(struct session *session, const struct replica_result *result)
{
	struct pipeline *pipeline = session->state;
	fail(&pipeline->failure, result->code, "%s", result->message);
	session_stat(session,
		     gateway_block(session->gateway, pipeline->op->header->subject->block->id, 0,
				   pipeline->nodes.text),
		     on_failure_surveyed);
}

/*
 * replicad may succeed without one of the nodes. The client must hear of that all the same: it
 * counts on each node in its pipeline to have every acknowledged byte.
 */
static bool broke(struct session *session, const struct replica_result *result)
{
	struct pipeline *pipeline = session->state;
	if (pipeline->failure.code)
		return true;
	if (result->code && !result->copy_count && pipeline->from_client && pipeline->streaming) {
		survey_failure(session, result);
		return true;
	}
	for (size_t i = 0; pipeline->from_client && i < pipeline->nodes.count; i++) {
		const struct replica_copy *copy = copy_on(result, pipeline->nodes.names[i]);
		/* When the whole write fails, it is cancelled on the nodes that were sound. */
		if (!copy || !copy->code || copy->code == REPLICA_CANCELLED)
			continue;
		struct error error;
		fail(&error, copy->code, "node %s left the write: %s", copy->node,
		     replica_code_name(copy->code));
		break_pipeline(session, i, PB__STATUS__ERROR,
			       result->code ? result->message : error.text);
		return true;
	}
	if (result->code)
		break_pipeline(session, 0, PB__STATUS__ERROR, result->message);
	return result->code;
}

/* Packets. */

static bool is_full(struct session *session)
{
	struct pipeline *pipeline = session->state;
	return pipeline->lent_bytes >= LENT_BYTES_MAX ||
	       pipeline->receipt_count >= UNACKNOWLEDGED_MAX ||
	       evbuffer_get_length(link_output(session->link)) >= UNREAD_ACK_BYTES_MAX;
}

static void resume_packets(struct session *session)
{
	struct pipeline *pipeline = session->state;
	if (pipeline->paused && !is_full(session)) {
		pipeline->paused = false;
		link_resume(session->link);
	}
}

static void drop_oldest_receipt(struct pipeline *pipeline)
{
	struct receipt *receipt = STAILQ_FIRST(&pipeline->receipts);
	STAILQ_REMOVE_HEAD(&pipeline->receipts, entry);
	if (--pipeline->receipt_count == 0)
		pipeline->newest = NULL;
	free(receipt);
}

static void on_appended(void *context, const struct replica_result *result)
{
	struct run *run = context;
	struct session *session = run->session;
	struct pipeline *pipeline = session->state;
	pipeline->lent_bytes -= run->input_bytes;
	slice_release(&run->data);
	free(run);
	if (!session->ended && !broke(session, result))
		resume_packets(session);
	session_release(session);
}

/* Moving a packet over its header costs less than an append of its own, here and in replicad. */
static void extend_run(struct pipeline *pipeline, struct slice data)
{
	struct slice *unsent = &pipeline->next.data;
	if (unsent->length) {
		memmove(unsent->data + unsent->length, data.data, data.length);
		unsent->length += data.length;
	} else {
		*unsent = data;
	}
	pipeline->length += data.length;
}

static void append_run(struct session *session)
{
	struct pipeline *pipeline = session->state;
	if (!pipeline->next.data.length)
		return;
	struct run *run = NEW(struct run);
	*run = (struct run){session, slice_hold(pipeline->next.data), pipeline->next.input_bytes};
	pipeline->next = (struct run){0};
	pipeline->lent_bytes += run->input_bytes;
	session_hold(session);
	must_call(replica_append_async(pipeline->writer, run->data.data, run->data.length,
				       on_appended, run));
}

typedef replica_call barrier_call(struct replica_writer *writer, replica_done *done, void *context);

static replica_done on_barrier;

static void raise_barrier(struct session *session, barrier_call *barrier)
{
	struct pipeline *pipeline = session->state;
	append_run(session);
	pipeline->barriers++;
	session_hold(session);
	must_call(barrier(pipeline->writer, on_barrier, pipeline->newest));
}

/* One flush at a time: it covers all that came during the last. */
static void flush_if_due(struct session *session)
{
	struct pipeline *pipeline = session->state;
	if (pipeline->newest && !pipeline->barriers && !pipeline->got_last)
		raise_barrier(session, replica_flush_async);
}

static void acknowledge_through(struct session *session, const struct receipt *through)
{
	struct pipeline *pipeline = session->state;
	bool last = through->last;
	for (bool reached = false; !reached; drop_oldest_receipt(pipeline)) {
		const struct receipt *oldest = STAILQ_FIRST(&pipeline->receipts);
		reached = oldest == through;
		if (pipeline->from_client)
			put_ack(session, oldest->number, 0, PB__STATUS__SUCCESS);
	}
	if (last) {
		session->gateway->counters.blocks_written.value++;
		if (is_transfer(pipeline->op))
			op_reply(session, PB__STATUS__SUCCESS);
		session_finish(session);
		return;
	}
	link_send(session->link);
	flush_if_due(session);
	resume_packets(session);
}

/*
 * A client that closes its file before the NameNode has heard of the block is told to try again.
 * Hadoop's then sleeps for 400 ms, and others give up. So the last acknowledgement waits a little.
 */

static void stop_awaiting_report(struct pipeline *pipeline)
{
	if (!pipeline->report.wake)
		return;
	LIST_REMOVE(&pipeline->report, entry);
	event_free(pipeline->report.wake);
	pipeline->report.wake = NULL;
}

static void on_reported(int fd UNUSED, short what, void *context)
{
	struct session *session = context;
	struct pipeline *pipeline = session->state;
	if (pipeline->sealed && what == EV_TIMEOUT)
		session->gateway->counters.reports_late.value++;
	stop_awaiting_report(pipeline);
	if (pipeline->sealed)
		acknowledge_through(session, pipeline->newest);
}

static void await_report(struct session *session)
{
	struct pipeline *pipeline = session->state;
	pipeline->report.block_id = pipeline->op->header->subject->block->id;
	pipeline->report.wake = evtimer_new(session->gateway->base, on_reported, session);
	event_add(pipeline->report.wake, &(struct timeval){.tv_sec = REPORT_WAIT_S});
	LIST_INSERT_HEAD(&session->gateway->report_waits, &pipeline->report, entry);
}

static void on_barrier(void *context, const struct replica_result *result)
{
	struct receipt *receipt = context;
	struct session *session = receipt->session;
	struct pipeline *pipeline = session->state;
	pipeline->barriers--;
	if (!session->ended && !broke(session, result)) {
		pipeline->sealed = receipt->last;
		if (!pipeline->sealed || !pipeline->report.wake)
			acknowledge_through(session, receipt);
	}
	session_release(session);
}

static bool is_acceptable(struct session *session, const struct packet *packet)
{
	struct pipeline *pipeline = session->state;
	if (packet->offset > pipeline->length) {
		break_pipeline(session, 0, PB__STATUS__ERROR, "a packet left a gap in the block");
		return false;
	}
	if (!chunks_are_intact(pipeline->op->chunking, packet->data, packet->checksums)) {
		session->gateway->counters.packets_damaged.value++;
		break_pipeline(session, 0, PB__STATUS__BAD_CHECKSUM,
			       "a packet failed its checksums");
		return false;
	}
	return true;
}

static void accept_packet(struct session *session, const struct packet *packet)
{
	struct pipeline *pipeline = session->state;
	struct receipt *receipt = NEW(struct receipt);
	*receipt = (struct receipt){
		.session = session, .number = packet->number, .last = packet->last};
	STAILQ_INSERT_TAIL(&pipeline->receipts, receipt, entry);
	pipeline->newest = receipt;
	pipeline->receipt_count++;

	/* After a flush or a recovery, the client starts again at the last chunk's beginning. */
	uint64_t known_bytes = pipeline->length - packet->offset;
	if (packet->data.length > known_bytes)
		extend_run(pipeline, slice_part(packet->data, known_bytes,
						packet->data.length - known_bytes));

	pipeline->got_last = packet->last;
	if (packet->last && pipeline->from_client && session->gateway->active)
		await_report(session);
	if (packet->last && pipeline->op->stage != PB__WRITE_OP__STAGE__TRANSFER_OPEN)
		raise_barrier(session, replica_commit_async);
	else if (packet->last || packet->sync)
		raise_barrier(session, replica_sync_async);
}

/* False if there is no whole one, or it broke the pipeline. */
static bool take_next_packet(struct session *session)
{
	struct pipeline *pipeline = session->state;
	struct slice input = link_input(session->link);
	struct packet packet;
	enum frame frame = take_packet(&input, &packet);
	if (frame == FRAME_BAD)
		break_pipeline(session, 0, PB__STATUS__ERROR, BAD_PACKET_TEXT);
	if (frame != FRAME_WHOLE || !is_acceptable(session, &packet))
		return false;
	pipeline->next.input_bytes += link_input(session->link).length - input.length;
	link_keep(session->link, input);
	accept_packet(session, &packet);
	return true;
}

static bool wants_packets(struct session *session)
{
	struct pipeline *pipeline = session->state;
	return pipeline->streaming && !pipeline->got_last && !pipeline->failure.code &&
	       !is_full(session);
}

static void take_packets(struct session *session)
{
	struct pipeline *pipeline = session->state;
	while (wants_packets(session) && take_next_packet(session))
		continue;
	if (session->ended)
		return;
	append_run(session);
	flush_if_due(session);
	pipeline->paused = !wants_packets(session);
	if (pipeline->paused)
		link_pause(session->link);
}

/* Setting up. */

static void on_ready(struct session *session, const struct replica_result *result)
{
	struct pipeline *pipeline = session->state;
	if (broke(session, result))
		return;
	if (pipeline->from_client)
		op_reply(session, PB__STATUS__SUCCESS);
	if (pipeline->op->stage == PB__WRITE_OP__STAGE__RECOVER_CLOSE) {
		session_finish(session);
		return;
	}
	pipeline->streaming = true;
	resume_packets(session);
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
	/* The first barrier shows that every node is there. A new stamp counts once it is synced.
	 */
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
	stop_awaiting_report(pipeline);
	if (!pipeline->writer)
		return;
	/* Part of a DataNode's copy would bear the block's stamp, and pass for all that it has. */
	if (!pipeline->from_client && !reopens(pipeline->op) && !pipeline->got_last)
		must_call(replica_abort_async(pipeline->writer, close_writer, pipeline->writer));
	else
		replica_writer_close(pipeline->writer);
}

static void release_pipeline(void *state)
{
	struct pipeline *pipeline = state;
	while (pipeline->receipt_count)
		drop_oldest_receipt(pipeline);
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

static const struct activity writing = {take_packets, resume_packets, stop_pipeline,
					release_pipeline};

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

/*
 * A write's packets and their acknowledgements.
 *
 * hflush only waits for acknowledgements, and leaves no mark on a packet. So every packet is
 * acknowledged by a barrier: a flush, a sync if it asks for one, or the commit if it is the last.
 */
#include "hdfs/pipeline.h"

#include <string.h>

#include "base/memory.h"
#include "hdfs/chunks.h"

#define LENT_BYTES_MAX MIB
#define UNREAD_ACK_BYTES_MAX (64 * KIB)

enum { UNACKNOWLEDGED_MAX = 1024, REPORT_WAIT_S = 2 };

void pipeline_put_ack(struct session *session, int64_t number, size_t culprit, Pb__Status status)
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

static bool is_full(struct session *session)
{
	struct pipeline *pipeline = session->state;
	return pipeline->lent_bytes >= LENT_BYTES_MAX ||
	       pipeline->receipt_count >= UNACKNOWLEDGED_MAX ||
	       evbuffer_get_length(link_output(session->link)) >= UNREAD_ACK_BYTES_MAX;
}

void pipeline_resume(struct session *session)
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
	if (!session->ended && !pipeline_broke(session, result))
		pipeline_resume(session);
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
			pipeline_put_ack(session, oldest->number, 0, PB__STATUS__SUCCESS);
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
	pipeline_resume(session);
}

/*
 * A client that closes its file before the NameNode has heard of the block is told to try again.
 * Hadoop's then sleeps for 400 ms, and others give up. So the last acknowledgement waits a little.
 */

void pipeline_stop_waiting(struct pipeline *pipeline)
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
	pipeline_stop_waiting(pipeline);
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
	if (!session->ended && !pipeline_broke(session, result)) {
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
		pipeline_break(session, 0, PB__STATUS__ERROR, "a packet left a gap in the block");
		return false;
	}
	if (!chunks_are_intact(pipeline->op->chunking, packet->data, packet->checksums)) {
		session->gateway->counters.packets_damaged.value++;
		pipeline_break(session, 0, PB__STATUS__BAD_CHECKSUM,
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
		pipeline_break(session, 0, PB__STATUS__ERROR, BAD_PACKET_TEXT);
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
	return pipeline->streaming && !pipeline->got_last && !is_full(session);
}

void pipeline_take_packets(struct session *session)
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

void pipeline_release(void *state)
{
	struct pipeline *pipeline = state;
	while (pipeline->receipt_count)
		drop_oldest_receipt(pipeline);
}

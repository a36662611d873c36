/* The operations that put a copy on another node. replicad moves the bytes. */
#include <string.h>

#include "base/memory.h"
#include "hdfs/ops.h"

/* The balancer gives up on a node that is silent for five minutes. */
enum { PROGRESS_INTERVAL_S = 30 };

struct move {
	LIST_ENTRY(move) entry;
	const Pb__ReplaceOp *op;
	struct event *progress;
};

static void copy_to(struct session *session, const Pb__PoolBlock *block, const char *nodes,
		    session_step *next)
{
	struct gateway *gateway = session->gateway;
	struct replica_block request = gateway_block(gateway, block->id, block->stamp, nodes);
	session_await(session,
		      replica_copy_async(gateway->replica, &request, session_resume, session),
		      next);
}

/* A writer's request to bring a new node into its pipeline. */

static void end_transfer(struct session *session, const struct replica_result *result)
{
	if (op_failed(session, result))
		return;
	op_reply(session, PB__STATUS__SUCCESS);
	session_finish(session);
}

void transfer_start(struct session *session)
{
	static const struct activity transferring = {0};
	const Pb__TransferOp *op = session->request;
	struct node_list targets = {0};
	struct error error = {.text = "the transfer has no target"};
	bool sound = op->n_targets > 0;
	for (size_t i = 0; sound && i < op->n_targets; i++)
		sound = gateway_add_node(session->gateway, &targets, op->targets[i]->id, &error);
	if (!sound) {
		op_refuse(session, PB__STATUS__ERROR, NULL, error.text);
		return;
	}
	session_begin(session, &transferring, NULL);
	copy_to(session, op->header->subject->block, targets.text, end_transfer);
}

/* A stock DataNode's copy that is not needed. It cannot be told to stop sending. */

static void skip_packets(struct session *session)
{
	const struct node_list *nodes = session->state;
	const Pb__WriteOp *op = session->request;
	struct packet packet = {0};
	enum frame frame = FRAME_WHOLE;
	struct slice input = link_input(session->link);
	while (frame == FRAME_WHOLE && !packet.last)
		frame = take_packet(&input, &packet);
	link_keep(session->link, input);
	if (frame == FRAME_BAD) {
		op_refuse(session, PB__STATUS__ERROR, NULL, BAD_PACKET_TEXT);
	} else if (packet.last) {
		link_pause(session->link); /* its hanging up must not cancel the copy */
		copy_to(session, op->header->subject->block, nodes->text, end_transfer);
	}
}

void move_in_place_of_write(struct session *session, const struct node_list *nodes)
{
	static const struct activity skipping = {.input = skip_packets};
	struct node_list *kept = NEW(struct node_list);
	*kept = *nodes;
	session_begin(session, &skipping, kept);
}

/* The balancer's request to take over another node's copy. */

const char *move_replaced_uuid(const struct gateway *gateway, uint64_t block_id)
{
	const struct move *move;
	LIST_FOREACH (move, &gateway->moves, entry)
		if (move->op->subject->block->id == block_id)
			return move->op->replaced_uuid;
	return NULL;
}

static void on_progress(int fd UNUSED, short what UNUSED, void *session)
{
	op_reply(session, PB__STATUS__IN_PROGRESS);
}

static void stop_move(struct session *session)
{
	struct move *move = session->state;
	LIST_REMOVE(move, entry);
	event_free(move->progress);
}

static void end_replace(struct session *session, const struct replica_result *result)
{
	struct gateway *gateway = session->gateway;
	const Pb__ReplaceOp *op = session->request;
	if (op_failed(session, result))
		return;
	const struct replica_copy *copy = copy_on(result, gateway->usage.node_name);
	if (!copy || copy->state != REPLICA_STATE_SEALED) {
		op_refuse(session, PB__STATUS__ERROR, NULL, "the block is still being written");
		return;
	}
	/* Its event may come later than this, when nothing says any more whose copy it replaces. */
	struct replica_entry entry = {replica_id_of(op->subject->block->id), copy->generation,
				      copy->length, copy->state, 1};
	gateway_report(gateway, PB__CHANGE__KIND__RECEIVED, &entry, op->replaced_uuid);
	op_reply(session, PB__STATUS__SUCCESS);
	session_finish(session);
}

void replace_start(struct session *session)
{
	static const struct activity moving = {.stop = stop_move};
	struct gateway *gateway = session->gateway;
	const Pb__ReplaceOp *op = session->request;
	struct node_list source = {0};
	struct error error;
	if (!gateway_add_node(gateway, &source, op->source->id, &error)) {
		op_refuse(session, PB__STATUS__ERROR, NULL, error.text);
		return;
	}
	if (strcmp(source.text, gateway->usage.node_name) == 0) {
		op_refuse(session, PB__STATUS__UNSUPPORTED, NULL,
			  "replicad-hdfs has one storage, so no block can move within the node");
		return;
	}
	struct move *move = NEW(struct move);
	move->op = op;
	move->progress = event_new(gateway->base, -1, EV_PERSIST, on_progress, session);
	event_add(move->progress, &(struct timeval){.tv_sec = PROGRESS_INTERVAL_S});
	LIST_INSERT_HEAD(&gateway->moves, move, entry);
	session_begin(session, &moving, move);
	copy_to(session, op->subject->block, gateway->usage.node_name, end_replace);
}

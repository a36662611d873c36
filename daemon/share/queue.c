/* The send order on one stream. */
#include "base/memory.h"
#include "share/state.h"

/* A write with no more than this waiting is small; a large one's turn is as long. */
#define TURN_BYTES (64 * KIB)
/* A flood of small writes still leaves large ones a turn after this much. */
#define SMALL_RUN_BYTES (4 * TURN_BYTES)

struct share_queue {
	struct flow_list small, large;
	uint64_t small_run_bytes;
};

struct share_queue *share_queue_new(struct core *core UNUSED, struct rmp_stream *stream UNUSED)
{
	struct share_queue *queue = NEW(struct share_queue);
	TAILQ_INIT(&queue->small);
	TAILQ_INIT(&queue->large);
	return queue;
}

void share_queue_free(struct share_queue *queue)
{
	while (!TAILQ_EMPTY(&queue->small))
		share_offer(TAILQ_FIRST(&queue->small), NULL, 0);
	while (!TAILQ_EMPTY(&queue->large))
		share_offer(TAILQ_FIRST(&queue->large), NULL, 0);
	free(queue);
}

static void move_to_end(struct share_flow *flow, struct flow_list *list)
{
	if (flow->list)
		TAILQ_REMOVE(flow->list, flow, link);
	if (list)
		TAILQ_INSERT_TAIL(list, flow, link);
	flow->list = list;
}

void share_offer(struct share_flow *flow, struct share_queue *queue, uint64_t waiting_bytes)
{
	struct flow_list *list = NULL;
	if (queue)
		list = waiting_bytes <= TURN_BYTES ? &queue->small : &queue->large;
	flow->queue = queue;
	if (list != flow->list)
		move_to_end(flow, list);
}

void *share_next(struct share_queue *queue)
{
	struct share_flow *flow = TAILQ_FIRST(&queue->small);
	if (TAILQ_EMPTY(&queue->large))
		queue->small_run_bytes = 0;
	else if (!flow || queue->small_run_bytes >= SMALL_RUN_BYTES)
		flow = TAILQ_FIRST(&queue->large);
	return flow ? flow->owner : NULL;
}

void share_sent(struct share_flow *flow, uint64_t bytes)
{
	struct share_queue *queue = flow->queue;
	flow->sent_bytes += bytes;
	flow_recount(flow);
	if (!queue)
		return;
	if (flow->list == &queue->small)
		queue->small_run_bytes += bytes;
	flow->turn_bytes += bytes;
	if (flow->turn_bytes < TURN_BYTES)
		return;
	flow->turn_bytes %= TURN_BYTES;
	if (flow->list == &queue->large)
		queue->small_run_bytes = 0;
	move_to_end(flow, flow->list);
}

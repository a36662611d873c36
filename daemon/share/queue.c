/*
 * The send order on one stream: reservations up to their rate, small writes, the highest bid, and
 * then large writes in turn. Each pool has a lane, and lanes are served in proportion to their
 * weights by start-time fair queuing.
 */
#include "share/queue.h"

#include <math.h>

#include "base/memory.h"
#include "rmp/rmp.h"
#include "share/auction.h"
#include "share/load.h"
#include "share/reservations.h"
#include "share/tally.h"

/* A write with no more than this waiting is small; a large one's turn is as long. */
#define TURN_BYTES (64 * KIB)
/* A flood of small writes leaves large ones a turn after this much; one of bids, after that. */
#define SMALL_RUN_BYTES (4 * TURN_BYTES)
#define URGENT_RUN_BYTES (64 * TURN_BYTES)
#define LEAST_WEIGHT 0.001

struct lane_of_pool {
	LIST_ENTRY(lane_of_pool) link;
	struct account *account;
	struct flow_list small, large;
	uint64_t small_run_bytes;
	double weight, clock; /* the clock runs by bytes sent over weight */
	/* How long writes have waited in it since the last tally. */
	uint64_t waited_ns, waiting_since_ns, active_until_ns;
};

struct share_queue {
	struct core *core;
	struct rmp_stream *stream;
	LIST_ENTRY(share_queue) link;
	struct seller *sellers[1 + REPLICA_NODES_MAX];
	size_t seller_count;

	LIST_HEAD(, lane_of_pool) lanes;
	double clock;
	struct flow_list urgent;   /* by bid */
	struct flow_list reserved; /* these are in a lane too, for what they send past their rate */
	uint64_t urgent_run_bytes, small_run_bytes;
	uint64_t reserved_bytes_per_s, reserved_until_ns;
	const struct share_flow *served_as_reserved;
};

struct share_queue *share_queue_new(struct core *core, struct rmp_stream *stream)
{
	struct share_queue *queue = NEW(struct share_queue);
	queue->core = core;
	queue->stream = stream;
	TAILQ_INIT(&queue->urgent);
	TAILQ_INIT(&queue->reserved);
	LIST_INSERT_HEAD(&core->share->queues, queue, link);
	return queue;
}

void share_queue_free(struct share_queue *queue)
{
	struct share_flow *flow;
	LIST_FOREACH (flow, &queue->core->share->flows, among_all)
		if (flow->queue == queue)
			share_offer(flow, NULL, 0);
	struct lane_of_pool *lane, *next;
	LIST_FOREACH_SAFE (lane, &queue->lanes, link, next)
		free(lane);
	LIST_REMOVE(queue, link);
	free(queue);
}

static bool is_waiting(const struct lane_of_pool *lane)
{
	return !TAILQ_EMPTY(&lane->small) || !TAILQ_EMPTY(&lane->large);
}

static bool is_active(const struct share_queue *queue, const struct lane_of_pool *lane)
{
	return queue->core->now_ns < lane->active_until_ns;
}

/* Claims. */

/* A pool's part of each link is split among the streams that it keeps busy there. */
static double lane_weight(const struct share_queue *queue, const struct lane_of_pool *lane)
{
	struct core *core = queue->core;
	if (core->settings->pool_count == 0)
		return 1;
	double part = 1;
	for (size_t i = 0; i < queue->seller_count; i++) {
		struct load load = tally_load(core, queue->sellers[i]);
		double streams = load_streams(&load, lane->account->key) + !is_active(queue, lane);
		double fraction = accounts_fraction(&core->share->accounts, lane->account, &load);
		part = MIN(part, fraction / MAX(streams, 1));
	}
	return MAX(part * account_boost(lane->account) * WHOLE_LINK_WEIGHT, LEAST_WEIGHT);
}

static void claim(struct share_queue *queue)
{
	double active = 0, heaviest = LEAST_WEIGHT;
	struct lane_of_pool *lane;
	LIST_FOREACH (lane, &queue->lanes, link) {
		lane->weight = lane_weight(queue, lane);
		active += is_active(queue, lane) ? lane->weight : 0;
		heaviest = MAX(heaviest, lane->weight);
	}
	double weight = active > 0 ? active : heaviest;
	if (!TAILQ_EMPTY(&queue->urgent))
		weight += auction_weight(TAILQ_FIRST(&queue->urgent)->bid);
	if (queue->stream && queue->seller_count)
		rmp_stream_set_claim(queue->stream, weight, queue->reserved_bytes_per_s);
}

void queues_claim(struct core *core)
{
	struct share_queue *queue;
	LIST_FOREACH (queue, &core->share->queues, link)
		claim(queue);
}

static void count_lane(struct share_queue *queue, struct lane_of_pool *lane, uint64_t span_ns)
{
	uint64_t now_ns = queue->core->now_ns;
	uint64_t waited_ns =
		lane->waited_ns + (is_waiting(lane) ? now_ns - lane->waiting_since_ns : 0);
	lane->waited_ns = 0;
	lane->waiting_since_ns = now_ns;
	if (!TAILQ_EMPTY(&lane->large) || waited_ns > span_ns / 2)
		lane->active_until_ns = now_ns + LINGER_NS;
	if (!is_active(queue, lane))
		return;
	account_was_busy(lane->account, now_ns, span_ns);
	for (size_t i = 0; i < queue->seller_count; i++)
		load_add_streams(&queue->sellers[i]->demand, lane->account->key, 1);
}

/* Each reservation counts once, however many writes spend it. */
static void count_reserved(struct share_queue *queue)
{
	uint64_t bytes_per_s = 0, now_ns = queue->core->now_ns;
	struct share_flow *flow;
	TAILQ_FOREACH (flow, &queue->reserved, in_reserved)
		flow->reservation->counted = false;
	TAILQ_FOREACH (flow, &queue->reserved, in_reserved) {
		bytes_per_s +=
			flow->reservation->counted ? 0 : flow->reservation->booking.bytes_per_s;
		flow->reservation->counted = true;
	}
	if (bytes_per_s)
		queue->reserved_until_ns = now_ns + LINGER_NS;
	if (bytes_per_s || now_ns >= queue->reserved_until_ns)
		queue->reserved_bytes_per_s = bytes_per_s;
	for (size_t i = 0; i < queue->seller_count; i++)
		queue->sellers[i]->demand.reserved_bytes_per_s += queue->reserved_bytes_per_s;
}

void queues_count(struct core *core, uint64_t span_ns)
{
	struct share_queue *queue;
	struct lane_of_pool *lane;
	LIST_FOREACH (queue, &core->share->queues, link) {
		count_reserved(queue);
		LIST_FOREACH (lane, &queue->lanes, link)
			count_lane(queue, lane, span_ns);
	}
}

/* Filing. */

static struct lane_of_pool *lane_for(struct share_queue *queue, const struct share_flow *flow)
{
	struct lane_of_pool *lane;
	LIST_FOREACH (lane, &queue->lanes, link)
		if (lane->account == flow->account)
			return lane;
	memcpy(queue->sellers, flow->sellers, sizeof queue->sellers);
	queue->seller_count = flow->seller_count;
	lane = NEW(struct lane_of_pool);
	lane->account = flow->account;
	TAILQ_INIT(&lane->small);
	TAILQ_INIT(&lane->large);
	LIST_INSERT_HEAD(&queue->lanes, lane, link);
	claim(queue);
	return lane;
}

static void insert_by_bid(struct flow_list *list, struct share_flow *flow)
{
	struct share_flow *higher = TAILQ_LAST(list, flow_list);
	while (higher && higher->bid < flow->bid)
		higher = TAILQ_PREV(higher, flow_list, in_list);
	if (higher)
		TAILQ_INSERT_AFTER(list, higher, flow, in_list);
	else
		TAILQ_INSERT_HEAD(list, flow, in_list);
}

static void unfile(struct share_flow *flow)
{
	struct lane_of_pool *lane = flow->lane;
	if (!lane)
		return;
	bool was_waiting = is_waiting(lane);
	TAILQ_REMOVE(flow->list, flow, in_list);
	if (was_waiting && !is_waiting(lane))
		lane->waited_ns += flow->core->now_ns - lane->waiting_since_ns;
	if (flow->listed_as_reserved)
		TAILQ_REMOVE(&flow->queue->reserved, flow, in_reserved);
	flow->listed_as_reserved = false;
	flow->lane = NULL;
	flow->list = NULL;
}

static struct flow_list *list_for(const struct share_flow *flow, struct lane_of_pool *lane)
{
	if (flow->urgent)
		return &flow->queue->urgent;
	return flow->waiting_bytes <= TURN_BYTES ? &lane->small : &lane->large;
}

void queue_refile(struct share_flow *flow)
{
	struct share_queue *queue = flow->queue;
	unfile(flow);
	if (!queue || flow->hold.awaited)
		return;
	struct lane_of_pool *lane = flow->lane = lane_for(queue, flow);
	flow->list = list_for(flow, lane);
	if (!is_waiting(lane)) {
		lane->clock = MAX(lane->clock, queue->clock);
		lane->waiting_since_ns = flow->core->now_ns;
	}
	if (flow->urgent)
		insert_by_bid(flow->list, flow);
	else
		TAILQ_INSERT_TAIL(flow->list, flow, in_list);
	flow->listed_as_reserved = flow->reservation != NULL;
	if (flow->listed_as_reserved)
		TAILQ_INSERT_TAIL(&queue->reserved, flow, in_reserved);
	if (flow->core->settings->pool_count || flow->urgent || flow->reservation)
		tally_wake(flow->core);
}

void share_offer(struct share_flow *flow, struct share_queue *queue, uint64_t waiting_bytes)
{
	if (queue != flow->queue)
		unfile(flow);
	flow->queue = queue;
	flow->waiting_bytes = waiting_bytes;
	if (queue && (!flow->lane || flow->list != list_for(flow, flow->lane)))
		queue_refile(flow);
}

/* Serving. */

static struct share_flow *next_in_lane(struct lane_of_pool *lane)
{
	if (TAILQ_EMPTY(&lane->large))
		lane->small_run_bytes = 0;
	bool small = !TAILQ_EMPTY(&lane->small) && lane->small_run_bytes < SMALL_RUN_BYTES;
	return TAILQ_FIRST(small ? &lane->small : &lane->large);
}

/* A lane may run a little ahead of its turn for a small write. */
static struct share_flow *next_ordinary(struct share_queue *queue)
{
	struct share_flow *best = NULL;
	double best_clock = INFINITY, earliest_clock = INFINITY;
	struct lane_of_pool *lane;
	LIST_FOREACH (lane, &queue->lanes, link) {
		struct share_flow *flow = next_in_lane(lane);
		if (!flow)
			continue;
		double clock = lane->clock;
		earliest_clock = MIN(earliest_clock, clock);
		if (flow->list == &lane->small)
			clock -= SMALL_RUN_BYTES / lane->weight;
		if (clock < best_clock) {
			best = flow;
			best_clock = clock;
		}
	}
	if (best)
		queue->clock = earliest_clock;
	return best;
}

static bool may_pass_bids(struct share_queue *queue, const struct share_flow *ordinary)
{
	if (!ordinary) {
		queue->urgent_run_bytes = 0;
		return false;
	}
	return queue->urgent_run_bytes >= URGENT_RUN_BYTES ||
	       (ordinary->list == &ordinary->lane->small && queue->small_run_bytes < TURN_BYTES);
}

void *share_next(struct share_queue *queue)
{
	struct share_flow *flow;
	TAILQ_FOREACH (flow, &queue->reserved, in_reserved)
		if (reservation_is_behind(flow->reservation))
			break;
	queue->served_as_reserved = flow;
	if (flow)
		return flow->owner;
	flow = next_ordinary(queue);
	if (TAILQ_EMPTY(&queue->urgent))
		queue->urgent_run_bytes = queue->small_run_bytes = 0;
	else if (!may_pass_bids(queue, flow))
		flow = TAILQ_FIRST(&queue->urgent);
	return flow ? flow->owner : NULL;
}

static void charge(struct share_queue *queue, struct share_flow *flow, uint64_t bytes)
{
	struct lane_of_pool *lane = flow->lane;
	if (flow == queue->served_as_reserved && flow->reservation) {
		flow->reservation->credit_bytes -= (double)bytes;
	} else if (flow->urgent) {
		queue->urgent_run_bytes += bytes;
		/* Small writes earn back their right to pass at a quarter of the bids' pace. */
		queue->small_run_bytes -= MIN(queue->small_run_bytes, bytes / 4);
	} else {
		lane->clock += (double)bytes / lane->weight;
		queue->urgent_run_bytes = 0;
		if (flow->list == &lane->small) {
			lane->small_run_bytes += bytes;
			queue->small_run_bytes += bytes;
		}
	}
}

void share_sent(struct share_flow *flow, uint64_t bytes)
{
	flow->sent_bytes += bytes;
	flow->sent_ns = flow->core->now_ns;
	flow->account->sent_bytes += bytes;
	flow_recount(flow);
	if (!flow->lane)
		return;
	charge(flow->queue, flow, bytes);
	flow->turn_bytes += bytes;
	if (flow->turn_bytes < TURN_BYTES || flow->urgent)
		return;
	flow->turn_bytes %= TURN_BYTES;
	if (flow->list == &flow->lane->large)
		flow->lane->small_run_bytes = 0;
	TAILQ_REMOVE(flow->list, flow, in_list);
	TAILQ_INSERT_TAIL(flow->list, flow, in_list);
	if (flow->listed_as_reserved) {
		TAILQ_REMOVE(&flow->queue->reserved, flow, in_reserved);
		TAILQ_INSERT_TAIL(&flow->queue->reserved, flow, in_reserved);
	}
}

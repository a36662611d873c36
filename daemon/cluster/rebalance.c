#include "cluster/rebalance.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "cluster/healer.h"
#include "store/store.h"

/* By then every node has heard which others give. */
#define START_AFTER_NS (300 * MILLISECOND)
#define PAUSE_NS (20 * MILLISECOND)
/* Little is queued at a time, so that a rebalance stops soon when it is told to. */
#define QUEUED_BYTES (128 * MIB)

enum { SLICE_VISITS = 1024, PASSES = 4 };

struct taker {
	node_id node;
	double bytes;
};

struct rebalance {
	struct core *core;
	struct timer timer;
	struct taker *takers;
	size_t taker_count;
	double bytes;                /* still to give */
	bool begun, paused, yielded; /* to another giver, in this pass */
	unsigned passes;
	struct block_key after;
	size_t visits;
};

static bool takes_part(const struct peer *peer)
{
	return peer_can_store(peer) && peer->member.duty == DUTY_IN_SERVICE &&
	       peer->member.capacity_bytes;
}

double *rebalance_plan(const struct core *core, unsigned threshold_percent)
{
	double used = 0, capacity = 0;
	FOR_EACH_PEER (peer, core) {
		if (!takes_part(peer))
			continue;
		used += (double)peer->member.used_bytes;
		capacity += (double)peer->member.capacity_bytes;
	}
	size_t count = members_count(core->members);
	double *excess = must_alloc(count * sizeof *excess);
	bool uneven = false;
	for (size_t i = 0; i < count; i++) {
		const struct peer *peer = peer_by_index(core, i);
		if (!takes_part(peer))
			continue;
		double size = (double)peer->member.capacity_bytes;
		excess[i] = (double)peer->member.used_bytes - size * used / capacity;
		uneven |= fabs(excess[i]) > size * threshold_percent / 100;
	}
	if (!uneven)
		memset(excess, 0, count * sizeof *excess);
	return excess;
}

static bool rack_is_used(const struct core *core, const struct node_set *nodes, node_id node)
{
	const char *rack = peer_find(core, node)->member.rack;
	for (size_t i = 0; i < nodes->count; i++)
		if (strcmp(peer_find(core, nodes->nodes[i])->member.rack, rack) == 0)
			return true;
	return false;
}

/* The node with the most still to take, among those that leave the block on as many racks. */
static struct taker *choose_taker(const struct rebalance *rebalance, const struct block_info *info)
{
	const struct core *core = rebalance->core;
	struct node_set others = info->replicas;
	node_set_remove(&others, core->settings->self);
	for (size_t i = 0; i < others.count; i++)
		if (!peer_can_store(peer_find(core, others.nodes[i])))
			return NULL;
	bool needs_own_rack = !rack_is_used(core, &others, core->settings->self);
	struct taker *best = NULL;
	for (size_t i = 0; i < rebalance->taker_count; i++) {
		struct taker *taker = &rebalance->takers[i];
		if (2 * taker->bytes < (double)info->length || taker->bytes <= 0 ||
		    node_set_has(&others, taker->node) ||
		    !takes_part(peer_find(core, taker->node)) ||
		    (needs_own_rack && rack_is_used(core, &others, taker->node)))
			continue;
		if (!best || taker->bytes > best->bytes)
			best = taker;
	}
	return best;
}

/* One holder at a time has the right to move a block: the first of those with bytes to give. */
static bool is_first_giver(const struct core *core, const struct block_key *key,
			   const struct node_set *replicas)
{
	uint64_t own_rank = node_rank(key, core->settings->self);
	for (size_t i = 0; i < replicas->count; i++) {
		const struct peer *peer = peer_find(core, replicas->nodes[i]);
		if (peer && peer->gossip.moving_bytes && node_rank(key, peer->member.id) > own_rank)
			return false;
	}
	return true;
}

static bool visit(void *context, const struct block_key *key, const struct block_info *info)
{
	struct rebalance *rebalance = context;
	struct core *core = rebalance->core;
	rebalance->paused = rebalance->visits++ == SLICE_VISITS ||
			    !healer_room(core, HEAL_UPKEEP) ||
			    healer_figures(core)->moving_bytes >= QUEUED_BYTES;
	if (rebalance->paused)
		return false;
	rebalance->begun = true;
	rebalance->after = *key;
	if (!block_is_managed(key) || info->state != COPY_SEALED || !info->length)
		return true;
	struct taker *taker = choose_taker(rebalance, info);
	if (!taker)
		return true;
	if (!is_first_giver(core, key, &info->replicas)) {
		rebalance->yielded = true;
		return true;
	}
	taker->bytes -= (double)info->length;
	rebalance->bytes -= (double)info->length;
	healer_add(core, &(struct heal_request){
				 .key = *key,
				 .cause = HEAL_UPKEEP,
				 .length = info->length,
				 .wishes = {{1, {core->settings->self}}, taker->node},
			 });
	return rebalance->bytes > 0;
}

static void step(struct timer *timer)
{
	struct rebalance *rebalance = CONTAINER_OF(timer, struct rebalance, timer);
	struct core *core = rebalance->core;
	struct block_key after = rebalance->after;
	rebalance->visits = 0;
	rebalance->paused = false;
	if (!rebalance->begun && healer_figures(core)->moving_bytes)
		rebalance->paused = true;
	else
		store_list(core->store, rebalance->begun ? &after : NULL, visit, rebalance);
	if (rebalance->paused) {
		timer_start(core, timer, PAUSE_NS, step);
	} else if (rebalance->bytes > 0 && rebalance->yielded && ++rebalance->passes < PASSES) {
		/* The givers that it yielded to may have finished. */
		rebalance->begun = rebalance->yielded = false;
		timer_start(core, timer, START_AFTER_NS, step);
	} else {
		rebalance->bytes = 0;
	}
}

/* Each giver fills the same part of each taker's room, so together they fill it once. */
static void share_out(struct rebalance *rebalance, const double *excess)
{
	struct core *core = rebalance->core;
	size_t count = members_count(core->members);
	double room = 0;
	for (size_t i = 0; i < count; i++) {
		room += MAX(-excess[i], 0);
		if (peer_is_self(peer_by_index(core, i)))
			rebalance->bytes = excess[i];
	}
	rebalance->takers = must_resize(rebalance->takers, count, sizeof(struct taker));
	rebalance->taker_count = 0;
	for (size_t i = 0; i < count; i++)
		if (excess[i] < 0)
			rebalance->takers[rebalance->taker_count++] =
				(struct taker){peer_by_index(core, i)->member.id,
					       rebalance->bytes * -excess[i] / room};
}

static void serve_rebalance(struct core *core, const struct rpc_caller *caller, struct message body)
{
	struct rebalance *rebalance = core->cluster->rebalance;
	struct rebalance_order order;
	if (!rpc_decode(core, caller, rebalance_order_layout, body, &order))
		return;
	timer_stop(core, &rebalance->timer);
	rebalance->bytes = 0;
	rebalance->begun = rebalance->yielded = false;
	rebalance->passes = 0;
	if (order.threshold_percent) {
		double *excess = rebalance_plan(core, order.threshold_percent);
		share_out(rebalance, excess);
		free(excess);
	}
	if (rebalance->bytes > 0)
		timer_start(core, &rebalance->timer, START_AFTER_NS, step);
}

void rebalance_order_all(struct core *core, unsigned threshold_percent)
{
	struct rebalance_order order = {threshold_percent};
	FOR_EACH_PEER (peer, core)
		if (peer->member.alive)
			rpc_notify(core, peer->member.id, REQUEST(CLUSTER_REBALANCE),
				   rebalance_order_layout, &order);
}

uint64_t rebalance_unqueued_bytes(const struct core *core)
{
	return (uint64_t)ceil(MAX(core->cluster->rebalance->bytes, 0));
}

void rebalance_start(struct core *core)
{
	core->cluster->rebalance = NEW(struct rebalance);
	core->cluster->rebalance->core = core;
	rpc_serve(core, REQUEST(CLUSTER_REBALANCE), serve_rebalance);
}

void rebalance_free(struct core *core)
{
	struct rebalance *rebalance = core->cluster->rebalance;
	timer_stop(core, &rebalance->timer);
	free(rebalance->takers);
	free(rebalance);
}

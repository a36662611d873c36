/* A write's life in the scheduler, from admission to settlement. */
#include "base/memory.h"
#include "share/placement.h"
#include "share/state.h"

struct share *share_new(struct core *core UNUSED)
{
	return NEW(struct share);
}

void share_reconfigure(struct core *core)
{
	core->share->market.stale = true;
}

void share_free(struct core *core)
{
	market_free(&core->share->market);
	free(core->share);
	core->share = NULL;
}

/* No pool is restricted until the configuration can say so. */
bool share_permits(struct core *core UNUSED, const char *pool UNUSED,
		   const struct share_identity *identity UNUSED, struct error *error UNUSED)
{
	return true;
}

static void set_pending(struct share_flow *flow, uint64_t bytes)
{
	for (size_t i = 0; i < flow->seller_count; i++)
		flow->sellers[i]->pending_bytes += bytes - flow->pending_bytes;
	flow->pending_bytes = bytes;
}

void flow_recount(struct share_flow *flow)
{
	uint64_t total = MAX(flow->expected_bytes, flow->grown_bytes);
	set_pending(flow, total - MIN(total, flow->sent_bytes));
}

struct share_flow *share_admit(struct core *core, const char *pool UNUSED,
			       const struct share_terms *terms, struct node_set *nodes, void *owner,
			       struct error *error)
{
	uint64_t expected_bytes = MIN(terms->expected_bytes, REPLICA_BLOCK_MAX);
	if (nodes->count == 0) {
		struct placement placement;
		if (!placement_plan(core, expected_bytes, &placement, error))
			return NULL;
		placement_take(core, &placement);
		for (size_t i = 0; i < placement.nodes.count; i++)
			node_set_add(nodes, placement.nodes.nodes[i]);
	}
	struct share_flow *flow = NEW(struct share_flow);
	flow->core = core;
	flow->owner = owner;
	flow->expected_bytes = expected_bytes;
	for (size_t i = 0; i < nodes->count; i++) {
		struct seller *seller = market_seller(market_of(core), nodes->nodes[i]);
		if (seller)
			flow->sellers[flow->seller_count++] = seller;
	}
	flow_recount(flow);
	return flow;
}

bool share_grow(struct share_flow *flow, uint64_t bytes, struct error *error UNUSED)
{
	flow->grown_bytes += bytes;
	flow_recount(flow);
	return true;
}

void share_settle(struct share_flow *flow, bool stored UNUSED)
{
	share_offer(flow, NULL, 0);
	set_pending(flow, 0);
	free(flow);
}

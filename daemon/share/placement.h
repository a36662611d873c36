/*
 * Chooses a write's nodes: this one, and the cheapest of the next few along the ring. Keeping to
 * those few is what keeps replica sets, and so multicast groups, few.
 */
#pragma once

#include "base/error.h"
#include "share/market.h"

enum { CIRCLE_PEERS = 4, CANDIDATES_MAX = 2 * REPLICA_NODES_MAX };

struct candidate {
	struct seller *seller;
	struct ask ask;
	bool chosen;
};

struct placement {
	uint64_t bytes; /* 0 if unknown */
	struct candidate candidates[CANDIDATES_MAX];
	size_t candidate_count;
	struct node_set nodes;
};

/* Plans the next write without changing where it goes. */
bool placement_plan(struct core *core, uint64_t bytes, struct placement *placement,
		    struct error *error);
/* A write has gone there. */
void placement_take(struct core *core, const struct placement *placement);

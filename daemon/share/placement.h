/*
 * Chooses a write's nodes: this one, and the cheapest of the next few along the ring. Keeping to
 * those few is what keeps replica sets, and so multicast groups, few.
 */
#pragma once

#include "base/error.h"
#include "share/auction.h"

enum { CIRCLE_PEERS = 4, CANDIDATES_MAX = 2 * REPLICA_NODES_MAX };

struct candidate {
	struct seller *seller;
	struct ask ask;
	double price;
	bool feasible, chosen;
};

struct placement {
	struct tender tender;
	struct candidate candidates[CANDIDATES_MAX];
	size_t candidate_count;
	struct node_set nodes;
	double feasible_sets;
};

/* Plans the next write without changing where it goes. */
bool placement_plan(struct core *core, const struct tender *tender, struct placement *placement,
		    struct error *error);
/* A write has gone there. */
void placement_take(struct core *core, const struct placement *placement);

/* The steps of a plan. Between them, the caller may change who is feasible and at what price. */
void placement_gather(struct core *core, const struct tender *tender, struct placement *placement);
void placement_choose(struct core *core, struct placement *placement);
/* Returns false, naming each node that can take no copy, and why. */
bool placement_refuse(struct core *core, const struct placement *placement, const char *what,
		      unsigned needed, struct error *error);

/* Whether it asks more than the chosen peers, by enough to count. */
bool placement_is_dearer(const struct placement *placement, const struct candidate *candidate);
size_t placement_in_rack(const struct placement *placement, unsigned rack, bool only_chosen);
/* How far along the ring a node looks, while all are usable. */
size_t placement_reach(const struct core *core);

/*
 * Where a managed block's copies should be. The answer rests only on a roll call and on the
 * members, so nodes that work on the same block at once come to the same one.
 */
#pragma once

#include "cluster/roll_call.h"

struct plan_wishes {
	struct node_set avoided; /* used only if no other node will do */
	node_id preferred;       /* the first choice for a new copy; or 0 */
};

struct plan {
	struct node_set replicas; /* as many as the block was written with */
	struct node_set sources;  /* the nodes with the best copy */
	struct node_set fetch;    /* replicas that lack an intact one, and can get it now */
	struct node_set relabel;  /* holders that record another set */
	struct node_set shed;     /* holders outside the set, if the set is whole */
	bool blocked;             /* a live node is in the way of the rest */
};

/* The tally must show a copy. */
struct plan plan_block(struct core *core, const struct tally *tally,
		       const struct plan_wishes *wishes);

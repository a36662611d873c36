/* Fetches a copy of a block into this node's store: to heal, to mend, or for a caller. */
#pragma once

#include "replicate/blocks.h"

struct pull_request {
	struct block_key key;
	uint64_t least_generation;
	struct node_set hint;
	struct node_set replicas; /* to record with the copy; empty: the source's and this node */
	/* If set, called as bytes arrive. It returns how long to pause before fetching more. */
	uint64_t (*throttle_ns)(void *context, size_t bytes);
};

typedef void pull_done(void *context, const struct error *error);

/*
 * Succeeds once this node has synced an intact copy as good as the best in reach, which it may
 * have had already. A damaged copy is mended from its own good parts and its peers'. A tombstone,
 * a drop or a higher generation that arrives meanwhile fails the pull.
 */
struct job *pull_start(struct core *core, const struct pull_request *request, pull_done *done,
		       void *context);

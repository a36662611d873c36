/* Fetches a copy of a block into this node's store: to heal, to mend, or for a caller. */
#pragma once

#include "replicate/blocks.h"
#include "wire/replicate.h"

struct pull_request {
	struct block_key key;
	uint64_t least_generation;
	struct node_set hint;
	struct node_set replicas; /* to record with the copy; empty: the source's and this node */
	uint8_t copies_left;      /* if it is for healing, which bids by that */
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

/* The same on another node's order, which may ask for the start of a reopened block instead. */
struct job *pull_obey(struct core *core, const struct pull_order *order, pull_done *done,
		      void *context);

bool pull_is_storing(const struct core *core, const struct block_key *key);
/* Fails the pulls of that block, unless they are known to be of a higher generation. */
void pulls_overtake(struct core *core, const struct block_key *key, uint64_t generation,
		    const struct error *error);
void pulls_free(struct core *core);

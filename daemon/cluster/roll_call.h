/* Asks every live member what it has of some blocks. */
#pragma once

#include "cluster/state.h"

/* More than any replica set, to leave room for surplus copies. */
enum { SIGHTINGS_MAX = REPLICA_NODES_MAX + 4 };

struct sighting {
	node_id node;
	struct block_info info;
};

struct tally {
	struct block_key key;
	uint64_t buried;
	bool being_written;
	size_t count;
	struct sighting copies[SIGHTINGS_MAX]; /* none of them buried */
};

/* `tally` has one for each key, in order. It is NULL if a member came or went meanwhile. */
typedef void roll_call_done(void *context, const struct tally *tally);

struct roll_call *roll_call_start(struct core *core, const struct roll_call_request *request,
				  roll_call_done *done, void *context);
void roll_call_cancel(struct roll_call *roll_call);
void roll_call_serve(struct core *core);

/* Positive if `a` is the better copy: by generation, then sealed, then by length. */
int copy_compare(const struct block_info *a, const struct block_info *b);
const struct block_info *tally_best(const struct tally *tally);             /* or NULL */
const struct block_info *tally_on(const struct tally *tally, node_id node); /* or NULL */
/* An order among nodes that differs from block to block, and that all nodes agree on. */
uint64_t node_rank(const struct block_key *key, node_id node);

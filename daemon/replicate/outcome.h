/* How an operation on a block went, in all and on each node. */
#pragma once

#include "base/block.h"
#include "base/error.h"

struct node_outcome {
	node_id node;
	enum replica_code code;
	struct block_info info; /* after a write: only the state, generation and length */
};

struct outcome {
	struct error error; /* its text names each node that failed, and why */
	struct block_key key;
	uint64_t generation, length;
	enum copy_state state;
	struct attributes attributes; /* from stat */
	size_t node_count;
	struct node_outcome nodes[REPLICA_NODES_MAX];
};

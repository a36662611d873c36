/* What keeps a writer of a caller-owned block out once a higher generation has taken over. */
#pragma once

#include "base/block.h"
#include "base/error.h"
#include "core.h"

bool refuse_as_fenced(struct error *error, uint64_t fence); /* false, as fail() */
/* Asks for no answer: a node that misses it learns of the generation when it catches up. */
void send_fence(struct core *core, node_id node, const struct block_key *key, uint64_t generation);

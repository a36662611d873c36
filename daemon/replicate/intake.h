/* A write, on a node that holds one of its replicas. The writer's own node is no exception. */
#pragma once

#include "core.h"
#include "wire/replicate.h"

void intake_step(struct core *core, node_id sender, uint64_t stream_id,
		 const struct write_step *step);
void intake_stream_ended(struct core *core, node_id sender, uint64_t stream_id);

bool intake_is_open(const struct core *core, const struct block_key *key);
/* Whether a writer of that generation is still at work. One whose node is away is ended. */
bool intake_has_rival(struct core *core, const struct block_key *key, uint64_t generation);
/* Fences the block's writer in favour of that generation; false if it is a rival, or newer. */
bool intake_give_way(struct core *core, const struct block_key *key, uint64_t generation);
/* Fails the block's writer, unless it is of a higher generation. */
void intake_overtake(struct core *core, const struct block_key *key, uint64_t generation,
		     const struct error *error);
void intakes_free(struct core *core);

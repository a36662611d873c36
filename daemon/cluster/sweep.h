/* Searches this node's index for blocks that need healing. It reads no disk and asks no peer. */
#pragma once

#include "cluster/state.h"

void sweep_start(struct core *core);
void sweep_free(struct core *core);

/* Asks for a search: at once if a node was `given_up`, else after the one under way. */
void sweep_request(struct core *core, bool given_up);
bool sweep_is_searching(const struct core *core); /* because a node was given up */
/* Blocks that wait for an absent replica, or for a spare. Of their holders, one counts each. */
uint64_t sweep_exposed_blocks(const struct core *core);

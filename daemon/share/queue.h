/* The send order on each stream, as the rest of the scheduler sees it. */
#pragma once

#include "share/state.h"

/* Puts the flow where it now belongs, after a change of its bid, its hold or its reservation. */
void queue_refile(struct share_flow *flow);
/* Adds to the sellers' demand the pools and reservations that were busy over the last span. */
void queues_count(struct core *core, uint64_t span_ns);
/* Sets each pool's weight on each stream, and each stream's claim. */
void queues_claim(struct core *core);

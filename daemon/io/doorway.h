/* The peers' TCP port. Those who have not yet proved the key get little, and not for long. */
#pragma once

#include "base/counter.h"
#include "host/log.h"
#include "io/handshake.h"

/* Handshakes at once: from each address in [peers] for each node there, and from all others. */
enum { VISITS_PER_PEER = 8, STRANGER_VISITS = 32 };

struct doorway;

/* `admitted` hears only of successes. NULL on failure. */
struct doorway *doorway_open(const struct handshake_setup *setup, struct log *log,
			     handshake_done *admitted, void *context, struct error *error);
void doorway_close(struct doorway *doorway);
struct counter_list doorway_counters(const struct doorway *doorway);

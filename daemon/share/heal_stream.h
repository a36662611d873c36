/*
 * While clients are busy, the copies that healing fetches travel on streams, as writes do. So
 * Delta-CC divides the source's link and the target's between the two, by their bids.
 */
#pragma once

#include <bsd/sys/queue.h>

#include "core.h"

struct heal_streams {
	LIST_HEAD(, heal_stream) outgoing;
	LIST_HEAD(, heal_arrival) arriving;
	uint64_t queued_bytes;
};

/* Adds the streams that were lately busy to the sellers' demand. */
void heal_streams_count(struct core *core);
void heal_streams_claim(struct core *core);
void heal_streams_free(struct core *core);

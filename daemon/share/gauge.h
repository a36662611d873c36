/*
 * What this node's link carries. Delta-CC learns that only from a load that fills the link, but
 * placement and bookings need it before the first. So a node times a short download when it starts,
 * and again if the figure is in doubt. The figure is also kept across restarts.
 */
#pragma once

#include "replicate/timer.h"
#include "wire/share.h"

struct gauge {
	uint64_t remembered_bytes_per_s;
	uint64_t probed_bytes_per_s, probed_ns;
	uint64_t outdated_bytes_per_s; /* Delta-CC's figure at that time */
	bool probing;
	unsigned crowded;       /* probes that neighbours' probes got in the way of */
	bool had_turn, settled; /* it has probed alone: since it started, and ever */

	struct timer timer;
	uint64_t company_since_ns, review_gap_ns;
	uint64_t served_ns; /* when a peer's probe last asked this node */
};

void gauge_open(struct core *core);
void gauge_close(struct core *core);
/* The link's figure, or less if the disks were lately the limit. */
uint64_t gauge_intake_bytes_per_s(const struct core *core);
/* Stores the present figure if it has changed much. */
void gauge_remember(struct core *core);
/* Measures anew if the figure falls short of a booking, unless that was done lately. */
enum measuring gauge_probe(struct core *core, bool falls_short);

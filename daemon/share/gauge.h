/*
 * What this node's link carries. Delta-CC learns that only from a load that fills the link, so its
 * figure is kept across restarts. Where it has none, or one that a busy CPU may have lowered, the
 * node can time a short download.
 */
#pragma once

#include "core.h"

struct gauge {
	uint64_t remembered_bytes_per_s;
	uint64_t probed_bytes_per_s, probed_ns;
	bool probing;
};

void gauge_open(struct core *core);
uint64_t gauge_bytes_per_s(const struct core *core); /* 0 if it is not known */
/* Stores the present figure if it has changed much. */
void gauge_remember(struct core *core);
/* Starts a measurement unless one was made lately. True while one is under way. */
bool gauge_probe(struct core *core);

/*
 * How long a node keeps commits waiting after the other replicas have answered. A slow disk shows
 * here within its first write, long before it has filled its buffer and so become Delta-CC's limit.
 */
#pragma once

#include <bsd/sys/queue.h>

#include "core.h"

/* One commit that waits for one node alone. */
struct lag_wait {
	struct lag *lag; /* NULL while it does not */
	TAILQ_ENTRY(lag_wait) link;
	uint64_t since_ns, late_ns;
};

struct lag {
	TAILQ_HEAD(, lag_wait) waits; /* oldest first */
	uint64_t seen_ns, until_ns;   /* the last that counted, and when it is forgiven */
	uint64_t memory;              /* how many times its length that is */
};

void lag_init(struct lag *lag);
/* The others took `usual_ns` to answer. */
void lag_begin(struct lag *lag, struct lag_wait *wait, uint64_t usual_ns, uint64_t now_ns);
void lag_end(struct lag_wait *wait, uint64_t now_ns);
/* 0 if it keeps up. `in_use`: a write is under way there. */
uint64_t lag_ns(const struct lag *lag, bool in_use, uint64_t now_ns);

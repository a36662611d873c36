/*
 * Delta-CC's estimate of what one link can carry, learnt from the bursts that cross it. While a
 * queue stands, the link is busy, so what comes out of it is its capacity.
 */
#pragma once

#include <stdbool.h>

#include "base/units.h"

#define QUEUE_UNKNOWN UINT64_MAX

enum { CAPACITY_MEASURES = 5 };

/* The bytes that followed an instant. */
struct tally {
	uint64_t since_ns;
	double bytes;
};

/* Rates are in bytes per second, on the wire. */
struct capacity {
	double rate;         /* what may be shared out now */
	double known;        /* the median of the last measures; 0 before the first */
	double growth;       /* the most that `rate` is multiplied by in one interval */
	unsigned gentleness; /* raised by overflows */
	uint64_t measured_ns;
	unsigned baseline_epoch; /* rises when the queue that is seen cannot be real */

	/* Kept up to date by the owner. */
	bool pressed; /* some stream is held back by its share */
	bool busy;    /* the streams want at least half of `rate`, and a queue is theirs */
	double other_rate;
	uint64_t round_trip_ns;

	uint64_t now_ns, queued_ns, probed_ns;
	struct tally interval;
	double recent_rate, steady_rate, best_rate;
	double measures[CAPACITY_MEASURES];
	unsigned measure_count;

	struct {
		uint64_t since_ns, least_ns; /* since_ns is 0 while no queue stands */
		struct tally output;
		unsigned samples;
		double best_rate;
	} queue;

	struct {
		double excess_bytes, mean_run_bytes;

		uint64_t overflow_ns, calm_ns;
	} loss;
};

void capacity_init(struct capacity *capacity, double growth);
/* A burst left the link's queue at `at_ns`, having spent `queue_ns` in it. */
void capacity_observe(struct capacity *capacity, uint64_t at_ns, size_t bytes, uint64_t queue_ns);
/* Consecutive datagrams never came, though a later one did. */
void capacity_lose(struct capacity *capacity, size_t datagrams, size_t bytes);
/* The last datagrams before a silence never came: an overflow, or a broken path. */
void capacity_lose_tail(struct capacity *capacity, size_t datagrams);
/* Whether the link has lately been the limit. */
bool capacity_is_reached(const struct capacity *capacity);

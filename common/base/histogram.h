/* Latencies, counted in buckets that double from 32 us to about 17 s. */
#pragma once

#include "base/units.h"

enum { HISTOGRAM_BOUNDS = 20 };

struct histogram {
	uint64_t counts[HISTOGRAM_BOUNDS + 1]; /* the last is for all that is slower */
	uint64_t sum_ns;
};

static inline uint64_t histogram_bound_ns(size_t bucket)
{
	return 32 * MICROSECOND << bucket;
}

static inline void histogram_add(struct histogram *histogram, uint64_t duration_ns)
{
	size_t bucket = 0;
	while (bucket < HISTOGRAM_BOUNDS && duration_ns > histogram_bound_ns(bucket))
		bucket++;
	histogram->counts[bucket]++;
	histogram->sum_ns += duration_ns;
}

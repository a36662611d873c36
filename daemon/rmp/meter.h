/* A rate, averaged with a memory that fades over `memory_ns`. */
#pragma once

#include <math.h>

#include "base/units.h"

struct fading_rate {
	uint64_t memory_ns, at_ns;
	double bytes;
};

static inline double fading_bytes(const struct fading_rate *rate, uint64_t now_ns)
{
	return rate->bytes * exp(-(double)(now_ns - rate->at_ns) / (double)rate->memory_ns);
}

static inline void fading_rate_add(struct fading_rate *rate, size_t bytes, uint64_t now_ns)
{
	rate->bytes = fading_bytes(rate, now_ns) + (double)bytes;
	rate->at_ns = now_ns;
}

static inline double fading_rate_at(const struct fading_rate *rate, uint64_t now_ns)
{
	return fading_bytes(rate, now_ns) * SECOND / (double)rate->memory_ns;
}

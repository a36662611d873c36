/* A seeded generator for choices and jitter (SplitMix64). Keys come from the host instead. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct random {
	uint64_t state;
};

uint64_t random_next(struct random *random);
uint64_t random_below(struct random *random, uint64_t bound);
double random_fraction(struct random *random); /* in [0, 1) */
void random_fill(struct random *random, void *bytes, size_t length);

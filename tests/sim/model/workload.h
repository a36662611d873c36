/* Clients that keep writing new blocks. */
#pragma once

#include "sim/model/fleet.h"

struct workload {
	unsigned writers; /* a bit for each, from n1 up */
	unsigned depth;   /* writes under way on each */
	uint64_t block_bytes;
};

/* Returns how many blocks were stored. A write that fails fails the test. */
unsigned write_for(struct fleet *fleet, struct workload load, uint64_t duration_ns);

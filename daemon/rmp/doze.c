/*
 * In a bulk transfer, waking for each burst and report costs more than handling it. So datagrams
 * may wait for a while, which their kernel timestamps keep out of Delta-CC's measurements.
 */
#include "rmp/state.h"

#define DOZE_MAX_NS (2 * MILLISECOND)
#define LEAST_DOZE_NS (100 * MICROSECOND)
#define FLOW_MEMORY_NS (10 * MILLISECOND)

enum {
	DOZE_BYTES_MAX = 256 * 1024,
	CALM_PER_DOZE = 16, /* so a write is delayed by at most this part of the time that it ran */
};

void rmp_hurry(struct rmp *rmp)
{
	rmp->doze.hurried_ns = rmp->now_ns;
}

void doze_note_burst(struct rmp *rmp, size_t bytes)
{
	rmp->doze.flow.memory_ns = FLOW_MEMORY_NS;
	fading_rate_add(&rmp->doze.flow, bytes, rmp->now_ns);
}

uint64_t rmp_doze_ns(const struct rmp *rmp)
{
	uint64_t doze_ns = MIN((rmp->now_ns - rmp->doze.hurried_ns) / CALM_PER_DOZE, DOZE_MAX_NS);
	if (doze_ns < LEAST_DOZE_NS || !rmp->doze.flow.at_ns ||
	    rmp->now_ns >= rmp->doze.flow.at_ns + DOZE_MAX_NS)
		return 0;
	/* Senders' windows are shares of the socket's buffer, and must stay open meanwhile. */
	size_t bytes = MIN(rmp->net->facts(rmp->net).receive_buffer_bytes / 16, DOZE_BYTES_MAX);
	double filling_ns = (double)bytes * SECOND / fading_rate_at(&rmp->doze.flow, rmp->now_ns);
	doze_ns = (uint64_t)fmin((double)doze_ns, filling_ns);
	return doze_ns < LEAST_DOZE_NS ? 0 : doze_ns;
}

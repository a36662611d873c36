#include "rmp/bottleneck.h"

#include <math.h>

#define NEARLY 0.95
#define OWN_TCP_MEMORY_NS (30 * MILLISECOND)
#define DIVIDE_NS (2 * MILLISECOND)
#define CLAIM_NS (20 * MILLISECOND)

void bottleneck_init(struct bottleneck *bottleneck, double growth)
{
	*bottleneck =
		(struct bottleneck){.ceiling = INFINITY, .own_tcp.memory_ns = OWN_TCP_MEMORY_NS};
	capacity_init(&bottleneck->capacity, growth);
	TAILQ_INIT(&bottleneck->claims);
	bottleneck_divide(bottleneck, 0);
}

void bottleneck_claim(struct bottleneck *bottleneck, struct stream_claim *claim, double demand,
		      size_t burst_bytes, uint64_t now_ns)
{
	if (!claim->active || claim->resting ||
	    fabs(demand - claim->demand) > (1 - NEARLY) * bottleneck->rate)
		bottleneck->divide_ns = 0;
	if (!claim->active) {
		TAILQ_INSERT_TAIL(&bottleneck->claims, claim, link);
		bottleneck->claim_count++;
	}
	claim->active = true;
	claim->resting = false;
	claim->demand = demand;
	double gap_ns = (double)burst_bytes * SECOND / bottleneck_share(bottleneck, claim);
	claim->expires_ns = now_ns + CLAIM_NS + 2 * (uint64_t)gap_ns + 2 * claim->round_trip_ns;
}

void bottleneck_rest(struct bottleneck *bottleneck, struct stream_claim *claim)
{
	if (!claim->active || claim->resting || bottleneck->claim_count == 1)
		return;
	claim->resting = true;
	bottleneck->divide_ns = 0;
}

void bottleneck_release(struct bottleneck *bottleneck, struct stream_claim *claim)
{
	if (!claim->active)
		return;
	TAILQ_REMOVE(&bottleneck->claims, claim, link);
	bottleneck->claim_count--;
	bottleneck->divide_ns = 0;
	claim->active = false;
}

void bottleneck_note_unpaced(struct bottleneck *bottleneck, size_t bytes, uint64_t now_ns)
{
	struct capacity *capacity = &bottleneck->capacity;
	/* It shares the link with the datagrams. */
	double leaving_ns = 2 * (double)bytes * SECOND / fmax(capacity->rate, capacity->known);
	bottleneck->unpaced_until_ns =
		MIN(MAX(bottleneck->unpaced_until_ns, now_ns) + (uint64_t)leaving_ns,
		    now_ns + OWN_TCP_MEMORY_NS);
	capacity->busy = false;
}

void bottleneck_note_other(struct bottleneck *bottleneck, uint64_t rate, uint64_t now_ns)
{
	bottleneck->capacity.other_rate =
		rate ? fmax((double)rate - fading_rate_at(&bottleneck->own_tcp, now_ns), 0) : 0;
}

/* What a stream wants beyond its reservation, for each unit of its weight. */
static double want_of(const struct stream_claim *claim)
{
	return claim->resting ? 0 : fmax(claim->demand - claim->reserved, 0) / claim->weight;
}

/*
 * Streams that want less than the level get what they want, and the others the level. The
 * hungriest always count among the others: they are the ones that might use what is left over.
 */
static double find_level(const struct bottleneck *bottleneck, double rate, double top_want)
{
	double level = 0;
	for (size_t round = 0; round <= bottleneck->claim_count; round++) {
		double left = rate, weight = 0;
		const struct stream_claim *claim;
		TAILQ_FOREACH (claim, &bottleneck->claims, link) {
			if (want_of(claim) < fmin(level, NEARLY * top_want))
				left -= want_of(claim) * claim->weight;
			else
				weight += claim->weight;
		}
		double next = weight > 0 ? left / weight : INFINITY;
		if (next <= level)
			break;
		level = next;
	}
	return level;
}

bool bottleneck_divide(struct bottleneck *bottleneck, uint64_t now_ns)
{
	struct capacity *capacity = &bottleneck->capacity;
	double rate = fmin(capacity->rate, bottleneck->ceiling);
	if (now_ns < bottleneck->divide_ns && rate == bottleneck->rate)
		return false;

	double demand = 0, reserved = 0, top_want = 0;
	capacity->round_trip_ns = 0;
	struct stream_claim *claim, *next;
	TAILQ_FOREACH_SAFE (claim, &bottleneck->claims, link, next) {
		if (now_ns >= claim->expires_ns) {
			bottleneck_release(bottleneck, claim);
			continue;
		}
		demand += claim->demand;
		reserved += fmin(claim->demand, claim->reserved);
		top_want = fmax(top_want, want_of(claim));
		capacity->round_trip_ns = MAX(capacity->round_trip_ns, claim->round_trip_ns);
	}
	bottleneck->rate = rate;
	bottleneck->reserved_part = reserved > NEARLY * rate ? NEARLY * rate / reserved : 1;
	bottleneck->level =
		find_level(bottleneck, rate - reserved * bottleneck->reserved_part, top_want);
	bottleneck->divide_ns = now_ns + DIVIDE_NS;

	capacity->busy = demand >= capacity->rate / 2 && now_ns >= bottleneck->unpaced_until_ns;
	capacity->pressed = capacity->rate <= bottleneck->ceiling &&
			    (top_want >= NEARLY * bottleneck->level || demand >= NEARLY * rate);
	return true;
}

double bottleneck_share(const struct bottleneck *bottleneck, const struct stream_claim *claim)
{
	double share =
		claim->reserved * bottleneck->reserved_part + claim->weight * bottleneck->level;
	return fmax(fmin(share, bottleneck->rate), LEAST_SHARE);
}

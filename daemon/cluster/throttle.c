#include "cluster/throttle.h"

#include "base/memory.h"
#include "cluster/cluster.h"
#include "replicate/replicate.h"
#include "share/share.h"

#define ASSUMED_BYTES_PER_S 125e6
/* Of this node's link. */
#define FETCH_CEILING 0.25
#define LAST_COPY_CEILING 0.75
#define VERIFY_CEILING 0.1
#define BUSY_FOR_NS SECOND
#define SAMPLE_NS (100 * MILLISECOND)
/* Clients that move less than this between two samples are not slowed by healing. */
#define BUSY_BYTES (64 * KIB)

struct throttle {
	uint64_t sampled_ns, client_bytes;
	uint64_t busy_until_ns;
	uint64_t free_at_ns;
};

/* What this node's clients have written and read. */
static uint64_t client_bytes(const struct core *core)
{
	struct counter_list list = replicate_counters(core);
	uint64_t moved = counter_value(list, "written_bytes") + counter_value(list, "read_bytes");
	uint64_t pulled = counter_value(list, "pulled_bytes");
	return moved - MIN(moved, pulled);
}

bool throttle_sees_clients(struct core *core)
{
	struct throttle *throttle = core->cluster->throttle;
	if (core->now_ns - throttle->sampled_ns >= SAMPLE_NS) {
		uint64_t bytes = client_bytes(core);
		if (bytes >= throttle->client_bytes + BUSY_BYTES)
			throttle->busy_until_ns = core->now_ns + BUSY_FOR_NS;
		throttle->client_bytes = MAX(throttle->client_bytes, bytes);
		throttle->sampled_ns = core->now_ns;
	}
	return core->now_ns < throttle->busy_until_ns;
}

bool cluster_is_busy(const struct core *core)
{
	FOR_EACH_PEER (peer, core)
		if (peer->member.alive && peer->gossip.busy)
			return true;
	return false;
}

uint64_t throttle_debt_ns(const struct core *core)
{
	uint64_t free_at_ns = core->cluster->throttle->free_at_ns;
	return cluster_is_busy(core) ? free_at_ns - MIN(free_at_ns, core->now_ns) : 0;
}

static uint64_t pause_ns(struct core *core, size_t bytes, double fraction)
{
	struct throttle *throttle = core->cluster->throttle;
	if (!cluster_is_busy(core)) {
		throttle->free_at_ns = 0;
		return 0;
	}
	uint64_t capacity = share_link_bytes_per_s(core);
	double link = capacity ? (double)capacity : ASSUMED_BYTES_PER_S;
	double rate = fraction * link;
	COUNT(core, throttle_pauses);
	throttle->free_at_ns =
		MAX(throttle->free_at_ns, core->now_ns) + (uint64_t)((double)bytes / rate * SECOND);
	return throttle->free_at_ns - core->now_ns;
}

uint64_t throttle_fetch_ns(struct core *core, size_t bytes, unsigned copies_left)
{
	return pause_ns(core, bytes, copies_left > 1 ? FETCH_CEILING : LAST_COPY_CEILING);
}

uint64_t throttle_verify_ns(struct core *core, size_t bytes)
{
	return pause_ns(core, bytes, VERIFY_CEILING);
}

void throttle_start(struct core *core)
{
	core->cluster->throttle = NEW(struct throttle);
}

void throttle_free(struct core *core)
{
	free(core->cluster->throttle);
}

/*
 * A round covers the tombstones that this node had when the round began. It ends when
 *  - they have been kept for a while, so that a late writer still meets them;
 *  - every member lists the same members, and has acknowledged them; and
 *  - this node has since read each member's changes to the end. Otherwise it would find them
 *    there as news, and the two would hand them back and forth for ever.
 */
#include "cluster/collector.h"

#include "base/memory.h"
#include "cluster/roster.h"

#define CHECK_NS SECOND
#define SLICE_PAUSE_NS MILLISECOND

enum {
	SLICE_VISITS = 1024,
	/* Past either, tombstones crowd the disks (0.5%, at 100 bytes each) or the memory. */
	CAPACITY_BYTES_PER_TOMBSTONE = 20000,
	TOMBSTONES_KEPT_MAX = 1000000,
};

enum phase { PHASE_IDLE, PHASE_MARKING, PHASE_WAITING, PHASE_COLLECTING };

struct collector {
	struct core *core;
	struct timer timer;
	enum phase phase;
	uint64_t epoch;
	uint64_t collected, marked; /* cursors: the round is what lies between them */
	uint64_t marked_ns;
};

struct walk {
	size_t visits;
	bool stop_at_tombstone;
	struct block_key key;
	uint64_t buried;
};

static bool visit(void *context, const struct block_key *key, const struct block_info *info)
{
	struct walk *walk = context;
	if (info->buried && walk->stop_at_tombstone) {
		walk->key = *key;
		walk->buried = info->buried;
	}
	return ++walk->visits < SLICE_VISITS && !walk->buried;
}

static void mark(struct collector *collector)
{
	struct core *core = collector->core;
	struct walk walk = {0};
	collector->marked = store_changes(core->store, collector->marked, visit, &walk);
	if (walk.visits == SLICE_VISITS)
		return;
	collector->phase = collector->marked > collector->collected ? PHASE_WAITING : PHASE_IDLE;
	collector->marked_ns = core->now_ns;
	FOR_EACH_PEER (peer, core)
		peer->acknowledged_ns = 0;
}

static bool everyone_has_them(struct collector *collector)
{
	struct core *core = collector->core;
	bool all = members_agree(core);
	FOR_EACH_PEER (peer, core) {
		if (peer_is_self(peer))
			continue;
		if (peer->acknowledged < collector->marked)
			peer->acknowledged_ns = 0;
		else if (!peer->acknowledged_ns)
			peer->acknowledged_ns = core->now_ns;
		all &= peer->member.alive && peer->acknowledged_ns &&
		       peer->follower.current_ns > peer->acknowledged_ns;
	}
	return all;
}

static void collect(struct collector *collector)
{
	struct core *core = collector->core;
	struct walk walk = {.stop_at_tombstone = true};
	bool barred = false;
	while (walk.visits < SLICE_VISITS) {
		walk.buried = 0;
		uint64_t cursor = store_changes(core->store, collector->collected, visit, &walk);
		bool within = cursor <= collector->marked && cursor > collector->collected;
		if (within && walk.buried) {
			if (!barred)
				roster_bar_former_members(core);
			barred = true;
			COUNT(core, tombstones_collected);
			store_forget_tombstone(core->store, &walk.key, walk.buried);
		}
		collector->collected = within ? cursor : collector->marked;
		if (!within) {
			collector->phase = PHASE_IDLE;
			return;
		}
	}
}

static uint64_t retention_ns(const struct core *core)
{
	struct store_load load = store_load(core->store);
	uint64_t room =
		MIN(load.capacity_bytes / CAPACITY_BYTES_PER_TOMBSTONE, TOMBSTONES_KEPT_MAX);
	return load.tombstone_count > room ? 0 : core->settings->rebuild_after_ns;
}

static void step(struct timer *timer)
{
	struct collector *collector = CONTAINER_OF(timer, struct collector, timer);
	struct core *core = collector->core;
	if (collector->epoch != store_epoch(core->store)) {
		collector->epoch = store_epoch(core->store);
		collector->phase = PHASE_IDLE;
		collector->collected = collector->marked = 0;
	}
	if (collector->phase == PHASE_IDLE && store_load(core->store).tombstone_count)
		collector->phase = PHASE_MARKING;

	if (collector->phase == PHASE_MARKING) {
		mark(collector);
	} else if (collector->phase != PHASE_IDLE) {
		bool due = everyone_has_them(collector) &&
			   core->now_ns - collector->marked_ns >= retention_ns(core);
		collector->phase = due ? PHASE_COLLECTING : PHASE_WAITING;
		if (due)
			collect(collector);
	}
	bool working = collector->phase == PHASE_MARKING || collector->phase == PHASE_COLLECTING;
	timer_start(core, timer, working ? SLICE_PAUSE_NS : CHECK_NS, step);
}

void collector_start(struct core *core)
{
	struct collector *collector = core->cluster->collector = NEW(struct collector);
	collector->core = core;
	timer_start(core, &collector->timer, CHECK_NS, step);
}

void collector_free(struct core *core)
{
	timer_stop(core, &core->cluster->collector->timer);
	free(core->cluster->collector);
}

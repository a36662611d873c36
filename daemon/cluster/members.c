/* Who is in the cluster, who is alive, and who has been away for too long. */
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "cluster/cluster.h"
#include "cluster/roster.h"
#include "replicate/events.h"
#include "rmp/rmp.h"
#include "share/share.h"
#include "store/store.h"

#define TICK_NS (100 * MILLISECOND)
#define SILENCE_NS (500 * MILLISECOND)
/* A peer that says it cannot hear this node has already waited out SILENCE_NS. */
#define DEAFNESS_NS (300 * MILLISECOND)
/* A tick later than this means that this node was not running, and so was not listening. */
#define LATE_NS (50 * MILLISECOND)
#define DISK_STALL_NS (5 * SECOND)

struct members {
	struct core *core;
	struct peer **peers; /* in the order of their IDs */
	size_t count;
	struct timer tick;
	uint64_t ticked_ns, tick_delay_ns;
	uint64_t changes;
	bool agree;
};

size_t members_count(const struct members *members)
{
	return members->count;
}

const struct member *members_at(const struct members *members, size_t index)
{
	return &members->peers[index]->member;
}

static int compare_id(const void *id, const void *peer)
{
	node_id a = *(const node_id *)id, b = (*(struct peer *const *)peer)->member.id;
	return (a > b) - (a < b);
}

static int compare_peers(const void *a, const void *b)
{
	return compare_id(&(*(struct peer *const *)a)->member.id, b);
}

struct peer *peer_find(const struct core *core, node_id id)
{
	const struct members *members = core->members;
	if (!members->count)
		return NULL;
	struct peer **found =
		bsearch(&id, members->peers, members->count, sizeof(struct peer *), compare_id);
	return found ? *found : NULL;
}

struct peer *peer_by_index(const struct core *core, size_t index)
{
	return index < core->members->count ? core->members->peers[index] : NULL;
}

const struct member *members_find(const struct members *members, node_id id)
{
	const struct peer *peer = peer_find(members->core, id);
	return peer ? &peer->member : NULL;
}

const char *members_name(const struct members *members, node_id id)
{
	const struct member *member = members_find(members, id);
	return member ? member->name : "(unlisted)";
}

bool members_agree(const struct core *core)
{
	return core->members->agree;
}

uint64_t members_changes(const struct core *core)
{
	return core->members->changes;
}

bool node_is_given_up(const struct core *core, node_id id)
{
	const struct peer *peer = peer_find(core, id);
	/* While the lists differ, an unlisted node may be one that is being added. */
	return peer ? peer->lost || peer->member.duty == DUTY_DRAINING : members_agree(core);
}

/* Liveness */

static void announce(struct peer *peer)
{
	struct core *core = peer->core;
	const struct member *member = &peer->member;
	struct log_fields fields = {.peer = member->name};
	struct event event = {.kind = member->alive ? EVENT_NODE_UP : EVENT_NODE_DOWN};
	snprintf(event.subject, sizeof event.subject, "%s", member->name);
	events_post(core, &event);
	if (member->alive)
		log_line(core->log, LOG_LEVEL_INFO, fields, "%s is up", member->name);
	else
		log_line(core->log, LOG_LEVEL_WARNING, fields, "%s is down: %s", member->name,
			 member->absence);
}

/* `absence` is NULL if it is alive. */
static void set_absence(struct peer *peer, const char *absence)
{
	struct core *core = peer->core;
	if (absence || !peer->member.alive)
		snprintf(peer->member.absence, sizeof peer->member.absence, "%s",
			 absence ? absence : "");
	if (peer->member.alive == !absence)
		return;
	peer->member.alive = !absence;
	peer->absent_since_ns = peer->grace_since_ns = core->now_ns;
	peer->held = peer->lost = false;
	core->members->changes++;
	announce(peer);
	if (absence) {
		COUNT(core, nodes_gone);
		rpc_member_lost(core, peer->member.id);
	}
	cluster_liveness_changed(peer);
}

static void set_listed(struct node_set *set, node_id node, bool listed)
{
	if (listed)
		node_set_add(set, node);
	else if (node_set_has(set, node))
		node_set_remove(set, node);
}

static void judge(struct peer *peer)
{
	struct gossip *own = &peer->core->cluster->self->gossip;
	bool silent = peer->in_session && peer->silent_ns >= SILENCE_NS;
	set_listed(&own->unheard, peer->member.id, silent);
	set_listed(&own->refused, peer->member.id, peer->has_gossiped && peer->note.barred);
	if (!peer->in_session)
		return;
	if (!peer->has_gossiped)
		set_absence(peer, "it is connected, but has sent no heartbeat yet");
	else if (peer->note.barred)
		set_absence(peer, "it was removed from the cluster and has missed deletes; it is "
				  "refused until its disks are emptied and formatted");
	else if (node_set_has(&peer->gossip.refused, peer->core->settings->self))
		set_absence(peer, "it refuses this node, which was removed from the cluster; empty "
				  "and format this node's disks");
	else if (silent)
		set_absence(peer, "it has gone silent");
	else if (peer->deaf_ns >= DEAFNESS_NS)
		set_absence(peer, "it is heard, but does not hear this node");
	else
		set_absence(peer, NULL);
}

static void count_silence(struct peer *peer, uint64_t listened_ns)
{
	struct core *core = peer->core;
	uint64_t heard_ns = rmp_path(core->rmp, peer->member.id).heard_ns;
	if (heard_ns > peer->heard_ns) {
		peer->heard_ns = heard_ns;
		peer->silent_ns = 0;
	}
	peer->silent_ns = MIN(peer->silent_ns + listened_ns, core->now_ns - peer->heard_ns);
	if (node_set_has(&peer->gossip.unheard, core->settings->self))
		peer->deaf_ns += listened_ns;
}

static void take_figures(struct peer *peer)
{
	const struct gossip *gossip = &peer->gossip;
	struct member *member = &peer->member;
	member->capacity_bytes = gossip->capacity_bytes;
	member->used_bytes = gossip->used_bytes;
	member->free_bytes = gossip->free_bytes;
	member->booked_bytes = gossip->booked_bytes;
	member->buffered_bytes = gossip->buffered_bytes;
	member->block_count = gossip->block_count;
	member->probed_bytes_per_s = gossip->probed_bytes_per_s;
	member->busy = gossip->busy;
	bool usable = gossip->has_disks && !gossip->disks_stalled;
	if (usable == member->disks_usable)
		return;
	member->disks_usable = usable;
	cluster_outlook_changed(peer->core, false);
}

void cluster_peer_up(struct core *core, node_id id)
{
	struct peer *peer = peer_find(core, id);
	if (!peer)
		return;
	peer->in_session = true;
	peer->heard_ns = core->now_ns;
	peer->silent_ns = peer->deaf_ns = 0;
}

void cluster_peer_down(struct core *core, node_id id, const char *why)
{
	struct peer *peer = peer_find(core, id);
	if (!peer)
		return;
	peer->in_session = peer->has_gossiped = false;
	peer->gossip.unheard.count = 0;
	judge(peer);
	set_absence(peer, why);
}

/* Giving up on a node */

static bool is_missing(const struct peer *peer)
{
	return !peer->member.alive && peer->member.duty == DUTY_IN_SERVICE;
}

/* Over a third of the nodes, and at least two, within one grace time: that is a partition. */
static bool vanished_in_a_crowd(const struct peer *one)
{
	const struct core *core = one->core;
	size_t crowd = 0;
	FOR_EACH_PEER (peer, core) {
		uint64_t apart_ns = MAX(peer->absent_since_ns, one->absent_since_ns) -
				    MIN(peer->absent_since_ns, one->absent_since_ns);
		crowd += is_missing(peer) &&
			 apart_ns <= MAX(core->settings->rebuild_after_ns, 2 * SILENCE_NS);
	}
	return crowd >= 2 && 3 * crowd > core->members->count;
}

static bool is_lost(struct peer *peer)
{
	struct core *core = peer->core;
	if (peer->member.alive)
		return !peer->gossip.has_disks;
	bool held = is_missing(peer) && !peer->lost && vanished_in_a_crowd(peer);
	/* When a partition heals, its nodes come back one by one. */
	if (peer->held && !held)
		peer->grace_since_ns = core->now_ns;
	peer->held = held;
	return is_missing(peer) && !held &&
	       core->now_ns - peer->grace_since_ns >= core->settings->rebuild_after_ns;
}

static void review_standing(struct peer *peer)
{
	struct core *core = peer->core;
	enum member_duty duty = roster_duty(peer), former_duty = peer->member.duty;
	peer->member.duty = duty;
	bool lost = is_lost(peer), was_lost = peer->lost;
	peer->lost = lost;
	if (lost && !was_lost)
		log_line(core->log, LOG_LEVEL_WARNING,
			 (struct log_fields){.peer = peer->member.name},
			 "rebuilding the blocks of %s on the other nodes", peer->member.name);
	if (duty != former_duty || lost != was_lost)
		cluster_outlook_changed(core, lost || duty == DUTY_DRAINING);
}

static void review_agreement(struct core *core)
{
	bool agree = true;
	FOR_EACH_PEER (peer, core)
		agree &= !peer->member.alive ||
			 peer->gossip.list_digest == core->cluster->self->gossip.list_digest;
	if (agree == core->members->agree)
		return;
	core->members->agree = agree;
	cluster_outlook_changed(core, agree);
}

static void refresh_self(struct core *core)
{
	struct peer *self = core->cluster->self;
	struct gossip *gossip = &self->gossip;
	struct store_load load = store_load(core->store);
	gossip->capacity_bytes = load.capacity_bytes;
	gossip->used_bytes = load.used_bytes;
	gossip->free_bytes = load.free_bytes;
	gossip->booked_bytes = share_booked_bytes(core);
	gossip->buffered_bytes = load.buffered_bytes;
	gossip->block_count = load.block_count;
	gossip->has_disks = load.working_disks > 0;
	gossip->disks_stalled = load.stalled_ns >= DISK_STALL_NS;
	take_figures(self);
}

void members_refresh(struct core *core)
{
	refresh_self(core);
	review_agreement(core);
	FOR_EACH_PEER (peer, core)
		review_standing(peer);
	cluster_fill_gossip(core, &core->cluster->self->gossip);
}

static void tick(struct timer *timer)
{
	struct members *members = CONTAINER_OF(timer, struct members, tick);
	struct core *core = members->core;
	uint64_t listened_ns = core->now_ns - members->ticked_ns;
	if (listened_ns > members->tick_delay_ns + LATE_NS) {
		COUNT(core, own_pauses);
		listened_ns = members->tick_delay_ns / 2;
	}
	members->ticked_ns = core->now_ns;
	members->tick_delay_ns = TICK_NS;
	FOR_EACH_PEER (peer, core) {
		if (!peer->in_session) {
			const char *why =
				peer_is_self(peer) ? "" : rmp_why_down(core->rmp, peer->member.id);
			if (*why)
				set_absence(peer, why);
			continue;
		}
		count_silence(peer, listened_ns);
		judge(peer);
		if (peer->member.alive)
			members->tick_delay_ns =
				MIN(members->tick_delay_ns,
				    MAX(SILENCE_NS - peer->silent_ns, MILLISECOND));
	}
	members_refresh(core);
	timer_start(core, timer, members->tick_delay_ns, tick);
}

/* Gossip */

size_t cluster_write_gossip(struct core *core, uint8_t *gossip, size_t capacity)
{
	struct codec codec = codec_encoder(slice_view(gossip, capacity));
	struct gossip *own = &core->cluster->self->gossip;
	cluster_fill_gossip(core, own);
	gossip_layout(&codec, own);
	return codec.position;
}

void cluster_gossip(struct core *core, node_id id, struct slice bytes)
{
	struct peer *peer = peer_find(core, id);
	if (!peer || !peer->in_session)
		return;
	struct gossip gossip;
	struct codec codec = codec_decoder((struct message){.head = bytes});
	gossip_layout(&codec, &gossip);
	if (codec.failed) {
		COUNT(core, malformed_messages);
		return;
	}
	bool list_changed = gossip.list_digest != peer->gossip.list_digest;
	peer->gossip = gossip;
	peer->has_gossiped = true;
	peer->heard_ns = core->now_ns;
	peer->silent_ns = 0;
	if (!node_set_has(&gossip.unheard, core->settings->self))
		peer->deaf_ns = 0;
	roster_check_identity(peer);
	take_figures(peer);
	judge(peer);
	if (list_changed)
		review_agreement(core);
	roster_compare(peer);
}

/* The list */

static bool is_configured(const struct settings *settings, node_id id)
{
	for (size_t i = 0; i < settings->peer_count; i++)
		if (settings->peers[i].id == id)
			return true;
	return false;
}

static struct peer *peer_new(struct core *core, const struct peer_settings *settings)
{
	struct peer *peer = NEW(struct peer);
	peer->core = core;
	peer->member.id = settings->id;
	memcpy(peer->member.name, settings->name, NAME_BYTES);
	peer->absent_since_ns = peer->grace_since_ns = core->now_ns;
	if (settings->id == core->settings->self) {
		core->cluster->self = peer;
		peer->member.alive = true;
	} else {
		snprintf(peer->member.absence, sizeof peer->member.absence, "not connected yet");
	}
	cluster_peer_added(peer);
	return peer;
}

void members_reconfigure(struct core *core)
{
	const struct settings *settings = core->settings;
	struct members *members = core->members;
	bool shrinks = false;
	FOR_EACH_PEER (peer, core) {
		if (is_configured(settings, peer->member.id))
			continue;
		shrinks = true;
		cluster_peer_down(core, peer->member.id, "it was removed from [peers]");
	}

	struct peer **peers = must_resize(NULL, settings->peer_count, sizeof(struct peer *));
	for (size_t i = 0; i < settings->peer_count; i++) {
		struct peer *known = peer_find(core, settings->peers[i].id);
		peers[i] = known ? known : peer_new(core, &settings->peers[i]);
		memcpy(peers[i]->member.rack, settings->peers[i].rack, NAME_BYTES);
	}
	qsort(peers, settings->peer_count, sizeof(struct peer *), compare_peers);

	struct peer **former = members->peers;
	size_t former_count = members->count;
	members->peers = peers;
	members->count = settings->peer_count;
	members->changes++;
	share_members_changed(core);
	for (size_t i = 0; i < former_count; i++) {
		if (peer_find(core, former[i]->member.id))
			continue;
		cluster_peer_removed(former[i]);
		free(former[i]);
	}
	free(former);
	roster_list_changed(core);
	cluster_outlook_changed(core, shrinks);
	members_refresh(core);
}

void members_start(struct core *core)
{
	struct members *members = core->members = NEW(struct members);
	members->core = core;
	members->agree = true;
	members->ticked_ns = core->now_ns;
	members->tick_delay_ns = TICK_NS;
	members_reconfigure(core);
	timer_start(core, &members->tick, TICK_NS, tick);
}

void members_free(struct core *core)
{
	struct members *members = core->members;
	timer_stop(core, &members->tick);
	for (size_t i = 0; i < members->count; i++)
		free(members->peers[i]);
	free(members->peers);
	free(members);
	core->members = NULL;
}

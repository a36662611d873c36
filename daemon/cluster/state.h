/* What the files of this folder share. */
#pragma once

#include "base/counter.h"
#include "cluster/members.h"
#include "core.h"
#include "replicate/rpc.h"
#include "replicate/timer.h"

#define CLUSTER_COUNTERS(X) \
	X(nodes_gone, "Times that a peer stopped being alive") \
	X(own_pauses, "Times that this node's own loop ran late, which no peer is blamed for") \
	X(malformed_messages, "Gossip and replies from peers that could not be decoded") \
	X(changes_read, "Changes read from peers in order to catch up") \
	X(tombstones_learnt, "Tombstones that arrived by catching up") \
	X(tombstones_collected, "Tombstones given up because every member had them") \
	X(stale_copies_fenced, "Caller-owned copies found to be of an old generation") \
	X(degraded_writes, "Managed blocks that this node committed with a replica missing") \
	X(blocks_examined, "Times that the copies of a block were compared in order to heal it") \
	X(heal_failures, "Steps of healing that failed, to be tried again") \
	X(heal_queue_overflows, "Blocks left for a later search because the queue was full") \
	X(copies_fetched, "Copies that healing made or mended on this node") \
	X(fetched_bytes, "Bytes that healing fetched to this node") \
	X(throttle_pauses, "Times that healing paused to leave room for clients") \
	X(copies_shed, "Copies removed from this node once enough others were verified") \
	X(sheds_refused, "Copies kept because too few others could be verified")

struct cluster_counters {
	CLUSTER_COUNTERS(COUNTER_FIELD)
};

/* How far this node has read one peer's changes. */
struct follower {
	struct timer timer;
	struct rpc_call *call;
	struct changes_request asked;
	uint64_t epoch, applied, queued; /* see struct cursor_note; `queued` is not yet healed */
	uint64_t asked_ns;
	uint64_t current_ns; /* every tombstone that the peer had at this time is applied */
	bool caught_up;      /* since it was last absent */
	struct cursor_note saved;
};

/* A member, this node included, with all that is known of it. */
struct peer {
	struct member member;
	struct core *core;
	struct gossip gossip;

	bool in_session, has_gossiped;
	uint64_t heard_ns;
	uint64_t silent_ns, deaf_ns; /* counted only while this node's own loop runs */
	uint64_t absent_since_ns;
	uint64_t grace_since_ns;
	bool held; /* it vanished with so many others that rebuilding waits */
	bool lost; /* its blocks are to be rebuilt elsewhere */

	struct member_note note;
	struct rpc_call *roster_call;
	uint32_t roster_digest_read;
	char difference[200]; /* between its [peers] and this node's */

	struct follower follower;
	bool was_apart;     /* since it last asked for changes */
	uint64_t ousted_ns; /* when it last lost its place in the replica set of a copy here */

	/* How far it has synced this node's tombstones, and since when that has been far enough. */
	uint64_t acknowledged, acknowledged_ns;
};

struct cluster {
	struct core *core;
	struct cluster_counters counters;
	struct peer *self;
	bool serving;

	struct catch_up *catch_up;
	struct collector *collector;
	struct healer *healer;
	struct sweep *sweep;
	struct rebalance *rebalance;
	struct chores *chores;
	struct throttle *throttle;
	struct census *census;
	struct relays *relays;
};

#define COUNT(core, name) ((core)->cluster->counters.name.value++)

/* members.c */

void members_start(struct core *core);
void members_reconfigure(struct core *core);
void members_free(struct core *core);

struct peer *peer_by_index(const struct core *core, size_t index); /* NULL past the last */
struct peer *peer_find(const struct core *core, node_id id);

#define FOR_EACH_PEER(peer, core) \
	for (size_t peer##_index = 0, peer##_once = 1; peer##_once; peer##_once = 0) \
		for (struct peer * (peer); ((peer) = peer_by_index(core, peer##_index)); \
		     peer##_index++)

static inline bool peer_is_self(const struct peer *peer)
{
	return peer == peer->core->cluster->self;
}

static inline bool peer_can_store(const struct peer *peer)
{
	return peer && peer->member.alive && peer->member.disks_usable;
}

/* Whether every live peer has the same [peers] as this node. */
bool members_agree(const struct core *core);
/* Rises whenever a member comes or goes. */
uint64_t members_changes(const struct core *core);
/* Whether blocks should get a replica elsewhere in place of that node, which may be unlisted. */
bool node_is_given_up(const struct core *core, node_id id);
/* Brings this node's own gossip, and what follows from the time and the duties, up to date. */
void members_refresh(struct core *core);

/* cluster.c */

void cluster_peer_added(struct peer *peer);
void cluster_peer_removed(struct peer *peer);
void cluster_liveness_changed(struct peer *peer);
/* What can be healed has changed. `given_up`: there are new blocks to move or rebuild. */
void cluster_outlook_changed(struct core *core, bool given_up);
void cluster_fill_gossip(struct core *core, struct gossip *gossip);

/* Decodes a reply, and counts it if it is malformed. */
bool cluster_decode(struct core *core, codec_layout *layout, struct message body, void *fields);
bool cluster_read_note(const struct core *core, const char *name, codec_layout *layout,
		       void *fields);
void cluster_write_note(struct core *core, const char *name, codec_layout *layout,
			const void *fields, void (*done)(void *context, const struct error *error),
			void *context);

/* The calls take the request numbers of every module as one type. */
#define REQUEST(number) ((enum peer_request)(number))

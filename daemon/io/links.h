/* The links to all peers: the TCP half of host/net.h. */
#pragma once

#include "base/counter.h"
#include "host/log.h"
#include "host/net.h"
#include "io/config.h"
#include "io/loop.h"

#define LINK_BACKLOG_MAX (256 * MIB) /* a peer that lets more pile up loses its link */

struct links;

/* They come from the event loop, links_flush() and links_reconfigure(); see rmp/rmp.h. */
struct link_events {
	void (*up)(void *context, node_id peer, const uint8_t secret[LINK_SECRET_BYTES]);
	void (*down)(void *context, node_id peer, const char *why);
	void (*message)(void *context, node_id peer, enum lane lane, struct message message);
};

/* Listens and dials. `config` is borrowed until the next one is given. NULL on failure. */
struct links *links_open(struct event_base *base, const struct config *config, struct log *log,
			 const struct link_events *events, void *context, struct error *error);
void links_reconfigure(struct links *links, const struct config *config);
void links_close(struct links *links); /* calls nothing back */

/* As in struct net. */
void links_send(struct links *links, node_id peer, enum lane lane, struct message message);
size_t links_backlog(struct links *links, node_id peer, enum lane lane);
void links_reset(struct links *links, node_id peer, const char *why);

/* Last in each turn: writes what was queued. True if the core must now be polled again. */
bool links_flush(struct links *links);

size_t links_up_count(const struct links *links);
/* Whether the peer has shown that it holds the key; false while it has no link. */
bool links_peer_holds(const struct links *links, node_id peer, const struct key *key);
struct counter_list links_counters(const struct links *links);
struct counter_list links_doorway_counters(const struct links *links);

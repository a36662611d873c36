/*
 * Delta-RMP: reliable, ordered, sealed delivery of messages to one peer or to a set of peers.
 *
 * A session with a peer lasts from peer_up to peer_down, and belongs to one incarnation of each
 * side. Within it nothing is lost, repeated or reordered. Events come only from the host's calls
 * at the end of this file, never from within the others; a handler may call any of the others.
 */
#pragma once

#include <jansson.h>

#include "base/counter.h"
#include "host/log.h"
#include "host/net.h"

enum { RMP_GOSSIP_MAX = 512 };

struct rmp;
struct rmp_stream;
struct rmp_frame;

/* What the node's disks do with what it receives. */
struct rmp_sink {
	uint64_t buffered_bytes; /* delivery pauses while this is past settings.buffer_bytes */
	uint64_t written_bytes;  /* since the start, the node's own writes included */
};

struct rmp_events {
	void (*peer_up)(void *context, node_id peer);
	void (*peer_down)(void *context, node_id peer, const char *why);
	void (*message)(void *context, node_id peer, struct message message);

	/* A heartbeat carries up to RMP_GOSSIP_MAX bytes for the layers above. */
	size_t (*write_gossip)(void *context, uint8_t *gossip);
	void (*gossip)(void *context, node_id peer, struct slice gossip);

	void (*stream_message)(void *context, node_id sender, uint64_t stream_id,
			       struct message message);
	/* No more will come on that stream. It precedes the peer_down that causes it. */
	void (*stream_ended)(void *context, node_id sender, uint64_t stream_id);
	struct rmp_sink (*sink)(void *context);
};

/* What Delta-CC has learnt about a peer; rates are 0 until measured. */
struct rmp_path {
	bool up;
	uint64_t heard_ns; /* when anything authentic last came from it */
	uint64_t round_trip_ns;
	uint64_t capacity_bytes_per_s; /* what it can take in: its link or its disks */
	uint64_t share_bytes_per_s;    /* the part of that which this node may use */
};

struct rmp *rmp_new(const struct settings *settings, struct net *net, struct log *log,
		    const struct rmp_events *events, void *context, uint64_t now_ns);
void rmp_reconfigure(struct rmp *rmp, const struct settings *settings);
void rmp_free(struct rmp *rmp);

/* Ordered within its lane. Dropped if the peer has no session. */
void rmp_send(struct rmp *rmp, node_id peer, enum lane lane, struct message message);
void rmp_disconnect(struct rmp *rmp, node_id peer, const char *why);

/*
 * Streams pull: when the pace allows a frame, `fill` adds the most urgent messages, so nothing
 * queues inside rmp. After a fill that adds nothing, the stream rests until rmp_stream_wake().
 */
typedef void rmp_fill(void *owner, struct rmp_frame *frame);

/* `receivers` are peers with sessions. The stream can be filled at once. */
struct rmp_stream *rmp_stream_open(struct rmp *rmp, const struct node_set *receivers,
				   rmp_fill *fill, void *owner);
void rmp_stream_wake(struct rmp_stream *stream);
/* Goes on without that receiver, for good. A peer_down does the same. */
void rmp_stream_leave_behind(struct rmp_stream *stream, node_id id);
/* Receivers divide their capacity by weight (1 by default), after the reserved rates in use. */
void rmp_stream_set_claim(struct rmp_stream *stream, double weight, uint64_t reserved_bytes_per_s);
/* `fill` is not called again. What was filled is still delivered, then the stream ends. */
void rmp_stream_close(struct rmp_stream *stream);

/* Room for one more message's head and payload together. An empty frame has at least 8 KiB. */
size_t rmp_frame_room(const struct rmp_frame *frame);
void rmp_frame_add(struct rmp_frame *frame, struct message message);

/* Someone waits for what streams carry now, so datagrams are to be taken as they come. */
void rmp_hurry(struct rmp *rmp);

/* For this node itself: the capacity of its own link. */
struct rmp_path rmp_path(const struct rmp *rmp, node_id id);
bool rmp_is_loaded(const struct rmp *rmp); /* arriving streams want much of this node's link */
const char *rmp_why_down(const struct rmp *rmp, node_id id); /* as of the last attempt */
struct counter_list rmp_counters(const struct rmp *rmp);
/*
 * {"groups", "streams_out", "streams_in", "send_capacity_bytes_per_s",
 * "receive_capacity_bytes_per_s", "peers": [{"name", "up", "path" ("multicast", "tcp", "idle" or
 * "down"), "why", "datagram_bytes", "rate_bytes_per_s", "share_bytes_per_s", "delta_bytes",
 * "window_bytes", "round_trip_us", "loss" (0 to 1), "multicast_bytes", "tcp_bytes",
 * "repair_bytes"}]}
 */
json_t *rmp_describe(const struct rmp *rmp);

/* The host's calls. */

/* Both ends get the same fresh `secret`, from the TLS exporter. */
void rmp_link_up(struct rmp *rmp, node_id id, const uint8_t secret[LINK_SECRET_BYTES],
		 uint64_t now_ns);
/* Also after each failed attempt to connect, so that `why` stays current. */
void rmp_link_down(struct rmp *rmp, node_id id, const char *why, uint64_t now_ns);
void rmp_link_message(struct rmp *rmp, node_id id, enum lane lane, struct message encoded,
		      uint64_t now_ns);
/* Datagrams of `datagram_bytes` each, the last perhaps shorter. `arrived_ns`: see net_facts. */
void rmp_datagrams(struct rmp *rmp, struct slice burst, size_t datagram_bytes, uint64_t arrived_ns,
		   uint64_t now_ns);
/* Does what is due; returns when to call again. */
uint64_t rmp_poll(struct rmp *rmp, uint64_t now_ns);
uint64_t rmp_doze_ns(const struct rmp *rmp); /* see node_doze_ns() */

/* Where a write goes, and whose bytes go next. */
#pragma once

#include "base/counter.h"
#include "base/error.h"
#include "core.h"
#include "wire/codec.h"

struct rmp_stream;
struct rpc_caller;
struct share_flow;  /* one write */
struct share_queue; /* the writes on one stream */

/* What the client asked for; all zero for an ordinary write. */
struct share_terms {
	uint64_t expected_bytes; /* 0 if unknown */
	uint64_t deadline_ns;    /* from now; 0 if there is none */
	uint64_t reservation;    /* 0 if there is none */
};

/* Who is at the other end of the Unix socket. */
struct share_identity {
	uint32_t user;
	const uint32_t *groups; /* the primary one too */
	size_t group_count;
};

struct share *share_new(struct core *core);
/* The market points at members: call this before a removed one is freed. */
void share_members_changed(struct core *core);
void share_reconfigure(struct core *core);
void share_free(struct core *core);
struct counter_list share_counters(const struct core *core);

/* Whether that user may use the pool at all. `error` may be NULL. */
bool share_permits(struct core *core, const char *pool, const struct share_identity *identity,
		   struct error *error);

/*
 * Admits a write, and fills `nodes` unless it names some. NULL if the write is refused. While its
 * quota is in doubt the flow is not served; then `owner` gets write_resume() or write_refuse().
 */
struct share_flow *share_admit(struct core *core, const char *pool, const struct share_terms *terms,
			       struct node_set *nodes, void *owner, struct error *error);
/* The write grows by `bytes`; false if it may not. */
bool share_grow(struct share_flow *flow, uint64_t bytes, struct error *error);
/* A reopened block becomes an open one, which the stores leave out of their pools: so hold that. */
void share_keep(struct share_flow *flow, uint64_t kept_bytes);
/* That replica has answered the commit. */
void share_committed(struct share_flow *flow, node_id node);
/* Ends the flow, in whatever state. */
void share_settle(struct share_flow *flow, bool stored);

/* The best node to take one more copy of a block on `holders`; 0 if there is none. */
node_id share_spare(struct core *core, const struct block_key *key, const struct node_set *holders);

/*
 * Sends the reply to a read for healing on a stream, where it bids against writes. False if it
 * cannot, and the caller is to reply as usual.
 */
bool share_send_heal(struct core *core, const struct rpc_caller *caller, unsigned copies_left,
		     codec_layout *layout, const void *fields);
/* False if that message from a stream is not healing's. */
bool share_take_heal(struct core *core, node_id sender, uint64_t stream_id, struct message message);
void share_stream_ended(struct core *core, uint64_t stream_id);

/* What this node's link carries; 0 if that is not known. */
uint64_t share_link_bytes_per_s(const struct core *core);
/* The same by its probes alone, for peers. Delta-CC's figure dips beside TCP. */
uint64_t share_probed_bytes_per_s(const struct core *core);
/* A new node has peers, but no figure for its link yet that can be trusted. */
bool share_is_measuring(struct core *core);
/* The space on this node that is set aside for reservations. */
uint64_t share_booked_bytes(const struct core *core);

/* `stream` is NULL when the only replica is local. */
struct share_queue *share_queue_new(struct core *core, struct rmp_stream *stream);
void share_queue_free(struct share_queue *queue);
/* The flow has something to send on `queue`, `waiting_bytes` of it data; or, with NULL, nothing. */
void share_offer(struct share_flow *flow, struct share_queue *queue, uint64_t waiting_bytes);
/* The owner of the flow to serve now, or NULL if none waits. */
void *share_next(struct share_queue *queue);
void share_sent(struct share_flow *flow, uint64_t bytes);

/* Sessions with peers: their keys, heartbeats and clocks. */
#pragma once

#include "rmp/state.h"

struct rmp_peer *session_find(const struct rmp *rmp, node_id id); /* a configured peer, or NULL */
bool session_is_usable(const struct rmp_peer *peer);              /* `peer` may be NULL */

void session_begin(struct rmp *rmp, struct rmp_peer *peer, const uint8_t secret[LINK_SECRET_BYTES]);
void session_clear(struct rmp_peer *peer);
/* Resets the link. The session ends when the host says that it is down. */
void session_abandon(struct rmp *rmp, struct rmp_peer *peer, const char *why);
void session_refuse(struct rmp *rmp, struct rmp_peer *peer, const char *violation);
void session_hear(struct rmp *rmp, struct rmp_peer *peer);
uint64_t sessions_poll(struct rmp *rmp);

void session_send(struct rmp *rmp, struct rmp_peer *peer, enum lane lane,
		  struct channel_message *message);
void session_signal(struct rmp *rmp, struct rmp_peer *peer, struct signal *signal);
/* Also makes TCP notice a lost segment that nothing else follows, which would take it 200 ms. */
void session_signal_by_link(struct rmp *rmp, struct rmp_peer *peer, struct signal *signal);
/* `arrived_ns` is 0 for one that came through the link. */
void session_receive_signal(struct rmp *rmp, struct slice datagram, uint64_t arrived_ns);

/* Notes a datagram's timestamp, and returns how long it has queued on its way. */
uint64_t session_time_datagram(struct rmp *rmp, struct rmp_peer *peer, uint32_t sent_us,
			       uint64_t arrived_ns);

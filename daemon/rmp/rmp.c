/* The transport's lifetime, and the way in for everything that the host brings. */
#include <stdio.h>

#include "base/memory.h"
#include "rmp/group.h"
#include "rmp/inbound.h"
#include "rmp/outbound.h"
#include "rmp/session.h"

#define RATE_MEMORY_NS (500 * MILLISECOND)
#define UPLINK_GROWTH 1.4 /* bolder than a receiver, since the host's own queue is deep */

struct rmp *rmp_new(const struct settings *settings, struct net *net, struct log *log,
		    const struct rmp_events *events, void *context, uint64_t now_ns)
{
	struct rmp *rmp = NEW(struct rmp);
	*rmp = (struct rmp){.net = net,
			    .log = log,
			    .events = *events,
			    .context = context,
			    .now_ns = now_ns,
			    .counters = {RMP_COUNTERS(COUNTER_VALUE)}};
	TAILQ_INIT(&rmp->streams);
	bottleneck_init(&rmp->uplink, UPLINK_GROWTH);
	intake_init(rmp);
	rmp_reconfigure(rmp, settings);
	return rmp;
}

static struct rmp_peer *add_peer(struct rmp *rmp, node_id id)
{
	struct rmp_peer *peer = NEW(struct rmp_peer);
	*peer = (struct rmp_peer){.settings.id = id,
				  .why_down = "not connected yet",
				  .rate.memory_ns = RATE_MEMORY_NS};
	HASH_ADD(hh, rmp->peers, settings.id, sizeof id, peer);
	return peer;
}

void rmp_reconfigure(struct rmp *rmp, const struct settings *settings)
{
	rmp->settings = settings;
	for (struct rmp_peer *peer = rmp->peers; peer; peer = peer->hh.next)
		peer->removed = true;
	for (size_t i = 0; i < settings->peer_count; i++) {
		node_id id = settings->peers[i].id;
		if (id == settings->self)
			continue;
		struct rmp_peer *peer = session_find(rmp, id) ?: add_peer(rmp, id);
		peer->settings = settings->peers[i];
		peer->removed = false;
	}
	rmp->sessions_due_ns = 0;
}

static void free_peer(struct rmp *rmp, struct rmp_peer *peer)
{
	session_clear(peer);
	HASH_DEL(rmp->peers, peer); // NOLINT(clang-analyzer-*): it misreads uthash
	free(peer);
}

void rmp_free(struct rmp *rmp)
{
	if (!rmp)
		return;
	outbound_free_all(rmp);
	inbound_free_all(rmp);
	groups_leave_all(rmp);
	struct rmp_peer *peer, *next;
	HASH_ITER (hh, rmp->peers, peer, next)
		free_peer(rmp, peer);
	slice_release(&rmp->frame_buffer);
	free(rmp);
}

void rmp_send(struct rmp *rmp, node_id peer, enum lane lane, struct message message)
{
	struct channel_message wrapped = {
		.kind = CHANNEL_MESSAGE, .head = message.head, .payload = message.payload};
	session_send(rmp, session_find(rmp, peer), lane, &wrapped);
}

void rmp_disconnect(struct rmp *rmp, node_id peer, const char *why)
{
	session_abandon(rmp, session_find(rmp, peer), why);
}

static void set_time(struct rmp *rmp, uint64_t now_ns)
{
	rmp->now_ns = MAX(rmp->now_ns, now_ns);
}

static void end_session(struct rmp *rmp, struct rmp_peer *peer, const char *why)
{
	snprintf(peer->why_down, sizeof peer->why_down, "%s", why);
	if (peer->path.up) {
		rmp->counters.sessions_ended.value++;
		session_clear(peer);
		outbound_end_session(rmp, peer);
		inbound_end_session(rmp, peer);
		rmp->events.peer_down(rmp->context, peer->settings.id, why);
	}
}

void rmp_link_up(struct rmp *rmp, node_id id, const uint8_t secret[LINK_SECRET_BYTES],
		 uint64_t now_ns)
{
	set_time(rmp, now_ns);
	struct rmp_peer *peer = session_find(rmp, id);
	if (!peer || peer->removed)
		return;
	end_session(rmp, peer, "it connected anew");
	session_begin(rmp, peer, secret);
	rmp->events.peer_up(rmp->context, id);
}

void rmp_link_down(struct rmp *rmp, node_id id, const char *why, uint64_t now_ns)
{
	set_time(rmp, now_ns);
	struct rmp_peer *peer = session_find(rmp, id);
	if (peer)
		end_session(rmp, peer, why);
}

const char *rmp_why_down(const struct rmp *rmp, node_id id)
{
	const struct rmp_peer *peer = session_find(rmp, id);
	if (!peer)
		return "it is not configured";
	return peer->path.up ? "" : peer->why_down;
}

void rmp_link_message(struct rmp *rmp, node_id id, enum lane lane UNUSED, struct message encoded,
		      uint64_t now_ns)
{
	set_time(rmp, now_ns);
	struct rmp_peer *peer = session_find(rmp, id);
	if (!session_is_usable(peer))
		return;
	struct channel_message message;
	if (!codec_decode(channel_layout, encoded, &message)) {
		session_refuse(rmp, peer,
			       message.version == CHANNEL_VERSION
				       ? "it sent a malformed message"
				       : "it speaks another version of the transport");
		return;
	}
	session_hear(rmp, peer);
	if (message.kind == CHANNEL_MESSAGE)
		rmp->events.message(rmp->context, id,
				    (struct message){message.head, message.payload});
	else if (message.kind == CHANNEL_SIGNAL)
		session_receive_signal(rmp, message.payload, 0);
	else if (message.kind >= CHANNEL_NAK)
		outbound_take_message(rmp, peer, &message);
	else
		inbound_take_message(rmp, peer, &message);
}

void rmp_datagrams(struct rmp *rmp, struct slice burst, size_t datagram_bytes, uint64_t arrived_ns,
		   uint64_t now_ns)
{
	set_time(rmp, now_ns);
	while (burst.length && datagram_bytes) {
		size_t taken = MIN(datagram_bytes, burst.length);
		switch (datagram_kind_of(burst)) {
		case DATAGRAM_UNKNOWN:
			rmp->counters.datagrams_malformed.value++;
			break;
		case DATAGRAM_SIGNAL:
			session_receive_signal(rmp, slice_part(burst, 0, taken), arrived_ns);
			break;
		default:
			taken = assemble_datagrams(rmp, burst, datagram_bytes, arrived_ns);
			break;
		}
		burst = slice_part(burst, taken, burst.length - taken);
	}
}

static void forget_removed_peers(struct rmp *rmp)
{
	struct rmp_peer *peer, *next;
	HASH_ITER (hh, rmp->peers, peer, next) {
		if (!peer->removed)
			continue;
		end_session(rmp, peer, "it was removed from the configuration");
		free_peer(rmp, peer);
		rmp->poll_again = true;
	}
}

uint64_t rmp_poll(struct rmp *rmp, uint64_t now_ns)
{
	set_time(rmp, now_ns);
	rmp->poll_again = false;
	if (!rmp->sessions_due_ns)
		forget_removed_peers(rmp);
	uint64_t outbound_ns = outbound_poll(rmp), inbound_ns = inbound_poll(rmp);
	uint64_t sessions_ns = sessions_poll(rmp);
	return rmp->poll_again ? rmp->now_ns : MIN(MIN(outbound_ns, inbound_ns), sessions_ns);
}

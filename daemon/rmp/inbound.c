#include "rmp/inbound.h"

#include "base/memory.h"
#include "rmp/frame.h"
#include "rmp/group.h"
#include "rmp/session.h"

#define TCP_RATE_MEMORY_NS (20 * MILLISECOND)

enum { STREAMS_PER_PEER_MAX = 4096 };

struct inbound *inbound_find(const struct rmp *rmp, uint64_t id)
{
	struct inbound *inbound;
	HASH_FIND(hh, rmp->inbounds, &id, sizeof id, inbound);
	return inbound;
}

static void open_inbound(struct rmp *rmp, struct rmp_peer *peer, const struct channel_message *open)
{
	if (inbound_find(rmp, open->stream) ||
	    peer->session.inbound_count == STREAMS_PER_PEER_MAX) {
		session_refuse(rmp, peer, "it opened a stream twice, or too many");
		return;
	}
	struct inbound *inbound = NEW(struct inbound);
	*inbound = (struct inbound){
		.id = open->stream,
		.peer = peer,
		.group = open->open.group,
		.joined = group_join(rmp, open->open.group),
		.frames = {FIRST_FRAME, FIRST_FRAME, sizeof(struct arriving_frame), 0, NULL},
		.horizon = position_of(FIRST_FRAME, 0),
		.by_tcp_ns = rmp->now_ns,
		.claim.weight = 1,
		.tcp_rate.memory_ns = TCP_RATE_MEMORY_NS,
		.report_due = true,
	};
	seal_init(&inbound->seal, open->open.secret, inbound->id);
	HASH_ADD(hh, rmp->inbounds, id, sizeof inbound->id, inbound);
	peer->session.inbound_count++;
}

static void free_inbound(struct rmp *rmp, struct inbound *inbound)
{
	for (uint64_t number = inbound->frames.first; number < inbound->frames.end; number++)
		assemble_drop(rmp, inbound, frame_ring_at(&inbound->frames, number));
	free(inbound->frames.items);
	seal_clear(&inbound->seal);
	if (inbound->joined)
		group_release(rmp, inbound->group);
	bottleneck_release(&rmp->downlink, &inbound->claim);
	inbound->peer->session.inbound_count--;
	HASH_DEL(rmp->inbounds, inbound); // NOLINT(clang-analyzer-*): it misreads uthash
	free(inbound);
}

static void end_inbound(struct rmp *rmp, struct inbound *inbound)
{
	node_id sender = inbound->peer->settings.id;
	uint64_t id = inbound->id;
	free_inbound(rmp, inbound);
	rmp->events.stream_ended(rmp->context, sender, id);
}

void inbound_take_message(struct rmp *rmp, struct rmp_peer *peer,
			  const struct channel_message *message)
{
	if (message->kind == CHANNEL_OPEN) {
		open_inbound(rmp, peer, message);
		return;
	}
	/* The bulk lane may lag behind the end of a stream. */
	struct inbound *inbound = inbound_find(rmp, message->stream);
	if (!inbound || inbound->peer != peer)
		return;
	switch (message->kind) {
	case CHANNEL_CLAIM:
		inbound->claim.weight = (double)message->claim.weight_millionths / 1e6;
		inbound->claim.reserved = (double)message->claim.reserved_bytes_per_s;
		rmp->downlink.divide_ns = 0;
		break;
	case CHANNEL_FRAME:
		assemble_whole(rmp, inbound, message);
		break;
	case CHANNEL_REPAIR:
		assemble_repair(rmp, inbound, message);
		break;
	default:
		end_inbound(rmp, inbound);
		break;
	}
}

void inbound_take_announce(struct rmp *rmp, struct rmp_peer *peer, const struct announce *announce)
{
	struct inbound *inbound = inbound_find(rmp, announce->stream);
	if (!inbound || inbound->peer != peer)
		return;
	if (announce->horizon > position_of(inbound->frames.first + FRAMES_IN_FLIGHT_MAX, 0)) {
		session_refuse(rmp, peer, "it announced more frames than may be in flight");
		return;
	}
	gaps_take_announce(rmp, inbound, announce->horizon);
	inbound->report_due = true;
}

static bool is_deliverable(const struct inbound *inbound)
{
	const struct arriving_frame *frame = frame_ring_at(&inbound->frames, inbound->frames.first);
	return frame && frame->state == FRAME_OPENED && session_is_usable(inbound->peer);
}

static bool sink_has_room(struct rmp *rmp)
{
	if (rmp->events.sink(rmp->context).buffered_bytes <= rmp->settings->buffer_bytes)
		return true;
	rmp->counters.delivery_pauses.value += !rmp->delivery_paused;
	rmp->delivery_paused = true;
	return false;
}

static void deliver_frame(struct rmp *rmp, struct inbound *inbound)
{
	struct arriving_frame *frame = frame_ring_at(&inbound->frames, inbound->frames.first);
	struct slice records = slice_part(frame->bytes, 0, frame->bytes.length - SEAL_TAG_BYTES);
	size_t message_bytes = 0;
	while (records.length && session_is_usable(inbound->peer)) {
		struct message message;
		if (!frame_unpack(&records, &message)) {
			session_refuse(rmp, inbound->peer, "it sent a malformed frame");
			break;
		}
		message_bytes += message.head.length + message.payload.length;
		rmp->events.stream_message(rmp->context, inbound->peer->settings.id, inbound->id,
					   message);
		message_release(&message);
	}
	intake_delivered(rmp, inbound, frame->bytes.length, message_bytes);
	assemble_drop(rmp, inbound, frame);
	inbound->frames.first++;
}

void inbound_deliver(struct rmp *rmp, struct inbound *inbound)
{
	while (!rmp->delivery_paused && is_deliverable(inbound) && sink_has_room(rmp))
		deliver_frame(rmp, inbound);
}

/* A frame at a time, each stream going to the back after its turn. */
static void resume_delivery(struct rmp *rmp)
{
	for (;;) {
		struct inbound *inbound = rmp->inbounds;
		while (inbound && !is_deliverable(inbound))
			inbound = inbound->hh.next;
		if (!inbound) {
			rmp->delivery_paused = false;
			return;
		}
		if (!sink_has_room(rmp))
			return;
		deliver_frame(rmp, inbound);
		rmp->poll_again = true;
		HASH_DEL(rmp->inbounds, inbound);
		HASH_ADD(hh, rmp->inbounds, id, sizeof inbound->id, inbound);
	}
}

uint64_t inbound_poll(struct rmp *rmp)
{
	if (rmp->delivery_paused)
		resume_delivery(rmp);
	uint64_t wake_ns = NEVER;
	for (struct inbound *inbound = rmp->inbounds; inbound; inbound = inbound->hh.next) {
		uint64_t gaps_ns = gaps_poll(rmp, inbound);
		wake_ns = MIN(wake_ns, gaps_ns);
	}
	intake_poll(rmp);
	return wake_ns;
}

void inbound_end_session(struct rmp *rmp, struct rmp_peer *peer)
{
	struct inbound *inbound, *next;
	HASH_ITER (hh, rmp->inbounds, inbound, next)
		if (inbound->peer == peer)
			end_inbound(rmp, inbound);
}

void inbound_free_all(struct rmp *rmp)
{
	struct inbound *inbound, *next;
	HASH_ITER (hh, rmp->inbounds, inbound, next)
		free_inbound(rmp, inbound);
}

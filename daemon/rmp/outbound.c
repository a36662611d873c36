#include "rmp/outbound.h"

#include <openssl/crypto.h>

#include "base/memory.h"
#include "rmp/group.h"
#include "rmp/session.h"

#define USAGE_MEMORY_NS (20 * MILLISECOND)
#define MILLION 1e6

static void add_receiver(struct rmp_stream *stream, struct rmp_peer *peer)
{
	double share = peer->path.share_bytes_per_s ? (double)peer->path.share_bytes_per_s
						    : stream->rmp->uplink.rate;
	stream->receivers[stream->receiver_count++] = (struct stream_receiver){
		.peer = peer,
		.report = {.horizon = stream->horizon,
			   .delivered = FIRST_FRAME,
			   .share_bytes_per_s = (uint64_t)share,
			   .window_bytes = LEAST_WINDOW_BYTES,
			   .credit_bytes = LEAST_CREDIT_BYTES,
			   .joined = true},
	};
}

struct rmp_stream *rmp_stream_open(struct rmp *rmp, const struct node_set *receivers,
				   rmp_fill *fill, void *owner)
{
	struct rmp_stream *stream = NEW(struct rmp_stream);
	*stream = (struct rmp_stream){
		.rmp = rmp,
		.group = group_address(rmp->settings, receivers),
		.opened_ns = rmp->now_ns,
		.fill = fill,
		.owner = owner,
		.frames = {FIRST_FRAME, FIRST_FRAME, sizeof(struct sent_frame), 0, NULL},
		.horizon = position_of(FIRST_FRAME, 0),
		.claim.weight = 1,
		.usage.memory_ns = USAGE_MEMORY_NS,
		.announce_ns = NEVER,
		.probe_ns = NEVER,
	};
	struct channel_message open = {.kind = CHANNEL_OPEN, .open.group = stream->group};
	rmp->net->entropy(rmp->net, &stream->id, sizeof stream->id);
	rmp->net->entropy(rmp->net, open.open.secret, sizeof open.open.secret);
	open.stream = stream->id;
	seal_init(&stream->seal, open.open.secret, stream->id);
	for (size_t i = 0; i < receivers->count; i++) {
		struct rmp_peer *peer = session_find(rmp, receivers->nodes[i]);
		if (!session_is_usable(peer))
			continue;
		add_receiver(stream, peer);
		session_send(rmp, peer, LANE_CONTROL, &open);
	}
	OPENSSL_cleanse(open.open.secret, sizeof open.open.secret);
	TAILQ_INSERT_TAIL(&rmp->streams, stream, link);
	rmp_stream_wake(stream);
	return stream;
}

void rmp_stream_wake(struct rmp_stream *stream)
{
	stream->rmp->poll_again |= !stream->awake;
	stream->awake = true;
}

static void part_from(struct rmp_stream *stream, struct stream_receiver *receiver)
{
	struct channel_message end = {.kind = CHANNEL_END, .stream = stream->id};
	session_send(stream->rmp, receiver->peer, LANE_CONTROL, &end);
	receiver->peer = NULL;
	stream->rmp->poll_again = true;
}

void rmp_stream_leave_behind(struct rmp_stream *stream, node_id id)
{
	FOR_EACH_RECEIVER (receiver, stream) {
		if (receiver->peer->settings.id != id)
			continue;
		stream->rmp->counters.receivers_left_behind.value++;
		part_from(stream, receiver);
	}
}

void rmp_stream_set_claim(struct rmp_stream *stream, double weight, uint64_t reserved_bytes_per_s)
{
	uint64_t millionths = (uint64_t)fmin(fmax(weight * MILLION, 1), 1e18);
	weight = (double)millionths / MILLION;
	reserved_bytes_per_s = (uint64_t)fmin((double)reserved_bytes_per_s / PAYLOAD_PART, 1e18);
	if (weight == stream->claim.weight &&
	    (double)reserved_bytes_per_s == stream->claim.reserved)
		return;
	stream->claim.weight = weight;
	stream->claim.reserved = (double)reserved_bytes_per_s;
	stream->rmp->uplink.divide_ns = 0;
	struct channel_message claim = {.kind = CHANNEL_CLAIM,
					.stream = stream->id,
					.claim = {millionths, reserved_bytes_per_s}};
	FOR_EACH_RECEIVER (receiver, stream)
		session_send(stream->rmp, receiver->peer, LANE_CONTROL, &claim);
}

void rmp_stream_close(struct rmp_stream *stream)
{
	stream->fill = NULL;
	stream->rmp->poll_again = true;
}

uint64_t outbound_bytes_before(const struct rmp_stream *stream, uint64_t position)
{
	position = MAX(position, position_of(stream->frames.first, 0));
	const struct sent_frame *frame =
		frame_ring_at(&stream->frames, position / FRAME_DATAGRAMS_MAX);
	if (!frame)
		return stream->filled_bytes;
	return frame->start_bytes +
	       MIN(position % FRAME_DATAGRAMS_MAX * frame->stride, frame->sealed.length);
}

static void forget_delivered(struct rmp_stream *stream)
{
	uint64_t needed = stream->frames.end;
	FOR_EACH_RECEIVER (receiver, stream)
		needed = MIN(needed, receiver->report.delivered);
	for (; stream->frames.first < needed; stream->frames.first++) {
		struct sent_frame *frame = frame_ring_at(&stream->frames, stream->frames.first);
		stream->rmp->retained_bytes -= frame->sealed.length;
		slice_release(&frame->sealed);
	}
	stream->horizon = MAX(stream->horizon, position_of(stream->frames.first, 0));
}

static void free_stream(struct rmp_stream *stream)
{
	stream->receiver_count = 0;
	forget_delivered(stream);
	free(stream->frames.items);
	seal_clear(&stream->seal);
	bottleneck_release(&stream->rmp->uplink, &stream->claim);
	TAILQ_REMOVE(&stream->rmp->streams, stream, link);
	free(stream);
}

uint64_t outbound_poll(struct rmp *rmp)
{
	uint64_t wake_ns = NEVER;
	struct rmp_stream *stream, *next;
	TAILQ_FOREACH (stream, &rmp->streams, link)
		forget_delivered(stream);
	TAILQ_FOREACH_SAFE (stream, &rmp->streams, link, next) {
		if (!stream->fill && stream->frames.first == stream->frames.end) {
			FOR_EACH_RECEIVER (receiver, stream)
				part_from(stream, receiver);
			free_stream(stream);
			continue;
		}
		uint64_t pace_ns = pace_poll(stream), route_ns = route_poll(stream);
		wake_ns = MIN(wake_ns, MIN(pace_ns, route_ns));
	}
	return wake_ns;
}

static struct stream_receiver *find_receiver(struct rmp *rmp, const struct rmp_peer *peer,
					     uint64_t id, struct rmp_stream **stream)
{
	TAILQ_FOREACH (*stream, &rmp->streams, link) {
		if ((*stream)->id != id)
			continue;
		FOR_EACH_RECEIVER (receiver, *stream) {
			if (receiver->peer == peer)
				return receiver;
		}
	}
	return NULL;
}

void outbound_take_report(struct rmp *rmp, struct rmp_peer *peer, const struct report *report)
{
	struct rmp_stream *stream;
	struct stream_receiver *receiver = find_receiver(rmp, peer, report->stream, &stream);
	if (!receiver)
		return;
	if (report->delivered < receiver->report.delivered ||
	    report->delivered > stream->frames.end) {
		session_refuse(rmp, peer, "it reported frames that were never sent");
		return;
	}
	receiver->report = *report;
	route_take_report(stream, receiver);
	receiver->reported_ns = rmp->now_ns;
}

void outbound_take_message(struct rmp *rmp, struct rmp_peer *peer,
			   const struct channel_message *message)
{
	struct rmp_stream *stream;
	struct stream_receiver *receiver = find_receiver(rmp, peer, message->stream, &stream);
	if (!receiver)
		return;
	if (message->kind == CHANNEL_DAMAGED)
		route_refetch(stream, receiver, message->frame);
	else
		for (unsigned i = 0; i < message->naks.count; i++)
			route_repair(stream, receiver, message->naks.frames[i]);
}

void outbound_end_session(struct rmp *rmp, struct rmp_peer *peer)
{
	struct rmp_stream *stream;
	TAILQ_FOREACH (stream, &rmp->streams, link)
		rmp_stream_leave_behind(stream, peer->settings.id);
}

void outbound_free_all(struct rmp *rmp)
{
	struct rmp_stream *stream, *next;
	TAILQ_FOREACH_SAFE (stream, &rmp->streams, link, next)
		free_stream(stream);
}

#include "share/heal_stream.h"

#include <string.h>

#include "base/memory.h"
#include "replicate/rpc.h"
#include "rmp/rmp.h"
#include "share/auction.h"
#include "share/load.h"
#include "share/tally.h"

#define IDLE_NS (5 * SECOND)

/* The answer to one read. */
struct parcel {
	TAILQ_ENTRY(parcel) link;
	unsigned copies_left;
	struct message reply;
	size_t sent_bytes; /* of its payload, which is never empty */
};

/* To one session of one peer. */
struct heal_stream {
	LIST_ENTRY(heal_stream) link;
	struct core *core;
	struct seller *target;
	uint64_t session;
	struct rmp_stream *stream;
	TAILQ_HEAD(, parcel) parcels; /* the one that is under way, then by bid */
	unsigned copies_left;         /* of the highest bid, or of the last */
	uint64_t sent_ns;
	struct timer idle_timer;
};

struct heal_arrival {
	LIST_ENTRY(heal_arrival) link;
	uint64_t stream_id;
	struct message reply;
	size_t arrived_bytes;
};

/* Bidding. */

static void claim(struct heal_stream *stream)
{
	struct parcel *parcel;
	if (!TAILQ_EMPTY(&stream->parcels))
		stream->copies_left = UINT8_MAX;
	TAILQ_FOREACH (parcel, &stream->parcels, link)
		stream->copies_left = MIN(stream->copies_left, parcel->copies_left);
	struct heal_bid bid = auction_heal_bid(stream->core, stream->target, stream->copies_left);
	rmp_stream_set_claim(stream->stream, bid.weight, bid.least_bytes_per_s);
}

static bool is_active(const struct heal_stream *stream)
{
	return !TAILQ_EMPTY(&stream->parcels) || stream->core->now_ns < stream->sent_ns + LINGER_NS;
}

void heal_streams_count(struct core *core)
{
	struct heal_stream *stream;
	LIST_FOREACH (stream, &core->share->heals.outgoing, link) {
		if (!is_active(stream))
			continue;
		load_add_streams(&market_ahead(market_of(core), 0)->demand, HEALING_POOL, 1);
		load_add_streams(&stream->target->demand, HEALING_POOL, 1);
	}
}

void heal_streams_claim(struct core *core)
{
	struct heal_stream *stream;
	LIST_FOREACH (stream, &core->share->heals.outgoing, link)
		if (is_active(stream))
			claim(stream);
}

/* Sending. */

static void free_parcel(struct heal_stream *stream, struct parcel *parcel)
{
	stream->core->share->heals.queued_bytes -= parcel->reply.payload.length;
	TAILQ_REMOVE(&stream->parcels, parcel, link);
	message_release(&parcel->reply);
	free(parcel);
}

static bool send_piece(struct heal_stream *stream, struct parcel *parcel, struct rmp_frame *frame)
{
	struct slice payload = parcel->reply.payload;
	struct heal_piece piece = {.whole_bytes = (uint32_t)payload.length};
	if (parcel->sent_bytes == 0)
		piece.head = parcel->reply.head;
	size_t room = rmp_frame_room(frame), head_bytes = codec_measure(heal_piece_layout, &piece);
	if (room <= head_bytes)
		return false;
	size_t bytes = MIN(room - head_bytes, payload.length - parcel->sent_bytes);
	piece.data = slice_part(payload, parcel->sent_bytes, bytes);
	struct message message = codec_encode(heal_piece_layout, &piece);
	rmp_frame_add(frame, message);
	message_release(&message);
	stream->core->share->counters.healing_sent_bytes.value += bytes;
	stream->sent_ns = stream->core->now_ns;
	parcel->sent_bytes += bytes;
	return parcel->sent_bytes == payload.length;
}

static void fill_frame(void *owner, struct rmp_frame *frame)
{
	struct heal_stream *stream = owner;
	struct parcel *parcel, *next;
	TAILQ_FOREACH_SAFE (parcel, &stream->parcels, link, next) {
		if (!send_piece(stream, parcel, frame))
			return;
		free_parcel(stream, parcel);
	}
}

static void close_stream(struct heal_stream *stream)
{
	struct parcel *parcel, *next;
	TAILQ_FOREACH_SAFE (parcel, &stream->parcels, link, next)
		free_parcel(stream, parcel);
	rmp_stream_close(stream->stream);
	timer_stop(stream->core, &stream->idle_timer);
	LIST_REMOVE(stream, link);
	free(stream);
}

/* A stream whose session has ended has no receiver, so it soon runs empty too. */
static void close_if_idle(struct timer *timer)
{
	struct heal_stream *stream = CONTAINER_OF(timer, struct heal_stream, idle_timer);
	if (TAILQ_EMPTY(&stream->parcels))
		close_stream(stream);
	else
		timer_start(stream->core, timer, IDLE_NS, close_if_idle);
}

static struct heal_stream *stream_to(struct core *core, struct seller *target, uint64_t session)
{
	struct heal_stream *stream;
	LIST_FOREACH (stream, &core->share->heals.outgoing, link)
		if (stream->target == target && stream->session == session)
			return stream;
	stream = NEW(struct heal_stream);
	*stream = (struct heal_stream){.core = core, .target = target, .session = session};
	TAILQ_INIT(&stream->parcels);
	stream->stream =
		rmp_stream_open(core->rmp, &(struct node_set){1, {target->id}}, fill_frame, stream);
	LIST_INSERT_HEAD(&core->share->heals.outgoing, stream, link);
	return stream;
}

static void insert_by_bid(struct heal_stream *stream, struct parcel *parcel)
{
	struct parcel *lower;
	TAILQ_FOREACH (lower, &stream->parcels, link) {
		if (lower->sent_bytes == 0 && lower->copies_left > parcel->copies_left) {
			TAILQ_INSERT_BEFORE(lower, parcel, link);
			return;
		}
	}
	TAILQ_INSERT_TAIL(&stream->parcels, parcel, link);
}

bool share_send_heal(struct core *core, const struct rpc_caller *caller, unsigned copies_left,
		     codec_layout *layout, const void *fields)
{
	struct heal_streams *heals = &core->share->heals;
	struct seller *target = market_seller(market_of(core), caller->node);
	if (!target || target->id == core->settings->self ||
	    heals->queued_bytes >= core->settings->buffer_bytes)
		return false;
	struct message reply = rpc_encode_reply(core, caller, layout, fields);
	if (!reply.payload.length) {
		message_release(&reply);
		return false;
	}
	struct heal_stream *stream = stream_to(core, target, caller->session);
	struct parcel *parcel = NEW(struct parcel);
	*parcel = (struct parcel){.copies_left = copies_left, .reply = reply};
	insert_by_bid(stream, parcel);
	heals->queued_bytes += reply.payload.length;
	claim(stream);
	rmp_stream_wake(stream->stream);
	timer_start(core, &stream->idle_timer, IDLE_NS, close_if_idle);
	tally_wake(core);
	return true;
}

/* Receiving. */

static struct heal_arrival *arrival_on(struct core *core, uint64_t stream_id)
{
	struct heal_arrival *arrival;
	LIST_FOREACH (arrival, &core->share->heals.arriving, link)
		if (arrival->stream_id == stream_id)
			break;
	return arrival;
}

static void free_arrival(struct heal_arrival *arrival)
{
	LIST_REMOVE(arrival, link);
	message_release(&arrival->reply);
	free(arrival);
}

static struct heal_arrival *begin_arrival(struct core *core, uint64_t stream_id,
					  const struct heal_piece *first)
{
	struct heal_arrival *arrival = NEW(struct heal_arrival);
	arrival->stream_id = stream_id;
	arrival->reply = (struct message){slice_copy(first->head.data, first->head.length),
					  slice_new(first->whole_bytes)};
	LIST_INSERT_HEAD(&core->share->heals.arriving, arrival, link);
	return arrival;
}

static bool take_piece(struct core *core, node_id sender, uint64_t stream_id,
		       const struct heal_piece *piece)
{
	struct heal_arrival *arrival = arrival_on(core, stream_id);
	if (!arrival == !piece->head.length)
		return false;
	arrival = arrival ?: begin_arrival(core, stream_id, piece);
	struct slice payload = arrival->reply.payload;
	if (piece->data.length > payload.length - arrival->arrived_bytes)
		return false;
	memcpy(payload.data + arrival->arrived_bytes, piece->data.data, piece->data.length);
	arrival->arrived_bytes += piece->data.length;
	if (arrival->arrived_bytes == payload.length) {
		rpc_receive(core, sender, arrival->reply);
		free_arrival(arrival);
	}
	return true;
}

bool share_take_heal(struct core *core, node_id sender, uint64_t stream_id, struct message message)
{
	if (!is_heal_piece(message))
		return false;
	struct heal_piece piece;
	if (!share_decode(core, heal_piece_layout, message, &piece) ||
	    !take_piece(core, sender, stream_id, &piece))
		rmp_disconnect(core->rmp, sender, "it sent a malformed piece of a copy");
	return true;
}

void share_stream_ended(struct core *core, uint64_t stream_id)
{
	struct heal_arrival *arrival = arrival_on(core, stream_id);
	if (arrival)
		free_arrival(arrival);
}

void heal_streams_free(struct core *core)
{
	struct heal_stream *stream, *next_stream;
	LIST_FOREACH_SAFE (stream, &core->share->heals.outgoing, link, next_stream)
		close_stream(stream);
	struct heal_arrival *arrival, *next_arrival;
	LIST_FOREACH_SAFE (arrival, &core->share->heals.arriving, link, next_arrival)
		free_arrival(arrival);
}

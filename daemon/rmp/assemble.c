/* Puts frames together from datagrams and repairs, and opens them. */
#include "rmp/inbound.h"
#include "rmp/session.h"

void assemble_drop(struct rmp *rmp, struct inbound *inbound, struct arriving_frame *frame)
{
	inbound->held_bytes -= frame->bytes.length;
	rmp->undelivered_bytes -= frame->bytes.length;
	slice_release(&frame->bytes);
}

/* Credits overlap for a while when streams start, so only a gross excess is a violation. */
static bool exceeds_credit(const struct rmp *rmp, const struct inbound *inbound)
{
	size_t least = HASH_COUNT(rmp->inbounds) * 2 * (size_t)LEAST_CREDIT_BYTES;
	return inbound->held_bytes > 2 * (size_t)LEAST_CREDIT_BYTES &&
	       rmp->undelivered_bytes > 8 * rmp_budget_bytes(rmp) + least;
}

static bool is_within_credit(const struct rmp *rmp, const struct inbound *inbound, uint64_t number)
{
	return number < inbound->frames.first + FRAMES_IN_FLIGHT_MAX &&
	       !exceeds_credit(rmp, inbound);
}

/* NULL if the frame needs nothing more. */
static struct arriving_frame *needy_frame(struct rmp *rmp, struct inbound *inbound, uint64_t number)
{
	if (number < inbound->frames.first)
		return NULL;
	if (!is_within_credit(rmp, inbound, number)) {
		session_refuse(rmp, inbound->peer, "it sent more than its credit");
		return NULL;
	}
	while (inbound->frames.end <= number)
		frame_ring_push(&inbound->frames);
	struct arriving_frame *frame = frame_ring_at(&inbound->frames, number);
	return frame->state == FRAME_OPENED ? NULL : frame;
}

static void allocate(struct rmp *rmp, struct inbound *inbound, struct arriving_frame *frame,
		     size_t bytes)
{
	assemble_drop(rmp, inbound, frame);
	frame->bytes = slice_new(bytes);
	inbound->held_bytes += bytes;
	rmp->undelivered_bytes += bytes;
}

void assemble_refetch(struct rmp *rmp, struct inbound *inbound, uint64_t number)
{
	struct channel_message damaged = {
		.kind = CHANNEL_DAMAGED, .stream = inbound->id, .frame = number};
	session_send(rmp, inbound->peer, LANE_CONTROL, &damaged);
}

static void condemn(struct rmp *rmp, struct inbound *inbound, uint64_t number)
{
	rmp->counters.frames_damaged.value++;
	((struct arriving_frame *)frame_ring_at(&inbound->frames, number))->state = FRAME_DAMAGED;
	assemble_refetch(rmp, inbound, number);
}

/* NULL unless pieces of a frame of that shape are wanted. */
static struct arriving_frame *gathering_frame(struct rmp *rmp, struct inbound *inbound,
					      uint64_t number, size_t bytes, size_t count)
{
	struct arriving_frame *frame = needy_frame(rmp, inbound, number);
	if (!frame || frame->state != FRAME_GATHERING)
		return NULL;
	if (!frame->count) {
		allocate(rmp, inbound, frame, bytes);
		frame->count = (uint8_t)count;
	}
	if (frame->bytes.length == bytes && frame->count == count)
		return frame;
	condemn(rmp, inbound, number);
	return NULL;
}

static void open_if_whole(struct rmp *rmp, struct inbound *inbound, uint64_t number)
{
	struct arriving_frame *frame = frame_ring_at(&inbound->frames, number);
	if (frame->present != datagram_bits(0, frame->count))
		return;
	if (seal_open(&inbound->seal, number, (struct slice){0}, frame->bytes, frame->bytes.data)) {
		frame->state = FRAME_OPENED;
		inbound_deliver(rmp, inbound);
	} else {
		condemn(rmp, inbound, number);
	}
}

void assemble_whole(struct rmp *rmp, struct inbound *inbound, const struct channel_message *message)
{
	struct slice sealed = message->payload;
	struct arriving_frame *frame = needy_frame(rmp, inbound, message->frame);
	if (!frame)
		return;
	allocate(rmp, inbound, frame, sealed.length);
	if (sealed.length > UINT16_MAX ||
	    !seal_open(&inbound->seal, message->frame, (struct slice){0}, sealed,
		       frame->bytes.data)) {
		session_refuse(rmp, inbound->peer, "it sent a frame that fails its tag");
		return;
	}
	intake_tcp(rmp, inbound, sealed.length, frame->state != FRAME_DAMAGED);
	frame->state = FRAME_OPENED;
	inbound->by_tcp_ns = rmp->now_ns;
	gaps_advance(rmp, inbound, position_of(message->frame, 0),
		     position_of(message->frame + 1, 0));
	inbound_deliver(rmp, inbound);
}

void assemble_repair(struct rmp *rmp, struct inbound *inbound,
		     const struct channel_message *message)
{
	struct slice data = message->payload;
	size_t bytes = message->repair.frame_bytes, stride = message->repair.stride;
	size_t first = message->repair.first, count = howmany(bytes, stride);
	if (!data.length || count > FRAME_DATAGRAMS_MAX || first * stride + data.length > bytes) {
		session_refuse(rmp, inbound->peer, "it sent a repair that lies outside its frame");
		return;
	}
	struct arriving_frame *frame = gathering_frame(rmp, inbound, message->frame, bytes, count);
	if (!frame)
		return;
	memcpy(frame->bytes.data + first * stride, data.data, data.length);
	frame->present |= datagram_bits(first, first + howmany(data.length, stride));
	intake_tcp(rmp, inbound, data.length, false);
	open_if_whole(rmp, inbound, message->frame);
}

/* The check does not cover the index, the length or the data: the frame's tag will. */
static bool place(struct rmp *rmp, struct inbound *inbound, uint64_t number, struct slice datagram)
{
	struct arriving_frame *frame = frame_ring_at(&inbound->frames, number);
	unsigned index = datagram.data[DATA_INDEX_AT];
	size_t length = datagram.length - DATA_HEADER_BYTES;
	bool last = index + 1 == frame->count;
	if (index >= frame->count || (last ? 1 : index + 1) * length > frame->bytes.length) {
		rmp->counters.datagrams_malformed.value++;
		return false;
	}
	if (frame->present >> index & 1) {
		rmp->counters.datagrams_duplicate.value++;
		gaps_note_straggler(inbound, position_of(number, index));
		return false;
	}
	size_t offset = last ? frame->bytes.length - length : index * length;
	memcpy(frame->bytes.data + offset, datagram.data + DATA_HEADER_BYTES, length);
	frame->present |= datagram_bits(index, index + 1);

	uint64_t position = position_of(number, index);
	if (position < inbound->horizon) {
		rmp->counters.datagrams_reordered.value++;
		gaps_note_straggler(inbound, position);
	}
	gaps_advance(rmp, inbound, position, last ? position_of(number + 1, 0) : position + 1);
	inbound->gaps.proven = MAX(inbound->gaps.proven, position);
	return true;
}

static void take_data(struct rmp *rmp, struct inbound *inbound, const struct data_header *header,
		      uint64_t number, struct slice run, size_t datagram_bytes, uint64_t arrived_ns)
{
	/* A check is short enough to guess, so a datagram must not be able to end the session. */
	if (!is_within_credit(rmp, inbound, number) ||
	    !gathering_frame(rmp, inbound, number, header->frame_bytes, header->count)) {
		rmp->counters.datagrams_duplicate.value += howmany(run.length, datagram_bytes);
		return;
	}
	size_t wire_bytes = 0;
	for (size_t at = 0; at < run.length; at += datagram_bytes) {
		struct slice datagram = slice_part(run, at, MIN(datagram_bytes, run.length - at));
		if (!place(rmp, inbound, number, datagram))
			continue;
		wire_bytes += datagram.length + WIRE_OVERHEAD_BYTES;
		rmp->counters.datagrams_received.value++;
	}
	if (!wire_bytes)
		return;
	inbound->frame_datagrams = header->count;
	inbound->datagram_bytes = header->frame_bytes / header->count;
	session_hear(rmp, inbound->peer);
	intake_burst(rmp, inbound, header, wire_bytes, arrived_ns);
	open_if_whole(rmp, inbound, number);
}

static void take_probe(struct inbound *inbound, const struct data_header *header, size_t bytes)
{
	if (bytes != header->frame_bytes || header->frame < inbound->probe_round ||
	    (header->frame == inbound->probe_round && bytes <= inbound->probe_bytes))
		return;
	inbound->probe_round = header->frame;
	inbound->probe_bytes = header->frame_bytes;
	inbound->report_due = true;
}

/* The datagrams of a burst differ only in their index, so one header is decoded for them all. */
static struct slice run_of(struct slice burst, size_t datagram_bytes)
{
	size_t length = datagram_bytes;
	while (length + DATA_HEADER_BYTES < burst.length &&
	       memcmp(burst.data, burst.data + length, DATA_INDEX_AT) == 0)
		length += datagram_bytes;
	return slice_part(burst, 0, MIN(length, burst.length));
}

size_t assemble_datagrams(struct rmp *rmp, struct slice burst, size_t datagram_bytes,
			  uint64_t arrived_ns)
{
	struct slice first = slice_part(burst, 0, MIN(datagram_bytes, burst.length));
	struct data_header header = {.kind = datagram_kind_of(first)};
	struct codec codec = codec_decoder((struct message){.head = first});
	data_header_layout(&codec, &header);
	if (codec.failed || first.length == DATA_HEADER_BYTES) {
		rmp->counters.datagrams_malformed.value++;
		return first.length;
	}
	struct slice run = run_of(burst, datagram_bytes);
	struct inbound *inbound = inbound_find(rmp, header.stream);
	if (!inbound || !session_is_usable(inbound->peer)) {
		rmp->counters.datagrams_foreign.value += howmany(run.length, datagram_bytes);
		return run.length;
	}
	uint64_t number = header.frame;
	if (header.kind == DATAGRAM_DATA)
		number = inbound->frames.first +
			 (int32_t)(header.frame - (uint32_t)inbound->frames.first);
	if (header.check != seal_check(&inbound->seal, &header, number))
		rmp->counters.datagrams_unauthentic.value += howmany(run.length, datagram_bytes);
	else if (header.kind == DATAGRAM_PROBE)
		take_probe(inbound, &header, first.length);
	else
		take_data(rmp, inbound, &header, number, run, datagram_bytes, arrived_ns);
	return run.length;
}

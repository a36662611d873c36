/* Finds what a stream has lost, allowing for reordering, and asks for it. */
#include "rmp/inbound.h"
#include "rmp/session.h"

#define LEAST_ALLOWANCE_NS (500 * MICROSECOND)
#define ALLOWANCE_MAX_NS (4 * MILLISECOND)
#define STUCK_NS (40 * MILLISECOND)
#define SWITCHING_NS (4 * MILLISECOND)

static void await_stragglers(const struct rmp *rmp, struct inbound *inbound)
{
	struct gaps *gaps = &inbound->gaps;
	gaps->allowance_ns = MAX(gaps->allowance_ns, LEAST_ALLOWANCE_NS);
	gaps->pending = inbound->horizon;
	gaps->beyond = false;
	gaps->due_ns = rmp->now_ns + gaps->allowance_ns;
}

void gaps_advance(struct rmp *rmp, struct inbound *inbound, uint64_t from, uint64_t to)
{
	struct gaps *gaps = &inbound->gaps;
	bool waiting = gaps->judged<gaps->pending, gap = from> inbound->horizon;
	if (gap && !waiting)
		gaps->judged = inbound->horizon;
	inbound->horizon = MAX(inbound->horizon, to);
	if (gap && !waiting)
		await_stragglers(rmp, inbound);
	else if (gap)
		gaps->beyond = true;
	/* An announcement can overtake data that is still being read from another socket. */
	else if (waiting && from < to && to <= gaps->pending)
		gaps->due_ns = MAX(gaps->due_ns, rmp->now_ns + LEAST_ALLOWANCE_NS);
}

void gaps_note_straggler(struct inbound *inbound, uint64_t position)
{
	struct gaps *gaps = &inbound->gaps;
	if (position < gaps->judged && position < gaps->proven)
		gaps->allowance_ns =
			MIN(gaps->allowance_ns + gaps->allowance_ns / 8, ALLOWANCE_MAX_NS);
}

/* Of a frame that is wholly missing, even the number of datagrams is unknown. */
static uint64_t missing_from(const struct inbound *inbound, uint64_t number, uint64_t from,
			     uint64_t to)
{
	uint64_t start = position_of(number, 0);
	uint64_t missing =
		datagram_bits(MAX(from, start) - start, MIN(to - start, FRAME_DATAGRAMS_MAX));
	const struct arriving_frame *frame = frame_ring_at(&inbound->frames, number);
	if (frame && frame->state != FRAME_GATHERING)
		return 0;
	return frame && frame->count ? missing & datagram_bits(0, frame->count) & ~frame->present
				     : missing;
}

static void tell_capacity(struct rmp *rmp, const struct inbound *inbound, struct nak nak)
{
	/* Around a change of route, a gap is merely still on its way by TCP. */
	if (rmp->now_ns < inbound->by_tcp_ns + SWITCHING_NS && nak.missing == UINT64_MAX)
		return;
	const struct arriving_frame *frame = frame_ring_at(&inbound->frames, nak.frame);
	if (!frame || !frame->count)
		nak.missing &= datagram_bits(0, inbound->frame_datagrams);
	while (nak.missing) {
		unsigned from, to;
		take_run(&nak.missing, &from, &to);
		if (position_of(nak.frame, from) < inbound->gaps.proven)
			capacity_lose(&rmp->downlink.capacity, to - from,
				      (to - from) * inbound->datagram_bytes);
		else
			capacity_lose_tail(&rmp->downlink.capacity, to - from);
	}
}

static void send_naks(struct rmp *rmp, struct inbound *inbound, struct channel_message *message)
{
	if (!message->naks.count)
		return;
	rmp->counters.naks_sent.value++;
	session_send(rmp, inbound->peer, LANE_CONTROL, message);
	message->naks.count = 0;
}

static void ask(struct rmp *rmp, struct inbound *inbound, uint64_t from, uint64_t to, bool anew)
{
	struct channel_message message = {.kind = CHANNEL_NAK, .stream = inbound->id};
	uint64_t number = MAX(from / FRAME_DATAGRAMS_MAX, inbound->frames.first);
	for (; position_of(number, 0) < to; number++) {
		struct nak nak = {number, missing_from(inbound, number, from, to)};
		if (!nak.missing)
			continue;
		if (anew)
			tell_capacity(rmp, inbound, nak);
		message.naks.frames[message.naks.count++] = nak;
		if (message.naks.count == NAK_FRAMES_MAX)
			send_naks(rmp, inbound, &message);
	}
	send_naks(rmp, inbound, &message);
}

/*
 * One request is enough, unless a forged header made it come before the frame existed. So a stream
 * that stays stuck asks again; the sender repeats nothing that it has already given.
 */
void gaps_take_announce(struct rmp *rmp, struct inbound *inbound, uint64_t horizon)
{
	struct gaps *gaps = &inbound->gaps;
	uint64_t first = inbound->frames.first;
	gaps_advance(rmp, inbound, horizon, horizon);
	if (gaps->stuck_frame != first || horizon <= position_of(first, 0)) {
		gaps->stuck_frame = first;
		gaps->stuck_ns = rmp->now_ns;
	}
	if (rmp->now_ns < gaps->stuck_ns + STUCK_NS)
		return;
	gaps->stuck_ns = rmp->now_ns;
	ask(rmp, inbound, 0, horizon, false);
	const struct arriving_frame *frame = frame_ring_at(&inbound->frames, first);
	if (frame && frame->state == FRAME_DAMAGED)
		assemble_refetch(rmp, inbound, first);
}

uint64_t gaps_poll(struct rmp *rmp, struct inbound *inbound)
{
	struct gaps *gaps = &inbound->gaps;
	if (gaps->judged >= gaps->pending)
		return NEVER;
	if (rmp->now_ns < gaps->due_ns)
		return gaps->due_ns;
	ask(rmp, inbound, gaps->judged, gaps->pending, true);
	gaps->judged = gaps->pending;
	if (!gaps->beyond)
		return NEVER;
	await_stragglers(rmp, inbound);
	return gaps->due_ns;
}

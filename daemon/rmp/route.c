/* How each receiver gets a stream's frames: by multicast with repairs, or else by TCP. */
#include "rmp/outbound.h"
#include "rmp/session.h"

#define FIRST_PROBE_GAP_NS MILLISECOND
#define PROBE_GAP_MAX_NS SECOND
#define DEBT_MAX_NS (100 * MILLISECOND)
#define TRIAL_NS (50 * MILLISECOND)

enum { LEAST_MTU = 576, ETHERNET_MTU = 1500, JUMBO_MTU = 9000, TRIAL_FRAMES = 8 };

static size_t index_of(const struct rmp_stream *stream, const struct stream_receiver *receiver)
{
	return (size_t)(receiver - stream->receivers);
}

size_t route_datagram_bytes(const struct rmp_stream *stream)
{
	size_t least = 0;
	FOR_EACH_RECEIVER (receiver, stream) {
		if (receiver->route == ROUTE_MULTICAST &&
		    (!least || receiver->datagram_bytes < least))
			least = receiver->datagram_bytes;
	}
	return least;
}

/* About what a stream sends by TCP while the switch learns of its group. */
enum { JOINING_FRAMES = 8 };

static void send_whole(struct rmp_stream *stream, struct stream_receiver *receiver, uint64_t number,
		       enum lane lane)
{
	struct sent_frame *frame = frame_ring_at(&stream->frames, number);
	struct channel_message message = {.kind = CHANNEL_FRAME,
					  .stream = stream->id,
					  .frame = number,
					  .payload = frame->sealed};
	frame->given[index_of(stream, receiver)] = UINT64_MAX;
	session_send(stream->rmp, receiver->peer, lane, &message);
}

static void deliver_by_tcp(struct rmp_stream *stream, struct stream_receiver *receiver,
			   uint64_t number)
{
	const struct sent_frame *frame = frame_ring_at(&stream->frames, number);
	if (frame->given[index_of(stream, receiver)] == UINT64_MAX)
		return;
	receiver->peer->tcp_bytes += frame->sealed.length;
	stream->rmp->counters.tcp_delivery_bytes.value += frame->sealed.length;
	if (number < FIRST_FRAME + JOINING_FRAMES)
		bottleneck_note_unpaced(&stream->rmp->uplink, frame->sealed.length,
					stream->rmp->now_ns);
	/* Until it reports, the stream's opening may still be on its way on the control lane. */
	send_whole(stream, receiver, number, receiver->reported_ns ? LANE_BULK : LANE_CONTROL);
}

static void start_trial(const struct rmp_stream *stream, struct stream_receiver *receiver)
{
	receiver->trial = (typeof(receiver->trial)){.since_ns = stream->rmp->now_ns};
}

static void log_route(const struct rmp_stream *stream, const struct stream_receiver *receiver)
{
	struct log_fields fields = {.peer = receiver->peer->settings.name};
	if (receiver->route == ROUTE_MULTICAST)
		log_line(stream->rmp->log, LOG_LEVEL_INFO, fields, "multicast reaches %s again",
			 fields.peer);
	else
		log_line(stream->rmp->log, LOG_LEVEL_WARNING, fields, "sending to %s by TCP: %s",
			 fields.peer, route_explain(receiver));
}

/* Repairs have kept the stream going meanwhile, so there is no hurry. */
static void judge_trial(struct rmp_stream *stream, struct stream_receiver *receiver)
{
	struct rmp *rmp = stream->rmp;
	if (receiver->route != ROUTE_MULTICAST || receiver->trial.frames < TRIAL_FRAMES ||
	    rmp->now_ns < receiver->trial.since_ns + TRIAL_NS)
		return;
	/* One bad trial may be an overflow, which the pace has cured by the next. */
	bool failed =
		2 * (receiver->trial.repaired + receiver->trial.damaged) > receiver->trial.sent;
	if (!failed || !receiver->trial.follows_failure) {
		start_trial(stream, receiver);
		receiver->trial.follows_failure = failed;
		return;
	}
	bool damaging = receiver->trial.damaged > receiver->trial.repaired;
	receiver->route = damaging ? ROUTE_DAMAGING : ROUTE_BROKEN;
	receiver->datagram_bytes = 0;
	receiver->stale_round = stream->probe_round;
	stream->probe_gap_ns = PROBE_GAP_MAX_NS;
	stream->probe_ns = MIN(stream->probe_ns, rmp->now_ns + PROBE_GAP_MAX_NS);
	rmp->counters.multicast_fallbacks.value++;
	log_route(stream, receiver);
	/* What it misses before its horizon, it asks for by itself. */
	uint64_t first = MAX(receiver->report.horizon / FRAME_DATAGRAMS_MAX, stream->frames.first);
	for (uint64_t number = first; number < stream->frames.end; number++)
		deliver_by_tcp(stream, receiver, number);
}

void route_new_frame(struct rmp_stream *stream, uint64_t number)
{
	const struct sent_frame *frame = frame_ring_at(&stream->frames, number);
	FOR_EACH_RECEIVER (receiver, stream) {
		judge_trial(stream, receiver);
		receiver->trial.frames++;
		receiver->trial.sent += frame->count;
		if (receiver->route != ROUTE_MULTICAST)
			deliver_by_tcp(stream, receiver, number);
	}
}

static void count_repair(struct rmp_stream *stream, struct stream_receiver *receiver,
			 size_t datagrams, size_t bytes)
{
	/* A stream that is silent hears of no new share, so its debt is limited. */
	stream->allowance_bytes =
		fmax(stream->allowance_bytes - (double)bytes, -stream->pace * DEBT_MAX_NS / SECOND);
	fading_rate_add(&stream->rmp->uplink.own_tcp, bytes, stream->rmp->now_ns);
	receiver->peer->repair_bytes += bytes;
	stream->rmp->counters.repair_bytes.value += bytes;
	stream->rmp->counters.datagrams_repaired.value += datagrams;
}

/* TCP loses nothing, so no datagram is repaired twice: that bounds the traffic. */
void route_repair(struct rmp_stream *stream, struct stream_receiver *receiver, struct nak nak)
{
	struct sent_frame *frame = frame_ring_at(&stream->frames, nak.frame);
	if (!frame)
		return;
	uint64_t *given = &frame->given[index_of(stream, receiver)];
	uint64_t wanted = nak.missing & datagram_bits(0, frame->count) & ~*given;
	*given |= wanted;
	receiver->awaited_frame = MAX(receiver->awaited_frame, nak.frame);
	while (wanted) {
		unsigned from, to;
		take_run(&wanted, &from, &to);
		size_t offset = from * frame->stride,
		       end = MIN(to * frame->stride, frame->sealed.length);
		struct channel_message repair = {
			.kind = CHANNEL_REPAIR,
			.stream = stream->id,
			.frame = nak.frame,
			.repair = {(uint16_t)frame->sealed.length, frame->stride, (uint8_t)from},
			.payload = slice_part(frame->sealed, offset, end - offset),
		};
		session_send(stream->rmp, receiver->peer, LANE_CONTROL, &repair);
		receiver->trial.repaired += to - from;
		count_repair(stream, receiver, to - from, end - offset);
	}
}

void route_refetch(struct rmp_stream *stream, struct stream_receiver *receiver, uint64_t number)
{
	struct sent_frame *frame = frame_ring_at(&stream->frames, number);
	unsigned bit = 1U << index_of(stream, receiver);
	if (!frame || frame->refetched & bit)
		return;
	frame->refetched |= bit;
	receiver->trial.damaged += frame->count;
	count_repair(stream, receiver, frame->count, frame->sealed.length);
	send_whole(stream, receiver, number, LANE_CONTROL);
}

/* The longest datagram that both ends' interfaces take, within `mtu`. */
static size_t longest_datagram(const struct rmp_stream *stream,
			       const struct stream_receiver *receiver, size_t mtu)
{
	struct net *net = stream->rmp->net;
	mtu = MIN(mtu, MIN(net->facts(net).mtu, receiver->peer->session.mtu ?: mtu));
	return MAX(mtu, LEAST_MTU) - IP_AND_UDP_BYTES;
}

void route_take_report(struct rmp_stream *stream, struct stream_receiver *receiver)
{
	if (!receiver->reported_ns) {
		/* It has just joined the group. */
		stream->probe_ns = 0;
		stream->probe_gap_ns = FIRST_PROBE_GAP_NS;
	}
	const struct report *report = &receiver->report;
	if (report->probe_round <= receiver->stale_round ||
	    report->probe_bytes <= receiver->datagram_bytes ||
	    report->probe_bytes < LEAST_MTU - IP_AND_UDP_BYTES || report->probe_bytes > JUMBO_MTU)
		return;
	bool recovers = receiver->route > ROUTE_MULTICAST;
	receiver->datagram_bytes = report->probe_bytes;
	receiver->route = ROUTE_MULTICAST;
	start_trial(stream, receiver);
	if (recovers)
		log_route(stream, receiver);
}

static void send_probe(struct rmp_stream *stream, size_t bytes)
{
	static const uint8_t padding[JUMBO_MTU];
	struct data_header header = {
		.kind = DATAGRAM_PROBE, .frame_bytes = (uint16_t)bytes, .count = 1};
	size_t length = bytes - DATA_HEADER_BYTES;
	pace_multicast(stream, header, stream->probe_round, slice_view(padding, length), length);
}

/* The longest size under `limit` that would be news to some receiver, or 0. */
static size_t next_probe_bytes(const struct rmp_stream *stream, size_t limit)
{
	static const size_t mtus[] = {JUMBO_MTU, ETHERNET_MTU};
	size_t longest = 0;
	FOR_EACH_RECEIVER (receiver, stream) {
		for (size_t i = 0; i < COUNT_OF(mtus); i++) {
			size_t bytes = longest_datagram(stream, receiver, mtus[i]);
			if (bytes < limit && bytes > receiver->datagram_bytes)
				longest = MAX(longest, bytes);
		}
	}
	return longest;
}

uint64_t route_poll(struct rmp_stream *stream)
{
	uint64_t now_ns = stream->rmp->now_ns;
	if (now_ns < stream->probe_ns)
		return stream->probe_ns;
	stream->probe_ns = now_ns + PROBE_GAP_MAX_NS; /* an MTU may be raised at any time */
	stream->probe_round++;
	for (size_t bytes = SIZE_MAX; (bytes = next_probe_bytes(stream, bytes));) {
		send_probe(stream, bytes);
		stream->probe_ns = now_ns + stream->probe_gap_ns;
	}
	stream->probe_gap_ns = MIN(stream->probe_gap_ns * 3 / 2, PROBE_GAP_MAX_NS);
	return stream->probe_ns;
}

const char *route_explain(const struct stream_receiver *receiver)
{
	if (!receiver->report.joined)
		return "it cannot join the multicast group; see its log";
	switch (receiver->route) {
	case ROUTE_MULTICAST:
		return "";
	case ROUTE_PROBING:
		return "no multicast probe has reached it; check for a router between the nodes, a "
		       "firewall, or a switch that filters multicast";
	case ROUTE_BROKEN:
		return "multicast stopped reaching it; check that the switch has an IGMP querier, "
		       "and for a firewall or a changed MTU";
	default:
		return "datagrams arrive damaged; if that is so for every peer, suspect this "
		       "node's "
		       "own interface or cable";
	}
}

/* Delta-CC at the sender: bursts at the pace of the least share, with Delta under a window. */
#include "rmp/outbound.h"
#include "rmp/session.h"

#define BURST_NS MILLISECOND
#define REPORT_SLACK_NS (10 * MILLISECOND)
#define REPORT_STALE_NS (50 * MILLISECOND)
#define HELD_NS (10 * MILLISECOND)
#define COMPRESS_HELD_NS (5 * MILLISECOND)
#define PEAK_WAIT_NS (4 * MILLISECOND)
#define WAIT_REMEMBERED_NS (100 * MILLISECOND)
#define JOINING_NS (50 * MILLISECOND)
#define ANNOUNCE_NS MILLISECOND
#define ANNOUNCE_GAP_MAX_NS (50 * MILLISECOND)

enum {
	LEAST_FRAME_BYTES = 16 * 1024,
	CATCH_UP_BYTES_MAX = 512 * 1024,
	BURSTS_PER_POLL_MAX = 16,
	TCP_DATAGRAM_BYTES = 1472, /* what a frame is counted in when nothing is multicast */
};

/* What the most constrained receivers allow. */
struct limits {
	double share;
	unsigned gentleness;
	uint64_t round_trip_ns;
	size_t receiver_count, multicast_count;
	bool link_is_full;
};

static struct limits limits_of(const struct rmp_stream *stream)
{
	struct limits limits = {.share = INFINITY};
	FOR_EACH_RECEIVER (receiver, stream) {
		const struct report *report = &receiver->report;
		limits.share =
			fmin(limits.share, fmax((double)report->share_bytes_per_s, LEAST_SHARE));
		limits.gentleness = MAX(limits.gentleness, report->gentleness);
		limits.round_trip_ns =
			MAX(limits.round_trip_ns, receiver->peer->path.round_trip_ns);
		limits.receiver_count++;
		limits.multicast_count += receiver->route == ROUTE_MULTICAST;
		limits.link_is_full |= report->link_is_full;
	}
	return limits;
}

uint64_t pace_delta_bytes(const struct rmp_stream *stream, const struct stream_receiver *receiver)
{
	return outbound_bytes_before(stream, stream->horizon) -
	       outbound_bytes_before(stream, MIN(receiver->report.horizon, stream->horizon));
}

uint64_t pace_window_bytes(const struct rmp_stream *stream, const struct stream_receiver *receiver)
{
	uint64_t span_ns = REPORT_SLACK_NS + 2 * receiver->peer->path.round_trip_ns;
	uint64_t now_ns = stream->rmp->now_ns;
	/* While the switch learns of the group, copies by TCP must not build a queue. */
	if (now_ns > receiver->reported_ns + REPORT_STALE_NS + span_ns ||
	    (receiver->route == ROUTE_PROBING && now_ns < stream->opened_ns + JOINING_NS))
		return LEAST_WINDOW_BYTES;
	double window = fmax(stream->pace * (double)span_ns / SECOND, LEAST_WINDOW_BYTES);
	return (uint64_t)fmin(window, MAX(receiver->report.window_bytes, 1));
}

static bool has_unsent_frame(const struct rmp_stream *stream)
{
	return stream->horizon < position_of(stream->frames.end, 0);
}

static uint64_t bytes_since(const struct rmp_stream *stream, uint64_t frame)
{
	return stream->filled_bytes - outbound_bytes_before(stream, position_of(frame, 0));
}

static bool window_is_open(const struct rmp_stream *stream)
{
	bool fills = !has_unsent_frame(stream);
	FOR_EACH_RECEIVER (receiver, stream) {
		const struct report *report = &receiver->report;
		if (pace_delta_bytes(stream, receiver) >= pace_window_bytes(stream, receiver) ||
		    (fills && bytes_since(stream, report->delivered) >= report->credit_bytes))
			return false;
	}
	return !fills || (stream->frames.end - stream->frames.first < FRAMES_IN_FLIGHT_MAX &&
			  (stream->rmp->retained_bytes < rmp_budget_bytes(stream->rmp) ||
			   bytes_since(stream, stream->frames.first) < LEAST_CREDIT_BYTES));
}

static size_t burst_bytes(const struct rmp_stream *stream, const struct limits *limits)
{
	return (size_t)fmin(stream->pace * BURST_NS / SECOND, BURST_BYTES_MAX) >>
	       limits->gentleness;
}

/* On a fast link a wake-up costs more than a burst, so it waits until it can send two. */
static double batch_bytes(const struct rmp_stream *stream, const struct limits *limits)
{
	return !limits->gentleness && stream->pace * BURST_NS / SECOND > 1.5 * BURST_BYTES_MAX
		       ? BURST_BYTES_MAX * 1.05
		       : 0;
}

/* What a late wake-up may make up for. */
static double catch_up_bytes(const struct rmp_stream *stream, const struct limits *limits)
{
	double bytes = fmin(stream->pace * BURST_NS / SECOND, CATCH_UP_BYTES_MAX);
	return limits->gentleness ? bytes / 2 : bytes + fmin(bytes, BURST_BYTES_MAX);
}

static void set_pace(struct rmp_stream *stream, const struct limits *limits)
{
	struct rmp *rmp = stream->rmp;
	bottleneck_divide(&rmp->uplink, rmp->now_ns);
	stream->pace = limits->share;
	if (limits->multicast_count || !limits->receiver_count)
		stream->pace = fmin(stream->pace, bottleneck_share(&rmp->uplink, &stream->claim));
	double most = batch_bytes(stream, limits) + catch_up_bytes(stream, limits);
	double earned = stream->pace * (double)(rmp->now_ns - stream->paced_ns) / SECOND;
	stream->allowance_bytes = fmin(stream->allowance_bytes + earned, most);
	stream->paced_ns = rmp->now_ns;
}

static bool was_held_within(const struct rmp_stream *stream, uint64_t span_ns)
{
	return stream->awaits_pace || stream->rmp->now_ns < stream->held_ns + span_ns;
}

/* A sender that is short of CPU falls behind its pace, and so stops compressing by itself. */
static bool should_compress(const struct rmp_stream *stream, const struct limits *limits)
{
	return was_held_within(stream, COMPRESS_HELD_NS) &&
	       (limits->link_is_full || capacity_is_reached(&stream->rmp->uplink.capacity));
}

static bool fill_frame(struct rmp_stream *stream, const struct limits *limits)
{
	size_t datagram_bytes = route_datagram_bytes(stream) ?: TCP_DATAGRAM_BYTES;
	size_t stride = datagram_bytes - DATA_HEADER_BYTES;
	size_t count = howmany(MAX(2 * burst_bytes(stream, limits), LEAST_FRAME_BYTES), stride);
	count = MIN(count, MIN(BURST_BYTES_MAX / datagram_bytes, FRAME_DATAGRAMS_MAX));
	struct rmp_frame filling = {
		.rmp = stream->rmp,
		.seal = &stream->seal,
		.number = stream->frames.end,
		.compression = should_compress(stream, limits) ? &stream->compression : NULL,
		.room_bytes = count * stride - SEAL_TAG_BYTES,
	};
	stream->awake = false;
	stream->fill(stream->owner, &filling);
	struct slice sealed = frame_finish(&filling);
	if (!sealed.length)
		return false;

	stream->awake = true;
	*(struct sent_frame *)frame_ring_push(&stream->frames) = (struct sent_frame){
		.sealed = sealed,
		.start_bytes = stream->filled_bytes,
		.stride = (uint16_t)stride,
		.count = (uint8_t)howmany(sealed.length, stride),
	};
	stream->filled_bytes += sealed.length;
	stream->rmp->retained_bytes += sealed.length;
	stream->rmp->counters.stream_bytes.value += sealed.length;
	route_new_frame(stream, filling.number);
	return true;
}

/* `unheld` is what the stream would use if nothing but that held it back. */
static double demand_of(const struct rmp_stream *stream, double unheld)
{
	if (was_held_within(stream, HELD_NS))
		return unheld;
	return fmin(fading_rate_at(&stream->usage, stream->rmp->now_ns), unheld);
}

/* The wait of the burst at hand is not known yet, so it is taken to be the worst of late. */
static uint64_t peak_wait_ns(struct rmp *rmp, const struct net_facts *facts)
{
	bool recent = facts->clock_ns < facts->departure.at_ns + WAIT_REMEMBERED_NS;
	uint64_t wait_ns = recent ? facts->departure.wait_ns : 0;
	if (wait_ns >= rmp->peak_wait.wait_ns || rmp->now_ns > rmp->peak_wait.at_ns + PEAK_WAIT_NS)
		rmp->peak_wait = (typeof(rmp->peak_wait)){wait_ns, rmp->now_ns};
	return rmp->peak_wait.wait_ns;
}

void pace_multicast(struct rmp_stream *stream, struct data_header header, uint64_t frame,
		    struct slice data, size_t stride)
{
	struct rmp *rmp = stream->rmp;
	struct net_facts facts = rmp->net->facts(rmp->net);
	header.stream = stream->id;
	header.frame = (uint32_t)frame;
	header.wait = (uint8_t)MIN(peak_wait_ns(rmp, &facts) / (DATA_WAIT_UNIT_US * MICROSECOND),
				   DATA_WAIT_UNKNOWN);
	header.sent_us = (uint32_t)(facts.clock_ns / MICROSECOND);
	header.check = seal_check(&stream->seal, &header, frame);

	uint8_t headers[FRAME_DATAGRAMS_MAX][DATA_HEADER_BYTES];
	struct iovec parts[2 * FRAME_DATAGRAMS_MAX];
	struct codec codec = codec_encoder(slice_view(headers[0], DATA_HEADER_BYTES));
	data_header_layout(&codec, &header);
	size_t count = howmany(data.length, stride);
	for (size_t i = 0; i < count; i++) {
		memmove(headers[i], headers[0], DATA_HEADER_BYTES);
		headers[i][DATA_INDEX_AT] = (uint8_t)(header.index + i);
		parts[2 * i] = (struct iovec){headers[i], DATA_HEADER_BYTES};
		parts[2 * i + 1] = (struct iovec){data.data + i * stride,
						  MIN(stride, data.length - i * stride)};
	}
	struct endpoint to = {stream->group, rmp->settings->multicast_port};
	if (rmp->net->send_burst(rmp->net, to, parts, 2 * count, DATA_HEADER_BYTES + stride) < 0)
		rmp->counters.send_errors.value++;
}

static void load_uplink(struct rmp_stream *stream, const struct limits *limits, size_t wire_bytes)
{
	struct rmp *rmp = stream->rmp;
	struct net_facts facts = rmp->net->facts(rmp->net);
	bottleneck_note_other(&rmp->uplink, facts.other_out_bytes_per_s, rmp->now_ns);
	struct departure left = facts.departure;
	if (left.wire_bytes > rmp->departed_bytes) {
		capacity_observe(&rmp->uplink.capacity, left.at_ns,
				 left.wire_bytes - rmp->departed_bytes, left.wait_ns);
		rmp->departed_bytes = left.wire_bytes;
	}
	bottleneck_claim(&rmp->uplink, &stream->claim, demand_of(stream, limits->share), wire_bytes,
			 rmp->now_ns);
}

static void count_sent(struct rmp_stream *stream, const struct limits *limits, size_t datagrams,
		       size_t bytes)
{
	struct rmp *rmp = stream->rmp;
	FOR_EACH_RECEIVER (receiver, stream) {
		fading_rate_add(&receiver->peer->rate, bytes, rmp->now_ns);
		if (receiver->route == ROUTE_MULTICAST)
			receiver->peer->multicast_bytes += bytes;
	}
	if (!limits->multicast_count)
		return;
	rmp->counters.datagrams_sent.value += datagrams;
	rmp->counters.multicast_bytes.value += bytes;
	rmp->counters.multicast_saved_bytes.value += bytes * (limits->multicast_count - 1);
}

static void send_burst(struct rmp_stream *stream, const struct limits *limits)
{
	uint64_t number = stream->horizon / FRAME_DATAGRAMS_MAX;
	const struct sent_frame *frame = frame_ring_at(&stream->frames, number);
	size_t first = stream->horizon % FRAME_DATAGRAMS_MAX, count = frame->count - first;
	if (limits->multicast_count) {
		size_t most =
			MAX(burst_bytes(stream, limits) / (frame->stride + DATA_HEADER_BYTES), 1);
		count = howmany(count, howmany(count, most)); /* in even parts */
	}
	size_t offset = first * frame->stride;
	struct slice data = slice_part(frame->sealed, offset,
				       MIN(count * frame->stride, frame->sealed.length - offset));
	size_t wire_bytes = data.length + count * (DATA_HEADER_BYTES + WIRE_OVERHEAD_BYTES);
	uint64_t now_ns = stream->rmp->now_ns;
	if (stream->awaits_pace)
		stream->held_ns = now_ns;
	stream->awaits_pace = false;
	stream->allowance_bytes -= (double)wire_bytes;
	fading_rate_add(&stream->usage, wire_bytes, now_ns);
	if (limits->multicast_count) {
		struct data_header header = {.kind = DATAGRAM_DATA,
					     .frame_bytes = (uint16_t)frame->sealed.length,
					     .count = frame->count,
					     .demand = rate_encode(demand_of(stream, stream->pace)),
					     .index = (uint8_t)first};
		pace_multicast(stream, header, number, data, frame->stride);
		load_uplink(stream, limits, wire_bytes);
		doze_note_burst(stream->rmp, wire_bytes);
	}
	count_sent(stream, limits, count, data.length);
	stream->horizon = first + count == frame->count ? position_of(number + 1, 0)
							: stream->horizon + count;
	stream->announce_gap_ns = MAX(ANNOUNCE_NS, 2 * limits->round_trip_ns);
	stream->announce_ns = now_ns + stream->announce_gap_ns;
}

/* Nothing follows the last burst to show that it, or its report, was lost. */
static uint64_t announce(struct rmp_stream *stream)
{
	struct rmp *rmp = stream->rmp;
	if (stream->frames.first == stream->frames.end)
		return NEVER;
	if (rmp->now_ns < stream->announce_ns)
		return stream->announce_ns;
	FOR_EACH_RECEIVER (receiver, stream) {
		uint64_t horizon = receiver->route == ROUTE_MULTICAST ? stream->horizon : 0;
		struct signal signal = {.kind = SIGNAL_ANNOUNCE, .announce = {stream->id, horizon}};
		if (receiver->report.delivered == stream->frames.end)
			continue;
		session_signal(rmp, receiver->peer, &signal);
		if (stream->announce_gap_ns > ANNOUNCE_NS &&
		    receiver->awaited_frame >= receiver->report.delivered)
			session_signal_by_link(rmp, receiver->peer, &signal);
	}
	stream->announce_gap_ns = MIN(2 * stream->announce_gap_ns, ANNOUNCE_GAP_MAX_NS);
	stream->announce_ns = rmp->now_ns + stream->announce_gap_ns;
	return stream->announce_ns;
}

uint64_t pace_poll(struct rmp_stream *stream)
{
	struct rmp *rmp = stream->rmp;
	for (int bursts = 0; has_unsent_frame(stream) || (stream->awake && stream->fill);
	     bursts++) {
		if (bursts == BURSTS_PER_POLL_MAX)
			return rmp->now_ns;
		struct limits limits = limits_of(stream);
		set_pace(stream, &limits);
		bool awaited_window = stream->awaits_window;
		stream->awaits_window = !window_is_open(stream);
		if (stream->awaits_window) {
			rmp->counters.window_waits.value += !awaited_window;
			stream->awaits_pace = false;
			rmp_hurry(rmp);
			break;
		}
		if (stream->allowance_bytes < 0) {
			stream->awaits_pace = true;
			double lacking = batch_bytes(stream, &limits) - stream->allowance_bytes;
			return rmp->now_ns + 1 + (uint64_t)(lacking * SECOND / stream->pace);
		}
		if (!has_unsent_frame(stream)) {
			if (!fill_frame(stream, &limits)) {
				if (was_held_within(stream, HELD_NS))
					bottleneck_rest(&rmp->uplink, &stream->claim);
				stream->awaits_pace = false;
				break;
			}
			limits = limits_of(stream); /* the owner may have left a receiver behind */
		}
		send_burst(stream, &limits);
	}
	return announce(stream);
}

/* Delta-CC at the receiver: what its link and disks can take, and each sender's share of that. */
#include "rmp/inbound.h"
#include "rmp/session.h"

#define REPORT_NS (3 * MILLISECOND) /* of data at the share */
#define REPORT_GAP_NS (4 * MILLISECOND)
#define AFTER_TCP_NS (5 * MILLISECOND)
#define DISK_CHECK_NS MILLISECOND
#define DISK_SPAN_NS (100 * MILLISECOND)
#define DISK_REMEMBERED_NS (60 * SECOND)
#define DOWNLINK_GROWTH 1.2
#define DISK_BUSY_FILL 0.5
#define DISK_TARGET_FILL 0.8

enum { LEAST_REPORT_BYTES = 16 * 1024, OVERDUE_GAPS = 3 };

void intake_init(struct rmp *rmp)
{
	bottleneck_init(&rmp->downlink, DOWNLINK_GROWTH);
	rmp->disk.arrived.memory_ns = rmp->disk.delivered.memory_ns = DISK_SPAN_NS;
}

static void claim(struct rmp *rmp, struct inbound *inbound, double demand, size_t bytes)
{
	inbound->claim.round_trip_ns = inbound->peer->session.least_round_trip_ns;
	bottleneck_claim(&rmp->downlink, &inbound->claim, demand, bytes, rmp->now_ns);
	inbound->unreported_bytes += bytes;
}

/* A sender that goes on with another stream has run dry on this one, and hands its share over. */
static void rest_overdue_siblings(struct rmp *rmp, const struct inbound *inbound,
				  uint64_t arrived_ns)
{
	struct stream_claim *claim;
	TAILQ_FOREACH (claim, &rmp->downlink.claims, link) {
		const struct inbound *other = CONTAINER_OF(claim, struct inbound, claim);
		if (other->peer == inbound->peer && other->overdue_ns &&
		    arrived_ns > other->overdue_ns)
			bottleneck_rest(&rmp->downlink, claim);
	}
}

void intake_burst(struct rmp *rmp, struct inbound *inbound, const struct data_header *header,
		  size_t wire_bytes, uint64_t arrived_ns)
{
	uint64_t queue_ns = session_time_datagram(rmp, inbound->peer, header->sent_us, arrived_ns);
	/* The sender's own queue is its own business. Its figure lags, hence the margin. */
	uint64_t wait_ns = 2 * header->wait * DATA_WAIT_UNIT_US * MICROSECOND;
	/* Nor does it cover the frames that it has just sent by TCP. */
	bool unknown = header->wait == DATA_WAIT_UNKNOWN ||
		       rmp->now_ns < inbound->by_tcp_ns + AFTER_TCP_NS;
	queue_ns = unknown ? QUEUE_UNKNOWN : queue_ns - MIN(queue_ns, wait_ns);
	capacity_observe(&rmp->downlink.capacity, arrived_ns, wire_bytes, queue_ns);
	doze_note_burst(rmp, wire_bytes);
	double demand = rate_decode(header->demand);
	claim(rmp, inbound, demand, wire_bytes);
	double gap_ns = (double)BURST_BYTES_MAX * SECOND / fmax(demand, LEAST_SHARE);
	inbound->overdue_ns = arrived_ns + (uint64_t)(OVERDUE_GAPS * gap_ns);
	rest_overdue_siblings(rmp, inbound, arrived_ns);
}

void intake_tcp(struct rmp *rmp, struct inbound *inbound, size_t bytes, bool whole_frame)
{
	struct capacity *capacity = &rmp->downlink.capacity;
	uint64_t at_ns = whole_frame ? rmp->net->facts(rmp->net).clock_ns : capacity->now_ns;
	capacity_observe(capacity, at_ns, bytes, QUEUE_UNKNOWN);
	fading_rate_add(&rmp->downlink.own_tcp, bytes, rmp->now_ns);
	if (!whole_frame)
		return;
	inbound->overdue_ns = 0;
	/* No header says what it wants, so it is taken to want more than it gets. */
	fading_rate_add(&inbound->tcp_rate, bytes, rmp->now_ns);
	claim(rmp, inbound, 2 * fading_rate_at(&inbound->tcp_rate, rmp->now_ns), bytes);
}

void intake_delivered(struct rmp *rmp, struct inbound *inbound, size_t sealed_bytes,
		      size_t message_bytes)
{
	fading_rate_add(&rmp->disk.arrived, sealed_bytes, rmp->now_ns);
	fading_rate_add(&rmp->disk.delivered, message_bytes, rmp->now_ns);
	/* A backlog that clears returns credit. */
	if (inbound->frames.end > inbound->frames.first + 1)
		inbound->unreported_bytes += sealed_bytes;
}

/* Disks finish in batches, so a measure runs from the end of one to the end of another. */
static void measure_disks(struct rmp *rmp, struct rmp_sink sink, double fill)
{
	struct disk_pace *disk = &rmp->disk;
	bool progressed = sink.written_bytes != disk->seen_bytes;
	disk->seen_bytes = sink.written_bytes;
	if (fill < DISK_BUSY_FILL / 4) {
		disk->since_ns = 0;
		return;
	}
	if (!progressed || (disk->since_ns && rmp->now_ns < disk->since_ns + DISK_SPAN_NS))
		return;
	if (disk->since_ns) {
		double rate = (double)(sink.written_bytes - disk->since_bytes) * SECOND /
			      (double)(rmp->now_ns - disk->since_ns);
		bool recent = disk->rate > 0 && rmp->now_ns < disk->limited_ns + SECOND;
		disk->rate = recent ? (disk->rate + rate) / 2 : rate;
		disk->limited_ns = rmp->now_ns;
	}
	disk->since_ns = rmp->now_ns;
	disk->since_bytes = sink.written_bytes;
}

/* The disks' own rate with the buffer at its target; more below it, and less above. */
static double disk_ceiling(struct rmp *rmp)
{
	struct rmp_sink sink = rmp->events.sink(rmp->context);
	double fill = (double)sink.buffered_bytes / (double)rmp->settings->buffer_bytes;
	measure_disks(rmp, sink, fill);
	const struct disk_pace *disk = &rmp->disk;
	if (fill < DISK_BUSY_FILL || rmp->now_ns > disk->limited_ns + SECOND)
		return INFINITY;
	double compression = (disk->arrived.bytes + 1) / (disk->delivered.bytes + 1);
	return fmax(disk->rate * compression * (1 + 2 * (DISK_TARGET_FILL - fmin(fill, 1))),
		    LEAST_SHARE);
}

uint64_t intake_capacity(const struct rmp *rmp)
{
	double rate = PAYLOAD_PART * rmp->downlink.capacity.known;
	if (rmp->disk.rate > 0 && rmp->now_ns < rmp->disk.limited_ns + DISK_REMEMBERED_NS)
		rate = rate > 0 ? fmin(rate, rmp->disk.rate) : rmp->disk.rate;
	return (uint64_t)rate;
}

static struct report report_of(const struct rmp *rmp, const struct inbound *inbound,
			       const struct net_facts *facts)
{
	const struct bottleneck *downlink = &rmp->downlink;
	size_t streams = downlink->claim_count + !inbound->claim.active;
	size_t socket_bytes = facts->receive_buffer_bytes / streams;
	return (struct report){
		.stream = inbound->id,
		.horizon = inbound->horizon,
		.delivered = inbound->frames.first,
		.share_bytes_per_s = (uint64_t)bottleneck_share(downlink, &inbound->claim),
		/* A sender may overshoot its window by a burst. */
		.window_bytes = (uint32_t)(socket_bytes - MIN(socket_bytes / 2, BURST_BYTES_MAX)),
		.credit_bytes =
			(uint32_t)MAX(2 * rmp_budget_bytes(rmp) / streams, LEAST_CREDIT_BYTES),
		.probe_round = inbound->probe_round,
		.probe_bytes = inbound->probe_bytes,
		.gentleness = (uint8_t)downlink->capacity.gentleness,
		.link_is_full =
			capacity_is_reached(&downlink->capacity) && downlink->capacity.pressed,
		.joined = inbound->joined,
	};
}

static bool is_news(const struct rmp *rmp, const struct inbound *inbound,
		    const struct report *report)
{
	double share = (double)report->share_bytes_per_s, demand = inbound->claim.demand;
	/* A stream that is held back elsewhere need not hear of every change in its share here. */
	if (inbound->claim.active && demand > 0.8 * fmin(share, inbound->reported_share) &&
	    (share < 0.98 * inbound->reported_share || share > 1.05 * inbound->reported_share))
		return true;
	double worth = fmax(share * REPORT_NS / SECOND, LEAST_REPORT_BYTES);
	double allowed = MIN(report->window_bytes, report->credit_bytes);
	worth = fmin(worth, fmax(allowed / 8, fmin(allowed / 2, BURST_BYTES_MAX)));
	return (double)inbound->unreported_bytes >= worth ||
	       (inbound->unreported_bytes && rmp->now_ns >= inbound->reported_ns + REPORT_GAP_NS);
}

void intake_poll(struct rmp *rmp)
{
	struct bottleneck *downlink = &rmp->downlink;
	struct net_facts facts = rmp->net->facts(rmp->net);
	bottleneck_note_other(downlink, facts.other_in_bytes_per_s, rmp->now_ns);
	if (rmp->now_ns >= rmp->disk.due_ns) {
		rmp->disk.due_ns = rmp->now_ns + DISK_CHECK_NS;
		downlink->ceiling = disk_ceiling(rmp);
	}
	bool divided = bottleneck_divide(downlink, rmp->now_ns);

	for (struct inbound *inbound = rmp->inbounds; inbound; inbound = inbound->hh.next) {
		if (!inbound->report_due && !inbound->unreported_bytes &&
		    !(divided && inbound->claim.active))
			continue;
		struct signal signal = {.kind = SIGNAL_REPORT,
					.report = report_of(rmp, inbound, &facts)};
		if (!inbound->report_due && !is_news(rmp, inbound, &signal.report))
			continue;
		/* Its last NAK may be what the stream is waiting for. */
		if (inbound->report_due &&
		    inbound->gaps.judged > position_of(inbound->frames.first, 0) &&
		    !rmp->delivery_paused)
			session_signal_by_link(rmp, inbound->peer, &signal);
		inbound->report_due = false;
		inbound->unreported_bytes = 0;
		inbound->reported_ns = rmp->now_ns;
		inbound->reported_share = (double)signal.report.share_bytes_per_s;
		session_signal(rmp, inbound->peer, &signal);
	}
}

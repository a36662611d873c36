#include "rmp/session.h"

#include "rmp/group.h"
#include "rmp/inbound.h"
#include "rmp/outbound.h"

#define TICK_NS (100 * MILLISECOND)
#define DEAF_NS (150 * MILLISECOND)
#define ASKING_NS (600 * MILLISECOND) /* how long a silent peer is asked more often */
#define ASK_EVERY_NS (25 * MILLISECOND)
#define DRIFT_STEP_NS (5 * MILLISECOND) /* clocks part by up to a microsecond in this time */

enum { SILENT_TICKS_MAX = 30, SIGNAL_BYTES_MAX = RMP_GOSSIP_MAX + 128 };

struct rmp_peer *session_find(const struct rmp *rmp, node_id id)
{
	struct rmp_peer *peer;
	HASH_FIND(hh, rmp->peers, &id, sizeof id, peer);
	return peer;
}

bool session_is_usable(const struct rmp_peer *peer)
{
	return peer && peer->path.up && !peer->session.closing;
}

void session_begin(struct rmp *rmp, struct rmp_peer *peer, const uint8_t secret[LINK_SECRET_BYTES])
{
	peer->session = (struct session){.datagram_heard_ns = rmp->now_ns};
	seal_init(&peer->session.sealing, secret, rmp->settings->self);
	seal_init(&peer->session.opening, secret, peer->settings.id);
	peer->path = (struct rmp_path){.up = true, .heard_ns = rmp->now_ns};
	rmp->sessions_due_ns = 0;
}

void session_clear(struct rmp_peer *peer)
{
	seal_clear(&peer->session.sealing);
	seal_clear(&peer->session.opening);
	peer->path.up = false;
}

void session_abandon(struct rmp *rmp, struct rmp_peer *peer, const char *why)
{
	if (!session_is_usable(peer))
		return;
	peer->session.closing = true;
	rmp->net->link_reset(rmp->net, peer->settings.id, why);
}

void session_refuse(struct rmp *rmp, struct rmp_peer *peer, const char *violation)
{
	if (!session_is_usable(peer))
		return;
	rmp->counters.protocol_errors.value++;
	session_abandon(rmp, peer, violation);
}

void session_hear(struct rmp *rmp, struct rmp_peer *peer)
{
	peer->path.heard_ns = rmp->now_ns;
	peer->session.silent_ticks = 0;
}

void session_send(struct rmp *rmp, struct rmp_peer *peer, enum lane lane,
		  struct channel_message *message)
{
	if (!session_is_usable(peer))
		return;
	message->version = CHANNEL_VERSION;
	struct message encoded = codec_encode(channel_layout, message);
	rmp->net->link_send(rmp->net, peer->settings.id, lane, encoded);
	message_release(&encoded);
}

static struct slice seal_signal(struct rmp *rmp, struct session *session, struct signal *signal,
				uint8_t bytes[SIGNAL_BYTES_MAX])
{
	uint64_t clock_ns = rmp->net->facts(rmp->net).clock_ns;
	signal->sent_us = (uint32_t)(clock_ns / MICROSECOND);
	signal->echoes = session->stamp_arrived_ns && clock_ns >= session->stamp_arrived_ns;
	signal->echo_us = session->stamp_us +
			  (uint32_t)((clock_ns - session->stamp_arrived_ns) / MICROSECOND);

	struct signal_header header = {rmp->settings->self, ++session->sent_counter};
	struct codec codec = codec_encoder(slice_view(bytes, SIGNAL_BYTES_MAX - SEAL_TAG_BYTES));
	signal_header_layout(&codec, &header);
	signal_layout(&codec, signal);
	struct slice all = slice_view(bytes, codec.position + SEAL_TAG_BYTES);
	seal_close(&session->sealing, header.counter, slice_part(all, 0, SIGNAL_HEADER_BYTES),
		   slice_part(all, SIGNAL_HEADER_BYTES, all.length - SIGNAL_HEADER_BYTES));
	return all;
}

void session_signal_by_link(struct rmp *rmp, struct rmp_peer *peer, struct signal *signal)
{
	uint8_t bytes[SIGNAL_BYTES_MAX];
	struct channel_message message = {
		.kind = CHANNEL_SIGNAL, .payload = seal_signal(rmp, &peer->session, signal, bytes)};
	session_send(rmp, peer, LANE_CONTROL, &message);
}

void session_signal(struct rmp *rmp, struct rmp_peer *peer, struct signal *signal)
{
	if (!session_is_usable(peer))
		return;
	/* If both ends are deaf, only the link can tell the other so. */
	if (peer->session.deaf || (signal->kind == SIGNAL_HEARTBEAT && signal->heartbeat.deaf)) {
		rmp->counters.signals_tunnelled.value++;
		session_signal_by_link(rmp, peer, signal);
	}
	uint8_t bytes[SIGNAL_BYTES_MAX];
	struct slice sealed = seal_signal(rmp, &peer->session, signal, bytes);
	struct iovec part = {sealed.data, sealed.length};
	if (rmp->net->send_burst(rmp->net, peer->settings.endpoint, &part, 1, sealed.length) < 0)
		rmp->counters.send_errors.value++;
}

static struct signal heartbeat_of(struct rmp *rmp, uint8_t gossip[RMP_GOSSIP_MAX])
{
	struct stream_claim ordinary = {.weight = 1};
	uint64_t capacity = intake_capacity(rmp);
	struct heartbeat heartbeat = {
		.mtu = (uint16_t)MIN(rmp->net->facts(rmp->net).mtu, UINT16_MAX),
		.capacity_bytes_per_s = capacity,
		.share_bytes_per_s = (uint64_t)bottleneck_share(&rmp->downlink, &ordinary),
		.gossip = slice_view(gossip, rmp->events.write_gossip(rmp->context, gossip)),
	};
	return (struct signal){.kind = SIGNAL_HEARTBEAT, .heartbeat = heartbeat};
}

static void send_heartbeat(struct rmp *rmp, struct rmp_peer *peer, struct signal *signal)
{
	struct session *session = &peer->session;
	signal->heartbeat.deaf = rmp->now_ns > session->datagram_heard_ns + DEAF_NS;
	/* The first may overtake the peer's own start of the session, unless it takes the link. */
	if (session->heartbeat_ns)
		session_signal(rmp, peer, signal);
	else
		session_signal_by_link(rmp, peer, signal);
	session->heartbeat_ns = rmp->now_ns;
}

/* A run of lost heartbeats must not pass for a dead peer. */
static bool needs_asking(const struct rmp *rmp, const struct rmp_peer *peer)
{
	uint64_t silence_ns = rmp->now_ns - peer->path.heard_ns;
	return silence_ns > DEAF_NS && silence_ns < ASKING_NS;
}

uint64_t sessions_poll(struct rmp *rmp)
{
	if (rmp->now_ns < rmp->sessions_due_ns)
		return rmp->sessions_due_ns;
	bool ticks = rmp->now_ns >= rmp->tick_ns;
	if (ticks) {
		rmp->tick_ns = rmp->now_ns + TICK_NS;
		groups_leave_idle(rmp);
	}
	rmp->sessions_due_ns = rmp->tick_ns;

	uint8_t gossip[RMP_GOSSIP_MAX];
	struct signal heartbeat = heartbeat_of(rmp, gossip);
	for (struct rmp_peer *peer = rmp->peers; peer; peer = peer->hh.next) {
		if (!session_is_usable(peer))
			continue;
		/* Ticks, not time: a pause of this process is not the peer's silence. */
		if (ticks && ++peer->session.silent_ticks > SILENT_TICKS_MAX) {
			rmp->counters.sessions_timed_out.value++;
			session_abandon(rmp, peer, "nothing was heard from it for 3 s");
			continue;
		}
		bool asks = needs_asking(rmp, peer);
		if (ticks || asks || !peer->session.heartbeat_ns)
			send_heartbeat(rmp, peer, &heartbeat);
		if (asks)
			rmp->sessions_due_ns = MIN(rmp->tick_ns, rmp->now_ns + ASK_EVERY_NS);
	}
	return rmp->sessions_due_ns;
}

uint64_t session_time_datagram(struct rmp *rmp, struct rmp_peer *peer, uint32_t sent_us,
			       uint64_t arrived_ns)
{
	struct session *session = &peer->session;
	session->stamp_us = sent_us;
	session->stamp_arrived_ns = arrived_ns;

	const struct capacity *capacity = &rmp->downlink.capacity;
	uint32_t delay_us = (uint32_t)(arrived_ns / MICROSECOND) - sent_us;
	if (!session->baseline.known || session->baseline.epoch != capacity->baseline_epoch)
		session->baseline = (typeof(session->baseline)){true, delay_us, arrived_ns,
								capacity->baseline_epoch};
	if (arrived_ns > session->baseline.raised_ns) {
		uint64_t steps = (arrived_ns - session->baseline.raised_ns) / DRIFT_STEP_NS;
		session->baseline.raised_ns += steps * DRIFT_STEP_NS;
		/* Beside TCP the queue never empties, and would seep into the baseline. */
		if (capacity->other_rate < 0.1 * capacity->rate)
			session->baseline.delay_us += (uint32_t)steps;
	}
	int32_t queue_us = (int32_t)(delay_us - session->baseline.delay_us);
	if (queue_us > 0)
		return (uint64_t)queue_us * MICROSECOND;
	session->baseline.delay_us = delay_us;
	return 0;
}

static void time_round_trip(struct rmp_peer *peer, const struct signal *signal, uint64_t arrived_ns)
{
	int32_t sample_us = (int32_t)((uint32_t)(arrived_ns / MICROSECOND) - signal->echo_us);
	if (!signal->echoes)
		return;
	uint64_t sample_ns = MIN((uint64_t)MAX(sample_us, 1) * MICROSECOND, TICK_NS);
	uint64_t *mean_ns = &peer->path.round_trip_ns,
		 *least_ns = &peer->session.least_round_trip_ns;
	*least_ns = *least_ns ? MIN(sample_ns, *least_ns + *least_ns / 64) : sample_ns;
	*mean_ns = *mean_ns ? (7 * *mean_ns + sample_ns) / 8 : sample_ns;
}

static void take_heartbeat(struct rmp *rmp, struct rmp_peer *peer,
			   const struct heartbeat *heartbeat)
{
	peer->session.deaf = heartbeat->deaf;
	peer->session.mtu = heartbeat->mtu;
	peer->path.capacity_bytes_per_s = heartbeat->capacity_bytes_per_s;
	peer->path.share_bytes_per_s =
		heartbeat->capacity_bytes_per_s ? heartbeat->share_bytes_per_s : 0;
	rmp->events.gossip(rmp->context, peer->settings.id, heartbeat->gossip);
	if (heartbeat->deaf && !heartbeat->answer) {
		uint8_t gossip[RMP_GOSSIP_MAX];
		struct signal answer = heartbeat_of(rmp, gossip);
		answer.heartbeat.answer = true;
		send_heartbeat(rmp, peer, &answer);
	}
}

static bool reject(struct counter *fault)
{
	fault->value++;
	return false;
}

static bool open_signal(struct rmp *rmp, struct slice datagram, struct rmp_peer **from,
			struct signal *signal, uint8_t plain[SIGNAL_BYTES_MAX])
{
	struct signal_header header;
	struct codec codec = codec_decoder((struct message){.head = datagram});
	signal_header_layout(&codec, &header);
	if (codec.failed || datagram.length > SIGNAL_BYTES_MAX)
		return reject(&rmp->counters.datagrams_malformed);
	*from = session_find(rmp, header.sender);
	if (!session_is_usable(*from))
		return reject(&rmp->counters.datagrams_foreign);

	struct session *session = &(*from)->session;
	struct slice sealed =
		slice_part(datagram, codec.position, datagram.length - codec.position);
	if (!seal_open(&session->opening, header.counter, slice_part(datagram, 0, codec.position),
		       sealed, plain))
		return reject(&rmp->counters.datagrams_unauthentic);
	if (header.counter <= session->received_counter)
		return reject(&rmp->counters.signals_stale);
	session->received_counter = header.counter;
	struct message body = {.head = slice_view(plain, sealed.length - SEAL_TAG_BYTES)};
	return codec_decode(signal_layout, body, signal) ||
	       reject(&rmp->counters.datagrams_malformed);
}

void session_receive_signal(struct rmp *rmp, struct slice datagram, uint64_t arrived_ns)
{
	uint8_t plain[SIGNAL_BYTES_MAX];
	struct rmp_peer *peer = NULL;
	struct signal signal = {0};
	if (!open_signal(rmp, datagram, &peer, &signal, plain))
		return;
	session_hear(rmp, peer);
	if (arrived_ns) {
		peer->session.datagram_heard_ns = rmp->now_ns;
		session_time_datagram(rmp, peer, signal.sent_us, arrived_ns);
		time_round_trip(peer, &signal, arrived_ns);
	}
	switch (signal.kind) {
	case SIGNAL_HEARTBEAT:
		take_heartbeat(rmp, peer, &signal.heartbeat);
		break;
	case SIGNAL_REPORT:
		outbound_take_report(rmp, peer, &signal.report);
		break;
	case SIGNAL_ANNOUNCE:
		inbound_take_announce(rmp, peer, &signal.announce);
		break;
	}
}

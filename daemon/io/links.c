#include "io/links.h"

#include <assert.h>
#include <bsd/sys/queue.h>
#include <string.h>
#include <uthash.h>

#include "base/memory.h"
#include "io/address.h"
#include "io/doorway.h"
#include "io/greeting.h"
#include "io/tls_channel.h"

#define FIRST_RETRY_NS (50 * MILLISECOND)
#define LAST_RETRY_NS (2 * SECOND)
#define SECRET_LABEL "EXPORTER-replicad-link"
#define PROOF_LABEL "EXPORTER-replicad-proof"

#define COUNTERS(X) \
	X(links_opened, "Links to peers that came up") \
	X(links_lost, "Links to peers that went down") \
	X(links_replaced, "Stale links closed because the peer connected anew") \
	X(dials_failed, "Attempts to reach a peer that failed")

struct link_lane {
	struct link *link;
	struct handshake *dial;
	struct tls_channel *channel;
	bool watched; /* the core saw a backlog, and may be waiting for it to drain */
};

struct link {
	UT_hash_handle hh;
	LIST_ENTRY(link) due_link;
	struct links *links;
	struct peer_settings peer;
	struct link_lane lanes[LANE_COUNT];
	bool up, due;
	uint64_t attempt, peer_incarnation;

	uint8_t key_id[KEY_ID_BYTES]; /* of the key that opened it */
	uint8_t challenge[KEY_PROOF_BYTES];
	struct link_proofs proofs; /* the peer's latest */

	struct event *retry;
	uint64_t retry_ns, up_since_ns;
	struct error fault;  /* the link closes at the end of this turn */
	struct error logged; /* why it was last said to be down */
};

struct links {
	struct handshake_setup setup;
	struct doorway *doorway;
	struct log *log;
	const struct link_events *events;
	void *context;
	struct link *by_id;
	LIST_HEAD(, link) due; /* have bytes to write, or a fault */
	struct {
		COUNTERS(COUNTER_FIELD)
	} counters;
};

static struct link *find(const struct links *links, node_id peer)
{
	struct link *link;
	HASH_FIND(hh, links->by_id, &peer, sizeof peer, link);
	return link;
}

static bool we_dial(const struct link *link)
{
	return link->links->setup.config->settings.self < link->peer.id;
}

static void mark_due(struct link *link)
{
	if (!link->due)
		LIST_INSERT_HEAD(&link->links->due, link, due_link);
	link->due = true;
}

static void condemn(struct link *link, const char *why)
{
	if (!link->fault.code)
		fail(&link->fault, REPLICA_UNREACHABLE, "%s", why);
	mark_due(link);
}

static void cancel_dials(struct link *link)
{
	for (struct link_lane *lane = link->lanes; lane < link->lanes + LANE_COUNT; lane++) {
		if (lane->dial)
			handshake_cancel(lane->dial);
		lane->dial = NULL;
	}
}

static void close_lanes(struct link *link)
{
	cancel_dials(link);
	for (struct link_lane *lane = link->lanes; lane < link->lanes + LANE_COUNT; lane++) {
		if (lane->channel)
			tls_channel_free(lane->channel);
		*lane = (struct link_lane){.link = link};
	}
	link->up = false;
	link->fault.code = REPLICA_OK;
	link->proofs.count = 0;
}

static void retry_later(struct link *link)
{
	event_add_ns(link->retry, link->retry_ns);
	link->retry_ns = MIN(2 * link->retry_ns, LAST_RETRY_NS);
}

static void report_down(struct link *link, const char *why)
{
	struct links *links = link->links;
	if (strcmp(link->logged.text, why) != 0)
		log_line(links->log, LOG_LEVEL_WARNING,
			 (struct log_fields){.peer = link->peer.name}, "no link to %s at %s: %s",
			 link->peer.name, endpoint_text(link->peer.endpoint).text, why);
	fail(&link->logged, REPLICA_UNREACHABLE, "%s", why);
	links->events->down(links->context, link->peer.id, link->logged.text);
}

static void take_down(struct link *link, const char *why)
{
	link->links->counters.links_lost.value += link->up;
	/* A link that fails as soon as it is up keeps backing off. */
	if (link->up && monotonic_ns() - link->up_since_ns > LAST_RETRY_NS)
		link->retry_ns = FIRST_RETRY_NS;
	close_lanes(link);
	retry_later(link);
	report_down(link, why);
}

/* Keys. A proof is bound to the session and to its maker's side, so it cannot be passed on. */

static void prove(const struct link *link, const struct key *key, bool dialer,
		  uint8_t proof[KEY_PROOF_BYTES])
{
	key_derive(key, dialer ? "replicad dialer proof" : "replicad listener proof",
		   slice_view(link->challenge, sizeof link->challenge), proof, KEY_PROOF_BYTES);
}

static bool peer_holds(const struct link *link, const struct key *key)
{
	if (!link->proofs.count)
		return !memcmp(key->id, link->key_id, KEY_ID_BYTES);
	uint8_t expected[KEY_PROOF_BYTES];
	prove(link, key, !we_dial(link), expected);
	for (size_t i = 0; i < link->proofs.count; i++)
		if (!CRYPTO_memcmp(expected, link->proofs.proofs[i], KEY_PROOF_BYTES))
			return true;
	return false;
}

static void check_keys(struct link *link)
{
	const struct keyring *keyring = &link->links->setup.config->keyring;
	for (size_t i = 0; i < keyring->count; i++)
		if (peer_holds(link, &keyring->keys[i]))
			return;
	condemn(link, "it no longer has a cluster key in common with this node");
}

static void exchange_proofs(struct link *link)
{
	const struct keyring *keyring = &link->links->setup.config->keyring;
	struct link_proofs proofs = {.count = keyring->count};
	for (size_t i = 0; i < keyring->count; i++)
		prove(link, &keyring->keys[i], we_dial(link), proofs.proofs[i]);
	struct message message = codec_encode(link_proofs_layout, &proofs);
	tls_channel_send(link->lanes[LANE_CONTROL].channel, LINK_FRAME_PROOFS, message);
	message_release(&message);
	mark_due(link);
	check_keys(link);
}

/* Lanes. */

static bool take_frame(void *context, enum link_frame_kind kind, struct message message)
{
	struct link_lane *lane = context;
	struct link *link = lane->link;
	struct links *links = link->links;
	if (link->fault.code)
		return false;
	if (kind == LINK_FRAME_MESSAGE)
		links->events->message(links->context, link->peer.id, lane - link->lanes, message);
	else if (codec_decode(link_proofs_layout, message, &link->proofs))
		check_keys(link);
	else
		condemn(link, "it sent malformed key proofs");
	return true;
}

static void lane_broken(void *context, const char *why)
{
	condemn(((struct link_lane *)context)->link, why);
}

static void lane_writable(void *context)
{
	mark_due(((struct link_lane *)context)->link);
}

static void bring_up(struct link *link)
{
	struct links *links = link->links;
	struct tls_channel *control = link->lanes[LANE_CONTROL].channel;
	uint8_t secret[LINK_SECRET_BYTES];
	tls_channel_secret(control, SECRET_LABEL, secret, sizeof secret);
	tls_channel_secret(control, PROOF_LABEL, link->challenge, sizeof link->challenge);
	for (enum lane lane = 0; lane < LANE_COUNT; lane++)
		tls_channel_start(link->lanes[lane].channel);
	cancel_dials(link);
	event_del(link->retry);
	link->up = true;
	link->up_since_ns = monotonic_ns();
	link->logged = (struct error){0};
	links->counters.links_opened.value++;
	exchange_proofs(link);
	log_line(links->log, LOG_LEVEL_INFO, (struct log_fields){.peer = link->peer.name},
		 "linked to %s at %s", link->peer.name, endpoint_text(link->peer.endpoint).text);
	links->events->up(links->context, link->peer.id, secret);
	explicit_bzero(secret, sizeof secret);
}

static void add_lane(struct link *link, const struct handshake_result *result)
{
	static const struct tls_channel_events events = {take_frame, lane_broken, lane_writable};
	struct link_lane *lane = &link->lanes[result->hello.purpose == LINK_BULK];
	lane->channel = tls_channel_new(link->links->setup.base, result->ssl, &events, lane);
	memcpy(link->key_id, result->answer.key_id, KEY_ID_BYTES);
	if (link->lanes[LANE_CONTROL].channel && link->lanes[LANE_BULK].channel)
		bring_up(link);
}

/* Dialling. */

static void knocked(struct link *link, const struct handshake_result *result)
{
	bool overdue = link->retry_ns == LAST_RETRY_NS && !link->logged.code;
	if (result->ssl)
		handshake_discard(result->ssl);
	retry_later(link);
	if (!result->ssl)
		report_down(link, result->error.text);
	else if (overdue)
		report_down(link, "it answers, but its own connections do not arrive "
				  "(is this node's port behind a firewall?)");
	else
		link->logged.code = REPLICA_OK; /* the last reason no longer holds */
}

static void dialed(void *context, const struct handshake_result *result)
{
	struct link_lane *lane = context;
	struct link *link = lane->link;
	lane->dial = NULL;
	link->links->counters.dials_failed.value += !result->ssl;
	if (result->hello.purpose == LINK_KNOCK) {
		knocked(link, result);
	} else if (result->ssl) {
		link->peer_incarnation = result->answer.incarnation;
		add_lane(link, result);
	} else {
		take_down(link, result->error.text);
	}
}

static void dial_lane(struct link *link, enum lane lane, enum link_purpose purpose)
{
	const struct handshake_setup *setup = &link->links->setup;
	struct link_hello hello = greeting_hello(setup->config, link->peer.name, purpose,
						 setup->incarnation, link->attempt);
	link->lanes[lane].dial =
		handshake_dial(setup, link->peer.endpoint, &hello, dialed, &link->lanes[lane]);
}

static void dial(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
	struct link *link = context;
	event_del(link->retry);
	if (we_dial(link)) {
		close_lanes(link);
		link->attempt++;
		dial_lane(link, LANE_CONTROL, LINK_CONTROL);
		dial_lane(link, LANE_BULK, LINK_BULK);
	} else {
		dial_lane(link, LANE_CONTROL, LINK_KNOCK);
	}
}

/* Answering. */

static void replace_stale(struct link *link, const char *why)
{
	link->links->counters.links_replaced.value++;
	take_down(link, why);
}

static void answer_knock(struct link *link, const struct link_hello *hello)
{
	if (link->up && link->peer_incarnation != hello->incarnation)
		replace_stale(link, "it restarted");
	/* An attempt that has got through is left to finish. */
	for (enum lane lane = 0; lane < LANE_COUNT; lane++) {
		const struct handshake *running = link->lanes[lane].dial;
		if (link->lanes[lane].channel || (running && !handshake_is_connecting(running)))
			return;
	}
	dial(-1, 0, link);
}

static void answer_lane(struct link *link, const struct handshake_result *result)
{
	const struct link_hello *hello = &result->hello;
	bool restarted = link->peer_incarnation != hello->incarnation;
	if (link->up)
		replace_stale(link, restarted ? "it restarted" : "it connected anew");
	bool half_open = link->lanes[LANE_CONTROL].channel || link->lanes[LANE_BULK].channel;
	if (half_open && (restarted || link->attempt != hello->attempt ||
			  link->lanes[hello->purpose == LINK_BULK].channel)) {
		close_lanes(link);
		retry_later(link);
	}
	link->peer_incarnation = hello->incarnation;
	link->attempt = hello->attempt;
	add_lane(link, result);
}

static void admitted(void *context, const struct handshake_result *result)
{
	struct link *link = find(context, node_id_of(result->hello.from));
	bool knock = result->hello.purpose == LINK_KNOCK;
	if (link && !knock && !we_dial(link)) {
		answer_lane(link, result);
		return;
	}
	handshake_discard(result->ssl);
	if (link && knock && we_dial(link))
		answer_knock(link, &result->hello);
}

/* The set of links. */

static void add_link(struct links *links, const struct peer_settings *peer)
{
	struct link *link = NEW(struct link);
	*link = (struct link){.links = links, .peer = *peer, .retry_ns = FIRST_RETRY_NS};
	link->retry = evtimer_new(links->setup.base, dial, link);
	close_lanes(link);
	HASH_ADD(hh, links->by_id, peer.id, sizeof(node_id), link);
	event_add_ns(link->retry, 0);
}

static void remove_link(struct links *links, struct link *link)
{
	close_lanes(link);
	if (link->due)
		LIST_REMOVE(link, due_link);
	assert((link == links->by_id) == !link->hh.prev);
	HASH_DEL(links->by_id, link);
	event_free(link->retry);
	free(link);
}

void links_reconfigure(struct links *links, const struct config *config)
{
	links->setup.config = config;
	struct link *link, *next;
	HASH_ITER (hh, links->by_id, link, next) {
		const struct peer_settings *peer = config_peer(config, link->peer.id);
		if (!peer || !endpoint_equal(peer->endpoint, link->peer.endpoint)) {
			take_down(link,
				  peer ? "its address changed" : "it was removed from [peers]");
			remove_link(links, link);
		} else if (link->up) {
			exchange_proofs(link);
		}
	}
	for (size_t i = 0; i < config->settings.peer_count; i++) {
		const struct peer_settings *peer = &config->settings.peers[i];
		if (peer->id != config->settings.self && !find(links, peer->id))
			add_link(links, peer);
	}
}

struct links *links_open(struct event_base *base, const struct config *config, struct log *log,
			 const struct link_events *events, void *context, struct error *error)
{
	struct links *links = NEW(struct links);
	*links = (struct links){.setup = {base, tls_context_new(error), config, 0},
				.log = log,
				.events = events,
				.context = context,
				.counters = {COUNTERS(COUNTER_VALUE)}};
	random_bytes(&links->setup.incarnation, sizeof links->setup.incarnation);
	if (links->setup.tls)
		links->doorway = doorway_open(&links->setup, log, admitted, links, error);
	if (!links->doorway) {
		SSL_CTX_free(links->setup.tls);
		free(links);
		return NULL;
	}
	links_reconfigure(links, config);
	return links;
}

void links_close(struct links *links)
{
	struct link *link, *next;
	HASH_ITER (hh, links->by_id, link, next)
		remove_link(links, link);
	doorway_close(links->doorway);
	SSL_CTX_free(links->setup.tls);
	free(links);
}

static struct link *find_working(const struct links *links, node_id peer)
{
	struct link *link = find(links, peer);
	return link && link->up && !link->fault.code ? link : NULL;
}

void links_send(struct links *links, node_id peer, enum lane lane, struct message message)
{
	struct link *link = find_working(links, peer);
	if (!link)
		return;
	tls_channel_send(link->lanes[lane].channel, LINK_FRAME_MESSAGE, message);
	mark_due(link);
	if (tls_channel_backlog(link->lanes[lane].channel) > LINK_BACKLOG_MAX)
		condemn(link, "it stopped reading");
}

size_t links_backlog(struct links *links, node_id peer, enum lane lane)
{
	struct link *link = find_working(links, peer);
	size_t bytes = link ? tls_channel_backlog(link->lanes[lane].channel) : 0;
	if (bytes)
		link->lanes[lane].watched = true;
	return bytes;
}

void links_reset(struct links *links, node_id peer, const char *why)
{
	struct link *link = find_working(links, peer);
	if (link)
		condemn(link, why);
}

static bool flush_link(struct link *link)
{
	bool drained = false;
	for (struct link_lane *lane = link->lanes; lane < link->lanes + LANE_COUNT; lane++) {
		if (link->up && tls_channel_flush(lane->channel) && lane->watched) {
			lane->watched = tls_channel_backlog(lane->channel);
			drained = true;
		}
	}
	return drained;
}

bool links_flush(struct links *links)
{
	bool again = false;
	for (struct link *link; (link = LIST_FIRST(&links->due));) {
		again |= flush_link(link);
		LIST_REMOVE(link, due_link);
		link->due = false;
		struct error *fault = &link->fault;
		if (fault->code) {
			take_down(link, fault->text);
			again = true;
		}
	}
	return again;
}

size_t links_up_count(const struct links *links)
{
	size_t count = 0;
	for (const struct link *link = links->by_id; link; link = link->hh.next)
		count += link->up;
	return count;
}

bool links_peer_holds(const struct links *links, node_id peer, const struct key *key)
{
	const struct link *link = find_working(links, peer);
	return link && peer_holds(link, key);
}

struct counter_list links_counters(const struct links *links)
{
	return COUNTER_LIST(links->counters);
}

struct counter_list links_doorway_counters(const struct links *links)
{
	return doorway_counters(links->doorway);
}

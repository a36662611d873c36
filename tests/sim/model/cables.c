/*
 * Links. A lane is TCP with a fixed window: it queues like any traffic, is late when the path is
 * lossy, and loses nothing.
 */
#include <stdio.h>

#include "base/memory.h"
#include "sim/model/lan.h"

#define FIRST_REDIAL_NS (20 * MILLISECOND)
#define REDIAL_MAX_NS (2 * SECOND)
#define RETRANSMIT_NS (200 * MILLISECOND)

enum {
	SEGMENT_BYTES = 32 * 1024,
	WINDOW_BYTES = 128 * 1024,
	MSS = 1448,
	TCP_HEADERS_BYTES = 66,
	TLS_RECORD_BYTES = 30
};

struct queued_message {
	STAILQ_ENTRY(queued_message) link;
	struct message message;
	size_t unsent_bytes;
};

struct lane_model {
	STAILQ_HEAD(, queued_message) queue;
	size_t queued_bytes, flying_bytes;
	uint64_t last_start_ns, last_arrival_ns;
};

struct link_end {
	UT_hash_handle hh;
	node_id peer; /* its key in the port's table; 0 while the port does not list the peer */
	struct port *port;
	struct connection *connection;
	bool up;        /* as its daemon believes */
	uint64_t epoch; /* of the connection that it has or last had */
	char why[160];
	struct lane_model lanes[LANE_COUNT];
};

struct connection {
	LIST_ENTRY(connection) link;
	struct link_end ends[2];
	bool alive;
	uint64_t epoch;
	struct happening dialling;
	uint64_t redial_ns;
};

static struct link_end *end_at(struct connection *connection, const struct port *port)
{
	return &connection->ends[connection->ends[1].port == port];
}

static struct link_end *far_end(const struct link_end *end)
{
	return &end->connection->ends[end == end->connection->ends];
}

static struct world *world_of(const struct link_end *end)
{
	return end->port->network->world;
}

static bool is_stalled(const struct link_end *end)
{
	const struct port *far = far_end(end)->port;
	return network_is_blocked(end->port, far) || network_is_blocked(far, end->port);
}

static struct link_end *find_end(struct net *net, node_id peer)
{
	struct link_end *end;
	HASH_FIND(hh, port_of(net)->ends, &peer, sizeof peer, end);
	return end;
}

static void clear_lanes(struct link_end *end)
{
	for (struct lane_model *lane = end->lanes; lane < end->lanes + LANE_COUNT; lane++) {
		struct queued_message *queued, *next;
		STAILQ_FOREACH_SAFE (queued, &lane->queue, link, next) {
			message_release(&queued->message);
			free(queued);
		}
		*lane = (struct lane_model){0};
		STAILQ_INIT(&lane->queue);
	}
}

static void tell_down(struct link_end *end, node_id peer, const char *why)
{
	struct network_host *host = end->port->host;
	end->up = false;
	clear_lanes(end);
	rmp_link_down(host->wake(host), peer, why, world_of(end)->now_ns);
}

static void dial(struct happening *happening);

static void redial(struct connection *connection, uint64_t after_ns)
{
	struct world *world = world_of(connection->ends);
	connection->redial_ns = after_ns;
	world_schedule(world, &connection->dialling,
		       world->now_ns + after_ns / 2 + random_below(&world->random, after_ns / 2),
		       dial);
}

static const char *obstacle(const struct link_end *end)
{
	const struct link_end *far = far_end(end);
	if (is_stalled(end) || far->port->paused || end->port->paused ||
	    !TAILQ_EMPTY(&far->port->waiting) || !TAILQ_EMPTY(&end->port->waiting))
		return "the connection timed out";
	if (!far->port->host || !end->port->host)
		return "the connection was refused";
	if (strcmp(end->port->settings->cluster, far->port->settings->cluster) != 0 ||
	    end->peer != far->port->id || far->peer != end->port->id)
		return "the nodes do not list each other";
	return NULL;
}

static void dial(struct happening *happening)
{
	struct connection *connection = CONTAINER_OF(happening, struct connection, dialling);
	struct world *world = world_of(connection->ends);
	const char *why = obstacle(connection->ends);
	uint8_t secret[LINK_SECRET_BYTES];
	random_fill(&world->random, secret, sizeof secret);
	if (!why) {
		connection->alive = true;
		connection->epoch++;
	} else if (connection->ends[0].peer || connection->ends[1].peer) {
		redial(connection, MIN(2 * connection->redial_ns, REDIAL_MAX_NS));
	}
	for (struct link_end *end = connection->ends; end < connection->ends + 2; end++) {
		struct network_host *host = end->port->host;
		/* An end that believes in a dead connection learns better only from a new one. */
		if (!host || !end->peer || end->port->paused || (why && end->up))
			continue;
		if (why || end->up)
			tell_down(end, end->peer, why ?: "it connected anew");
		if (!why) {
			end->up = true;
			end->epoch = connection->epoch;
			rmp_link_up(host->wake(host), end->peer, secret, world->now_ns);
		}
		host->poll(host);
	}
}

static void deliver_reset(struct parcel *parcel)
{
	struct link_end *end = end_at(parcel->connection, parcel->to);
	if (end->up && end->epoch == parcel->epoch)
		tell_down(end, parcel->from->id, end->why);
}

static void send_reset(struct link_end *to, uint64_t after_ns, const char *why)
{
	struct parcel *parcel = parcel_new(far_end(to)->port, to->port, deliver_reset);
	parcel->connection = to->connection;
	parcel->epoch = to->epoch;
	snprintf(to->why, sizeof to->why, "%s", why);
	parcel_arrive_at(parcel, world_of(to)->now_ns + after_ns);
}

static void hang_up(struct link_end *end, bool silently)
{
	struct link_end *far = far_end(end);
	struct connection *connection = end->connection;
	clear_lanes(end);
	if (!connection->alive || end->epoch != connection->epoch)
		return;
	connection->alive = false;
	uint64_t after_ns = port_delay_ns(end->port) + port_delay_ns(far->port);
	if (!silently && !network_is_blocked(end->port, far->port))
		send_reset(far, after_ns, "the connection was closed by the peer");
	redial(connection, FIRST_REDIAL_NS);
}

void cables_reset(struct net *net, node_id peer, const char *why)
{
	struct link_end *end = find_end(net, peer);
	if (!end || !end->up)
		return;
	hang_up(end, false);
	send_reset(end, 0, why);
}

static struct link_end *end_towards(struct port *port, struct port *other)
{
	for (struct link_end *end = other->ends; end; end = end->hh.next)
		if (far_end(end)->port == port)
			return far_end(end);
	for (struct link_end *end = port->ends; end; end = end->hh.next)
		if (far_end(end)->port == other)
			return end;
	struct connection *connection = NEW(struct connection);
	for (int i = 0; i < 2; i++) {
		connection->ends[i] =
			(struct link_end){.port = i ? other : port, .connection = connection};
		clear_lanes(&connection->ends[i]);
	}
	LIST_INSERT_HEAD(&port->network->connections, connection, link);
	return connection->ends;
}

static void unlist(struct link_end *end)
{
	HASH_DEL(end->port->ends, end); // NOLINT(clang-analyzer-*): it misreads uthash
	end->peer = 0;
}

static bool is_listed(const struct link_end *end)
{
	const struct settings *settings = end->port->settings;
	for (size_t i = 0; i < settings->peer_count; i++)
		if (settings->peers[i].id == end->peer)
			return network_port_at(end->port->network, settings->peers[i].endpoint) ==
			       far_end(end)->port;
	return false;
}

void cables_start(struct port *port)
{
	struct link_end *end, *next;
	HASH_ITER (hh, port->ends, end, next) {
		if (is_listed(end))
			continue;
		cables_reset(&port->net, end->peer, "it was removed from the configuration");
		unlist(end);
	}
	for (size_t i = 0; i < port->settings->peer_count; i++) {
		const struct peer_settings *peer = &port->settings->peers[i];
		struct port *other = network_port_at(port->network, peer->endpoint);
		if (!other || other == port || find_end(&port->net, peer->id))
			continue;
		end = end_towards(port, other);
		end->peer = peer->id;
		HASH_ADD(hh, port->ends, peer, sizeof end->peer, end);
		if (!end->connection->alive)
			redial(end->connection, MILLISECOND);
	}
}

void cables_stop(struct port *port, bool silently)
{
	struct link_end *end, *next;
	HASH_ITER (hh, port->ends, end, next) {
		hang_up(end, silently);
		end->up = false;
		unlist(end);
	}
}

void cables_free(struct network *network)
{
	for (struct port *port = network->ports; port; port = port->hh.next)
		HASH_CLEAR(hh, port->ends);
	struct connection *connection, *next;
	LIST_FOREACH_SAFE (connection, &network->connections, link, next) {
		clear_lanes(&connection->ends[0]);
		clear_lanes(&connection->ends[1]);
		world_cancel(network->world, &connection->dialling);
		free(connection);
	}
}

static void pump(struct link_end *end, enum lane lane);

static void poll_drained(struct happening *happening)
{
	struct port *port = CONTAINER_OF(happening, struct port, draining);
	if (port->host && !port->paused)
		port->host->poll(port->host);
}

static void deliver_segment(struct parcel *parcel)
{
	struct link_end *end = end_at(parcel->connection, parcel->to), *from = far_end(end);
	if (!end->up || end->epoch != parcel->epoch)
		return;
	uint64_t now_ns = world_of(end)->now_ns;
	fading_rate_add(&end->port->other_in, parcel->wire_bytes, now_ns);
	if (end->connection->alive && from->epoch == parcel->epoch) {
		struct lane_model *lane = &from->lanes[parcel->lane];
		lane->flying_bytes -= parcel->wire_bytes;
		if (lane->queued_bytes)
			world_schedule(world_of(end), &from->port->draining, 0, poll_drained);
		pump(from, parcel->lane);
	}
	if (parcel->ends_message)
		rmp_link_message(end->port->host->wake(end->port->host), parcel->from->id,
				 parcel->lane, parcel->message, now_ns);
}

/* A lost packet costs a round trip; one that is lost again costs a timeout. */
static uint64_t loss_delay_ns(const struct parcel *parcel)
{
	struct random *random = &parcel->to->network->world->random;
	double loss = parcel->to->shape.loss, packets = (double)howmany(parcel->wire_bytes, MSS);
	if (loss <= 0 || random_fraction(random) < pow(1 - loss, packets))
		return 0;
	if (random_fraction(random) < loss * loss)
		return RETRANSMIT_NS;
	return 2 * (port_delay_ns(parcel->from) + port_delay_ns(parcel->to));
}

static void reach_switch(struct happening *happening)
{
	struct parcel *parcel = CONTAINER_OF(happening, struct parcel, happening);
	struct lane_model *lane = &end_at(parcel->connection, parcel->from)->lanes[parcel->lane];
	uint64_t arrival_ns = switch_forward(parcel) + loss_delay_ns(parcel);
	/* What a dead connection still had on the way is lost, all of it from here on. */
	if (!parcel->connection->alive || parcel->epoch != parcel->connection->epoch) {
		parcel_free(parcel);
		return;
	}
	lane->last_arrival_ns = MAX(lane->last_arrival_ns, arrival_ns);
	parcel_arrive_at(parcel, lane->last_arrival_ns);
}

static void send_segment(struct link_end *end, enum lane lane_number)
{
	struct lane_model *lane = &end->lanes[lane_number];
	struct queued_message *queued = STAILQ_FIRST(&lane->queue);
	size_t bytes = MIN(queued->unsent_bytes, SEGMENT_BYTES);
	struct parcel *parcel = parcel_new(end->port, far_end(end)->port, deliver_segment);
	parcel->connection = end->connection;
	parcel->epoch = end->epoch;
	parcel->lane = lane_number;
	parcel->wire_bytes = bytes + howmany(bytes, MSS) * TCP_HEADERS_BYTES;
	lane->queued_bytes -= bytes;
	lane->flying_bytes += parcel->wire_bytes;
	queued->unsent_bytes -= bytes;
	if (!queued->unsent_bytes) {
		parcel->ends_message = true;
		parcel->message = queued->message;
		STAILQ_REMOVE_HEAD(&lane->queue, link);
		free(queued);
	}
	uint64_t first_ns;
	switch_transmit(end->port, parcel->wire_bytes, &first_ns, &parcel->whole_ns);
	end->port->statistics.link_sent_bytes += parcel->wire_bytes;
	fading_rate_add(&end->port->other_out, parcel->wire_bytes, world_of(end)->now_ns);
	/* In order, even if the cable's delay has just been changed. */
	lane->last_start_ns = MAX(lane->last_start_ns, first_ns);
	world_schedule(world_of(end), &parcel->happening, lane->last_start_ns, reach_switch);
}

static void pump(struct link_end *end, enum lane lane)
{
	if (!end->connection->alive || is_stalled(end))
		return;
	uint64_t one_way_ns = port_delay_ns(end->port) + port_delay_ns(far_end(end)->port);
	size_t window = WINDOW_BYTES + end->port->shape.bits_per_s / 8 * one_way_ns / SECOND;
	while (end->lanes[lane].queued_bytes && end->lanes[lane].flying_bytes < window)
		send_segment(end, lane);
}

void cables_resume(struct network *network)
{
	struct connection *connection;
	LIST_FOREACH (connection, &network->connections, link) {
		for (enum lane lane = 0; lane < LANE_COUNT; lane++) {
			pump(&connection->ends[0], lane);
			pump(&connection->ends[1], lane);
		}
	}
}

void cables_send(struct net *net, node_id peer, enum lane lane, struct message message)
{
	struct link_end *end = find_end(net, peer);
	if (!end || !end->up)
		return;
	EXPECT(world_of(end),
	       message.head.length <= LINK_HEAD_MAX && message.payload.length <= LINK_PAYLOAD_MAX,
	       "a message of %zu and %zu bytes", message.head.length, message.payload.length);
	struct queued_message *queued = NEW(struct queued_message);
	queued->message = message_hold(message);
	queued->unsent_bytes = TLS_RECORD_BYTES + message.head.length + message.payload.length;
	STAILQ_INSERT_TAIL(&end->lanes[lane].queue, queued, link);
	end->lanes[lane].queued_bytes += queued->unsent_bytes;
	pump(end, lane);
}

size_t cables_backlog(struct net *net, node_id peer, enum lane lane)
{
	const struct link_end *end = find_end(net, peer);
	return end ? end->lanes[lane].queued_bytes : 0;
}

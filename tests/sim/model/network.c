#include "base/memory.h"
#include "sim/model/lan.h"

#define DEFAULT_DELAY_NS (25 * MICROSECOND)
#define TRAFFIC_MEMORY_NS (30 * MILLISECOND)
#define DRIFT_MAX 50e-6

enum { DEFAULT_MTU = 1500, DEFAULT_RECEIVE_BUFFER_BYTES = 8 * 1024 * 1024 };

struct blockage {
	UT_hash_handle hh;
	const struct port *pair[2];
};

struct network *network_new(struct world *world, uint64_t shared_buffer_bytes)
{
	struct network *network = NEW(struct network);
	*network = (struct network){.world = world, .shared_buffer_bytes = shared_buffer_bytes};
	TAILQ_INIT(&network->travelling);
	return network;
}

static void free_parcels(struct parcels *parcels)
{
	struct parcel *parcel, *next;
	TAILQ_FOREACH_SAFE (parcel, parcels, link, next)
		parcel_free(parcel);
}

static void requeue_waiting(struct port *port)
{
	TAILQ_CONCAT(&port->network->travelling, &port->waiting, link);
	port->waiting_bytes = 0;
}

void network_free(struct network *network)
{
	cables_free(network);
	for (struct port *port = network->ports; port; port = port->hh.next) {
		requeue_waiting(port);
		switch_leave_all(port);
		world_cancel(network->world, &port->resuming);
		world_cancel(network->world, &port->draining);
	}
	free_parcels(&network->travelling);
	FREE_HASH_TABLE(network->ports);
	FREE_HASH_TABLE(network->blockages);
	free(network);
}

static uint64_t key_of(struct endpoint endpoint)
{
	return (uint64_t)endpoint.address << 16 | endpoint.port;
}

struct port *network_port_at(const struct network *network, struct endpoint endpoint)
{
	uint64_t key = key_of(endpoint);
	struct port *port;
	HASH_FIND(hh, network->ports, &key, sizeof key, port);
	return port;
}

/* No two hosts agree on the time, or on how fast it passes. */
uint64_t port_clock_ns(const struct port *port, uint64_t at_ns)
{
	return port->clock_offset_ns + at_ns + (int64_t)(port->clock_drift * (double)at_ns);
}

uint64_t port_delay_ns(const struct port *port)
{
	return port->shape.delay_ns ?: DEFAULT_DELAY_NS;
}

static struct net_facts facts(struct net *net)
{
	const struct port *port = port_of(net);
	uint64_t now_ns = port->network->world->now_ns;
	bool shaped = port->shape.bits_per_s;
	return (struct net_facts){
		.mtu = port->shape.mtu ?: DEFAULT_MTU,
		.receive_buffer_bytes =
			port->shape.receive_buffer_bytes ?: DEFAULT_RECEIVE_BUFFER_BYTES,
		.clock_ns = port_clock_ns(port, now_ns),
		.departure = port->departure,
		.other_in_bytes_per_s =
			shaped ? (uint64_t)fading_rate_at(&port->other_in, now_ns) : 0,
		.other_out_bytes_per_s =
			shaped ? (uint64_t)fading_rate_at(&port->other_out, now_ns) : 0,
	};
}

static void entropy(struct net *net, void *bytes, size_t length)
{
	random_fill(&port_of(net)->network->world->random, bytes, length);
}

struct port *network_add_port(struct network *network, struct endpoint endpoint,
			      struct port_shape shape)
{
	struct random *random = &network->world->random;
	struct port *port = NEW(struct port);
	*port = (struct port){
		.key = key_of(endpoint),
		.network = network,
		.endpoint = endpoint,
		.shape = shape,
		.net = {switch_send_burst, switch_join, switch_leave, facts, cables_send,
			cables_backlog, cables_reset, entropy},
		.clock_offset_ns = random_below(random, 10000 * SECOND),
		.other_in.memory_ns = TRAFFIC_MEMORY_NS,
		.other_out.memory_ns = TRAFFIC_MEMORY_NS,
	};
	port->clock_drift = DRIFT_MAX * (2 * random_fraction(random) - 1);
	TAILQ_INIT(&port->waiting);
	HASH_ADD(hh, network->ports, key, sizeof port->key, port);
	for (struct port *other = network->ports; other; other = other->hh.next)
		if (other->host)
			cables_start(other);
	return port;
}

struct port_shape *port_shape(struct port *port)
{
	return &port->shape;
}

struct port_statistics port_statistics(const struct port *port)
{
	return port->statistics;
}

struct net *port_net(struct port *port)
{
	return &port->net;
}

void port_start(struct port *port, const struct settings *settings, struct network_host *host)
{
	port->settings = settings;
	port->id = settings->self;
	port->host = host;
	cables_start(port);
}

void port_stop(struct port *port, bool silently)
{
	port->host = NULL;
	port->settings = NULL;
	port->incarnation++;
	port->dozing = false;
	switch_leave_all(port);
	cables_stop(port, silently);
	port_pause(port, false);
}

struct parcel *parcel_new(struct port *from, struct port *to,
			  void (*deliver)(struct parcel *parcel))
{
	struct parcel *parcel = NEW(struct parcel);
	parcel->from = from;
	parcel->to = to;
	parcel->incarnation = to->incarnation;
	parcel->deliver = deliver;
	TAILQ_INSERT_TAIL(&to->network->travelling, parcel, link);
	return parcel;
}

void parcel_free(struct parcel *parcel)
{
	struct network *network = parcel->to->network;
	world_cancel(network->world, &parcel->happening);
	TAILQ_REMOVE(&network->travelling, parcel, link);
	message_release(&parcel->message);
	free(parcel);
}

static void hand_over(struct parcel *parcel)
{
	if (parcel->to->host && parcel->incarnation == parcel->to->incarnation)
		parcel->deliver(parcel);
	parcel_free(parcel);
}

static void poll_host(struct port *port)
{
	if (port->host)
		port->host->poll(port->host);
}

static void hand_over_waiting(struct port *port)
{
	struct parcel *parcel;
	while (!port->paused && (parcel = TAILQ_FIRST(&port->waiting))) {
		TAILQ_REMOVE(&port->waiting, parcel, link);
		TAILQ_INSERT_TAIL(&port->network->travelling, parcel, link);
		port->waiting_bytes -= parcel->datagram_bytes ? parcel->message.payload.length : 0;
		hand_over(parcel);
	}
}

void port_collect(struct port *port)
{
	if (port->dozing)
		hand_over_waiting(port);
}

uint64_t port_doze(struct port *port, uint64_t doze_ns)
{
	port->dozing = doze_ns > 0;
	return port->dozing ? port->network->world->now_ns + doze_ns : NEVER;
}

static void arrive(struct happening *happening)
{
	struct parcel *parcel = CONTAINER_OF(happening, struct parcel, happening);
	struct port *port = parcel->to;
	parcel->arrived_ns = port->network->world->now_ns;
	if (!port->paused &&
	    (port->dozing ? !parcel->datagram_bytes : TAILQ_EMPTY(&port->waiting))) {
		hand_over(parcel);
		poll_host(port);
		return;
	}
	if (parcel->datagram_bytes) {
		size_t bytes = parcel->message.payload.length;
		if (port->waiting_bytes + bytes > facts(&port->net).receive_buffer_bytes) {
			port->statistics.datagrams_overflowed +=
				howmany(bytes, parcel->datagram_bytes);
			parcel_free(parcel);
			return;
		}
		port->waiting_bytes += bytes;
	}
	TAILQ_REMOVE(&port->network->travelling, parcel, link);
	TAILQ_INSERT_TAIL(&port->waiting, parcel, link);
}

void parcel_arrive_at(struct parcel *parcel, uint64_t at_ns)
{
	world_schedule(parcel->to->network->world, &parcel->happening, at_ns, arrive);
}

static void resume(struct happening *happening)
{
	struct port *port = CONTAINER_OF(happening, struct port, resuming);
	hand_over_waiting(port);
	if (!port->paused)
		poll_host(port);
}

void port_pause(struct port *port, bool paused)
{
	port->paused = paused;
	if (!paused)
		world_schedule(port->network->world, &port->resuming, 0, resume);
}

void port_inject(struct port *port, struct slice burst, size_t datagram_bytes)
{
	uint64_t now_ns = port->network->world->now_ns;
	rmp_datagrams(port->host->wake(port->host), burst, datagram_bytes,
		      port_clock_ns(port, now_ns), now_ns);
	poll_host(port);
}

static struct blockage *find_blockage(const struct port *from, const struct port *to)
{
	struct blockage key = {.pair = {from, to}}, *blockage;
	HASH_FIND(hh, from->network->blockages, key.pair, sizeof key.pair, blockage);
	return blockage;
}

bool network_is_blocked(const struct port *from, const struct port *to)
{
	return find_blockage(from, to);
}

void network_block(struct port *from, struct port *to, bool blocked)
{
	struct network *network = from->network;
	struct blockage *blockage = find_blockage(from, to);
	if (blocked && !blockage) {
		blockage = NEW(struct blockage);
		*blockage = (struct blockage){.pair = {from, to}};
		HASH_ADD(hh, network->blockages, pair, sizeof blockage->pair, blockage);
	} else if (!blocked && blockage) {
		HASH_DEL(network->blockages, blockage);
		free(blockage);
		cables_resume(network);
	}
}

void network_heal(struct network *network)
{
	FREE_HASH_TABLE(network->blockages);
	cables_resume(network);
}

void network_set_tap(struct network *network, network_tap *tap, void *context)
{
	network->tap = tap;
	network->tap_context = context;
}

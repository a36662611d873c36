/* The switch: queues, groups, and what befalls datagrams. A burst crosses it as one event. */
#include <errno.h>
#include <netinet/in.h>

#include "base/memory.h"
#include "sim/model/lan.h"

#define STRAGGLE_NS (300 * MICROSECOND)

struct multicast_group {
	UT_hash_handle hh;
	uint32_t address;
	size_t count;
	struct port **members; /* a port is listed once for each of its joins */
};

static uint64_t crossing_ns(const struct port *port, size_t wire_bytes)
{
	return port->shape.bits_per_s ? wire_bytes * 8 * SECOND / port->shape.bits_per_s : 0;
}

void switch_transmit(struct port *from, size_t wire_bytes, uint64_t *first_ns, uint64_t *last_ns)
{
	uint64_t start_ns = MAX(from->network->world->now_ns, from->uplink_free_ns);
	from->uplink_free_ns = start_ns + crossing_ns(from, wire_bytes);
	from->statistics.sent_bytes += wire_bytes;
	*first_ns = start_ns + port_delay_ns(from);
	*last_ns = from->uplink_free_ns + port_delay_ns(from);
}

uint64_t switch_forward(struct parcel *parcel)
{
	struct port *to = parcel->to;
	to->downlink_free_ns = MAX(to->downlink_free_ns, to->network->world->now_ns) +
			       crossing_ns(to, parcel->wire_bytes);
	to->inflow_until_ns = MAX(to->inflow_until_ns, parcel->whole_ns);
	to->statistics.received_bytes += parcel->wire_bytes;
	return MAX(to->downlink_free_ns, parcel->whole_ns) + port_delay_ns(to);
}

/* What the port will still hold at `at_ns`; negative if it will have had time to spare. */
static double queued_bytes(const struct port *port, uint64_t at_ns)
{
	uint64_t free_ns = MAX(port->downlink_free_ns, port->network->world->now_ns);
	return (double)(int64_t)(free_ns - at_ns) * (double)port->shape.bits_per_s / 8 / SECOND;
}

static double room_bytes(const struct parcel *parcel)
{
	const struct port *to = parcel->to;
	const struct network *network = to->network;
	double limit = to->shape.buffer_bytes ? (double)to->shape.buffer_bytes : INFINITY;
	if (network->shared_buffer_bytes) {
		double shared = (double)network->shared_buffer_bytes;
		for (const struct port *port = network->ports; port; port = port->hh.next)
			if (port != to && port->downlink_free_ns > port->inflow_until_ns)
				shared -= fmax(0, queued_bytes(port, MAX(port->inflow_until_ns,
									 network->world->now_ns)));
		limit = fmin(limit, fmax(shared, 0));
	}
	return to->shape.bits_per_s ? limit - queued_bytes(to, parcel->whole_ns) : INFINITY;
}

static size_t datagram_count(const struct parcel *parcel)
{
	return howmany(parcel->message.payload.length, parcel->datagram_bytes);
}

static void deliver_burst(struct parcel *parcel)
{
	struct port *to = parcel->to;
	struct slice burst = parcel->message.payload;
	to->statistics.datagrams_received += datagram_count(parcel);
	rmp_datagrams(to->host->wake(to->host), slice_view(burst.data, burst.length),
		      parcel->datagram_bytes, port_clock_ns(to, parcel->arrived_ns),
		      to->network->world->now_ns);
}

static struct parcel *burst_parcel(struct port *from, struct port *to, struct slice burst,
				   size_t datagram_bytes)
{
	struct parcel *parcel = parcel_new(from, to, deliver_burst);
	parcel->message.payload = slice_hold(burst);
	parcel->datagram_bytes = datagram_bytes;
	parcel->wire_bytes = burst.length + datagram_count(parcel) * PACKET_HEADERS_BYTES;
	return parcel;
}

/* Takes out the datagrams that are too long, lost, or late. */
static void sift(struct parcel *parcel, uint64_t arrival_ns)
{
	const struct port_shape *shape = &parcel->to->shape;
	struct random *random = &parcel->to->network->world->random;
	size_t mtu =
		MIN(parcel->to->net.facts(&parcel->to->net).mtu, shape->switch_mtu ?: SIZE_MAX);
	mtu = MIN(mtu, parcel->from->shape.switch_mtu ?: SIZE_MAX);
	size_t longest = mtu - (PACKET_HEADERS_BYTES - 14), size = parcel->datagram_bytes;
	if (shape->loss <= 0 && shape->reordering <= 0 && size <= longest)
		return;
	struct slice burst = parcel->message.payload, kept = slice_new(burst.length);
	kept.length = 0;
	for (size_t at = 0; at < burst.length; at += size) {
		struct slice datagram = slice_part(burst, at, MIN(size, burst.length - at));
		if (datagram.length > longest || random_fraction(random) < shape->loss)
			continue;
		if (random_fraction(random) < shape->reordering) {
			parcel_arrive_at(burst_parcel(parcel->from, parcel->to, datagram, size),
					 arrival_ns + random_below(random, STRAGGLE_NS));
			continue;
		}
		memcpy(kept.data + kept.length, datagram.data, datagram.length);
		kept.length += datagram.length;
	}
	slice_release(&parcel->message.payload);
	parcel->message.payload = kept;
}

static void reach_switch(struct happening *happening)
{
	struct parcel *parcel = CONTAINER_OF(happening, struct parcel, happening);
	double room = room_bytes(parcel);
	if ((double)parcel->wire_bytes > room) {
		size_t each = parcel->datagram_bytes + PACKET_HEADERS_BYTES;
		size_t fitting = (size_t)fmax(room, 0) / each;
		parcel->to->statistics.datagrams_overflowed += datagram_count(parcel) - fitting;
		parcel->message.payload.length = fitting * parcel->datagram_bytes;
		parcel->wire_bytes = fitting * each;
	}
	uint64_t arrival_ns = switch_forward(parcel);
	sift(parcel, arrival_ns);
	if (parcel->message.payload.length)
		parcel_arrive_at(parcel, arrival_ns);
	else
		parcel_free(parcel);
}

static struct multicast_group *find_group(const struct network *network, uint32_t address)
{
	struct multicast_group *group;
	HASH_FIND(hh, network->groups, &address, sizeof address, group);
	return group;
}

static struct slice gather(const struct iovec *parts, size_t part_count)
{
	size_t length = 0;
	for (size_t i = 0; i < part_count; i++)
		length += parts[i].iov_len;
	struct slice burst = slice_new(length);
	for (size_t i = 0, at = 0; i < part_count; at += parts[i++].iov_len)
		memcpy(burst.data + at, parts[i].iov_base, parts[i].iov_len);
	return burst;
}

static void launch(struct port *from, struct endpoint to, struct slice burst, size_t datagram_bytes)
{
	struct network *network = from->network;
	size_t wire_bytes =
		burst.length + howmany(burst.length, datagram_bytes) * PACKET_HEADERS_BYTES;
	uint64_t first_ns, last_ns;
	switch_transmit(from, wire_bytes, &first_ns, &last_ns);
	bool multicast = IN_MULTICAST(to.address);
	if (multicast)
		from->departure =
			(struct departure){port_clock_ns(from, from->uplink_free_ns),
					   first_ns - port_delay_ns(from) - network->world->now_ns,
					   from->departure.wire_bytes + wire_bytes};

	struct port *single = multicast ? NULL : network_port_at(network, to);
	const struct multicast_group *group = multicast ? find_group(network, to.address) : NULL;
	for (size_t i = 0; i < (group ? group->count : single != NULL); i++) {
		struct port *port = group ? group->members[i] : single;
		if (!port->host || network_is_blocked(from, port) ||
		    (group && port->shape.no_multicast))
			continue;
		struct parcel *parcel = burst_parcel(from, port, burst, datagram_bytes);
		parcel->whole_ns = last_ns;
		world_schedule(network->world, &parcel->happening, first_ns, reach_switch);
	}
}

int switch_send_burst(struct net *net, struct endpoint to, const struct iovec *parts,
		      size_t part_count, size_t datagram_bytes)
{
	struct port *from = port_of(net);
	struct network *network = from->network;
	if (datagram_bytes + PACKET_HEADERS_BYTES - 14 > net->facts(net).mtu)
		return -EMSGSIZE;
	struct slice burst = gather(parts, part_count);
	EXPECT(network->world,
	       burst.length <= 65507 &&
		       howmany(burst.length, datagram_bytes) <= BURST_DATAGRAMS_MAX,
	       "a burst of %zu bytes in datagrams of %zu", burst.length, datagram_bytes);
	struct random *random = &network->world->random;
	if (from->shape.corruption > 0 && random_fraction(random) < from->shape.corruption) {
		size_t at = random_below(random, burst.length);
		burst.data[at] ^= 1 << random_below(random, 8);
	}
	if (!network->tap || network->tap(network->tap_context, from, to, burst, datagram_bytes))
		launch(from, to, burst, datagram_bytes);
	slice_release(&burst);
	return 0;
}

int switch_join(struct net *net, uint32_t address)
{
	struct port *port = port_of(net);
	struct multicast_group *group = find_group(port->network, address);
	if (!group) {
		group = NEW(struct multicast_group);
		group->address = address;
		HASH_ADD(hh, port->network->groups, address, sizeof address, group);
	}
	group->members = must_resize(group->members, group->count + 1, sizeof(struct port *));
	group->members[group->count++] = port;
	port->statistics.groups++;
	return 0;
}

void switch_leave(struct net *net, uint32_t address)
{
	struct port *port = port_of(net);
	struct multicast_group *group = find_group(port->network, address);
	for (size_t i = 0; group && i < group->count; i++) {
		if (group->members[i] != port)
			continue;
		group->members[i] = group->members[--group->count];
		port->statistics.groups--;
		break;
	}
	if (group && !group->count) {
		HASH_DEL(port->network->groups, group);
		free(group->members);
		free(group);
	}
}

void switch_leave_all(struct port *port)
{
	struct multicast_group *group, *next;
	HASH_ITER (hh, port->network->groups, group, next)
		switch_leave(&port->net, group->address);
}

size_t network_group_count(const struct network *network)
{
	return HASH_COUNT(network->groups);
}

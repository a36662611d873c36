/* What network.c (ports), switch.c (queues and datagrams) and cables.c (TCP links) share. */
#pragma once

#include <bsd/sys/queue.h>
#include <uthash.h>

#include "rmp/meter.h"
#include "sim/model/network.h"

enum { PACKET_HEADERS_BYTES = 42 };

/* Something on its way to a port. It is lost if the daemon there is not the one it was meant for.
 */
struct parcel {
	struct happening happening;
	TAILQ_ENTRY(parcel) link;
	struct port *from, *to;
	uint64_t incarnation;
	uint64_t whole_ns; /* when its last bit reaches the switch */
	uint64_t arrived_ns;
	size_t wire_bytes;
	void (*deliver)(struct parcel *parcel);

	struct message message; /* for a burst, the payload alone */
	size_t datagram_bytes;  /* 0 unless it is a burst */

	struct connection *connection;
	uint64_t epoch;
	enum lane lane;
	bool ends_message;
};

TAILQ_HEAD(parcels, parcel);

struct port {
	UT_hash_handle hh;
	uint64_t key;
	struct network *network;
	struct endpoint endpoint;
	struct port_shape shape;
	struct port_statistics statistics;
	struct net net;
	uint64_t clock_offset_ns;
	double clock_drift;

	const struct settings *settings;
	struct network_host *host; /* NULL while no daemon runs */
	node_id id;
	uint64_t incarnation;
	bool paused, dozing;
	struct parcels waiting;
	size_t waiting_bytes;
	struct happening resuming, draining;

	uint64_t uplink_free_ns;
	struct departure departure;
	uint64_t downlink_free_ns, inflow_until_ns;
	struct fading_rate other_in, other_out;
	struct link_end *ends;
};

struct network {
	struct world *world;
	uint64_t shared_buffer_bytes;
	struct port *ports;
	struct multicast_group *groups;
	struct blockage *blockages;
	LIST_HEAD(, connection) connections;
	struct parcels travelling;
	network_tap *tap;
	void *tap_context;
};

static inline struct port *port_of(struct net *net)
{
	return CONTAINER_OF(net, struct port, net);
}

/* network.c */
struct port *network_port_at(const struct network *network, struct endpoint endpoint);
bool network_is_blocked(const struct port *from, const struct port *to);
uint64_t port_clock_ns(const struct port *port, uint64_t at_ns);
uint64_t port_delay_ns(const struct port *port);
struct parcel *parcel_new(struct port *from, struct port *to,
			  void (*deliver)(struct parcel *parcel));
void parcel_free(struct parcel *parcel);
void parcel_arrive_at(struct parcel *parcel, uint64_t at_ns);

/* switch.c */
/* Puts `wire_bytes` on the sender's cable. Gives when its first and last bit reach the switch. */
void switch_transmit(struct port *from, size_t wire_bytes, uint64_t *first_ns, uint64_t *last_ns);
/* Queues the parcel at its port, and returns when it reaches the host. */
uint64_t switch_forward(struct parcel *parcel);
int switch_send_burst(struct net *net, struct endpoint to, const struct iovec *parts,
		      size_t part_count, size_t datagram_bytes);
int switch_join(struct net *net, uint32_t address);
void switch_leave(struct net *net, uint32_t address);
void switch_leave_all(struct port *port);

/* cables.c */
void cables_start(struct port *port);
void cables_stop(struct port *port, bool silently);
void cables_resume(struct network *network);
void cables_free(struct network *network);
void cables_send(struct net *net, node_id peer, enum lane lane, struct message message);
size_t cables_backlog(struct net *net, node_id peer, enum lane lane);
void cables_reset(struct net *net, node_id peer, const char *why);

/*
 * A LAN: hosts on the ports of one snooping switch. It gives each host a struct net, and feeds
 * what arrives to the host's rmp. Links are dialled, broken and redialled as the daemon's are.
 */
#pragma once

#include "rmp/rmp.h"
#include "sim/model/world.h"

struct network;
struct port;

/* A port and its cable. Zeroed, it is perfect: no limit, no loss, 25 us, and an MTU of 1500. */
struct port_shape {
	uint64_t bits_per_s;           /* each way */
	uint64_t buffer_bytes;         /* the switch's queue towards the host */
	uint64_t delay_ns;             /* of the cable, one way: a quarter of a round trip */
	uint32_t mtu;                  /* the host's setting */
	uint32_t switch_mtu;           /* if less than `mtu`, longer datagrams vanish */
	uint32_t receive_buffer_bytes; /* fills while the host is paused */
	double loss, reordering;       /* the share of datagrams on their way to the host */
	double corruption;             /* the share of bursts from the host with a flipped bit */
	bool no_multicast;             /* none reaches the host */
};

struct port_statistics {
	uint64_t sent_bytes, received_bytes; /* on the wire, headers included */
	uint64_t link_sent_bytes;            /* the part of `sent_bytes` that is TCP */
	uint64_t datagrams_received, datagrams_overflowed;
	size_t groups;
};

/* Lives inside its owner. */
struct network_host {
	/* Input is about to be given: bring the clock up to date, and say who takes it. */
	struct rmp *(*wake)(struct network_host *host);
	/* Input was given, or a lane has drained: poll, now or at this same instant. */
	void (*poll)(struct network_host *host);
};

/* With `shared_buffer_bytes`, all the ports' queues together hold no more than that. */
struct network *network_new(struct world *world, uint64_t shared_buffer_bytes);
void network_free(struct network *network);
size_t network_group_count(const struct network *network);

/* A port outlasts the daemons that run on it, and is freed with the network. */
struct port *network_add_port(struct network *network, struct endpoint endpoint,
			      struct port_shape shape);
struct port_shape *port_shape(struct port *port); /* may be changed at any time */
struct port_statistics port_statistics(const struct port *port);
struct net *port_net(struct port *port);

/*
 * Starts the host's links and input. A link comes up between two started ports of one cluster
 * that list each other. Call it again with new settings; they are borrowed until then.
 */
void port_start(struct port *port, const struct settings *settings, struct network_host *host);
/*
 * The daemon is gone, with its groups and all that it had queued. After an exit or a kill the
 * peers' links are reset; after a power cut (`silently`) they hear nothing until it starts again.
 */
void port_stop(struct port *port, bool silently);
/* As under SIGSTOP: input waits, as far as the buffers go. */
void port_pause(struct port *port, bool paused);
/* As the daemon does before and after a poll. port_doze() returns when to poll at the latest. */
void port_collect(struct port *port);
uint64_t port_doze(struct port *port, uint64_t doze_ns);

/* Nothing passes from `from` to `to`. TCP between them stalls both ways, and resumes if healed. */
void network_block(struct port *from, struct port *to, bool blocked);
void network_heal(struct network *network); /* unblocks every pair */

/* Shows each burst as it is sent, until called with NULL. */
typedef bool network_tap(void *context, struct port *from, struct endpoint to, struct slice burst,
			 size_t datagram_bytes); /* false: the burst is lost */
void network_set_tap(struct network *network, network_tap *tap, void *context);
/* Hands a burst to the host at once, as if it had just arrived. */
void port_inject(struct port *port, struct slice burst, size_t datagram_bytes);

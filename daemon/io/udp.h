/* The node's UDP sockets: the datagram half of host/net.h. */
#pragma once

#include "base/counter.h"
#include "base/error.h"
#include "host/log.h"
#include "host/net.h"

enum { UDP_RECEIVE_BUFFER_BYTES = 8 * 1024 * 1024 }; /* what the daemon asks the kernel for */

struct event_base;
struct udp;

/* Called from the event loop, a bounded number of times per turn; see rmp_datagrams(). */
typedef void udp_receiver(void *context, struct slice burst, size_t datagram_bytes,
			  uint64_t arrived_ns);

struct udp_options {
	struct endpoint self;
	uint16_t multicast_port;
	uint32_t receive_buffer_bytes;
	udp_receiver *receive;
	void *context;
};

struct udp *udp_open(struct event_base *base, const struct udp_options *options, struct log *log,
		     struct error *error); /* NULL on failure */
void udp_close(struct udp *udp);

/* As in struct net. */
int udp_send_burst(struct udp *udp, struct endpoint to, const struct iovec *parts,
		   size_t part_count, size_t datagram_bytes);
int udp_join(struct udp *udp, uint32_t address);
void udp_leave(struct udp *udp, uint32_t address);
struct net_facts udp_facts(const struct udp *udp);

struct counter_list udp_counters(const struct udp *udp);

/* While it dozes, datagrams wake nobody, and are received only by udp_collect(). */
void udp_doze(struct udp *udp, bool dozing);
void udp_collect(struct udp *udp);

/*
 * The network, as the core sees it. No call blocks or calls back into the core.
 *
 * The host keeps a link to each configured peer: one authenticated, ordered connection per lane.
 * It dials and redials by itself; a link is up when both lanes are, and they go down together.
 */
#pragma once

#include <sys/uio.h>

#include "base/block.h"
#include "base/slice.h"
#include "settings.h"

enum lane { LANE_CONTROL, LANE_BULK, LANE_COUNT };

enum {
	LINK_SECRET_BYTES = 32,
	LINK_HEAD_MAX = 256 * 1024,
	LINK_PAYLOAD_MAX = 1024 * 1024,
	BURST_DATAGRAMS_MAX = 64,
};

/* The latest multicast burst that is known to have left the host. */
struct departure {
	uint64_t at_ns, wait_ns; /* when it left, and how long it had queued */
	uint64_t wire_bytes;     /* all that was multicast up to its end */
};

struct net_facts {
	uint32_t mtu;                  /* of the interface that holds the node's address */
	uint32_t receive_buffer_bytes; /* what the kernel really granted */
	uint64_t clock_ns; /* this instant, on the clock that stamps arriving datagrams */
	struct departure departure;
	/* What else crosses the interface, such as TCP. */
	uint64_t other_in_bytes_per_s, other_out_bytes_per_s;
};

struct net {
	/*
	 * Sends `parts` as datagrams of `datagram_bytes` each; the last may be shorter. At most
	 * BURST_DATAGRAMS_MAX and 65,507 bytes. Returns 0 or a negative errno.
	 */
	int (*send_burst)(struct net *net, struct endpoint to, const struct iovec *parts,
			  size_t part_count, size_t datagram_bytes);
	/* Counted: a group is left with its last user. Returns 0 or a negative errno. */
	int (*join)(struct net *net, uint32_t group);
	void (*leave)(struct net *net, uint32_t group);
	struct net_facts (*facts)(struct net *net);

	/* Queues a message; on a link that is down it is dropped. */
	void (*link_send)(struct net *net, node_id peer, enum lane lane, struct message message);
	/* Bytes queued on the lane. The host polls the core when they drain. */
	size_t (*link_backlog)(struct net *net, node_id peer, enum lane lane);
	/* Closes the link and dials again. The core hears of it through rmp_link_down(). */
	void (*link_reset)(struct net *net, node_id peer, const char *why);

	/* Unpredictable bytes, fit for keys. */
	void (*entropy)(struct net *net, void *bytes, size_t length);
};

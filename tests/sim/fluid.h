/*
 * Schedulers on an ideal network, cheap enough for terabytes. Each node runs daemon/share as it
 * ships. Bytes flow as a fluid: links are divided max-min fairly by the streams' claims, which is
 * what Delta-CC aims at, and notices take one step to arrive.
 */
#pragma once

#include <bsd/sys/queue.h>

#include "cluster/members.h"
#include "replicate/rpc.h"
#include "share/share.h"

enum { FLUID_NODES_MAX = 256 };
#define FLUID_STEP_NS (5 * MILLISECOND)
#define GIGABIT_BYTES_PER_S 120e6

struct transfer {
	TAILQ_ENTRY(transfer) link;
	struct share_flow *flow; /* NULL once it has ended */
	struct rmp_stream *stream;
	uint64_t bytes, sent_bytes, ended_ns;
	struct node_set nodes;
	struct error error;
};

struct fluid_node {
	struct fluid *fluid;
	struct core core;
	struct settings settings;
	struct member *member; /* as every node sees it */
	double bytes_per_s;    /* each way */
	double free_in, free_out, weight_in, weight_out;
	rpc_handler *handlers[PEER_REQUEST_LIMIT];
};

struct members {
	struct member all[FLUID_NODES_MAX];
	size_t count;
};

struct fluid {
	struct fluid_node nodes[FLUID_NODES_MAX]; /* a node's ID is its index plus one */
	struct members members;
	uint64_t now_ns, notices;
	bool first_come_first_served; /* the oldest transfer takes what it can, whatever the claims
				       */
	TAILQ_HEAD(, transfer) transfers;
	LIST_HEAD(, rmp_stream) streams;
	STAILQ_HEAD(, notice) mail;
};

struct fluid *fluid_new(uint64_t seed, size_t count, size_t per_rack);
void fluid_free(struct fluid *fluid);
void fluid_set_pools(struct fluid *fluid, struct pool_settings *pools, size_t count); /* borrowed */
void fluid_run(struct fluid *fluid, uint64_t duration_ns);

static inline struct fluid_node *fluid_node(struct fluid *fluid, node_id id)
{
	return &fluid->nodes[id - 1];
}

/* Writes `terms.expected_bytes`, to `transfer->nodes` if it names any. False if it is refused. */
bool fluid_write(struct transfer *transfer, struct fluid_node *from, const char *pool,
		 struct share_terms terms);
void fluid_abort(struct transfer *transfer);
/* Sends up to that much of whichever transfer is next on the stream, and returns it; or NULL. */
struct transfer *fluid_send(struct rmp_stream *stream, uint64_t bytes);

/* What the files of the scheduler have in common. */
#pragma once

#include <bsd/sys/queue.h>

#include "share/market.h"
#include "share/share.h"

TAILQ_HEAD(flow_list, share_flow);

struct share_flow {
	struct core *core;
	void *owner;
	struct seller *sellers[REPLICA_NODES_MAX];
	size_t seller_count;
	uint64_t expected_bytes, grown_bytes, sent_bytes;
	uint64_t pending_bytes; /* as counted on each of its sellers */

	struct share_queue *queue; /* NULL while it has nothing to send */
	struct flow_list *list;
	TAILQ_ENTRY(share_flow) link;
	uint64_t turn_bytes; /* sent in its present turn */
};

struct share {
	struct market market;
};

/* Brings the sellers' backlogs up to date with the flow. */
void flow_recount(struct share_flow *flow);

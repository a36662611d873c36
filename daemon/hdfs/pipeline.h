/*
 * A write. The client takes this node for the head of a chain; in fact replicad sends each byte to
 * all of the chain's nodes at once, and the acknowledgement speaks for each of them.
 */
#pragma once

#include "hdfs/ops.h"
#include "hdfs/reports.h"

/* A packet that is not acknowledged yet. */
struct receipt {
	STAILQ_ENTRY(receipt) entry;
	struct session *session;
	int64_t number;
	bool last;
};

/* The new bytes of packets that came together, joined where they lie in the input: one append. */
struct run {
	struct session *session;
	struct slice data;
	size_t input_bytes; /* taken since the last run: what this one may keep from being freed */
};

struct pipeline {
	const Pb__WriteOp *op;
	struct node_list nodes; /* this node first */
	bool from_client;       /* else from a stock DataNode, which expects no acknowledgements */
	struct replica_writer *writer;
	uint64_t length;
	bool streaming, paused, got_last;

	STAILQ_HEAD(, receipt) receipts;
	struct receipt *newest;
	size_t receipt_count, lent_bytes;
	struct run next; /* it has bytes only within pipeline_take_packets() */
	unsigned barriers;

	struct report_wait report; /* while it has a `wake` */
	bool sealed;
};

static inline bool is_transfer(const Pb__WriteOp *op)
{
	return op->stage == PB__WRITE_OP__STAGE__TRANSFER_OPEN ||
	       op->stage == PB__WRITE_OP__STAGE__TRANSFER_CLOSED;
}

typedef replica_call barrier_call(struct replica_writer *writer, replica_done *done, void *context);

/* The session's state is a pipeline. */
void pipeline_take_packets(struct session *session);
void pipeline_resume(struct session *session);
void pipeline_stop_waiting(struct pipeline *pipeline); /* for the NameNode to hear of the block */
void pipeline_release(void *state);

/* All nodes but the one at `culprit` get SUCCESS. */
void pipeline_put_ack(struct session *session, int64_t number, size_t culprit, Pb__Status status);
/* The client goes on without the node at `culprit`, under a new stamp. */
void pipeline_break(struct session *session, size_t culprit, Pb__Status status, const char *cause);
/* True if the call failed on any node, which breaks the pipeline. */
bool pipeline_broke(struct session *session, const struct replica_result *result);

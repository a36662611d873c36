/*
 * What one NameNode is told about this node's copies: each change as it happens, and the full list
 * after registering, after events were missed, and at intervals. One report is under way at a
 * time, because a NameNode may serve calls in any order.
 */
#pragma once

#include "hdfs/namenode.h"

struct reports *reports_new(struct namenode *namenode);
void reports_free(struct reports *reports);

void reports_note(struct reports *reports, Pb__Change__Kind kind, const struct replica_entry *copy,
		  const char *replaced_uuid);

/* Someone who waits for the active NameNode to hear that a block is sealed here. */
struct report_wait {
	LIST_ENTRY(report_wait) entry; /* in the gateway's list */
	uint64_t block_id;
	struct event *wake; /* gets EV_READ then */
};

void reports_want_full(struct reports *reports);
/* The same, when the changes that are queued may no longer be the latest. */
void reports_start_over(struct reports *reports);

/* A full report needs a lease, which a heartbeat asks for: that spreads the NameNode's load. */
bool reports_need_lease(const struct reports *reports);
void reports_after_heartbeat(struct reports *reports, uint64_t lease);
void reports_cut_off(struct reports *reports); /* the connection, and any answer, is lost */

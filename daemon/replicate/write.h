/*
 * A write, on the node whose client makes it. Events never come from within these calls, and a
 * handler may call any of them.
 */
#pragma once

#include "base/span.h"
#include "core.h"
#include "replicate/outcome.h"
#include "share/share.h"

#define REOPEN_AT_END UINT64_MAX /* the longest copy of the newest generation */

struct write;

struct write_request {
	struct block_key key; /* of a managed block, only the pool */
	bool managed;
	uint64_t generation;
	struct node_set nodes; /* empty: the daemon chooses */
	struct attributes attributes;
	bool reopen; /* keeps `reopen_length` bytes, and the attributes unless new ones are given */
	uint64_t reopen_length;
	uint64_t patience_ns; /* how much longer than usual to wait for a silent replica */
	struct share_terms terms;
};

enum write_barrier { WRITE_FLUSH, WRITE_SYNC, WRITE_COMMIT, WRITE_ABORT };

struct write_events {
	/* The ID is minted and the nodes are chosen; `length` is where appends start. */
	void (*opened)(void *context, const struct outcome *outcome);
	/* That many appended bytes have left the write's queue. Callers bound the queue with it. */
	void (*drained)(void *context, size_t bytes);
	/* Once for each barrier, in order. A commit or an abort is the last event. */
	void (*reached)(void *context, enum write_barrier barrier, const struct outcome *outcome);
	/* The last event, in place of all that are outstanding. */
	void (*failed)(void *context, const struct outcome *outcome);
};

struct write *write_open(struct core *core, const struct write_request *request,
			 const struct write_events *events, void *context);
/* Verifies `span`, which must follow the last. These two need not wait for `opened`. */
void write_append(struct write *write, const struct span *span);
void write_barrier(struct write *write, enum write_barrier kind);
/* Needed once for every write. Before its last event, this is a writer that vanishes. */
void write_release(struct write *write);

/* For the scheduler, whose flows are owned by writes: one that it held back may go on, or fails. */
void write_resume(struct write *write);
void write_refuse(struct write *write, const struct error *error);

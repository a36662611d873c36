/* What the files of the replication module share. */
#pragma once

#include <bsd/sys/queue.h>

#include "base/counter.h"
#include "replicate/timer.h"

#define REPLICATE_COUNTERS(X) \
	X(writes_committed, "Writes of this node's clients that were committed") \
	X(writes_degraded, "Commits that lacked one or more replicas") \
	X(writes_failed, "Writes of this node's clients that failed") \
	X(written_bytes, "Bytes that this node's clients appended") \
	X(replicas_left_behind, "Times a silent or stalled node was left out of a stream") \
	X(copies_stored, "Copies that were sealed on this node") \
	X(copies_refused, "Copies that this node could not store") \
	X(copies_pulled, "Copies that this node fetched from its peers") \
	X(pulled_bytes, "Bytes that this node fetched to make copies") \
	X(read_bytes, "Bytes that this node read, for its clients or to make copies") \
	X(read_failovers, "Ranges that were read again from another copy") \
	X(malformed_messages, "Messages from peers that could not be decoded")

struct replicate {
	struct core *core;
	struct {
		REPLICATE_COUNTERS(COUNTER_FIELD)
	} counters;
	bool stopping;

	/* write.c */
	struct write *writes; /* by number */
	uint64_t last_write, id_series, orphan_bytes;
	uint32_t minted;

	/* channel.c */
	TAILQ_HEAD(, channel) channels;
	size_t channel_count;
	struct timer channel_timer;
	uint64_t local_credit_bytes, written_bytes;

	/* intake.c and receipt.c */
	struct intake *intakes, *intakes_by_key;
	struct receipts *receipts;
	struct timer receipt_timer;

	/* holder.c */
	bool serving;
	uint64_t reading_bytes;
	STAILQ_HEAD(, waiting_request) waiting;
	LIST_HEAD(, errand) errands;

	/* pull.c */
	LIST_HEAD(, pull) pulls;
};

#define COUNT(core, counter, amount) ((core)->replicate->counters.counter.value += (amount))

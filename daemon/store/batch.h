/* One write to a log: filled by journal.c, carried out by commit.c. */
#pragma once

#include "store/internal.h"

struct batch {
	TAILQ_ENTRY(batch) link;
	struct transfer transfer;
	uint64_t number;
	struct frame frame;
	struct slice buffer;   /* until it is written */
	size_t used_bytes;     /* by its first frame, its records and their payloads */
	size_t table_start;    /* in the summary */
	size_t appended_bytes; /* of what writers gave */
	uint64_t first_sequence;
	bool ordered; /* it waits until all before it are durable */
	bool in_flight, synced;
};

void batch_close(struct volume *volume);
void batch_add_empty(struct volume *volume);
void batch_release_buffer(struct volume *volume, struct batch *batch);

/*
 * A block being written. Its spans gather until they make a fair extent or someone waits for them.
 * The index changes as records are placed in the log, which is before they are durable; meanwhile
 * readers see the copy that the writer shows them.
 */
#pragma once

#include <uthash.h>

#include "store/internal.h"

struct gathered {
	STAILQ_ENTRY(gathered) link;
	struct span span;
};

struct barrier {
	uint64_t number, length;
	enum store_barrier kind;
};

struct store_writer {
	struct store_write write;
	struct store *store;
	struct volume *volume; /* NULL once it has no more say over the block */
	uint64_t id, previous_writer;
	store_progressed *progressed; /* NULL once closed */
	void *context;
	UT_hash_handle hh;
	LIST_ENTRY(store_writer) link;
	TAILQ_ENTRY(store_writer) ready_link;
	bool ready, failed;

	STAILQ_HEAD(, gathered) spans;
	size_t span_count;
	uint64_t received, placed;
	struct barrier wanted;
	bool has_wanted;
	uint64_t reached;
	unsigned notices, syncs; /* outstanding */

	bool visible;       /* if it ends now, its bytes stay */
	bool published;     /* the index has its copy */
	struct extents own; /* until then */
	bool masks;
	struct copy shown; /* has extents only if it is the copy that was replaced */
	struct node_set shown_replicas;
};

void writer_await_barrier(struct store_writer *writer);

/* placing.c */
void writer_drop_first_span(struct store_writer *writer);
uint64_t writer_extent_limit(const struct store_writer *writer);
uint64_t writer_next_end(const struct store_writer *writer);
void writer_place_next(struct store_writer *writer);

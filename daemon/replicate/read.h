/*
 * A ranged read: from the local store, else the hint, else whichever peers have the block,
 * failing over between equal copies. Events never come from within these calls.
 */
#pragma once

#include "base/span.h"
#include "core.h"
#include "replicate/outcome.h"

struct read;

struct read_request {
	struct block_key key;
	uint64_t least_generation;
	uint64_t offset, length; /* cut at the block's end; an offset past it is refused */
	struct node_set hint;
	bool local;    /* ask no peer */
	bool unsealed; /* an open or unsealed block will do */
	/* If set, the copy to read, which the caller has found on the nodes of `hint`. */
	const struct block_info *copy;
	uint8_t copies_left; /* if it is for healing, which bids by that */
};

struct read_events {
	/* Which copy is read, and how many bytes will come. It may be NULL. */
	void (*found)(void *context, const struct block_info *copy, uint64_t length);
	/* In order, verified, each within STORE_READ_MAX. */
	void (*data)(void *context, const struct span *span);
	/* The last event. NULL: every byte has come. */
	void (*ended)(void *context, const struct error *error);
};

struct read *read_open(struct core *core, const struct read_request *request,
		       const struct read_events *events, void *context);
/* Lets it fetch and deliver that many more bytes. It starts with none. */
void read_grant(struct read *read, uint64_t bytes);
/* Needed once for every read; at any time, also from a handler. */
void read_release(struct read *read);

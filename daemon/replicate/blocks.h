/*
 * Operations that ask several nodes one question. Each ends with one callback, never from within
 * the call, and frees itself; before that it can be cancelled.
 */
#pragma once

#include "core.h"
#include "replicate/outcome.h"

enum { LIST_PAGE_MAX = REPLICA_LIST_MAX };

struct job {
	void (*cancel)(struct job *job);
};

struct block_request {
	struct block_key key;
	uint64_t generation; /* 0: whichever there is */
	struct node_set nodes;
};

typedef void block_done(void *context, const struct outcome *outcome);

/* Every replica's state: on `nodes`, or wherever it is. `generation` is the least. */
struct job *block_stat(struct core *core, const struct block_request *request, block_done *done,
		       void *context);
struct job *block_delete(struct core *core, const struct block_request *request, block_done *done,
			 void *context);
/* Caller-owned blocks only: `nodes` fetch a copy, or remove theirs. */
struct job *block_copy(struct core *core, const struct block_request *request, block_done *done,
		       void *context);
struct job *block_drop(struct core *core, const struct block_request *request, block_done *done,
		       void *context);

struct list_request {
	struct block_key after; /* its pool is the one listed */
	bool from_start, local;
	uint32_t limit; /* 1 to LIST_PAGE_MAX */
};

struct list_entry {
	uint8_t id[REPLICA_ID_BYTES];
	uint64_t generation, length;
	enum copy_state state;
	uint8_t copies;
};

/* A page may be short, even empty, and still have more after it: go on from `next`. */
struct list_page {
	struct error error;
	const struct list_entry *entries;
	size_t count;
	bool more;
	uint8_t next[REPLICA_ID_BYTES];
	unsigned absent_nodes; /* blocks that only they hold are missing */
};

typedef void list_done(void *context, const struct list_page *page);

struct job *block_list(struct core *core, const struct list_request *request, list_done *done,
		       void *context);

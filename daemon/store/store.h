/*
 * This node's copies, fences and tombstones, on all its disks.
 *
 * A change shows in lookups at once, unless said otherwise, and its callback comes when it is
 * synced. Callbacks come only from store_poll() and from disk completions, never from within the
 * call that asked; they may call anything here. `done` may be NULL. A NULL `error` is success.
 */
#pragma once

#include <jansson.h>

#include "base/counter.h"
#include "base/error.h"
#include "base/histogram.h"
#include "base/span.h"
#include "host/log.h"
#include "settings.h"

enum { STORE_READ_MAX = 1024 * 1024, STORE_NOTE_NAME_MAX = 127, STORE_NOTE_MAX = 4096 };

struct disks; /* host/disk.h */
struct store;
struct store_writer;

typedef void store_done(void *context, const struct error *error);

struct store_events {
	/* Recovery has ended. Only store_poll(), store_free() and completions may come before. */
	void (*ready)(void *context, const struct error *error);
	void (*damaged)(void *context, const struct block_key *key);
	/* The disk's blocks are gone from lookups, and the epoch has changed. */
	void (*disk_failed)(void *context, const char *path, const struct error *error);
};

/* `seed` is unpredictable and differs at each start. */
struct store *store_new(const struct settings *settings, struct disks *disks, struct log *log,
			const struct store_events *events, void *context, uint64_t seed);
void store_reconfigure(struct store *store, const struct settings *settings);
/* Submits what was gathered since the last call; returns when to call again. */
uint64_t store_poll(struct store *store, uint64_t now_ns, uint64_t wall_s);
void store_free(struct store *store); /* calls nothing back */

/* Looking up. */

struct block_info store_lookup(const struct store *store, const struct block_key *key);

/* Returns false to stop. It may not change the store. */
typedef bool store_visitor(void *context, const struct block_key *key,
			   const struct block_info *info);

/* Copies, tombstones and fences in key order, from the first key past `after` (NULL: all). */
void store_list(const struct store *store, const struct block_key *after, store_visitor *visit,
		void *context);

/*
 * The keys whose synced state changed after `cursor` (0: ever), oldest change first, at a cost
 * that follows their number. A key may come again. Returns the cursor to go on from, which stays
 * valid across restarts and compaction while the epoch lasts.
 */
uint64_t store_changes(const struct store *store, uint64_t cursor, store_visitor *visit,
		       void *context);
/* Changes whenever something once synced may be gone: a disk lost or replaced, a record unread. */
uint64_t store_epoch(const struct store *store);

/* Writing. */

enum store_visibility {
	/* From its first flush or sync. If it ends before that, it leaves nothing. */
	STORE_VISIBLE_WHEN_FLUSHED,
	/* From the start, keeping every byte; but over an older copy, only once synced. */
	STORE_VISIBLE_AT_ONCE,
	/* For copies and mends: once sealed, or synced as a finished unsealed copy. */
	STORE_VISIBLE_WHEN_SYNCED,
};

struct store_write {
	struct block_key key;
	uint64_t generation;
	uint32_t origin;
	struct node_set replicas;
	struct attributes attributes;
	enum store_visibility visibility;
	/* Starts with this many bytes of the present copy, which are not written again. */
	uint64_t kept_length;
};

/* How far a writer has got. After an error it takes nothing more, and must still be closed. */
struct store_progress {
	uint64_t barrier; /* the latest that is reached, and so are all before it */
	struct error error;
};

enum store_barrier { STORE_FLUSH, STORE_SYNC, STORE_SEAL };

typedef void store_progressed(void *context, const struct store_progress *progress);

/*
 * Raises the fence to the generation. Refuses one that is buried, or below the fence unless it
 * mends the present copy: STORE_VISIBLE_WHEN_SYNCED, with its generation and origin. Any other
 * writer of the block fails as fenced. The present copy, even of the same generation, stays
 * readable until the new one replaces it: whether it should is the caller's decision.
 */
struct store_writer *store_write_open(struct store *store, const struct store_write *write,
				      store_progressed *progressed, void *context,
				      struct error *error);
/* `span` is verified and follows the last. It is always taken: see store_load(). */
void store_write_append(struct store_writer *writer, const struct span *span);
/*
 * Makes all that was appended readable, durable, or durable and sealed; lookups show it once it is
 * reached. A flush that replaces an older copy syncs. `barrier` rises.
 */
void store_write_barrier(struct store_writer *writer, enum store_barrier kind, uint64_t barrier);
/* No callback follows. A copy that is visible and not sealed stays, unsealed. */
void store_write_close(struct store_writer *writer);

/*
 * Each of these fails the block's writer if it overtakes the writer's generation. Even when nothing
 * changes, `done` waits until the block's earlier changes are synced.
 */
void store_fence(struct store *store, const struct block_key *key, uint64_t generation,
		 store_done *done, void *context);
void store_bury(struct store *store, const struct block_key *key, uint64_t generation,
		store_done *done, void *context);
/* Removes a copy of that generation or lower. A caller-owned block's fence stays. */
void store_drop(struct store *store, const struct block_key *key, uint64_t generation,
		store_done *done, void *context);

/* Every member has this tombstone: it goes as soon as no older local record needs it. */
void store_forget_tombstone(struct store *store, const struct block_key *key, uint64_t generation);
void store_relabel(struct store *store, const struct block_key *key,
		   const struct node_set *replicas, bool leaving, store_done *done, void *context);

/* Reading. */

/* `span` is verified. It starts at the offset asked for, and may be shorter, but not empty. */
typedef void store_read_done(void *context, const struct span *span, const struct error *error);
typedef void store_attributes_done(void *context, const struct attributes *attributes,
				   const struct error *error);

/* Reads within the copy's length; REPLICA_NOT_FOUND if it is no longer of that generation. */
void store_read(struct store *store, const struct block_key *key, uint64_t generation,
		uint64_t offset, size_t length, store_read_done *done, void *context);
/* Where one store_read() from `offset` would end at the latest; 0 if there are no such bytes. */
uint64_t store_read_end(struct store *store, const struct block_key *key, uint64_t offset);
void store_read_attributes(struct store *store, const struct block_key *key,
			   store_attributes_done *done, void *context);
void store_scrub_now(struct store *store);

/*
 * Notes: small named values for the layers above. They survive while any one disk does. Names that
 * start with "store/" are taken.
 */

typedef void store_note_visitor(void *context, const char *name, struct slice value);

struct slice store_note(const struct store *store, const char *name); /* borrowed; or empty */
void store_notes(const struct store *store, const char *prefix, store_note_visitor *visit,
		 void *context);
/* An empty value removes it. It is never durable before the changes that preceded it. */
void store_set_note(struct store *store, const char *name, struct slice value, store_done *done,
		    void *context);

/* Figures. */

struct store_load {
	uint64_t buffered_bytes; /* taken and not yet written; callers stop at buffer_bytes */
	uint64_t written_bytes;  /* appended bytes written since the start */
	uint64_t capacity_bytes, used_bytes, free_bytes;
	uint64_t block_count, tombstone_count;
	uint64_t stalled_ns; /* how long the worst disk has had work and completed none */
	unsigned working_disks;
};

struct store_load store_load(const struct store *store);
/* The lengths of the pool's copies, less those that are open. */
uint64_t store_pool_bytes(const struct store *store, const char *pool);
struct counter_list store_counters(const struct store *store);
const struct histogram *store_sync_latency(const struct store *store);
json_t *store_describe(const struct store *store);

/* What one disk holds for each key, in key order and in order of change. */
#pragma once

#include "base/block.h"

/* A run of a copy's bytes. It counts only up to the next extent, or the copy's end. */
struct extent {
	uint64_t location; /* of its checksums in the file; 0 if its record is lost */
	uint64_t writer;
	uint32_t offset, length;
};

/* In order of offset. Most lists have one extent, which needs no allocation. */
struct extents {
	struct extent only, *many;
	uint32_t count, capacity;
};

struct extent *extents_at(const struct extents *extents, size_t position);
struct extent *extents_find(const struct extents *extents,
			    uint64_t offset); /* NULL if before all */
void extents_add(struct extents *extents, struct extent extent);
void extents_free(struct extents *extents);

struct copy {
	enum copy_state state;
	uint32_t origin;
	uint64_t generation, length;
	uint64_t writer; /* the latest: the attributes are its */
	uint64_t attributes_location;
	uint16_t attributes_length;
	bool leaving, damaged;
	struct extents extents;
};

/* An entry, unpacked. It shares its extents with the index: whoever changes it puts it back. */
struct block {
	struct entry *entry; /* NULL if the index has none */
	struct block_key key;
	uint64_t sequence; /* of its state record; 0 if it has none */
	uint32_t segment;  /* which holds that record */
	uint32_t records;  /* on the disk, dead ones too. The last to go takes the entry along. */
	uint64_t fence, buried;
	struct node_set replicas;
	struct copy copy;
};

static inline bool block_is_void(const struct block *block)
{
	return !block->fence && !block->buried && block->copy.state == COPY_ABSENT;
}

struct index {
	void *pools;      /* JudySL: name to struct pool */
	void *changes;    /* JudyL: sequence to entry, unless void */
	void *superseded; /* JudyL: an unsynced sequence to the one before, which stays listed */
	bool replaying;   /* so nothing is unsynced */
	void *label_ids;  /* JudyL: number to struct label */
	struct label *labels, *last_label;
	struct slab *slabs;
	struct entry *spare_entries;
	uint64_t block_count, tombstone_count;
	/* Told of the bytes that state records begin or cease to need in a segment. */
	void (*charge)(struct index *index, uint32_t segment, int64_t bytes);
};

/* False if there is no entry, which leaves `block` blank. */
bool index_get(const struct index *index, const struct block_key *key, struct block *block);
void index_put(struct index *index, struct block *block);
void index_unpack(const struct index *index, struct entry *entry, struct block *block);
/* The first entry past `after` (NULL: of all). */
bool index_next(const struct index *index, const struct block_key *after, struct block *block);
/*
 * The first change past `after`, and its sequence; 0 if there is none. A change stays listed until
 * the key's next is synced, since a crash would bring it back behind the cursors.
 */
uint64_t index_next_change(const struct index *index, uint64_t after, struct block *block);
void index_synced(struct index *index, uint64_t sequence);
uint64_t index_pool_bytes(const struct index *index, const char *name);
void index_clear(struct index *index);

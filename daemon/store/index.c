/*
 * An entry takes 64 bytes. That is all for a fence, a tombstone or a copy that one record wrote;
 * other copies have their details allocated.
 */
#include "store/index.h"

#include <Judy.h>
#include <assert.h>
#include <endian.h>
#include <string.h>
#include <uthash.h>

#include "base/memory.h"
#include "base/span.h"
#include "base/units.h"

enum form { FORM_UNUSED, FORM_BARE, FORM_PLAIN, FORM_FULL };

enum {
	SLAB_ENTRIES = 255,
	STATE_RECORD_BYTES = 27, /* about, without the pool's name and the copy */
	COPY_FIELDS_BYTES = 9,   /* about, without the replicas */
	RECORD_COPIES = 3,       /* two in its batch, one in the summary */
	ALONE = 1,               /* tags an entry that shares the high half of its ID with none */
};

struct details {
	uint64_t fence, buried;
	struct copy copy;
};

struct entry {
	uint8_t id[REPLICA_ID_BYTES];
	uint64_t sequence;
	uint32_t segment, records;
	uint32_t label : 30, form : 2;
	uint32_t origin;
	union {
		struct {
			uint64_t fence, buried;
		} bare;
		struct {
			uint64_t generation;
			uint64_t location : 51, attributes_length : 9, state : 2, leaving : 1,
				fenced : 1;
			uint64_t length : 21, writer_age : 43;
		} plain;
		struct details *full;
		struct entry *next_spare;
	};
};

_Static_assert(sizeof(struct entry) == 64, "a million blocks must fit in 100 MB");

struct slab {
	struct slab *next;
	struct entry entries[SLAB_ENTRIES];
};

struct pool {
	void *ids; /* JudyL: high half to an entry that is ALONE, or to a JudyL of low halves */
	uint64_t bytes;
	size_t labels;
};

/* A pool and a replica set, which many entries share. */
struct label {
	struct label_key {
		char pool[NAME_BYTES];
		struct node_set replicas;
	} key;
	struct pool *pool;
	uint32_t number, state_bytes;
	size_t users;
	UT_hash_handle hh;
};

static void *content(void **slot)
{
	return slot ? *slot : NULL;
}

static void **inserted(void **slot)
{
	if (slot == PPJERR)
		abort(); /* out of memory */
	return slot;
}

static struct pool *find_pool(const struct index *index, const char *name)
{
	return content(JudySLGet(index->pools, (const uint8_t *)name, PJE0));
}

static struct label *label_of(const struct index *index, const struct entry *entry)
{
	return *JudyLGet(index->label_ids, entry->label, PJE0);
}

static struct label *new_label(struct index *index, const struct label_key *key)
{
	void **slot = inserted(JudySLIns(&index->pools, (const uint8_t *)key->pool, PJE0));
	if (!*slot)
		*slot = NEW(struct pool);
	struct label *label = NEW(struct label);
	memcpy(&label->key, key, sizeof *key);
	label->pool = *slot;
	label->pool->labels++;
	size_t replicas = key->replicas.count;
	size_t copy_bytes = replicas ? COPY_FIELDS_BYTES + replicas * sizeof(node_id) : 0;
	label->state_bytes = RECORD_COPIES * (STATE_RECORD_BYTES + strlen(key->pool) + copy_bytes);
	Word_t number = 0;
	JudyLFirstEmpty(index->label_ids, &number, PJE0);
	label->number = number;
	*inserted(JudyLIns(&index->label_ids, number, PJE0)) = label;
	HASH_ADD(hh, index->labels, key, sizeof *key, label);
	return label;
}

static struct label *hold_label(struct index *index, const struct block *block)
{
	struct label_key key;
	memset(&key, 0, sizeof key);
	memcpy(key.pool, block->key.pool, NAME_BYTES);
	if (block->copy.state != COPY_ABSENT) {
		key.replicas.count = block->replicas.count;
		memcpy(key.replicas.nodes, block->replicas.nodes,
		       key.replicas.count * sizeof(node_id));
	}
	struct label *label = index->last_label;
	if (!label || memcmp((char *)&label->key, (char *)&key, sizeof key) != 0)
		HASH_FIND(hh, index->labels, &key, sizeof key, label);
	if (!label)
		label = new_label(index, &key);
	label->users++;
	return index->last_label = label;
}

static void release_label(struct index *index, struct label *label)
{
	if (--label->users)
		return;
	if (--label->pool->labels == 0) {
		JudySLDel(&index->pools, (const uint8_t *)label->key.pool, PJE0);
		free(label->pool);
	}
	JudyLDel(&index->label_ids, label->number, PJE0);
	assert(index->labels);
	HASH_DEL(index->labels, label);
	index->last_label = NULL;
	free(label);
}

/* The tree of IDs. */

static Word_t half(const uint8_t id[REPLICA_ID_BYTES], size_t which)
{
	uint64_t word;
	memcpy(&word, id + which * sizeof word, sizeof word);
	return be64toh(word);
}

static struct entry *alone_in(void *branch)
{
	return (uintptr_t)branch & ALONE ? (struct entry *)((char *)branch - ALONE) : NULL;
}

static struct entry *find_entry(const struct pool *pool, const uint8_t id[REPLICA_ID_BYTES])
{
	void *branch = content(JudyLGet(pool->ids, half(id, 0), PJE0));
	struct entry *alone = alone_in(branch);
	if (alone)
		return half(alone->id, 1) == half(id, 1) ? alone : NULL;
	return content(JudyLGet(branch, half(id, 1), PJE0));
}

static void link_entry(struct pool *pool, struct entry *entry)
{
	void **branch = inserted(JudyLIns(&pool->ids, half(entry->id, 0), PJE0));
	if (!*branch) {
		*branch = (char *)entry + ALONE;
		return;
	}
	struct entry *alone = alone_in(*branch);
	if (alone) {
		*branch = NULL;
		*inserted(JudyLIns(branch, half(alone->id, 1), PJE0)) = alone;
	}
	*inserted(JudyLIns(branch, half(entry->id, 1), PJE0)) = entry;
}

static void unlink_entry(struct pool *pool, const struct entry *entry)
{
	void **branch = JudyLGet(pool->ids, half(entry->id, 0), PJE0);
	if (!alone_in(*branch))
		JudyLDel(branch, half(entry->id, 1), PJE0);
	if (!*branch || alone_in(*branch))
		JudyLDel(&pool->ids, half(entry->id, 0), PJE0);
}

static struct entry *entry_after(const struct pool *pool, const uint8_t *id)
{
	Word_t high = id ? half(id, 0) : 0;
	for (void **branch = JudyLFirst(pool->ids, &high, PJE0); branch;
	     branch = JudyLNext(pool->ids, &high, PJE0)) {
		bool bounded = id && high == half(id, 0);
		Word_t low = bounded ? half(id, 1) : 0;
		struct entry *entry = alone_in(*branch);
		if (!entry)
			entry = content((bounded ? JudyLNext : JudyLFirst)(*branch, &low, PJE0));
		else if (bounded && half(entry->id, 1) <= low)
			continue;
		if (entry)
			return entry;
	}
	return NULL;
}

static struct entry *new_entry(struct index *index)
{
	if (!index->spare_entries) {
		struct slab *slab = NEW(struct slab);
		slab->next = index->slabs;
		index->slabs = slab;
		for (size_t i = SLAB_ENTRIES; i-- > 0;) {
			slab->entries[i].next_spare = index->spare_entries;
			index->spare_entries = &slab->entries[i];
		}
	}
	struct entry *entry = index->spare_entries;
	index->spare_entries = entry->next_spare;
	return entry;
}

/* Packing. */

static uint64_t attributes_bytes(uint16_t length)
{
	return length ? length + CHECKSUM_BYTES : 0;
}

static bool is_plain(const struct block *block)
{
	const struct copy *copy = &block->copy;
	if (block->buried || (block->fence && block->fence != copy->generation) || copy->damaged ||
	    copy->extents.many || (block->sequence - copy->writer) >> 43)
		return false;
	if (!copy->extents.count)
		return !copy->length;
	const struct extent *only = &copy->extents.only;
	return only->writer == copy->writer && only->length == copy->length && only->location &&
	       (!copy->attributes_length ||
		copy->attributes_location + attributes_bytes(copy->attributes_length) ==
			only->location);
}

static void pack(struct entry *entry, const struct block *block)
{
	const struct copy *copy = &block->copy;
	enum form form = copy->state == COPY_ABSENT ? FORM_BARE
			 : is_plain(block)          ? FORM_PLAIN
						    : FORM_FULL;
	if (entry->form == FORM_FULL && form != FORM_FULL)
		free(entry->full);
	if (entry->form != FORM_FULL && form == FORM_FULL)
		entry->full = NEW(struct details);
	entry->form = form;
	entry->sequence = block->sequence;
	entry->segment = block->segment;
	entry->records = block->records;
	entry->origin = copy->origin;
	if (form == FORM_BARE)
		entry->bare = (typeof(entry->bare)){block->fence, block->buried};
	else if (form == FORM_FULL)
		*entry->full = (struct details){block->fence, block->buried, *copy};
	else
		entry->plain = (typeof(entry->plain)){
			.generation = copy->generation,
			.location = copy->attributes_length ? copy->attributes_location
							    : copy->extents.only.location,
			.attributes_length = copy->attributes_length,
			.state = copy->state,
			.leaving = copy->leaving,
			.fenced = block->fence != 0,
			.length = copy->length,
			.writer_age = block->sequence - copy->writer,
		};
}

static struct details unpack_details(const struct entry *entry)
{
	if (entry->form == FORM_FULL)
		return *entry->full;
	if (entry->form == FORM_BARE)
		return (struct details){.fence = entry->bare.fence, .buried = entry->bare.buried};
	struct copy copy = {
		.state = entry->plain.state,
		.origin = entry->origin,
		.generation = entry->plain.generation,
		.length = entry->plain.length,
		.writer = entry->sequence - (uint64_t)entry->plain.writer_age,
		.attributes_location = entry->plain.attributes_length ? entry->plain.location : 0,
		.attributes_length = entry->plain.attributes_length,
		.leaving = entry->plain.leaving,
	};
	uint64_t location = entry->plain.location + attributes_bytes(copy.attributes_length);
	if (copy.length)
		extents_add(&copy.extents, (struct extent){location, copy.writer, 0, copy.length});
	return (struct details){entry->plain.fenced ? copy.generation : 0, 0, copy};
}

void index_unpack(const struct index *index, struct entry *entry, struct block *block)
{
	const struct label *label = label_of(index, entry);
	struct details details = unpack_details(entry);
	block->entry = entry;
	memcpy(block->key.pool, label->key.pool, NAME_BYTES);
	memcpy(block->key.id, entry->id, sizeof entry->id);
	block->sequence = entry->sequence;
	block->segment = entry->segment;
	block->records = entry->records;
	block->fence = details.fence;
	block->buried = details.buried;
	block->replicas = label->key.replicas;
	block->copy = details.copy;
}

/* Adds the entry to the totals, or with a `sign` of -1 takes it out. False if it is void. */
static bool tally(struct index *index, const struct entry *entry, struct label *label, int64_t sign)
{
	struct details details = unpack_details(entry);
	enum copy_state state = details.copy.state;
	bool is_void = !details.fence && !details.buried && state == COPY_ABSENT;
	index->block_count += sign * (state != COPY_ABSENT);
	index->tombstone_count += sign * (details.buried != 0);
	if (state != COPY_OPEN)
		label->pool->bytes += sign * details.copy.length;
	/* A void state is needed only to overrule other records. */
	if (entry->sequence && (!is_void || entry->records > 1))
		index->charge(index, entry->segment, sign * label->state_bytes);
	return !is_void;
}

void index_put(struct index *index, struct block *block)
{
	struct entry *entry = block->entry;
	struct label *label = hold_label(index, block);
	uint64_t listed_at = 0;
	if (entry) {
		struct label *old = label_of(index, entry);
		listed_at = tally(index, entry, old, -1) ? entry->sequence : 0;
		release_label(index, old);
	} else {
		entry = block->entry = new_entry(index);
		memcpy(entry->id, block->key.id, sizeof entry->id);
		link_entry(label->pool, entry);
	}
	entry->label = label->number;
	pack(entry, block);

	uint64_t list_at = tally(index, entry, label, 1) ? entry->sequence : 0;
	if (listed_at && listed_at != list_at && index->replaying)
		JudyLDel(&index->changes, listed_at, PJE0);
	else if (listed_at && listed_at != list_at)
		*(Word_t *)inserted(JudyLIns(&index->superseded, entry->sequence, PJE0)) =
			listed_at;
	if (list_at && listed_at != list_at)
		*inserted(JudyLIns(&index->changes, list_at, PJE0)) = entry;

	if (!block->records && block_is_void(block)) {
		unlink_entry(label->pool, entry);
		release_label(index, label);
		*entry = (struct entry){.next_spare = index->spare_entries};
		index->spare_entries = entry;
		block->entry = NULL;
	}
}

static bool found(const struct index *index, struct entry *entry, struct block *block)
{
	if (entry)
		index_unpack(index, entry, block);
	return entry != NULL;
}

bool index_get(const struct index *index, const struct block_key *key, struct block *block)
{
	const struct pool *pool = find_pool(index, key->pool);
	if (pool && found(index, find_entry(pool, key->id), block))
		return true;
	*block = (struct block){.key = *key};
	return false;
}

bool index_next(const struct index *index, const struct block_key *after, struct block *block)
{
	uint8_t name[NAME_BYTES + sizeof(Word_t)] = {0};
	if (after)
		memcpy(name, after->pool, NAME_BYTES - 1);
	for (void **pool = JudySLFirst(index->pools, name, PJE0); pool;
	     pool = JudySLNext(index->pools, name, PJE0)) {
		bool bounded = after && strcmp((char *)name, after->pool) == 0;
		if (found(index, entry_after(*pool, bounded ? after->id : NULL), block))
			return true;
	}
	return false;
}

uint64_t index_next_change(const struct index *index, uint64_t after, struct block *block)
{
	Word_t sequence = after;
	return found(index, content(JudyLNext(index->changes, &sequence, PJE0)), block) ? sequence
											: 0;
}

void index_synced(struct index *index, uint64_t sequence)
{
	Word_t newer = 0;
	for (void **older;
	     (older = JudyLFirst(index->superseded, &newer, PJE0)) && newer <= sequence;) {
		JudyLDel(&index->changes, *(Word_t *)older, PJE0);
		JudyLDel(&index->superseded, newer, PJE0);
	}
}

uint64_t index_pool_bytes(const struct index *index, const char *name)
{
	const struct pool *pool = find_pool(index, name);
	return pool ? pool->bytes : 0;
}

static void free_ids(struct pool *pool)
{
	Word_t high = 0;
	for (void **branch = JudyLFirst(pool->ids, &high, PJE0); branch;
	     branch = JudyLNext(pool->ids, &high, PJE0))
		if (!alone_in(*branch))
			JudyLFreeArray(branch, PJE0);
	JudyLFreeArray(&pool->ids, PJE0);
}

void index_clear(struct index *index)
{
	for (struct slab *slab = index->slabs, *next; slab; slab = next) {
		for (struct entry *entry = slab->entries; entry < slab->entries + SLAB_ENTRIES;
		     entry++)
			if (entry->form == FORM_FULL) {
				extents_free(&entry->full->copy.extents);
				free(entry->full);
			}
		next = slab->next;
		free(slab);
	}
	for (struct label *label = index->labels, *next; label; label = next) {
		next = label->hh.next;
		free_ids(label->pool);
		label->users = 1;
		release_label(index, label);
	}
	JudyLFreeArray(&index->changes, PJE0);
	JudyLFreeArray(&index->superseded, PJE0);
	*index = (struct index){.charge = index->charge};
}

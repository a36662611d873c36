/* Changes to a block's state, other than by its writer. */
#include <inttypes.h>

#include "store/internal.h"

enum { FORGETTINGS_MAX = 65536, FORGETTING_BYTES = 100 /* about, in the log */ };

struct forgetting {
	STAILQ_ENTRY(forgetting) link;
	struct block_key key;
	uint64_t generation;
};

static int weight_of(const struct block *block)
{
	return (block->entry != NULL) + !block_is_void(block) + (block->copy.state != COPY_ABSENT);
}

struct volume *store_get(const struct store *store, const struct block_key *key,
			 struct block *block)
{
	struct volume *home = NULL;
	uint64_t fence = 0, buried = 0;
	struct block other;
	FOR_WORKING_VOLUMES (store, volume) {
		struct block *found = home ? &other : block;
		if (!index_get(&volume->index, key, found))
			continue;
		fence = MAX(fence, found->fence);
		buried = MAX(buried, found->buried);
		if (home && weight_of(found) <= weight_of(block))
			continue;
		if (home)
			*block = other;
		home = volume;
	}
	if (!home)
		*block = (struct block){.key = *key};
	block->fence = fence;
	block->buried = buried;
	return home;
}

/* Disks take turns in proportion to their free space, so they fill evenly and all are at work. */
struct volume *store_pick_volume(struct store *store)
{
	struct volume *best = NULL;
	uint64_t most_free = 0;
	int64_t total = 0;
	FOR_WORKING_VOLUMES (store, volume)
		most_free = MAX(most_free, volume_free_bytes(volume));
	FOR_WORKING_VOLUMES (store, volume) {
		uint64_t free_bytes = volume_free_bytes(volume);
		if (free_bytes < MIN(most_free / 4, REPLICA_BLOCK_MAX))
			continue; /* the block might not fit */
		volume->turn += (int64_t)free_bytes;
		total += (int64_t)free_bytes;
		if (!best || volume->turn > best->turn)
			best = volume;
	}
	if (best)
		best->turn -= total;
	return best;
}

/* Makes the record say the block's state, as its newest. */
void block_describe(struct store *store, struct block *block, struct record *record)
{
	const struct copy *copy = &block->copy;
	size_t count = copy->extents.count;
	record->flags |= RECORD_STATE | (copy->state == COPY_SEALED ? RECORD_SEALED : 0) |
			 (copy->leaving ? RECORD_LEAVING : 0) |
			 (copy->damaged ? RECORD_DAMAGED : 0);
	record->sequence = block->sequence = ++store->sequence;
	record->key = block->key;
	record->fence = block->fence;
	record->buried = block->buried;
	record->generation = copy->generation;
	record->length = copy->length;
	record->origin = copy->origin;
	record->replicas = block->replicas;
	record->attributes_length = copy->attributes_length;
	record->writer = copy->writer;
	record->tail_writer = count && !(record->flags & RECORD_EXTENT)
				      ? extents_at(&copy->extents, count - 1)->writer
				      : copy->writer;
}

void block_save(struct volume *volume, struct block *block)
{
	struct record record = {0};
	block_describe(volume->store, block, &record);
	journal_add(volume, &record);
	block->segment = volume->journal.head;
	block->records++;
	index_put(&volume->index, block);
	volume->client_ns = volume->store->now_ns;
}

void copy_cut(struct volume *volume, struct copy *copy, uint64_t length)
{
	struct extents *extents = &copy->extents;
	for (; extents->count; extents->count--) {
		const struct extent *last = extents_at(extents, extents->count - 1);
		if (last->offset < length)
			break;
		volume_charge_extent(volume, last, -1);
	}
	if (!extents->count)
		extents_free(extents);
	copy->length = length;
}

void copy_remove(struct volume *volume, struct copy *copy)
{
	copy_cut(volume, copy, 0);
	volume_charge_attributes(volume, copy, -1);
	*copy = (struct copy){0};
}

/* Fails the writer first, since that may change the block. NULL if no disk works. */
static struct volume *begin(struct store *store, const struct block_key *key, uint64_t generation,
			    enum replica_code code, struct block *block)
{
	struct store_writer *writer = writer_of(store, key);
	if (writer)
		writer_overtake(writer, generation, code);
	return store_get(store, key, block) ?: store_pick_volume(store);
}

/* Another disk may hold a word on the block that is not yet synced, so a no-op waits for all. */
static void end(struct store *store, struct volume *volume, struct block *block, bool changed,
		store_done *done, void *context)
{
	if (volume && changed)
		block_save(volume, block);
	store_after_sync(store, changed ? volume : NULL, done, context);
}

void store_fence(struct store *store, const struct block_key *key, uint64_t generation,
		 store_done *done, void *context)
{
	struct block block;
	struct volume *volume = begin(store, key, generation, REPLICA_FENCED, &block);
	bool rises = generation > MAX(block.fence, block.copy.generation);
	block.fence = generation;
	end(store, volume, &block, rises, done, context);
}

void store_bury(struct store *store, const struct block_key *key, uint64_t generation,
		store_done *done, void *context)
{
	struct block block;
	struct volume *volume = begin(store, key, generation, REPLICA_DELETED, &block);
	bool rises = generation > block.buried;
	block.buried = generation;
	if (rises && block.copy.generation <= generation)
		copy_remove(volume, &block.copy);
	end(store, volume, &block, rises, done, context);
}

void store_drop(struct store *store, const struct block_key *key, uint64_t generation,
		store_done *done, void *context)
{
	struct block block;
	struct volume *volume = begin(store, key, generation, REPLICA_CANCELLED, &block);
	bool drops = block.copy.generation && block.copy.generation <= generation;
	if (drops) {
		block.fence = block_is_managed(key) ? 0 : MAX(block.fence, block.copy.generation);
		copy_remove(volume, &block.copy);
	}
	end(store, volume, &block, drops, done, context);
}

static void forget(struct store *store, const struct block_key *key, uint64_t generation)
{
	struct block block;
	store_get(store, key, &block);
	uint64_t buried = block.buried;
	if (!buried || buried > generation)
		return;
	roster_retire_absent(store);
	FOR_WORKING_VOLUMES (store, volume) {
		index_get(&volume->index, key, &block);
		bool frees_fence = block.fence && block.fence <= buried;
		if (!block.buried && !frees_fence)
			continue;
		block.buried = 0;
		block.fence = frees_fence ? 0 : block.fence;
		block_save(volume, &block);
	}
}

/* Tombstones are collected in bursts, which would push a crowded disk past its size. */
void store_forget_tombstone(struct store *store, const struct block_key *key, uint64_t generation)
{
	struct block block;
	struct volume *volume = store_get(store, key, &block);
	if (!volume || volume->forgetting_count == FORGETTINGS_MAX ||
	    upkeep_admits(volume, FORGETTING_BYTES)) {
		forget(store, key, generation);
		return;
	}
	struct forgetting *later = NEW(struct forgetting);
	*later = (struct forgetting){.key = *key, generation};
	STAILQ_INSERT_TAIL(&volume->forgettings, later, link);
	volume->forgetting_count++;
}

void forgettings_poll(struct volume *volume)
{
	bool works = volume->state == VOLUME_WORKING;
	struct forgetting *first;
	while ((first = STAILQ_FIRST(&volume->forgettings)) &&
	       (!works || upkeep_is_hopeless(volume) || upkeep_admits(volume, FORGETTING_BYTES))) {
		STAILQ_REMOVE_HEAD(&volume->forgettings, link);
		volume->forgetting_count--;
		if (works)
			forget(volume->store, &first->key, first->generation);
		free(first);
	}
}

void store_relabel(struct store *store, const struct block_key *key,
		   const struct node_set *replicas, bool leaving, store_done *done, void *context)
{
	struct block block;
	struct volume *volume = store_get(store, key, &block);
	struct store_writer *writer = writer_of(store, key);
	if (writer)
		writer_relabel(writer, replicas, leaving);
	if (block.copy.state == COPY_ABSENT) {
		struct error error;
		fail(&error, REPLICA_NOT_FOUND, "no copy of block %s is here",
		     block_id_text(key->id).text);
		store_fail_later(store, &error, done, context);
		return;
	}
	bool changed = leaving != block.copy.leaving || !node_set_equal(replicas, &block.replicas);
	block.replicas = *replicas;
	block.copy.leaving = leaving;
	end(store, volume, &block, changed, done, context);
}

void store_found_damage(struct volume *volume, const struct block_key *key, uint64_t writer)
{
	struct store *store = volume->store;
	struct block block;
	index_get(&volume->index, key, &block);
	if (block.copy.writer != writer || block.copy.damaged)
		return;
	block.copy.damaged = true;
	block_save(volume, &block);
	store->counters.damaged_copies.value++;
	log_line(store->log, LOG_LEVEL_ERROR,
		 (struct log_fields){.disk = volume->facts.path, .block = key},
		 "the copy of generation %" PRIu64 " is damaged: a checksum failed",
		 block.copy.generation);
	store->events.damaged(store->context, key);
}

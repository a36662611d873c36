/* Questions that memory can answer. */
#include "store/internal.h"

static struct block_info info_of(const struct store *store, struct block *block)
{
	uint64_t fence = MAX(block->fence, block->copy.generation);
	writer_mask(writer_of(store, &block->key), block);
	const struct copy *copy = &block->copy;
	struct block_info info = {
		.fence =
			block_is_managed(&block->key) ? MAX(block->fence, copy->generation) : fence,
		.buried = block->buried,
		.state = copy->state,
		.generation = copy->generation,
		.origin = copy->origin,
		.length = copy->length,
		.leaving = copy->leaving,
		.damaged = copy->damaged,
	};
	if (copy->state != COPY_ABSENT)
		info.replicas = block->replicas;
	return info;
}

struct block_info store_lookup(const struct store *store, const struct block_key *key)
{
	struct block block;
	store_get(store, key, &block);
	return info_of(store, &block);
}

/* `block` is one volume's word, which is all there is to know only if there is no other. */
static bool visit_block(const struct store *store, struct block *block, store_visitor *visit,
			void *context)
{
	struct block_key key = block->key;
	struct block_info info =
		store->roster.working == 1 ? info_of(store, block) : store_lookup(store, &key);
	return (!info.fence && !info.buried) || visit(context, &key, &info);
}

void store_list(const struct store *store, const struct block_key *after, store_visitor *visit,
		void *context)
{
	struct block_key last;
	for (;; after = &last) {
		struct block first, next;
		bool found = false;
		FOR_WORKING_VOLUMES (store, volume)
			if (index_next(&volume->index, after, &next) &&
			    (!found || block_key_compare(&next.key, &first.key) < 0)) {
				first = next;
				found = true;
			}
		if (!found || !visit_block(store, &first, visit, context))
			return;
		last = first.key;
	}
}

uint64_t store_changes(const struct store *store, uint64_t cursor, store_visitor *visit,
		       void *context)
{
	uint64_t horizon = UINT64_MAX;
	FOR_WORKING_VOLUMES (store, volume)
		horizon = MIN(horizon, journal_horizon(volume));
	for (;;) {
		struct block first, next;
		uint64_t least = UINT64_MAX;
		FOR_WORKING_VOLUMES (store, volume) {
			uint64_t sequence = index_next_change(&volume->index, cursor, &next);
			if (sequence && sequence < least) {
				least = sequence;
				first = next;
			}
		}
		if (least == UINT64_MAX || least > horizon)
			return cursor;
		cursor = least;
		if (!visit_block(store, &first, visit, context))
			return cursor;
	}
}

uint64_t store_epoch(const struct store *store)
{
	return store->roster.epoch;
}

static uint64_t stalled_ns(const struct volume *volume)
{
	uint64_t now_ns = volume->store->now_ns;
	return LIST_EMPTY(&volume->transfers) ? 0 : now_ns - MIN(now_ns, volume->progress_ns);
}

struct store_load store_load(const struct store *store)
{
	struct store_load load = {.written_bytes = store->written_bytes};
	FOR_WORKING_VOLUMES (store, volume) {
		load.buffered_bytes +=
			volume->gathered_bytes + volume->journal.unwritten_appends_bytes;
		load.capacity_bytes += volume->capacity_bytes;
		load.used_bytes += volume->live_bytes;
		load.free_bytes += volume_free_bytes(volume);
		load.block_count += volume->index.block_count;
		load.tombstone_count += volume->index.tombstone_count;
		load.stalled_ns = MAX(load.stalled_ns, stalled_ns(volume));
		load.working_disks++;
	}
	return load;
}

uint64_t store_pool_bytes(const struct store *store, const char *pool)
{
	uint64_t bytes = 0;
	FOR_WORKING_VOLUMES (store, volume)
		bytes += index_pool_bytes(&volume->index, pool);
	return bytes;
}

struct counter_list store_counters(const struct store *store)
{
	return COUNTER_LIST(store->counters);
}

const struct histogram *store_sync_latency(const struct store *store)
{
	return &store->sync_latency;
}

static json_t *describe_volume(const struct volume *volume)
{
	static const char *const states[] = {"recovering", "working", "failed"};
	bool works = volume->state == VOLUME_WORKING;
	json_t *disk =
		json_pack("{s:s?, s:s, s:s?, s:I, s:I, s:I, s:I, s:I, s:I, s:I}", "path",
			  volume->facts.path, "state", states[volume->state], "error",
			  volume->state == VOLUME_FAILED ? volume->failure.text : NULL,
			  "capacity_bytes", (json_int_t)(works ? volume->capacity_bytes : 0),
			  "used_bytes", (json_int_t)(works ? volume->live_bytes : 0), "free_bytes",
			  (json_int_t)(works ? volume_free_bytes(volume) : 0), "log_bytes",
			  (json_int_t)segment_start(volume, volume->used_segments), "blocks",
			  (json_int_t)volume->index.block_count, "sync_us",
			  (json_int_t)(volume->journal.sync_cost_ns / MICROSECOND), "bytes_per_s",
			  (json_int_t)journal_bytes_per_s(&volume->journal));
	json_object_set_new(disk, "written_bytes", json_integer((json_int_t)volume->written_bytes));
	if (works)
		upkeep_describe(volume, disk);
	return disk;
}

/* A failed disk is listed until it is replaced, or no longer configured. */
static bool is_listed(const struct store *store, const struct volume *volume)
{
	if (volume->state != VOLUME_FAILED)
		return true;
	for (size_t i = volume->number + 1; i < store->volume_count; i++)
		if (strcmp(store->volumes[i]->facts.path, volume->facts.path) == 0)
			return false;
	for (size_t i = 0; i < store->settings->disk_count; i++)
		if (strcmp(store->settings->disks[i].path, volume->facts.path) == 0)
			return true;
	return !store->settings->disk_count;
}

json_t *store_describe(const struct store *store)
{
	json_t *disks = json_array();
	for (size_t i = 0; i < store->volume_count; i++)
		if (is_listed(store, store->volumes[i]))
			json_array_append_new(disks, describe_volume(store->volumes[i]));
	struct store_load load = store_load(store);
	return json_pack("{s:I, s:I, s:I, s:I, s:I, s:I, s:o}", "capacity_bytes",
			 (json_int_t)load.capacity_bytes, "used_bytes", (json_int_t)load.used_bytes,
			 "free_bytes", (json_int_t)load.free_bytes, "buffered_bytes",
			 (json_int_t)load.buffered_bytes, "blocks", (json_int_t)load.block_count,
			 "tombstones", (json_int_t)load.tombstone_count, "disks", disks);
}

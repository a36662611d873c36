/*
 * Rebuilds a disk's index from its segments. Records may come in any order, since compaction moves
 * them: the highest state of a key holds, and names the writers whose extents make its copy.
 */
#include <assert.h>

#include "store/internal.h"

enum { SCANS_AT_ONCE = 8 };

/* An extent, or attributes, that some state may turn out to need. */
struct part {
	struct entry *entry;
	uint64_t writer, previous_writer, location;
	uint32_t offset, length; /* attributes have no length, and sort before the extents */
};

struct recovery {
	struct transfer sync;
	uint32_t next_segment, scanning;
	struct part *parts;
	size_t part_count, part_capacity;
	struct scan_result newest;
};

static void add_part(struct recovery *recovery, struct part part)
{
	if (recovery->part_count == recovery->part_capacity) {
		recovery->part_capacity += recovery->part_capacity / 2 + 64;
		recovery->parts =
			must_resize(recovery->parts, recovery->part_capacity, sizeof part);
	}
	recovery->parts[recovery->part_count++] = part;
}

/* A copy that is not whole waits with one placeholder, which names the writer of its last byte. */
static bool is_whole(const struct copy *copy)
{
	return (!copy->length || copy->extents.only.location) &&
	       (!copy->attributes_length || copy->attributes_location);
}

static void set_aside(struct recovery *recovery, struct entry *entry, const struct copy *copy,
		      uint64_t previous_writer)
{
	const struct extent *only = &copy->extents.only;
	if (copy->attributes_location)
		add_part(recovery,
			 (struct part){entry, copy->writer, .location = copy->attributes_location});
	if (only->location)
		add_part(recovery, (struct part){entry, only->writer, previous_writer,
						 only->location, only->offset, only->length});
}

static void charge_copy(struct volume *volume, const struct copy *copy, int64_t sign)
{
	volume_charge_attributes(volume, copy, sign);
	for (size_t i = 0; i < copy->extents.count; i++)
		volume_charge_extent(volume, extents_at(&copy->extents, i), sign);
}

static struct copy copy_in(const struct record *record, uint64_t location)
{
	struct copy copy = {
		.origin = record->origin,
		.generation = record->generation,
		.length = record->length,
		.writer = record->writer,
		.attributes_location = record->flags & RECORD_ATTRIBUTES ? location : 0,
		.attributes_length = record->attributes_length,
		.leaving = record->flags & RECORD_LEAVING,
		.damaged = record->flags & RECORD_DAMAGED,
	};
	if (record->generation)
		copy.state = record->flags & RECORD_SEALED ? COPY_SEALED : COPY_UNSEALED;
	if (record->flags & RECORD_EXTENT)
		extents_add(&copy.extents,
			    (struct extent){location + record_attributes_bytes(record),
					    record->writer, record->extent_offset,
					    record->extent_length});
	return copy;
}

static void replay(struct volume *volume, const struct record *record, uint32_t segment)
{
	struct block block;
	index_get(&volume->index, &record->key, &block);
	struct copy found = copy_in(record, segment_start(volume, segment) + record->position);
	struct copy replaced = {0};
	bool taken_whole = false;
	block.records++;
	if (record->flags & RECORD_STATE && record->sequence > block.sequence) {
		replaced = block.copy;
		charge_copy(volume, &replaced, -1);
		block.sequence = record->sequence;
		block.segment = segment;
		block.fence = record->fence;
		block.buried = record->buried;
		block.replicas = record->replicas;
		block.copy = found;
		taken_whole = is_whole(&found) && record->extent_offset == 0 &&
			      record->extent_length == record->length;
		if (!taken_whole) {
			block.copy.attributes_location = 0;
			block.copy.extents = (struct extents){{.writer = record->tail_writer},
							      .count = record->length > 0};
		}
		charge_copy(volume, &block.copy, 1);
	}
	index_put(&volume->index, &block);
	set_aside(volume->recovery, block.entry, &replaced, 0);
	if (!taken_whole)
		set_aside(volume->recovery, block.entry, &found, record->previous_writer);
	if (!is_whole(&block.copy) && block.sequence == record->sequence)
		add_part(volume->recovery,
			 (struct part){.entry = block.entry}); /* so that it is resolved */
}

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

static int compare_parts(const void *left, const void *right)
{
	const struct part *a = left, *b = right;
	return ORDER((uintptr_t)a->entry, (uintptr_t)b->entry) ?: ORDER(a->writer, b->writer)
	       ?: ORDER(a->offset, b->offset) ?: ORDER(a->length, b->length);
}

/* The last of a block's parts that sorts no later than `limit`, if it is by the same writer. */
static const struct part *last_up_to(const struct part *parts, size_t count, struct part limit)
{
	size_t low = 0, high = count;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (compare_parts(&parts[middle], &limit) <= 0)
			low = middle + 1;
		else
			high = middle;
	}
	const struct part *part = low ? &parts[low - 1] : NULL;
	return part && part->writer == limit.writer && part->location ? part : NULL;
}

/* Walks back from the copy's end: each extent names the writer of the byte before it. */
static void chain_extents(struct block *block, const struct part *parts, size_t count)
{
	struct copy *copy = &block->copy;
	uint64_t writer = copy->extents.only.writer;
	struct extents *extents = &copy->extents;
	extents_free(extents);
	for (uint64_t end = copy->length; end > 0;) {
		struct part limit = {block->entry, writer, .offset = end - 1, .length = UINT32_MAX};
		const struct part *part = last_up_to(parts, count, limit);
		uint64_t reached = part ? (uint64_t)part->offset + part->length : 0;
		if (reached < end) {
			copy->damaged = true;
			extents_add(extents, (struct extent){0, writer, reached,
							     MIN(end - reached, UINT32_MAX)});
			end = reached;
		} else {
			extents_add(extents, (struct extent){part->location, writer, part->offset,
							     part->length});
			end = part->offset;
			writer = part->previous_writer;
		}
	}
	for (size_t i = 0; i < extents->count / 2; i++) {
		struct extent *front = extents_at(extents, i), kept = *front;
		struct extent *back = extents_at(extents, extents->count - 1 - i);
		*front = *back;
		*back = kept;
	}
}

static void resolve(struct volume *volume, const struct part *parts, size_t count)
{
	struct block block;
	index_unpack(&volume->index, parts->entry, &block);
	struct copy *copy = &block.copy;
	if (is_whole(copy))
		return;
	chain_extents(&block, parts, count);
	if (copy->attributes_length) {
		const struct part *part = last_up_to(
			parts, count, (struct part){block.entry, .writer = copy->writer});
		copy->attributes_location = part ? part->location : 0;
		copy->damaged |= !part;
	}
	charge_copy(volume, copy, 1);
	index_put(&volume->index, &block);
}

static void resolve_all(struct volume *volume)
{
	struct part *parts = volume->recovery->parts;
	size_t count = volume->recovery->part_count;
	if (count)
		qsort(parts, count, sizeof *parts, compare_parts);
	for (size_t first = 0, end = 0; first < count; first = end) {
		while (end < count && parts[end].entry == parts[first].entry)
			end++;
		resolve(volume, parts + first, end - first);
	}
}

static void report_loss(struct volume *volume)
{
	volume->lost_records = true;
	volume->store->counters.lost_batches.value++;
	log_line(volume->store->log, LOG_LEVEL_ERROR,
		 (struct log_fields){.disk = volume->facts.path},
		 "some records are damaged beyond reading; peers will be asked for what they held");
}

/* Only the newest segment may lack a summary, and the log goes on there. */
static void weigh_as_newest(struct volume *volume, const struct scan_result *result)
{
	struct scan_result *newest = &volume->recovery->newest;
	const struct scan_result *older = result->serial > newest->serial ? newest : result;
	if (older->kind == SEGMENT_UNCLOSED) {
		volume->segments[older->segment].needs_rewrite = true;
		if (older->torn)
			report_loss(volume);
	}
	if (older == result)
		return;
	*newest = *result;
	utstring_clear(&volume->journal.summary);
	if (result->kind == SEGMENT_UNCLOSED)
		utstring_bincpy(&volume->journal.summary, result->table.data, result->table.length);
}

static void take_segment(struct volume *volume, const struct scan_result *result)
{
	struct store *store = volume->store;
	struct segment *segment = &volume->segments[result->segment];
	segment->allocated = true;
	/* A mark can outlive the segment whose serial it bears, and must not void the next use. */
	volume->journal.serial = MAX(volume->journal.serial, result->freed_serial);
	volume->journal.run = MAX(volume->journal.run, result->run);
	store->sequence = MAX(store->sequence, result->sequence);
	if (result->kind == SEGMENT_FREE)
		return;
	volume->used_segments++;
	segment->serial = MAX(result->serial, 1);
	segment->written_bytes =
		result->kind == SEGMENT_CLOSED ? volume->segment_bytes : result->end;
	segment->needs_rewrite = result->damaged;
	segment->lost_records = result->lost || result->torn;
	store->counters.damaged_frames.value += result->damaged && !result->lost;
	store->counters.torn_batches.value += result->torn;
	weigh_as_newest(volume, result);

	struct slice table = result->table;
	struct record record;
	while (volume_next_record(volume, &table, &record)) {
		store->sequence = MAX(store->sequence, record.sequence);
		if (record.flags == RECORD_NOTE)
			notes_replay(volume, &record, result->segment);
		else
			replay(volume, &record, result->segment);
	}
	if (result->lost || table.length)
		report_loss(volume);
}

static void end_recovery(struct volume *volume)
{
	struct recovery *recovery = volume->recovery;
	if (volume->state != VOLUME_FAILED) {
		resolve_all(volume);
		volume->journal.serial = MAX(volume->journal.serial, recovery->newest.serial);
		if (recovery->newest.kind == SEGMENT_UNCLOSED) {
			volume->journal.head = recovery->newest.segment;
			volume->journal.head_bytes = recovery->newest.end;
		}
	}
	free(recovery->parts);
	free(recovery);
	volume->recovery = NULL;
	volume->index.replaying = false;
}

static void scan_more(struct volume *volume);

static void on_scanned(void *context, const struct scan_result *result, const struct error *error)
{
	struct volume *volume = context;
	volume->recovery->scanning--;
	if (!error)
		take_segment(volume, result);
	scan_more(volume);
}

static void scan_more(struct volume *volume)
{
	struct recovery *recovery = volume->recovery;
	while (volume->state != VOLUME_FAILED && recovery->scanning < SCANS_AT_ONCE &&
	       recovery->next_segment < volume->segment_count) {
		recovery->scanning++;
		scan_segment(volume, recovery->next_segment++, false, on_scanned, volume);
	}
	if (!recovery->scanning)
		end_recovery(volume);
}

static void on_synced(struct transfer *transfer, const struct error *error UNUSED)
{
	scan_more(transfer->volume);
}

/* What a killed daemon left in a cache is made durable before it is believed. */
void volume_recover(struct volume *volume)
{
	if (volume->facts.failure) {
		volume_fail(volume, "%s", volume->facts.failure);
		return;
	}
	volume->recovery = NEW(struct recovery);
	volume->index.replaying = true;
	transfer_start(&volume->recovery->sync, volume, DISK_SYNC, 0, (struct slice){0}, on_synced);
}

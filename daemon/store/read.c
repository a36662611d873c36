/* Reads of a copy's bytes and attributes. Every piece is checked before anyone sees it. */
#include <inttypes.h>

#include "store/internal.h"

enum { READ_PARTS_MAX = 64 };

#define GAP_WORTH_READING_BYTES (16 * KIB)
#define SMALL_EXTENT_BYTES (64 * KIB) /* a read joins smaller ones, at the cost of a copy */

/* Bytes of the file, from the disk or from a batch that is not written yet. */
struct fetch {
	struct transfer transfer;
	struct read *read;
	struct slice buffer;
};

/* What one extent gives to a read: whole pieces, of which [from, to) are wanted. */
struct read_part {
	struct span span; /* borrowed from the fetches */
	uint64_t checksums_location, from, to;
	struct fetch fetches[2];
};

struct read {
	struct waiter waiter;
	struct store *store;
	struct volume *volume;
	struct block_key key;
	uint64_t writer;
	store_read_done *done;
	store_attributes_done *attributes_done;
	void *context;
	unsigned pending;
	struct error error;
	size_t part_count;
	struct read_part parts[];
};

static void report_damage(struct read *read)
{
	fail(&read->error, REPLICA_DAMAGED, "the copy of block %s on %s is damaged",
	     block_id_text(read->key.id).text, read->volume->facts.path);
}

/* Leaves out the first damaged part and all after it. */
static void verify(struct read *read, size_t *count)
{
	for (size_t i = 0; i < *count; i++) {
		struct read_part *part = &read->parts[i];
		volume_salt(read->volume, part->span.checksums.data, part->span.checksums.length,
			    part->checksums_location);
		if (span_is_intact(&part->span))
			continue;
		*count = i;
		if (i == 0)
			report_damage(read);
	}
}

static struct span join(const struct read_part *parts, size_t count)
{
	if (count <= 1)
		return count ? span_range(&parts->span, parts->from, parts->to) : (struct span){0};
	struct slice data = slice_new(parts[count - 1].to - parts->from);
	for (const struct read_part *part = parts; part < parts + count; part++)
		memcpy(data.data + (part->from - parts->from),
		       part->span.data.data + (part->from - part->span.offset),
		       part->to - part->from);
	struct span span = span_new(parts->from, data);
	slice_release(&data);
	return span;
}

static void answer(struct read *read)
{
	size_t count = read->error.code ? 0 : read->part_count;
	verify(read, &count);
	if (read->error.code == REPLICA_DAMAGED && read->volume->state == VOLUME_WORKING)
		store_found_damage(read->volume, &read->key, read->writer);
	struct span span = join(read->parts, count);
	const struct error *error = read->error.code ? &read->error : NULL;
	if (read->done) {
		read->done(read->context, error ? NULL : &span, error);
	} else if (read->attributes_done) {
		struct attributes attributes = {.length = span.data.length};
		if (attributes.length)
			memcpy(attributes.bytes, span.data.data, attributes.length);
		read->attributes_done(read->context, error ? NULL : &attributes, error);
	}
	span_release(&span);
}

static void finish(struct waiter *waiter, const struct error *error UNUSED)
{
	struct read *read = CONTAINER_OF(waiter, struct read, waiter);
	if (!read->store->closing)
		answer(read);
	for (struct read_part *part = read->parts; part < read->parts + read->part_count; part++) {
		segment_at(read->volume, part->checksums_location)->readers--;
		slice_release(&part->fetches[0].buffer);
		slice_release(&part->fetches[1].buffer);
	}
	free(read);
}

static void on_fetched(struct transfer *transfer, const struct error *error)
{
	struct read *read = CONTAINER_OF(transfer, struct fetch, transfer)->read;
	if (error)
		read->error = *error;
	if (--read->pending == 0)
		finish(&read->waiter, NULL);
}

/* Returns where the bytes will be. */
static struct slice fetch(struct read *read, struct fetch *fetch, uint64_t location, size_t length)
{
	const uint8_t *unwritten = journal_unwritten(read->volume, location);
	if (unwritten)
		return fetch->buffer = slice_copy(unwritten, length);
	size_t lead = location % SECTOR_BYTES;
	fetch->read = read;
	fetch->buffer = slice_new_aligned(roundup(lead + length, SECTOR_BYTES), SECTOR_BYTES);
	read->pending++;
	transfer_start(&fetch->transfer, read->volume, DISK_READ, location - lead, fetch->buffer,
		       on_fetched);
	return slice_part(fetch->buffer, lead, length);
}

static void add_part(struct read *read, const struct extent *extent, uint64_t from, uint64_t to)
{
	uint64_t start = MAX(from - from % PIECE_BYTES, extent->offset);
	uint64_t end = MIN(roundup(to, PIECE_BYTES), (uint64_t)extent->offset + extent->length);
	uint64_t sums_at = extent->location +
			   (start / PIECE_BYTES - extent->offset / PIECE_BYTES) * CHECKSUM_BYTES;
	uint64_t data_at = extent->location + span_checksum_bytes(extent->offset, extent->length) +
			   (start - extent->offset);
	size_t sums = span_checksum_bytes(start, end - start);

	struct read_part *part = &read->parts[read->part_count++];
	*part = (struct read_part){{.offset = start}, sums_at, from, .to = to};
	segment_at(read->volume, sums_at)->readers++;
	if (data_at - sums_at <= GAP_WORTH_READING_BYTES) {
		struct slice both =
			fetch(read, part->fetches, sums_at, data_at - sums_at + end - start);
		part->span.checksums = slice_part(both, 0, sums);
		part->span.data = slice_part(both, data_at - sums_at, end - start);
	} else {
		part->span.checksums = fetch(read, &part->fetches[0], sums_at, sums);
		part->span.data = fetch(read, &part->fetches[1], data_at, end - start);
	}
}

static struct volume *visible_copy(struct store *store, const struct block_key *key,
				   struct block *block)
{
	struct volume *volume = store_get(store, key, block);
	const struct store_writer *writer = writer_of(store, key);
	writer_mask(writer, block);
	return writer ? writer_volume(writer) : volume;
}

static struct read *new_read(struct store *store, struct volume *volume, const struct block *block,
			     size_t parts, void *context)
{
	struct read *read = must_alloc(sizeof *read + parts * sizeof(struct read_part));
	read->waiter.wake = finish;
	read->store = store;
	read->volume = volume;
	read->key = block->key;
	read->writer = block->copy.writer;
	read->context = context;
	if (volume)
		volume->client_ns = store->now_ns;
	return read;
}

static size_t count_parts(const struct extents *extents, const struct extent *first, uint64_t end)
{
	const struct extent *last = extents_at(extents, extents->count - 1);
	size_t count = 1;
	for (const struct extent *next = first + 1;
	     first->length < SMALL_EXTENT_BYTES && count < READ_PARTS_MAX && next <= last &&
	     next->offset < end && next->location && next->length < SMALL_EXTENT_BYTES;
	     next++)
		count++;
	return count;
}

uint64_t store_read_end(struct store *store, const struct block_key *key, uint64_t offset)
{
	struct block block;
	visible_copy(store, key, &block);
	const struct extents *extents = &block.copy.extents;
	const struct extent *first =
		offset < block.copy.length ? extents_find(extents, offset) : NULL;
	if (!first || !first->location)
		return 0;
	uint64_t end = MIN(offset + STORE_READ_MAX, block.copy.length);
	const struct extent *last = first + count_parts(extents, first, end) - 1;
	return last == extents_at(extents, extents->count - 1) ? end : MIN(end, last[1].offset);
}

void store_read(struct store *store, const struct block_key *key, uint64_t generation,
		uint64_t offset, size_t length, store_read_done *done, void *context)
{
	struct block block;
	struct volume *volume = visible_copy(store, key, &block);
	const struct copy *copy = &block.copy;
	bool present = copy->state != COPY_ABSENT && copy->generation == generation;
	bool within = present && length && offset < copy->length;
	uint64_t end = MIN(offset + MIN(length, STORE_READ_MAX), copy->length);
	const struct extent *first = within ? extents_find(&copy->extents, offset) : NULL;
	size_t count = first && first->location ? count_parts(&copy->extents, first, end) : 0;

	struct read *read = new_read(store, volume, &block, count, context);
	read->done = done;
	if (!present)
		fail(&read->error, REPLICA_NOT_FOUND,
		     "no copy of block %s of generation %" PRIu64 " is here",
		     block_id_text(key->id).text, generation);
	else if (!within)
		fail(&read->error, REPLICA_INVALID, "block %s has no bytes from %" PRIu64 " on",
		     block_id_text(key->id).text, offset);
	else if (!count)
		report_damage(read);
	for (size_t i = 0; i < count; i++) {
		const struct extent *extent = first + i;
		bool is_last = extent == extents_at(&copy->extents, copy->extents.count - 1);
		add_part(read, extent, MAX(offset, extent->offset),
			 is_last ? end : MIN(end, extent[1].offset));
	}
	if (!read->pending)
		store_defer(store, &read->waiter);
}

void store_read_attributes(struct store *store, const struct block_key *key,
			   store_attributes_done *done, void *context)
{
	struct block block;
	struct volume *volume = visible_copy(store, key, &block);
	const struct copy *copy = &block.copy;
	struct read *read = new_read(store, volume, &block, 1, context);
	read->attributes_done = done;
	if (copy->state == COPY_ABSENT)
		fail(&read->error, REPLICA_NOT_FOUND, "no copy of block %s is here",
		     block_id_text(key->id).text);
	else if (copy->attributes_location)
		add_part(read,
			 &(struct extent){copy->attributes_location,
					  .length = copy->attributes_length},
			 0, copy->attributes_length);
	else if (copy->attributes_length)
		report_damage(read);
	if (!read->pending)
		store_defer(store, &read->waiter);
}

/* Turns what a writer has gathered into records, and its copy into the block's. */
#include <endian.h>

#include "base/checksum.h"
#include "store/writer.h"

void writer_drop_first_span(struct store_writer *writer)
{
	struct gathered *first = STAILQ_FIRST(&writer->spans);
	STAILQ_REMOVE_HEAD(&writer->spans, link);
	writer->span_count--;
	span_release(&first->span);
	free(first);
}

/* Moves gathered bytes up to `end` into an extent's payload. */
static void take_spans(struct store_writer *writer, uint64_t end, uint8_t *checksums, uint8_t *data)
{
	uint64_t start = writer->placed;
	while (writer->placed < end) {
		const struct span *span = &STAILQ_FIRST(&writer->spans)->span;
		uint64_t from = writer->placed, to = MIN(end, span_end(span));
		struct span part = span_range(span, from, to);
		uint8_t *sums =
			checksums + (from / PIECE_BYTES - start / PIECE_BYTES) * CHECKSUM_BYTES;
		size_t joined = 0;
		if (from > start &&
		    from % PIECE_BYTES) { /* it goes on with the last span's piece */
			uint32_t crc;
			memcpy(&crc, sums, sizeof crc);
			size_t length = MIN(to, roundup(from, PIECE_BYTES)) - from;
			crc = htole32(crc32c(le32toh(crc), part.data.data, length));
			memcpy(sums, &crc, sizeof crc);
			joined = CHECKSUM_BYTES;
		}
		memcpy(sums + joined, part.checksums.data + joined, part.checksums.length - joined);
		memcpy(data + (from - start), part.data.data, to - from);
		span_release(&part);
		writer->placed = to;
		if (to == span_end(span))
			writer_drop_first_span(writer);
	}
	writer->volume->gathered_bytes -= end - start;
}

/* Puts the writer's copy in the place of the present one, which readers go on seeing for now. */
static void publish(struct store_writer *writer, struct block *block)
{
	const struct store_write *write = &writer->write;
	struct copy *copy = &block->copy;
	if (!writer->masks) {
		writer->masks = true;
		writer->shown_replicas = block->replicas;
		writer->shown = *copy;
		writer->shown.extents = (struct extents){0};
		for (size_t i = 0; i < copy->extents.count; i++)
			extents_add(&writer->shown.extents, *extents_at(&copy->extents, i));
	}
	copy_cut(writer->volume, copy, write->kept_length);
	volume_charge_attributes(writer->volume, copy, -1);
	*copy = (struct copy){COPY_OPEN,
			      write->origin,
			      write->generation,
			      .writer = writer->id,
			      .attributes_length = write->attributes.length,
			      .damaged = copy->damaged && write->kept_length,
			      .extents = copy->extents};
	for (size_t i = 0; i < writer->own.count; i++)
		extents_add(&copy->extents, *extents_at(&writer->own, i));
	extents_free(&writer->own);
	block->replicas = write->replicas;
	writer->visible = writer->published = true;
}

static void fill_payload(struct store_writer *writer, struct block *block,
			 const struct record *record, uint8_t *payload)
{
	struct volume *volume = writer->volume;
	uint64_t location = journal_location(volume, record);
	if (record->flags & RECORD_ATTRIBUTES) {
		const struct attributes *attributes = &writer->write.attributes;
		span_compute_checksums(0, attributes->bytes, attributes->length, payload);
		volume_salt(volume, payload, CHECKSUM_BYTES, location);
		memcpy(payload + CHECKSUM_BYTES, attributes->bytes, attributes->length);
		block->copy.attributes_location = location;
		volume_charge_attributes(volume, &block->copy, 1);
		payload += record_attributes_bytes(record);
		location += record_attributes_bytes(record);
	}
	if (record->flags & RECORD_EXTENT) {
		struct extent extent = {location, writer->id, record->extent_offset,
					record->extent_length};
		size_t sums = span_checksum_bytes(extent.offset, extent.length);
		take_spans(writer, writer->placed + extent.length, payload, payload + sums);
		volume_salt(volume, payload, sums, location);
		extents_add(writer->published ? &block->copy.extents : &writer->own, extent);
		volume_charge_extent(volume, &extent, 1);
		writer->previous_writer = writer->id;
	}
}

/* Extents end at round offsets, so that a long read takes each in one request. */
uint64_t writer_extent_limit(const struct store_writer *writer)
{
	return roundup(writer->placed + 1, writer->volume->extent_max_bytes);
}

uint64_t writer_next_end(const struct store_writer *writer)
{
	return MIN(writer_extent_limit(writer), writer->received);
}

/* Places one record: the next extent, with the state if the copy is in the index. */
void writer_place_next(struct store_writer *writer)
{
	struct volume *volume = writer->volume;
	uint64_t end = writer_next_end(writer);
	bool at_barrier = writer->has_wanted && end >= writer->wanted.length;
	bool seals = at_barrier && writer->wanted.kind == STORE_SEAL;
	bool shows = at_barrier && (writer->wanted.kind != STORE_FLUSH ||
				    writer->write.visibility != STORE_VISIBLE_WHEN_SYNCED);
	bool publishes = !writer->published && (writer->visible || shows);
	struct record record = {.key = writer->write.key, .writer = writer->id};
	if (end > writer->placed) {
		record.flags = RECORD_EXTENT;
		record.extent_offset = writer->placed;
		record.extent_length = end - writer->placed;
		record.previous_writer = writer->previous_writer;
	}
	if (record.flags || publishes || seals) {
		struct block block;
		index_get(&volume->index, &record.key, &block);
		if (publishes) {
			publish(writer, &block);
			record.flags |= block.copy.attributes_length ? RECORD_ATTRIBUTES : 0;
		}
		if (writer->published) {
			block.copy.length = end;
			block.copy.state = seals ? COPY_SEALED : COPY_OPEN;
			block_describe(writer->store, &block, &record);
		}
		fill_payload(writer, &block, &record, journal_reserve(volume, &record));
		journal_commit(volume, &record);
		block.segment = writer->published ? volume->journal.head : block.segment;
		block.records++;
		index_put(&volume->index, &block);
		volume->client_ns = writer->store->now_ns;
	}
	if (at_barrier)
		writer_await_barrier(writer);
}

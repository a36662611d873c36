/* Gives each record its place in the log at once, in a batch that commit.c writes later. */
#include <assert.h>

#include "base/checksum.h"
#include "store/batch.h"

enum { QUEUED_BATCHES_MAX = 4, ROOMY_SEGMENTS = 4 };

void journal_init(struct journal *journal)
{
	*journal = (struct journal){.head = NO_SEGMENT, .confirm_ns = NEVER};
	TAILQ_INIT(&journal->batches);
	STAILQ_INIT(&journal->written_waiters);
	STAILQ_INIT(&journal->durable_waiters);
	utstring_init(&journal->summary);
}

static struct batch *enqueue(struct volume *volume, struct frame frame, struct slice buffer)
{
	struct journal *journal = &volume->journal;
	struct batch *batch = NEW(struct batch);
	batch->number = ++journal->placed;
	batch->frame = frame;
	batch->buffer = buffer;
	batch->ordered = journal->order_next;
	journal->order_next = false;
	journal->unwritten_bytes += frame.bytes;
	TAILQ_INSERT_TAIL(&journal->batches, batch, link);
	if (!journal->unsent)
		journal->unsent = batch;
	volume->store->stirred = true;
	return batch;
}

static struct frame frame_in(const struct volume *volume, uint32_t segment, enum frame_kind kind,
			     size_t offset, size_t bytes)
{
	return (struct frame){.kind = kind,
			      .segment = segment,
			      .offset = offset,
			      .bytes = bytes,
			      .serial = volume->segments[segment].serial,
			      .run = volume->journal.run};
}

static struct slice zeroed_sectors(size_t bytes)
{
	struct slice buffer = slice_new_aligned(bytes, SECTOR_BYTES);
	memset(buffer.data, 0, bytes);
	return buffer;
}

static void open_batch(struct volume *volume)
{
	struct journal *journal = &volume->journal;
	struct slice buffer = journal->spare_count
				      ? journal->spare_buffers[--journal->spare_count]
				      : slice_new_aligned(volume->batch_max_bytes, SECTOR_BYTES);
	struct frame frame = frame_in(volume, journal->head, FRAME_BATCH, journal->head_bytes, 0);
	journal->open = enqueue(volume, frame, buffer);
	journal->open->used_bytes = FRAME_BYTES;
	journal->open->table_start = utstring_len(&journal->summary);
}

void batch_release_buffer(struct volume *volume, struct batch *batch)
{
	struct journal *journal = &volume->journal;
	if (batch->buffer.length == volume->batch_max_bytes &&
	    journal->spare_count < COUNT_OF(journal->spare_buffers)) {
		journal->spare_buffers[journal->spare_count++] = batch->buffer;
		batch->buffer = (struct slice){0};
	}
	slice_release(&batch->buffer);
}

/* Pads the batch, and puts the summary from `table_start` on before its last frame. */
static void put_table(struct journal *journal, struct batch *batch)
{
	struct frame *frame = &batch->frame;
	const char *table = utstring_body(&journal->summary) + batch->table_start;
	frame->table_bytes = utstring_len(&journal->summary) - batch->table_start;
	frame->table_crc = crc32c(0, table, frame->table_bytes);
	size_t table_at = frame->bytes - FRAME_BYTES - frame->table_bytes;
	memset(batch->buffer.data + batch->used_bytes, 0, table_at - batch->used_bytes);
	memcpy(batch->buffer.data + table_at, table, frame->table_bytes);
}

static size_t framed_bytes(size_t content_bytes)
{
	return roundup(content_bytes + FRAME_BYTES, SECTOR_BYTES);
}

void batch_close(struct volume *volume)
{
	struct journal *journal = &volume->journal;
	struct batch *batch = journal->open;
	if (!batch)
		return;
	size_t table_bytes = utstring_len(&journal->summary) - batch->table_start;
	batch->frame.bytes = framed_bytes(batch->used_bytes + table_bytes);
	put_table(journal, batch);
	journal->head_bytes += batch->frame.bytes;
	journal->unwritten_bytes += batch->frame.bytes;
	journal->open = NULL;
}

static bool head_holds(const struct volume *volume, size_t batch_bytes, size_t record_bytes)
{
	const struct journal *journal = &volume->journal;
	size_t summary_bytes = framed_bytes(utstring_len(&journal->summary) + record_bytes);
	return journal->head != NO_SEGMENT &&
	       journal->head_bytes + batch_bytes + summary_bytes <= volume->segment_bytes;
}

/* Written only once the batches are durable, so a summary vouches for its whole segment. */
static void close_head(struct volume *volume)
{
	struct journal *journal = &volume->journal;
	size_t bytes = framed_bytes(utstring_len(&journal->summary));
	struct frame frame = frame_in(volume, journal->head, FRAME_SUMMARY,
				      volume->segment_bytes - bytes, bytes);
	frame.durable = journal->head_bytes;
	journal->order_next = true;
	put_table(journal, enqueue(volume, frame, slice_new_aligned(bytes, SECTOR_BYTES)));
	utstring_clear(&journal->summary);
}

/* One whose space is still allocated is the fastest to write. The file grows if none is free. */
static uint32_t pick_free_segment(struct volume *volume)
{
	uint32_t best = volume->segment_count;
	for (uint32_t i = 0; i < volume->segment_count; i++) {
		const struct segment *segment = &volume->segments[i];
		if (!segment->serial && !segment->readers && segment->allocated)
			return i;
		if (!segment->serial && !segment->readers)
			best = MIN(best, i);
	}
	volume_grow(volume, best + 1);
	return best;
}

static void on_allocated(struct transfer *transfer, const struct error *error UNUSED)
{
	transfer->volume->journal.allocating = false;
}

/* Writes that lengthen a file go one at a time, through a thread. They do not wait for this. */
static void allocate_head(struct volume *volume)
{
	struct journal *journal = &volume->journal;
	if (journal->allocating || volume->available_bytes / ROOMY_SEGMENTS < volume->segment_bytes)
		return;
	journal->allocating = true;
	transfer_start(&journal->allocation, volume, DISK_ALLOCATE,
		       segment_start(volume, journal->head),
		       (struct slice){.length = volume->segment_bytes}, on_allocated);
}

/* A segment starts with an empty batch, so that one sector tells what it is. */
static void switch_head(struct volume *volume)
{
	struct journal *journal = &volume->journal;
	if (journal->head != NO_SEGMENT)
		close_head(volume);
	journal->head = pick_free_segment(volume);
	journal->head_bytes = 0;
	struct segment *segment = &volume->segments[journal->head];
	segment->serial = ++journal->serial;
	if (volume->used_segments && segment->written_bytes < volume->segment_bytes / 2)
		allocate_head(volume);
	segment->allocated = true;
	volume->used_segments++;
	open_batch(volume);
	batch_close(volume);
}

void batch_add_empty(struct volume *volume)
{
	if (head_holds(volume, SECTOR_BYTES, 0)) {
		open_batch(volume);
		batch_close(volume);
	} else {
		switch_head(volume);
	}
}

/* The run's number is durable before any record bears it, so no later run can take it again. */
void journal_start(struct volume *volume)
{
	struct journal *journal = &volume->journal;
	journal->run++;
	if (journal->head != NO_SEGMENT) {
		journal->durable_serial = volume->segments[journal->head].serial;
		journal->durable_bytes = journal->head_bytes;
	}
	batch_add_empty(volume);
	journal->order_next = true;
	journal->wanted_durable = journal->placed;
}

static bool open_batch_holds(const struct volume *volume, size_t record_bytes, size_t payload_bytes)
{
	const struct batch *batch = volume->journal.open;
	size_t table_bytes = utstring_len(&volume->journal.summary) - batch->table_start;
	size_t bytes =
		framed_bytes(batch->used_bytes + table_bytes + 2 * record_bytes + payload_bytes);
	return bytes <= volume->batch_max_bytes && head_holds(volume, bytes, record_bytes);
}

uint8_t *journal_reserve(struct volume *volume, struct record *record)
{
	assert(volume->state == VOLUME_WORKING);
	struct journal *journal = &volume->journal;
	size_t record_bytes = codec_measure(record_layout, record);
	size_t payload_bytes = record_payload_bytes(record);
	if (journal->open && !open_batch_holds(volume, record_bytes, payload_bytes))
		batch_close(volume);
	if (!journal->open) {
		size_t bytes = framed_bytes(FRAME_BYTES + 2 * record_bytes + payload_bytes);
		assert(bytes <= volume->batch_max_bytes);
		if (!head_holds(volume, bytes, record_bytes))
			switch_head(volume);
		open_batch(volume);
	}
	struct batch *batch = journal->open;
	record->position = batch->frame.offset + batch->used_bytes + record_bytes;
	return batch->buffer.data + batch->used_bytes + record_bytes;
}

void journal_commit(struct volume *volume, struct record *record)
{
	struct journal *journal = &volume->journal;
	struct batch *batch = journal->open;
	uint8_t *payload = batch->buffer.data + (record->position - batch->frame.offset);
	uint8_t *start = batch->buffer.data + batch->used_bytes;
	size_t record_bytes = payload - start;
	record->check = record_check(record, payload);
	struct codec codec = codec_encoder(slice_view(start, record_bytes));
	record_layout(&codec, record);
	assert(!codec.failed && codec.position == record_bytes);

	UT_string *summary = &journal->summary;
	if (summary->n - summary->i <= record_bytes)
		utstring_reserve(summary,
				 summary->n + record_bytes); /* it grows only by what is asked */
	utstring_bincpy(summary, start, record_bytes);
	batch->used_bytes += record_bytes + record_payload_bytes(record);
	volume->store->stirred = true;
	if (record->flags & RECORD_MOVED)
		return;
	batch->appended_bytes += record->extent_length;
	journal->unwritten_appends_bytes += record->extent_length;
	if (record->flags & RECORD_STATE && !batch->first_sequence)
		batch->first_sequence = record->sequence;
}

void journal_add(struct volume *volume, struct record *record)
{
	journal_reserve(volume, record);
	journal_commit(volume, record);
}

uint64_t journal_location(const struct volume *volume, const struct record *record)
{
	return segment_start(volume, volume->journal.head) + record->position;
}

void journal_mark_free(struct volume *volume, uint32_t segment)
{
	batch_close(volume);
	size_t offsets[] = {volume->segment_bytes - SECTOR_BYTES, 0};
	for (size_t i = 0; i < COUNT_OF(offsets); i++) {
		struct frame frame =
			frame_in(volume, segment, FRAME_FREE, offsets[i], SECTOR_BYTES);
		frame.serial = volume->journal.serial;
		enqueue(volume, frame, zeroed_sectors(SECTOR_BYTES));
	}
}

void journal_await(struct volume *volume, struct waiter *waiter, bool durable)
{
	struct journal *journal = &volume->journal;
	waiter->batch = journal->placed;
	journal->expected_waiters -= durable && journal->expected_waiters;
	*(durable ? &journal->wanted_durable : &journal->wanted_written) = journal->placed;
	STAILQ_INSERT_TAIL(durable ? &journal->durable_waiters : &journal->written_waiters, waiter,
			   link);
	volume->store->stirred = true;
}

bool journal_has_room(const struct volume *volume)
{
	return volume->journal.unwritten_bytes < (QUEUED_BATCHES_MAX - 1) * volume->batch_max_bytes;
}

const uint8_t *journal_unwritten(const struct volume *volume, uint64_t location)
{
	const struct batch *batch;
	TAILQ_FOREACH_REVERSE (batch, &volume->journal.batches, batches, link) {
		if (batch->number <= volume->journal.written)
			break;
		uint64_t start = segment_start(volume, batch->frame.segment) + batch->frame.offset;
		if (batch->buffer.data && location >= start && location < start + batch->used_bytes)
			return batch->buffer.data + (location - start);
	}
	return NULL;
}

uint64_t journal_horizon(const struct volume *volume)
{
	const struct batch *batch;
	TAILQ_FOREACH (batch, &volume->journal.batches, link)
		if (batch->first_sequence)
			return batch->first_sequence - 1;
	return UINT64_MAX;
}

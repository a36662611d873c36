#include "store/tour.h"

enum { STEP_RECORDS_MAX = 2048 };

/* Which parts of a record a block still needs. */
struct liveness {
	struct block block;
	struct extent *extent; /* in the block, or with its writer */
	bool attributes, in_copy;
};

static struct extent *extent_at_location(struct extents *extents, const struct record *record,
					 uint64_t location)
{
	struct extent *extent = extents_find(extents, record->extent_offset);
	return extent && extent->location == location ? extent : NULL;
}

static bool find_live_payload(const struct tour *tour, const struct record *record,
			      struct liveness *live)
{
	struct volume *volume = tour->volume;
	uint64_t location = segment_start(volume, tour->segment) + record->position;
	index_get(&volume->index, &record->key, &live->block);
	live->attributes = record->flags & RECORD_ATTRIBUTES &&
			   live->block.copy.attributes_location == location;
	live->extent = NULL;
	if (record->flags & RECORD_EXTENT) {
		location += record_attributes_bytes(record);
		live->extent = extent_at_location(&live->block.copy.extents, record, location);
	}
	live->in_copy = live->attributes || live->extent;
	if (record->flags & RECORD_EXTENT && !live->extent) {
		struct store_writer *writer = writer_of(volume->store, &record->key);
		if (writer && writer_volume(writer) == volume)
			live->extent =
				extent_at_location(writer_own_extents(writer), record, location);
	}
	return live->attributes || live->extent;
}

static void move_payload(struct volume *volume, const struct record *record, const uint8_t *from,
			 uint8_t *to, struct liveness *live)
{
	uint64_t location = journal_location(volume, record);
	memcpy(to, from, record_payload_bytes(record));
	if (live->attributes) {
		volume_salt(volume, to, CHECKSUM_BYTES, location);
		volume_charge_attributes(volume, &live->block.copy, -1);
		live->block.copy.attributes_location = location;
		volume_charge_attributes(volume, &live->block.copy, 1);
	}
	if (live->extent) {
		size_t skipped = record_attributes_bytes(record);
		volume_salt(volume, to + skipped,
			    span_checksum_bytes(record->extent_offset, record->extent_length),
			    location + skipped);
		volume_charge_extent(volume, live->extent, -1);
		live->extent->location = location + skipped;
		volume_charge_extent(volume, live->extent, 1);
	}
	volume->store->counters.compacted_bytes.value += record_payload_bytes(record);
}

/*
 * The old record is counted as gone at once. That is safe because the next tour begins only when
 * this segment is durably free.
 */
static void move(struct tour *tour, struct record *record, const uint8_t *payload,
		 struct liveness *live)
{
	struct volume *volume = tour->volume;
	struct block *block = &live->block;
	if (!block->records)
		return; /* it could not be read at the start */
	block->records--;
	bool state_lives = record->flags & RECORD_STATE && record->sequence == block->sequence &&
			   block->segment == tour->segment &&
			   (block->records || !block_is_void(block));
	if (!state_lives) {
		record->flags &= RECORD_EXTENT | RECORD_ATTRIBUTES;
		record->generation = 0;
	}
	if (record->flags & RECORD_PARTS) {
		record->flags |= RECORD_MOVED;
		uint8_t *to = journal_reserve(volume, record);
		if (payload)
			move_payload(volume, record, payload, to, live);
		journal_commit(volume, record);
		block->segment = state_lives ? volume->journal.head : block->segment;
		block->records++;
	}
	index_put(&volume->index, block);
}

/* Damaged bytes are moved as they are: they may be all that is left. */
static void take_record(struct tour *tour, struct record *record)
{
	struct volume *volume = tour->volume;
	if (record->flags == RECORD_NOTE) {
		if (tour->moves)
			notes_compact(volume, record, tour->segment);
		return;
	}
	struct liveness live;
	bool has_payload = find_live_payload(tour, record, &live);
	if (!live.attributes) {
		record->position += record_attributes_bytes(record);
		record->flags &= ~RECORD_ATTRIBUTES;
	}
	if (!live.extent)
		record->flags &= ~RECORD_EXTENT;
	uint8_t *payload =
		has_payload ? tour->window.data + (record->position - tour->window_offset) : NULL;
	bool intact = !payload ||
		      payload_is_intact(record, payload, volume->segments[tour->segment].serial);
	if (tour->moves)
		move(tour, record, payload, &live);
	if (!intact && live.in_copy)
		store_found_damage(volume, &record->key, live.block.copy.writer);
}

static void on_reached(struct waiter *waiter, const struct error *error)
{
	struct tour *tour = CONTAINER_OF(waiter, struct tour, waiter);
	tour->phase = error ? TOUR_DONE : tour->next_phase;
	tour->volume->store->stirred = true;
}

static void await_journal(struct tour *tour, enum tour_phase then)
{
	tour->phase = TOUR_WAITING;
	tour->next_phase = then;
	tour->waiter.wake = on_reached;
	journal_await(tour->volume, &tour->waiter, true);
}

static void take_step(struct tour *tour)
{
	struct slice step = slice_part(tour->rest, 0, tour->step_table_bytes);
	struct record record;
	while (record_next(&step, &record))
		take_record(tour, &record);
	tour->rest = slice_part(tour->rest, tour->step_table_bytes,
				tour->rest.length - tour->step_table_bytes);
	tour->volume->store->stirred = true;
	if (tour->step_table_bytes && tour->rest.length)
		tour->phase = TOUR_WALKING;
	else if (tour->moves) /* what replaces or overrules its records must be durable first */
		await_journal(tour, TOUR_MOVED);
	else
		tour->phase = TOUR_DONE;
}

static void on_window(struct transfer *transfer, const struct error *error)
{
	struct tour *tour = CONTAINER_OF(transfer, struct tour, transfer);
	if (error)
		tour->phase = TOUR_DONE;
	else
		take_step(tour);
}

/* Reads the next run of live payloads. They can die meanwhile, but nothing dead comes to life. */
static void walk(struct tour *tour)
{
	struct volume *volume = tour->volume;
	struct slice ahead = tour->rest;
	struct record record;
	size_t start = 0, end = 0;
	tour->step_table_bytes = 0;
	for (size_t count = 0;
	     count < STEP_RECORDS_MAX && volume_next_record(volume, &ahead, &record); count++) {
		struct liveness live;
		size_t bytes = record_payload_bytes(&record);
		if (bytes && find_live_payload(tour, &record, &live)) {
			if (!end)
				start = record.position - record.position % SECTOR_BYTES;
			if (record.position < start ||
			    record.position + bytes > start + volume->batch_max_bytes)
				break;
			end = MAX(end, roundup(record.position + bytes, SECTOR_BYTES));
		}
		tour->step_table_bytes = tour->rest.length - ahead.length;
	}
	if (!end) {
		take_step(tour);
		return;
	}
	if (!tour->window.data)
		tour->window = slice_new_aligned(volume->batch_max_bytes, SECTOR_BYTES);
	tour->window_offset = start;
	tour->phase = TOUR_WAITING;
	transfer_start(&tour->transfer, volume, DISK_READ,
		       segment_start(volume, tour->segment) + start,
		       slice_part(tour->window, 0, end - start), on_window);
}

static void on_scanned(void *context, const struct scan_result *result, const struct error *error)
{
	struct tour *tour = context;
	struct volume *volume = tour->volume;
	struct segment *segment = &volume->segments[tour->segment];
	tour->phase = TOUR_DONE;
	if (error)
		return;
	if ((result->lost || result->torn) && !segment->lost_records) {
		/* The index counts records that cannot be found now. The next start forgets them.
		 */
		segment->pinned = true;
		volume->store->counters.lost_batches.value++;
		log_line(volume->store->log, LOG_LEVEL_ERROR,
			 (struct log_fields){.disk = volume->facts.path},
			 "some records are damaged beyond reading; their space comes back after a "
			 "restart");
		if (tour->moves)
			return;
	}
	volume->store->counters.damaged_frames.value += result->damaged && !segment->needs_rewrite;
	segment->needs_rewrite |= result->damaged;
	if (tour->moves || result->damaged || result->payload_damaged) {
		tour->rest = tour->table = slice_hold(result->table);
		tour->phase = TOUR_WALKING;
	}
}

void tour_start(struct tour *tour, struct volume *volume, uint32_t segment, bool moves)
{
	*tour = (struct tour){volume, TOUR_WAITING, .segment = segment, .moves = moves};
	if (segment != volume->journal.head) {
		scan_segment(volume, segment, !moves, on_scanned, tour);
		return;
	}
	const UT_string *summary = &volume->journal.summary;
	tour->rest = tour->table = slice_copy(utstring_body(summary), utstring_len(summary));
	await_journal(tour, TOUR_WALKING);
}

void tour_step(struct tour *tour)
{
	struct volume *volume = tour->volume;
	struct segment *segment = &volume->segments[tour->segment];
	if (tour->phase == TOUR_WALKING) {
		walk(tour);
	} else if (tour->phase == TOUR_MOVED && segment->live_bytes) {
		volume_fail(volume, "its log keeps losing records");
	} else if (tour->phase == TOUR_MOVED) {
		journal_mark_free(volume, tour->segment);
		await_journal(tour, TOUR_MARKED);
	} else if (tour->phase == TOUR_MARKED && !segment->readers) {
		*segment = (struct segment){.written_bytes = segment->written_bytes,
					    .allocated = true};
		volume->used_segments--;
		volume->store->counters.compacted_segments.value++;
		volume->store->stirred = true;
		tour->phase = TOUR_DONE;
	}
}

double tour_progress(const struct tour *tour)
{
	if (!tour->table.length)
		return tour->phase == TOUR_DONE;
	return 1 - (double)tour->rest.length / (double)tour->table.length;
}

void tour_end(struct tour *tour)
{
	slice_release(&tour->table);
	slice_release(&tour->window);
	*tour = (struct tour){0};
}

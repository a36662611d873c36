/* Finds the records of one segment, whatever a crash or damage has left of it. */
#include "base/checksum.h"
#include "store/internal.h"

#define SUMMARY_GUESS_BYTES (16 * KIB)

/* A batch whose table was read. Only the last few can be torn, but which is known at the end. */
struct seen_batch {
	uint32_t offset, end;
	size_t table_start;
	bool intact;
};

struct scan {
	struct transfer transfer;
	struct volume *volume;
	bool thorough;
	scan_done *done;
	void *context;
	struct scan_result result;

	struct slice window;
	uint32_t window_offset;
	struct frame footer;
	bool has_footer;
	struct slice summary; /* if sound */

	/* The walk over the batches. */
	uint32_t offset, durable;
	UT_string table;
	struct seen_batch *seen;
	size_t seen_count;
	bool frame_damaged;
};

static void finish(struct scan *scan, const struct error *error)
{
	scan->done(scan->context, &scan->result, error);
	slice_release(&scan->window);
	slice_release(&scan->summary);
	utstring_done(&scan->table);
	free(scan->seen);
	free(scan);
}

static void read_window(struct scan *scan, uint32_t offset, size_t bytes,
			void (*done)(struct transfer *transfer, const struct error *error))
{
	if (scan->window.length != bytes) {
		slice_release(&scan->window);
		scan->window = slice_new_aligned(bytes, SECTOR_BYTES);
	}
	scan->window_offset = offset;
	transfer_start(&scan->transfer, scan->volume, DISK_READ,
		       segment_start(scan->volume, scan->result.segment) + offset, scan->window,
		       done);
}

/* NULL once the scan has ended with the error. */
static struct scan *resume(struct transfer *transfer, const struct error *error)
{
	struct scan *scan = CONTAINER_OF(transfer, struct scan, transfer);
	if (!error)
		return scan;
	finish(scan, error);
	return NULL;
}

static uint8_t *bytes_at(const struct scan *scan, uint32_t offset)
{
	return scan->window.data + (offset - scan->window_offset);
}

static bool frame_at(const struct scan *scan, uint32_t offset, struct frame *frame)
{
	uint32_t segment_bytes = scan->volume->segment_bytes;
	if (!frame_decode(bytes_at(scan, offset), scan->volume->facts.stamp.secret, frame) ||
	    frame->segment != scan->result.segment ||
	    (uint64_t)frame->offset + frame->bytes > segment_bytes)
		return false;
	if (frame->kind == FRAME_BATCH && (frame->bytes > scan->volume->batch_max_bytes ||
					   frame->offset + frame->bytes == segment_bytes))
		return false;
	return offset == frame->offset || offset == frame->offset + frame->bytes - FRAME_BYTES;
}

static void note_frame(struct scan *scan, const struct frame *frame)
{
	scan->result.run = MAX(scan->result.run, frame->run);
	scan->result.sequence = MAX(scan->result.sequence, frame->sequence);
}

/* The table before a frame's last copy, or an empty slice with no data if it is damaged. */
static struct slice table_of(const struct scan *scan, const struct frame *frame)
{
	size_t end = frame->offset + frame->bytes - FRAME_BYTES - scan->window_offset;
	struct slice table = slice_part(scan->window, end - frame->table_bytes, frame->table_bytes);
	return crc32c(0, table.data, table.length) == frame->table_crc ? table : (struct slice){0};
}

bool volume_next_record(const struct volume *volume, struct slice *table, struct record *record)
{
	struct slice rest = *table;
	if (!record_next(&rest, record) || record->extent_length > volume->extent_max_bytes)
		return false;
	size_t bytes = record_payload_bytes(record);
	if (bytes && (!record->position || record->position + bytes > volume->segment_bytes))
		return false;
	*table = rest;
	return true;
}

bool payload_is_intact(const struct record *record, uint8_t *payload, uint64_t serial)
{
	bool intact = true;
	size_t skipped = record_attributes_bytes(record);
	struct span parts[2] = {0};
	if (skipped)
		parts[0] = (struct span){
			0, slice_view(payload + CHECKSUM_BYTES, record->attributes_length),
			slice_view(payload, CHECKSUM_BYTES)};
	if (record->flags & RECORD_EXTENT) {
		size_t sums = span_checksum_bytes(record->extent_offset, record->extent_length);
		parts[1] =
			(struct span){record->extent_offset,
				      slice_view(payload + skipped + sums, record->extent_length),
				      slice_view(payload + skipped, sums)};
	}
	for (struct span *part = parts; part < parts + COUNT_OF(parts); part++) {
		if (!part->checksums.length)
			continue;
		checksums_salt(part->checksums.data, part->checksums.length, serial,
			       record->position + (part->checksums.data - payload));
		intact &= span_is_intact(part);
	}
	return intact;
}

/* Rebuilds a batch's table from the records that precede each payload. */
static bool gather_inline(struct scan *scan, const struct frame *frame)
{
	size_t start = utstring_len(&scan->table);
	struct slice rest =
		slice_view(bytes_at(scan, frame->offset) + FRAME_BYTES, frame->bytes - FRAME_BYTES);
	struct record record;
	for (const uint8_t *at = rest.data;
	     utstring_len(&scan->table) - start < frame->table_bytes && record_next(&rest, &record);
	     at = rest.data) {
		utstring_bincpy(&scan->table, at, (size_t)(rest.data - at));
		size_t payload_bytes = MIN(record_payload_bytes(&record), rest.length);
		rest = slice_part(rest, payload_bytes, rest.length - payload_bytes);
	}
	size_t length = utstring_len(&scan->table) - start;
	if (length == frame->table_bytes &&
	    crc32c(0, utstring_body(&scan->table) + start, length) == frame->table_crc)
		return true;
	scan->table.i = start;
	return false;
}

static bool payloads_are_whole(const struct scan *scan, const struct frame *frame,
			       struct slice table)
{
	struct record record;
	while (record_next(&table, &record)) {
		size_t bytes = record_payload_bytes(&record);
		if (!bytes)
			continue;
		if (record.position < frame->offset ||
		    record.position + bytes > frame->offset + frame->bytes)
			return false;
		uint8_t *payload = bytes_at(scan, record.position);
		if (record_check(&record, payload) != record.check ||
		    (!(record.flags & RECORD_MOVED) &&
		     !payload_is_intact(&record, payload, frame->serial)))
			return false;
	}
	return true;
}

static void take_batch(struct scan *scan, const struct frame *frame)
{
	if (frame->serial > scan->result.serial) { /* what was seen so far is from an earlier use */
		scan->result.serial = frame->serial;
		scan->seen_count = scan->durable = scan->result.run = 0;
		utstring_clear(&scan->table);
	}
	note_frame(scan, frame);
	scan->durable = MAX(scan->durable, frame->durable);
	scan->offset = frame->offset + frame->bytes;

	size_t start = utstring_len(&scan->table);
	if (scan->table.n - start <= frame->table_bytes)
		utstring_reserve(&scan->table, scan->table.n + frame->table_bytes);
	struct slice table = table_of(scan, frame);
	if (table.data)
		utstring_bincpy(&scan->table, table.data, table.length);
	else if (!gather_inline(scan, frame))
		return;
	scan->frame_damaged |=
		!table.data || memcmp(bytes_at(scan, frame->offset),
				      bytes_at(scan, scan->offset - FRAME_BYTES), FRAME_BYTES) != 0;
	table = slice_view(utstring_body(&scan->table) + start, frame->table_bytes);
	if (scan->seen_count % 1024 == 0)
		scan->seen = must_resize(scan->seen, scan->seen_count + 1024, sizeof *scan->seen);
	scan->seen[scan->seen_count++] = (struct seen_batch){
		frame->offset, scan->offset, start, payloads_are_whole(scan, frame, table)};
}

/* Leaves out what an earlier use of the segment, or a run that was cut short, left behind. */
static bool is_current(const struct scan *scan, const struct frame *frame)
{
	if (frame->kind != FRAME_BATCH || frame->offset < scan->offset)
		return false;
	if (scan->has_footer && frame->serial != scan->footer.serial)
		return false;
	if (frame->serial == scan->result.serial)
		return frame->run >= scan->result.run;
	return frame->serial > MAX(scan->result.serial, scan->footer.serial) || scan->has_footer;
}

/* Gaps in what was synced are damage. After that, the first flaw is where the log ends. */
static void conclude(struct scan *scan)
{
	struct scan_result *result = &scan->result;
	size_t table_bytes = utstring_len(&scan->table);
	if (scan->has_footer) {
		scan->durable = scan->footer.durable;
		result->serial = scan->footer.serial;
		note_frame(scan, &scan->footer);
	}
	for (size_t i = 0; i < scan->seen_count; i++) {
		const struct seen_batch *batch = &scan->seen[i];
		bool follows = batch->offset <= MAX(result->end, scan->durable);
		if (batch->offset >= scan->durable && (!follows || !batch->intact)) {
			table_bytes = batch->table_start;
			result->torn = true;
			break;
		}
		result->lost |= batch->offset > MAX(result->end, SECTOR_BYTES);
		result->damaged |= batch->offset > result->end;
		result->payload_damaged |= !batch->intact;
		result->end = batch->end;
	}
	result->lost |= MAX(result->end, SECTOR_BYTES) < scan->durable;
	result->end = MAX(result->end, scan->durable);
	result->kind = scan->has_footer ? SEGMENT_CLOSED : SEGMENT_UNCLOSED;
	result->damaged |=
		result->lost || (scan->has_footer && (scan->frame_damaged || !scan->summary.data));
	result->table = slice_view(utstring_body(&scan->table), table_bytes);
	if (scan->summary.data) {
		result->table = scan->summary;
		result->lost = false;
	}
	finish(scan, NULL);
}

static void walk_from(struct scan *scan, uint32_t offset);

static uint32_t walk_end(const struct scan *scan)
{
	return scan->has_footer ? scan->footer.durable : scan->volume->segment_bytes;
}

static void on_batches(struct transfer *transfer, const struct error *error)
{
	struct scan *scan = resume(transfer, error);
	if (!scan)
		return;
	uint32_t end = scan->window_offset + scan->window.length;
	for (uint32_t sector = scan->window_offset; sector < end;) {
		struct frame frame;
		bool found = (frame_at(scan, sector, &frame) && is_current(scan, &frame)) ||
			     (frame_at(scan, sector + SECTOR_BYTES - FRAME_BYTES, &frame) &&
			      is_current(scan, &frame));
		if (!found) {
			sector += SECTOR_BYTES;
		} else if (frame.offset >= scan->window_offset &&
			   frame.offset + frame.bytes <= end) {
			take_batch(scan, &frame);
			sector = scan->offset;
		} else if (frame.offset + frame.bytes <= walk_end(scan)) {
			walk_from(scan, frame.offset);
			return;
		} else {
			break;
		}
	}
	walk_from(scan, end);
}

static void walk_from(struct scan *scan, uint32_t offset)
{
	struct volume *volume = scan->volume;
	/* Only a start reads a segment that the file may not reach the end of. */
	bool past_file =
		volume->state == VOLUME_RECOVERING &&
		segment_start(volume, scan->result.segment) + offset >= volume->facts.file_bytes;
	if (offset >= walk_end(scan) || past_file)
		conclude(scan);
	else
		read_window(scan, offset, MIN(2 * volume->batch_max_bytes, walk_end(scan) - offset),
			    on_batches);
}

static void on_first_sector(struct transfer *transfer, const struct error *error)
{
	struct scan *scan = resume(transfer, error);
	struct frame frame;
	if (!scan)
		return;
	if (!frame_at(scan, 0, &frame) || frame.kind != FRAME_FREE) {
		walk_from(scan, 0);
		return;
	}
	/* With one of its two marks missing, it passes for an empty segment and is freed anew. */
	note_frame(scan, &frame);
	scan->result.kind = scan->footer.serial == frame.serial ? SEGMENT_FREE : SEGMENT_UNCLOSED;
	finish(scan, NULL);
}

static void on_end(struct transfer *transfer, const struct error *error)
{
	struct scan *scan = resume(transfer, error);
	if (!scan)
		return;
	struct frame *footer = &scan->footer;
	if (!frame_at(scan, scan->volume->segment_bytes - FRAME_BYTES, footer))
		*footer = (struct frame){0};
	scan->has_footer = footer->kind == FRAME_SUMMARY;
	scan->result.freed_serial = footer->kind == FRAME_FREE ? footer->serial : 0;
	if (!scan->has_footer) {
		read_window(scan, 0, SECTOR_BYTES, on_first_sector);
		return;
	}
	if (footer->offset < scan->window_offset) {
		read_window(scan, footer->offset, footer->bytes, on_end);
		return;
	}
	struct slice table = table_of(scan, footer);
	if (table.data) {
		scan->summary = table; /* takes over the window's hold */
		scan->window = (struct slice){0};
	}
	if (table.data && !scan->thorough) {
		note_frame(scan, footer);
		scan->result.kind = SEGMENT_CLOSED;
		scan->result.serial = footer->serial;
		scan->result.table = table;
		finish(scan, NULL);
	} else {
		walk_from(scan, 0);
	}
}

void scan_segment(struct volume *volume, uint32_t segment, bool thorough, scan_done *done,
		  void *context)
{
	struct scan *scan = NEW(struct scan);
	scan->volume = volume;
	scan->thorough = thorough;
	scan->done = done;
	scan->context = context;
	scan->result.segment = segment;
	utstring_init(&scan->table);
	read_window(scan, volume->segment_bytes - SUMMARY_GUESS_BYTES, SUMMARY_GUESS_BYTES, on_end);
}

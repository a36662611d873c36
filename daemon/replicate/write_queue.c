/* What a write has yet to send, and how it is cut into steps. */
#include <assert.h>
#include <string.h>

#include "base/memory.h"
#include "replicate/write_state.h"

void write_queue_bytes(struct write *write, const struct span *span)
{
	struct queued *queued = NEW(struct queued);
	queued->span = span_hold(span);
	STAILQ_INSERT_TAIL(&write->queue, queued, link);
	write->queued_bytes += span->data.length;
}

void write_queue_mark(struct write *write, enum write_mark mark)
{
	struct queued *queued = NEW(struct queued);
	queued->mark = mark;
	STAILQ_INSERT_TAIL(&write->queue, queued, link);
}

static void remove_queued(struct write *write, struct queued *queued)
{
	STAILQ_REMOVE(&write->queue, queued, queued, link);
	span_release(&queued->span);
	free(queued);
}

void write_queue_clear(struct write *write)
{
	struct queued *queued, *next;
	STAILQ_FOREACH_SAFE (queued, &write->queue, link, next) {
		span_release(&queued->span);
		free(queued);
	}
	STAILQ_INIT(&write->queue);
	write->queued_bytes = 0;
}

/* The front of `queued`, up to that offset of the block, leaves the queue. */
static void drain(struct write *write, struct queued *queued, uint64_t end)
{
	write->queued_bytes -= end - queued->span.offset;
	write->drained_bytes += end - queued->span.offset;
	if (end == span_end(&queued->span)) {
		remove_queued(write, queued);
		return;
	}
	struct span rest = span_range(&queued->span, end, span_end(&queued->span));
	span_release(&queued->span);
	queued->span = rest;
}

bool write_has_step(const struct write *write)
{
	const struct queued *first = STAILQ_FIRST(&write->queue);
	if (!first || (write->error.code && !write->finished))
		return false;
	if (first->mark == MARK_COMMIT)
		return write->length >= write->compared_length;
	return first->mark != MARK_NONE || first->span.offset >= write->compared_length;
}

/* Where the bytes that fit in `room` end. A cut falls between pieces, to keep their checksums. */
static uint64_t fitting_end(const struct span *span, size_t room)
{
	if (span->data.length + span->checksums.length <= room)
		return span_end(span);
	size_t pieces = room / (PIECE_BYTES + CHECKSUM_BYTES);
	return MAX(span->offset, (span->offset / PIECE_BYTES + pieces) * PIECE_BYTES);
}

bool write_take_step(struct write *write, size_t room, struct write_step *step)
{
	struct queued *first = STAILQ_FIRST(&write->queue);
	if (!write_has_step(write))
		return false;
	step->write = write->number;
	step->opens = !write->opening_sent;
	if (step->opens)
		step->opening = write->opening;
	step->appends = first->mark == MARK_NONE;
	step->span = (struct span){0};
	step->mark = MARK_NONE;
	size_t head_bytes = codec_measure(write_step_layout, step);
	if (head_bytes > room)
		return false;

	if (step->appends) {
		uint64_t end =
			MIN(fitting_end(&first->span, room - head_bytes), span_end(&first->span));
		if (end == first->span.offset)
			return false;
		step->span = span_range(&first->span, first->span.offset, end);
		drain(write, first, end);
		first = STAILQ_FIRST(&write->queue);
	}
	if (first && first->mark != MARK_NONE) {
		step->mark = first->mark;
		write->end_sent = first->mark >= MARK_COMMIT;
		write->barriers_passed += first->mark != MARK_CLOSE;
		remove_queued(write, first);
	}
	write->opening_sent = true;
	write_wake(write);
	return true;
}

bool write_queue_compare(struct write *write, const struct span *stored)
{
	struct queued *queued, *next;
	STAILQ_FOREACH_SAFE (queued, &write->queue, link, next) {
		if (queued->mark != MARK_NONE)
			continue;
		uint64_t offset = queued->span.offset;
		if (offset >= span_end(stored))
			break;
		assert(offset >= stored->offset);
		uint64_t end = MIN(span_end(&queued->span), span_end(stored));
		if (memcmp(queued->span.data.data, stored->data.data + (offset - stored->offset),
			   end - offset) != 0)
			return false;
		drain(write, queued, end);
	}
	return true;
}

void write_queue_pass_barriers(struct write *write)
{
	struct queued *queued, *next;
	STAILQ_FOREACH_SAFE (queued, &write->queue, link, next) {
		if (queued->mark == MARK_NONE)
			return;
		write->barriers_passed += queued->mark != MARK_CLOSE;
		remove_queued(write, queued);
	}
}

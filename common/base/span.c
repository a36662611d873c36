#include "base/span.h"

#include <assert.h>
#include <endian.h>
#include <string.h>

#include "base/checksum.h"
#include "base/units.h"

static size_t piece_length(uint64_t offset, size_t left)
{
	return MIN(left, PIECE_BYTES - offset % PIECE_BYTES);
}

size_t span_checksum_bytes(uint64_t offset, size_t length)
{
	return length ? howmany(offset % PIECE_BYTES + length, PIECE_BYTES) * CHECKSUM_BYTES : 0;
}

void span_compute_checksums(uint64_t offset, const void *data, size_t length, uint8_t *checksums)
{
	for (size_t done = 0, piece; done < length; done += piece, checksums += CHECKSUM_BYTES) {
		piece = piece_length(offset + done, length - done);
		uint32_t crc = htole32(crc32c(0, (const uint8_t *)data + done, piece));
		memcpy(checksums, &crc, CHECKSUM_BYTES);
	}
}

bool span_is_intact(const struct span *span)
{
	size_t length = span->data.length;
	if (span->checksums.length != span_checksum_bytes(span->offset, length))
		return false;
	const uint8_t *expected = span->checksums.data;
	for (size_t done = 0, piece; done < length; done += piece, expected += CHECKSUM_BYTES) {
		uint8_t found[CHECKSUM_BYTES];
		piece = piece_length(span->offset + done, length - done);
		span_compute_checksums(span->offset + done, span->data.data + done, piece, found);
		if (memcmp(found, expected, CHECKSUM_BYTES) != 0)
			return false;
	}
	return true;
}

struct span span_new(uint64_t offset, struct slice data)
{
	struct span span = {offset, slice_hold(data),
			    slice_new(span_checksum_bytes(offset, data.length))};
	span_compute_checksums(offset, data.data, data.length, span.checksums.data);
	return span;
}

struct span span_hold(const struct span *span)
{
	return (struct span){span->offset, slice_hold(span->data), slice_hold(span->checksums)};
}

void span_release(struct span *span)
{
	slice_release(&span->data);
	slice_release(&span->checksums);
}

/* A cut piece inherits any mismatch of the whole one, so that cutting never hides damage. */
static void recompute_cut_piece(const struct span *whole, struct span *part, uint64_t within)
{
	uint64_t start = within / PIECE_BYTES * PIECE_BYTES;
	const struct span *spans[] = {whole, part};
	uint32_t crc;
	uint8_t *checksum = part->checksums.data +
			    (within / PIECE_BYTES - part->offset / PIECE_BYTES) * CHECKSUM_BYTES;
	memcpy(&crc, checksum, sizeof crc);
	for (size_t i = 0; i < COUNT_OF(spans); i++) {
		uint64_t from = MAX(start, spans[i]->offset);
		crc ^= htole32(crc32c(0, spans[i]->data.data + (from - spans[i]->offset),
				      piece_length(from, span_end(spans[i]) - from)));
	}
	memcpy(checksum, &crc, sizeof crc);
}

struct span span_range(const struct span *span, uint64_t from, uint64_t to)
{
	assert(span->offset <= from && from <= to && to <= span_end(span));
	if (from == to)
		return (struct span){.offset = from};
	size_t skipped = from / PIECE_BYTES - span->offset / PIECE_BYTES;
	struct span part = {from, slice_part(span->data, from - span->offset, to - from),
			    slice_part(span->checksums, skipped * CHECKSUM_BYTES,
				       span_checksum_bytes(from, to - from))};
	bool cuts_first = from > span->offset && from % PIECE_BYTES;
	bool cuts_last = to < span_end(span) && to % PIECE_BYTES;
	if (cuts_first || cuts_last)
		part.checksums.buffer = NULL; /* so that holding them makes a copy */
	part = span_hold(&part);
	if (cuts_first)
		recompute_cut_piece(span, &part, from);
	if (cuts_last && !(cuts_first && part.checksums.length == CHECKSUM_BYTES))
		recompute_cut_piece(span, &part, to);
	return part;
}

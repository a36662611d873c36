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

struct span span_range(const struct span *span, uint64_t from, uint64_t to)
{
	assert(span->offset <= from && from <= to && to <= span_end(span));
	struct span part = {from, slice_part(span->data, from - span->offset, to - from), {0}};
	bool starts_whole = from == span->offset || from % PIECE_BYTES == 0;
	bool ends_whole = to == span_end(span) || to % PIECE_BYTES == 0;
	if (!starts_whole || !ends_whole || from == to)
		return span_new(from, part.data);
	size_t skipped = from / PIECE_BYTES - span->offset / PIECE_BYTES;
	part.checksums = slice_part(span->checksums, skipped * CHECKSUM_BYTES,
				    span_checksum_bytes(from, to - from));
	return span_hold(&part);
}

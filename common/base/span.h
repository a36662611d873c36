/*
 * A run of a block's bytes with their checksums. The run is cut into pieces at every multiple of
 * PIECE_BYTES of the block, so its first and last piece may be short. Each has one CRC32C.
 */
#pragma once

#include <stdbool.h>

#include "base/slice.h"

enum { PIECE_BYTES = 4096, CHECKSUM_BYTES = 4 };

struct span {
	uint64_t offset;
	struct slice data;
	struct slice checksums; /* little-endian */
};

size_t span_checksum_bytes(uint64_t offset, size_t length);
void span_compute_checksums(uint64_t offset, const void *data, size_t length, uint8_t *checksums);
bool span_is_intact(const struct span *span);

struct span span_new(uint64_t offset, struct slice data); /* holds `data`, computes the checksums */
struct span span_hold(const struct span *span);
void span_release(struct span *span);

/* The bytes [from, to) of the block, held. The checksum of a piece that is cut is computed anew. */
struct span span_range(const struct span *span, uint64_t from, uint64_t to);

static inline uint64_t span_end(const struct span *span)
{
	return span->offset + span->data.length;
}

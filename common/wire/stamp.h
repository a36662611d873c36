/* What --format writes on a disk. It never changes afterwards. */
#pragma once

#include "wire/codec.h"

enum { STORE_FORMAT = 1, STAMP_BYTES = 4096 };

#define SEGMENT_MIN_BYTES (256 * KIB)
#define SEGMENT_MAX_BYTES (256 * MIB)
#define DISK_MIN_BYTES (16 * SEGMENT_MIN_BYTES)

struct stamp {
	uint32_t format;
	char cluster[NAME_BYTES], node[NAME_BYTES];
	uint64_t disk_id;
	uint64_t secret; /* in every frame of the log, so that no block can imitate one */
	uint32_t segment_bytes;
};

enum stamp_verdict { STAMP_VALID, STAMP_NEWER, STAMP_DAMAGED };

uint32_t stamp_segment_bytes(uint64_t disk_bytes);
void stamp_encode(const struct stamp *stamp, uint8_t bytes[STAMP_BYTES]);
/* Of a newer stamp, only `format` is known. */
enum stamp_verdict stamp_decode(const uint8_t bytes[STAMP_BYTES], struct stamp *stamp);

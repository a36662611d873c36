/*
 * HDFS's checksums: one big-endian CRC for each chunk of a block. replicad stores checksums of its
 * own, so these are checked on the way in and computed again on the way out. Only their kind and
 * the size of a chunk are kept, as the block's attributes.
 */
#pragma once

#include <stdbool.h>

#include "base/slice.h"
#include "base/units.h"
#include "hdfs/hadoop.pb-c.h"

#define CHUNK_BYTES_MAX MIB
enum { CRC_BYTES = 4, CHUNKING_BYTES_MAX = 16 };

bool chunking_is_valid(const Pb__Chunking *chunking);
size_t chunking_encode(const Pb__Chunking *chunking, uint8_t attributes[CHUNKING_BYTES_MAX]);
bool chunking_decode(Pb__Chunking *chunking, struct slice attributes);

/* Pass 0 to start, or an earlier result to continue it. */
uint32_t crc_update(Pb__Crc kind, uint32_t crc, struct slice data);
struct slice chunks_checksums(const Pb__Chunking *chunking, struct slice data); /* held */
bool chunks_are_intact(const Pb__Chunking *chunking, struct slice data, struct slice checksums);

/* Cuts a stream into runs of whole chunks, each about the size of a packet. */
struct chunker {
	uint32_t chunk_bytes;
	void (*emit)(void *context, struct slice run);
	void *context;

	struct slice partial;
	size_t partial_length;
};

void chunker_feed(struct chunker *chunker, struct slice data);
void chunker_finish(struct chunker *chunker); /* emits the short last chunk, if there is one */
void chunker_release(struct chunker *chunker);

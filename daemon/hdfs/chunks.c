#include "hdfs/chunks.h"

#include <assert.h>
#include <endian.h>
#include <isa-l/crc.h>
#include <string.h>

#include "base/checksum.h"
#include "hdfs/frames.h"

#define RUN_BYTES (64 * KIB)

bool chunking_is_valid(const Pb__Chunking *chunking)
{
	return (unsigned)chunking->crc <= PB__CRC__CRC32C && chunking->chunk_bytes >= 1 &&
	       chunking->chunk_bytes <= CHUNK_BYTES_MAX;
}

/* A fresh message, to leave out whatever unknown fields came with the client's. */
static Pb__Chunking known_fields(const Pb__Chunking *chunking)
{
	Pb__Chunking known = PB__CHUNKING__INIT;
	known.crc = chunking->crc;
	known.chunk_bytes = chunking->chunk_bytes;
	return known;
}

size_t chunking_encode(const Pb__Chunking *chunking, uint8_t attributes[CHUNKING_BYTES_MAX])
{
	assert(chunking_is_valid(chunking));
	Pb__Chunking known = known_fields(chunking);
	return pb__chunking__pack(&known, attributes);
}

bool chunking_decode(Pb__Chunking *chunking, struct slice attributes)
{
	Pb__Chunking *stored = message_parse(&pb__chunking__descriptor, attributes);
	bool valid = stored && chunking_is_valid(stored);
	if (valid)
		*chunking = known_fields(stored);
	message_free(stored);
	return valid;
}

uint32_t crc_update(Pb__Crc kind, uint32_t crc, struct slice data)
{
	return kind == PB__CRC__CRC32C ? crc32c(crc, data.data, data.length)
				       : crc32_gzip_refl(crc, data.data, data.length);
}

struct slice chunks_checksums(const Pb__Chunking *chunking, struct slice data)
{
	size_t count =
		chunking->crc == PB__CRC__NONE ? 0 : howmany(data.length, chunking->chunk_bytes);
	struct slice checksums = slice_new(count * CRC_BYTES);
	for (size_t i = 0, at = 0; i < count; i++, at += chunking->chunk_bytes) {
		struct slice chunk = {.data = data.data + at,
				      .length = MIN(chunking->chunk_bytes, data.length - at)};
		uint32_t crc = htobe32(crc_update(chunking->crc, 0, chunk));
		memcpy(checksums.data + i * CRC_BYTES, &crc, CRC_BYTES);
	}
	return checksums;
}

bool chunks_are_intact(const Pb__Chunking *chunking, struct slice data, struct slice checksums)
{
	/* A client leaves them out when its storage policy starts in memory. */
	if (!checksums.length)
		return true;
	if (checksums.length != howmany(data.length, chunking->chunk_bytes) * CRC_BYTES)
		return false;
	struct slice expected = chunks_checksums(chunking, data);
	bool intact = expected.length == checksums.length &&
		      memcmp(expected.data, checksums.data, expected.length) == 0;
	slice_release(&expected);
	return intact;
}

static void gather(struct chunker *chunker, struct slice bytes)
{
	if (!chunker->partial.buffer)
		chunker->partial = slice_new(chunker->chunk_bytes);
	memcpy(chunker->partial.data + chunker->partial_length, bytes.data, bytes.length);
	chunker->partial_length += bytes.length;
	if (chunker->partial_length == chunker->chunk_bytes)
		chunker_finish(chunker);
}

void chunker_feed(struct chunker *chunker, struct slice data)
{
	size_t chunk_bytes = chunker->chunk_bytes;
	while (data.length) {
		struct slice front;
		if (chunker->partial_length || data.length < chunk_bytes) {
			take_bytes(&data, MIN(data.length, chunk_bytes - chunker->partial_length),
				   &front);
			gather(chunker, front);
		} else {
			size_t length = MIN(data.length, MAX(RUN_BYTES, chunk_bytes));
			take_bytes(&data, length - length % chunk_bytes, &front);
			chunker->emit(chunker->context, front);
		}
	}
}

void chunker_finish(struct chunker *chunker)
{
	if (chunker->partial_length)
		chunker->emit(chunker->context,
			      slice_part(chunker->partial, 0, chunker->partial_length));
	chunker->partial_length = 0;
}

void chunker_release(struct chunker *chunker)
{
	slice_release(&chunker->partial);
}

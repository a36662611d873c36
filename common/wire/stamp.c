#include "wire/stamp.h"

#include <string.h>

#include "base/checksum.h"

static const char magic[8] = {'r', 'e', 'p', 'l', 'i', 'c', 'a', 'd'};

/* Small disks need many segments to compact well; huge ones need few to start quickly. */
uint32_t stamp_segment_bytes(uint64_t disk_bytes)
{
	uint64_t bytes = SEGMENT_MIN_BYTES;
	while (bytes < SEGMENT_MAX_BYTES && disk_bytes / bytes >= (bytes < 32 * MIB ? 256 : 32768))
		bytes *= 2;
	return (uint32_t)bytes;
}

/* Every format, however new, starts with the magic and its number. */
static void layout(struct codec *codec, struct stamp *stamp)
{
	char found[sizeof magic];
	memcpy(found, magic, sizeof magic);
	codec_bytes(codec, found, sizeof found);
	codec_require(codec, memcmp(found, magic, sizeof magic) == 0);
	codec_u32(codec, &stamp->format);
	codec_name(codec, stamp->cluster);
	codec_name(codec, stamp->node);
	codec_u64(codec, &stamp->disk_id);
	codec_u64(codec, &stamp->secret);
	codec_u32(codec, &stamp->segment_bytes);

	uint32_t expected = crc32c(0, codec->head.data, codec->position), crc = expected;
	codec_u32(codec, &crc);
	codec_require(codec, crc == expected);
}

void stamp_encode(const struct stamp *stamp, uint8_t bytes[STAMP_BYTES])
{
	memset(bytes, 0, STAMP_BYTES);
	struct codec codec = codec_encoder(slice_view(bytes, STAMP_BYTES));
	layout(&codec, (struct stamp *)stamp);
}

enum stamp_verdict stamp_decode(const uint8_t bytes[STAMP_BYTES], struct stamp *stamp)
{
	*stamp = (struct stamp){0};
	struct codec codec =
		codec_decoder((struct message){.head = slice_view(bytes, STAMP_BYTES)});
	layout(&codec, stamp);
	if (stamp->format > STORE_FORMAT)
		return STAMP_NEWER;
	uint32_t segment = stamp->segment_bytes;
	bool sound = !codec.failed && stamp->format && powerof2(segment) &&
		     segment >= SEGMENT_MIN_BYTES && segment <= SEGMENT_MAX_BYTES;
	return sound ? STAMP_VALID : STAMP_DAMAGED;
}

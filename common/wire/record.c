#include "wire/record.h"

#include <assert.h>
#include <endian.h>
#include <string.h>

#include "base/checksum.h"

static void frame_layout(struct codec *codec, struct frame *frame, uint64_t secret)
{
	uint64_t found = secret;
	codec_u64(codec, &found);
	codec_require(codec, found == secret);
	if (codec->failed)
		return;
	codec_u32(codec, &frame->kind);
	codec_u32(codec, &frame->segment);
	codec_u32(codec, &frame->offset);
	codec_u32(codec, &frame->bytes);
	codec_u64(codec, &frame->serial);
	codec_u32(codec, &frame->run);
	codec_u32(codec, &frame->durable);
	codec_u64(codec, &frame->sequence);
	codec_u32(codec, &frame->table_bytes);
	codec_u32(codec, &frame->table_crc);
	uint32_t reserved = 0;
	codec_u32(codec, &reserved);

	uint32_t expected = crc32c(0, codec->head.data, codec->position), crc = expected;
	codec_u32(codec, &crc);
	codec_require(codec, crc == expected);
}

void frame_encode(const struct frame *frame, uint64_t secret, uint8_t bytes[FRAME_BYTES])
{
	struct codec codec = codec_encoder(slice_view(bytes, FRAME_BYTES));
	frame_layout(&codec, (struct frame *)frame, secret);
	assert(codec.position == FRAME_BYTES);
}

bool frame_decode(const uint8_t bytes[FRAME_BYTES], uint64_t secret, struct frame *frame)
{
	struct codec codec =
		codec_decoder((struct message){.head = slice_view(bytes, FRAME_BYTES)});
	frame_layout(&codec, frame, secret);
	return !codec.failed && frame->kind <= FRAME_FREE && frame->offset % SECTOR_BYTES == 0 &&
	       frame->bytes % SECTOR_BYTES == 0 && frame->durable <= frame->offset &&
	       frame->bytes >= (uint64_t)frame->table_bytes + FRAME_BYTES && frame->serial > 0 &&
	       frame->serial <= INT64_MAX && frame->sequence <= INT64_MAX;
}

/* LEB128. A start decodes millions of these, so it reads the bytes in place. */
static uint64_t decode_number(struct codec *codec)
{
	uint64_t value = 0;
	for (unsigned shift = 0; shift < 64 && codec->position < codec->head.length; shift += 7) {
		uint8_t byte = codec->head.data[codec->position++];
		value |= (uint64_t)(byte & 0x7f) << shift;
		if (byte < 0x80)
			return value;
	}
	codec->failed = true;
	return 0;
}

/* Returns the value to keep in the field. */
static uint64_t number(struct codec *codec, uint64_t value, uint64_t most)
{
	if (codec->mode == CODEC_DECODE) {
		value = decode_number(codec);
		codec_require(codec, value <= most);
		return codec->failed ? 0 : value;
	}
	uint8_t bytes[10];
	size_t length = 0;
	uint64_t rest = value;
	for (; rest >= 0x80; rest >>= 7)
		bytes[length++] = (uint8_t)rest | 0x80;
	bytes[length++] = (uint8_t)rest;
	codec_bytes(codec, bytes, length);
	return value;
}

/* Writers are named by the sequence at which they opened, so one near `later` takes a byte. */
static uint64_t number_before(struct codec *codec, uint64_t value, uint64_t later)
{
	return later - number(codec, later - value, later);
}

static void state_layout(struct codec *codec, struct record *record)
{
	record->fence = number(codec, record->fence, UINT64_MAX);
	record->buried = number(codec, record->buried, UINT64_MAX);
	record->generation = number(codec, record->generation, UINT64_MAX);
	if (!record->generation) {
		codec_require(codec, !(record->flags & (RECORD_EXTENT | RECORD_ATTRIBUTES)));
		return;
	}
	record->writer = number_before(codec, record->writer, record->sequence);
	record->tail_writer = number_before(codec, record->tail_writer, record->writer);
	record->length = number(codec, record->length, REPLICA_BLOCK_MAX);
	record->origin = number(codec, record->origin, UINT32_MAX);
	codec_node_set(codec, &record->replicas);
}

static void extent_layout(struct codec *codec, struct record *record)
{
	record->extent_offset = number(codec, record->extent_offset, UINT32_MAX);
	record->extent_length = number(codec, record->extent_length, EXTENT_MAX_BYTES);
	record->previous_writer = number_before(codec, record->previous_writer, record->writer);
	codec_require(codec,
		      record->extent_length > 0 &&
			      record->extent_length <= REPLICA_BLOCK_MAX - record->extent_offset);
}

/* Unlike other layouts it stores into what it encodes: the same values. */
void record_layout(struct codec *codec, void *fields)
{
	struct record *record = fields;
	codec_u8(codec, &record->flags);
	if (record->flags & (RECORD_STATE | RECORD_NOTE)) {
		record->sequence = number(codec, record->sequence, INT64_MAX);
		codec_require(codec, record->sequence > 0);
	}
	if (record->flags == RECORD_NOTE) {
		codec_text(codec, record->name, sizeof record->name);
		codec_slice(codec, &record->value);
		codec_require(codec, record->value.length <= NOTE_MAX_BYTES);
		return;
	}
	codec_require(codec, record->flags & RECORD_PARTS && !(record->flags & RECORD_NOTE));
	codec_key(codec, &record->key);
	if (record->flags & RECORD_STATE)
		state_layout(codec, record);
	else
		record->writer = number(codec, record->writer, INT64_MAX);
	if (record->generation || record->flags & RECORD_ATTRIBUTES)
		record->attributes_length =
			number(codec, record->attributes_length, REPLICA_ATTRIBUTES_MAX);
	if (record->flags & RECORD_EXTENT)
		extent_layout(codec, record);
	if (record->flags & (RECORD_EXTENT | RECORD_ATTRIBUTES)) {
		codec_u32(codec, &record->position);
		codec_u32(codec, &record->check);
	}
}

bool record_next(struct slice *table, struct record *record)
{
	if (!table->length)
		return false;
	memset(record, 0, offsetof(struct record, name));
	struct codec codec = codec_decoder((struct message){.head = *table});
	record_layout(&codec, record);
	if (codec.failed)
		return false;
	*table = slice_part(*table, codec.position, table->length - codec.position);
	return true;
}

size_t record_attributes_bytes(const struct record *record)
{
	return record->flags & RECORD_ATTRIBUTES ? record->attributes_length + CHECKSUM_BYTES : 0;
}

size_t record_payload_bytes(const struct record *record)
{
	size_t length = record->flags & RECORD_EXTENT ? record->extent_length : 0;
	return record_attributes_bytes(record) +
	       span_checksum_bytes(record->extent_offset, length) + length;
}

uint32_t record_check(const struct record *record, const uint8_t *payload)
{
	size_t length = record_payload_bytes(record);
	if (record->flags & RECORD_EXTENT && !(record->flags & RECORD_MOVED))
		length -= record->extent_length;
	return crc32c(0, payload, length);
}

void checksums_salt(uint8_t *checksums, size_t length, uint64_t serial, uint32_t position)
{
	for (size_t done = 0; done < length; done += CHECKSUM_BYTES) {
		uint64_t place = (serial << 32) + position + done;
		uint32_t word, salt = (uint32_t)(place * UINT64_C(0x9e3779b97f4a7c15) >> 32);
		memcpy(&word, checksums + done, sizeof word);
		word ^= htole32(salt);
		memcpy(checksums + done, &word, sizeof word);
	}
}

void disk_roster_layout(struct codec *codec, void *fields)
{
	struct disk_roster *roster = fields;
	codec_u64(codec, &roster->epoch);
	codec_u16(codec, &roster->working);
	codec_u16(codec, &roster->count);
	codec_require(codec, roster->working <= roster->count && roster->count <= ROSTER_MAX);
	for (size_t i = 0; i < roster->count && !codec->failed; i++)
		codec_u64(codec, &roster->disks[i]);
}

void scrub_place_layout(struct codec *codec, void *fields)
{
	struct scrub_place *place = fields;
	codec_u64(codec, &place->started_s);
	codec_u64(codec, &place->finished_s);
	codec_u64(codec, &place->next_serial);
	codec_u64(codec, &place->last_serial);
}

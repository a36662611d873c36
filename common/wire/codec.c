#include "wire/codec.h"

#include <assert.h>
#include <endian.h>
#include <string.h>

struct codec codec_encoder(struct slice into)
{
	return (struct codec){.mode = CODEC_ENCODE, .head = into};
}

struct codec codec_decoder(struct message message)
{
	return (struct codec){CODEC_DECODE, message.head, message.payload, 0, false};
}

size_t codec_measure(codec_layout *layout, const void *fields)
{
	struct codec codec = {.mode = CODEC_MEASURE};
	layout(&codec, (void *)fields);
	return codec.position;
}

struct message codec_encode(codec_layout *layout, const void *fields)
{
	struct codec codec = codec_encoder(slice_new(codec_measure(layout, fields)));
	layout(&codec, (void *)fields);
	assert(!codec.failed);
	return (struct message){codec.head, slice_hold(codec.payload)};
}

bool codec_decode(codec_layout *layout, struct message message, void *fields)
{
	struct codec codec = codec_decoder(message);
	layout(&codec, fields);
	return !codec.failed && codec.position == message.head.length;
}

void codec_require(struct codec *codec, bool condition)
{
	codec->failed |= !condition;
}

static bool decoding(const struct codec *codec)
{
	return codec->mode == CODEC_DECODE;
}

/* The next `length` bytes of the head; empty when measuring or after a failure. */
static struct slice advance(struct codec *codec, size_t length)
{
	if (codec->mode == CODEC_MEASURE) {
		codec->position += length;
		return (struct slice){0};
	}
	codec_require(codec, length <= codec->head.length - codec->position);
	if (codec->failed)
		return (struct slice){0};
	codec->position += length;
	return slice_part(codec->head, codec->position - length, length);
}

void codec_bytes(struct codec *codec, void *bytes, size_t length)
{
	struct slice place = advance(codec, length);
	if (!decoding(codec)) {
		if (place.length)
			memcpy(place.data, bytes, length);
	} else if (place.length) {
		memcpy(bytes, place.data, length);
	} else if (length) {
		memset(bytes, 0, length);
	}
}

/* Only decoding writes to a field: what is encoded may be constant. */
#define INTEGER_CODEC(name, type) \
	void name(struct codec *codec, typeof(type) *value) \
	{ \
		uint64_t little = decoding(codec) ? 0 : htole64(*value); \
		codec_bytes(codec, &little, sizeof(type)); \
		if (decoding(codec)) \
			*value = (type)le64toh(little); \
	}

INTEGER_CODEC(codec_u8, uint8_t)
INTEGER_CODEC(codec_u16, uint16_t)
INTEGER_CODEC(codec_u32, uint32_t)
INTEGER_CODEC(codec_u64, uint64_t)

void codec_enum(struct codec *codec, unsigned *value, unsigned last)
{
	uint8_t byte = decoding(codec) ? 0 : (uint8_t)*value;
	codec_u8(codec, &byte);
	codec_require(codec, byte <= last);
	if (decoding(codec))
		*value = codec->failed ? 0 : byte;
}

void codec_bool(struct codec *codec, bool *value)
{
	unsigned number = !decoding(codec) && *value;
	codec_enum(codec, &number, 1);
	if (decoding(codec))
		*value = number;
}

void codec_text(struct codec *codec, char *text, size_t capacity)
{
	uint16_t length = decoding(codec) ? 0 : (uint16_t)strlen(text);
	codec_u16(codec, &length);
	codec_require(codec, length < capacity);
	if (codec->failed)
		length = 0;
	codec_bytes(codec, text, length);
	if (decoding(codec))
		text[length] = '\0';
}

static void borrowed_bytes(struct codec *codec, struct slice *slice, size_t length)
{
	if (decoding(codec))
		*slice = advance(codec, length);
	else
		codec_bytes(codec, slice->data, length);
}

void codec_slice(struct codec *codec, struct slice *slice)
{
	uint32_t length = decoding(codec) ? 0 : (uint32_t)slice->length;
	codec_u32(codec, &length);
	borrowed_bytes(codec, slice, length);
}

void codec_name(struct codec *codec, char name[NAME_BYTES])
{
	unsigned length = decoding(codec) ? 0 : (unsigned)strlen(name);
	codec_enum(codec, &length, REPLICA_NAME_MAX);
	if (decoding(codec))
		memset(name, 0, NAME_BYTES);
	codec_bytes(codec, name, length);
	if (decoding(codec))
		codec_require(codec, strlen(name) == length && name_is_valid(name));
}

void codec_key(struct codec *codec, struct block_key *key)
{
	codec_name(codec, key->pool);
	codec_bytes(codec, key->id, sizeof key->id);
}

void codec_node_set(struct codec *codec, struct node_set *set)
{
	unsigned count = decoding(codec) ? 0 : set->count;
	codec_enum(codec, &count, REPLICA_NODES_MAX);
	if (decoding(codec))
		*set = (struct node_set){0};
	for (size_t i = 0; i < count; i++) {
		node_id node = set->nodes[i];
		codec_u32(codec, &node);
		if (decoding(codec))
			codec_require(codec, node_set_add(set, node));
	}
}

void codec_attributes(struct codec *codec, struct attributes *attributes)
{
	codec_u16(codec, &attributes->length);
	codec_require(codec, attributes->length <= sizeof attributes->bytes);
	if (codec->failed && decoding(codec))
		attributes->length = 0;
	codec_bytes(codec, attributes->bytes, attributes->length);
}

void codec_block_info(struct codec *codec, struct block_info *info)
{
	codec_u64(codec, &info->fence);
	codec_u64(codec, &info->buried);
	codec_enum(codec, &info->state, COPY_SEALED);
	codec_u64(codec, &info->generation);
	codec_u32(codec, &info->origin);
	codec_u64(codec, &info->length);
	codec_require(codec, info->length <= REPLICA_BLOCK_MAX);
	codec_node_set(codec, &info->replicas);
	codec_bool(codec, &info->leaving);
	codec_bool(codec, &info->damaged);
}

void codec_error(struct codec *codec, struct error *error)
{
	codec_enum(codec, &error->code, UINT8_MAX);
	if (error->code != REPLICA_OK)
		codec_text(codec, error->text, sizeof error->text);
	else if (decoding(codec))
		error->text[0] = '\0';
}

void codec_span(struct codec *codec, struct span *span)
{
	if (decoding(codec))
		span->data = codec->payload;
	else
		codec->payload = span->data;
	codec_u64(codec, &span->offset);
	codec_require(codec, span->offset <= REPLICA_BLOCK_MAX);
	borrowed_bytes(codec, &span->checksums,
		       span_checksum_bytes(span->offset, span->data.length));
}

#include "wire/channel.h"

/* The rest of the head, with no length before it. */
static void remainder_of_head(struct codec *codec, struct slice *rest)
{
	if (codec->mode != CODEC_DECODE) {
		codec_bytes(codec, rest->data, rest->length);
		return;
	}
	*rest = slice_part(codec->head, codec->position, codec->head.length - codec->position);
	codec->position = codec->head.length;
}

static void stream_fields(struct codec *codec, struct channel_message *message)
{
	codec_u64(codec, &message->stream);
	switch (message->kind) {
	case CHANNEL_OPEN:
		codec_u32(codec, &message->open.group);
		codec_bytes(codec, message->open.secret, sizeof message->open.secret);
		break;
	case CHANNEL_CLAIM:
		codec_u64(codec, &message->claim.weight_millionths);
		codec_require(codec, message->claim.weight_millionths > 0);
		codec_u64(codec, &message->claim.reserved_bytes_per_s);
		break;
	case CHANNEL_FRAME:
	case CHANNEL_DAMAGED:
		codec_u64(codec, &message->frame);
		break;
	case CHANNEL_REPAIR:
		codec_u64(codec, &message->frame);
		codec_u16(codec, &message->repair.frame_bytes);
		codec_u16(codec, &message->repair.stride);
		codec_require(codec, message->repair.stride > 0);
		codec_u8(codec, &message->repair.first);
		break;
	case CHANNEL_NAK:
		codec_enum(codec, &message->naks.count, NAK_FRAMES_MAX);
		for (unsigned i = 0; i < message->naks.count; i++) {
			codec_u64(codec, &message->naks.frames[i].frame);
			codec_u64(codec, &message->naks.frames[i].missing);
		}
		break;
	default:
		break;
	}
}

void channel_layout(struct codec *codec, void *fields)
{
	struct channel_message *message = fields;
	if (codec->mode == CODEC_DECODE)
		message->payload = codec->payload;
	else
		codec->payload = message->payload;
	codec_u8(codec, &message->version);
	codec_require(codec, message->version == CHANNEL_VERSION);
	codec_enum(codec, &message->kind, CHANNEL_DAMAGED);
	if (message->kind == CHANNEL_MESSAGE)
		remainder_of_head(codec, &message->head);
	else if (message->kind != CHANNEL_SIGNAL)
		stream_fields(codec, message);
}

void record_header_layout(struct codec *codec, void *fields)
{
	struct record_header *header = fields;
	codec_u16(codec, &header->head_bytes);
	codec_u16(codec, &header->stored_bytes);
	codec_u16(codec, &header->payload_bytes);
	codec_require(codec, header->stored_bytes <= header->payload_bytes);
}

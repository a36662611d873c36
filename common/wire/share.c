#include "wire/share.h"

static void quantity(struct codec *codec, uint64_t *value)
{
	codec_u64(codec, value);
	codec_require(codec, *value <= QUANTITY_MAX);
}

void load_layout(struct codec *codec, void *fields)
{
	struct load *load = fields;
	quantity(codec, &load->pending_bytes);
	for (size_t i = 0; i < DUE_STEPS; i++)
		quantity(codec, &load->due_bytes[i]);
	quantity(codec, &load->reserved_bytes_per_s);
	codec_u8(codec, &load->pool_count);
	codec_require(codec, load->pool_count <= LOAD_POOLS_MAX);
	for (size_t i = 0; i < load->pool_count && !codec->failed; i++) {
		codec_u32(codec, &load->pools[i].pool);
		codec_u32(codec, &load->pools[i].streams);
	}
}

void space_question_layout(struct codec *codec, void *fields)
{
	struct space_question *question = fields;
	codec_name(codec, question->pool);
	codec_bool(codec, &question->tight);
}

void byte_count_layout(struct codec *codec, void *fields)
{
	codec_u64(codec, fields);
}

void booking_layout(struct codec *codec, void *fields)
{
	struct booking *booking = fields;
	codec_u64(codec, &booking->id);
	codec_name(codec, booking->pool);
	codec_u32(codec, &booking->user);
	codec_u32(codec, &booking->writer);
	codec_node_set(codec, &booking->nodes);
	quantity(codec, &booking->bytes);
	quantity(codec, &booking->spent_bytes);
	quantity(codec, &booking->bytes_per_s);
	quantity(codec, &booking->start_s);
	quantity(codec, &booking->end_s);
	quantity(codec, &booking->deadline_s);
	codec_bool(codec, &booking->released);
	codec_node_set(codec, &booking->former_nodes);
	codec_require(codec, booking->id != 0 && booking->bytes_per_s != 0 &&
				     booking->spent_bytes <= booking->bytes &&
				     booking->start_s < booking->end_s);
}

void calendar_layout(struct codec *codec, void *fields)
{
	struct calendar *calendar = fields;
	codec_u64(codec, &calendar->bytes_per_s);
	codec_enum(codec, &calendar->measuring, MEASURING_FIRST);
	codec_u64(codec, &calendar->free_bytes);
	codec_u16(codec, &calendar->count);
	codec_u16(codec, &calendar->confirmed_count);
	codec_require(codec, calendar->count <= CALENDAR_MAX &&
				     calendar->confirmed_count <= calendar->count);
	for (size_t i = 0; i < calendar->count && !codec->failed; i++)
		booking_layout(codec, &calendar->bookings[i]);
}

void filler_layout(struct codec *codec, void *fields)
{
	codec_slice(codec, fields);
}

/* Where a step has the number of its write, which is never 0. */
static void heal_mark(struct codec *codec)
{
	uint64_t mark = 0;
	codec_u64(codec, &mark);
	codec_require(codec, mark == 0);
}

bool is_heal_piece(struct message message)
{
	struct codec codec = codec_decoder(message);
	heal_mark(&codec);
	return !codec.failed;
}

void heal_piece_layout(struct codec *codec, void *fields)
{
	struct heal_piece *piece = fields;
	heal_mark(codec);
	codec_u32(codec, &piece->whole_bytes);
	codec_slice(codec, &piece->head);
	if (codec->mode == CODEC_DECODE) {
		piece->data = codec->payload;
		codec_require(codec, piece->data.length && piece->whole_bytes <= HEAL_BYTES_MAX);
	} else {
		codec->payload = piece->data;
	}
}

#include "wire/datagram.h"

#include <math.h>

enum { RATE_STEPS_PER_DOUBLING = 1024 };

enum datagram_kind datagram_kind_of(struct slice datagram)
{
	if (!datagram.length || datagram.data[0] >> 4 != DATAGRAM_VERSION)
		return DATAGRAM_UNKNOWN;
	unsigned kind = datagram.data[0] & 0xf;
	return kind <= DATAGRAM_SIGNAL ? kind : DATAGRAM_UNKNOWN;
}

/* A decoder has learnt the kind from datagram_kind_of(). */
static void first_byte(struct codec *codec, enum datagram_kind kind)
{
	uint8_t expected = DATAGRAM_VERSION << 4 | kind, byte = expected;
	codec_u8(codec, &byte);
	codec_require(codec, byte == expected);
}

static void checked_fields(struct codec *codec, struct data_header *header)
{
	codec_u32(codec, &header->frame);
	codec_u16(codec, &header->frame_bytes);
	codec_u8(codec, &header->count);
	codec_u8(codec, &header->wait);
	codec_u32(codec, &header->sent_us);
	codec_u16(codec, &header->demand);
}

void data_header_layout(struct codec *codec, void *fields)
{
	struct data_header *header = fields;
	first_byte(codec, header->kind);
	codec_u64(codec, &header->stream);
	checked_fields(codec, header);
	codec_u32(codec, &header->check);
	codec_u8(codec, &header->index);
	codec_require(codec, header->index < header->count && header->count <= FRAME_DATAGRAMS_MAX);
}

void data_header_checked(const struct data_header *header, uint64_t frame,
			 uint8_t block[DATA_CHECKED_BYTES])
{
	struct codec codec = codec_encoder(slice_view(block, DATA_CHECKED_BYTES));
	uint8_t wraps = (uint8_t)(frame >> 32);
	first_byte(&codec, header->kind);
	codec_u8(&codec, &wraps);
	checked_fields(&codec, (struct data_header *)header);
}

uint16_t rate_encode(double bytes_per_s)
{
	double code = RATE_STEPS_PER_DOUBLING * log2(fmax(bytes_per_s, 1));
	return (uint16_t)fmin(round(code), UINT16_MAX);
}

double rate_decode(uint16_t code)
{
	return exp2((double)code / RATE_STEPS_PER_DOUBLING);
}

void signal_header_layout(struct codec *codec, void *fields)
{
	struct signal_header *header = fields;
	first_byte(codec, DATAGRAM_SIGNAL);
	codec_u32(codec, &header->sender);
	codec_u64(codec, &header->counter);
}

static void heartbeat_fields(struct codec *codec, struct heartbeat *heartbeat)
{
	codec_bool(codec, &heartbeat->deaf);
	codec_bool(codec, &heartbeat->answer);
	codec_u16(codec, &heartbeat->mtu);
	codec_u64(codec, &heartbeat->capacity_bytes_per_s);
	codec_u64(codec, &heartbeat->share_bytes_per_s);
	codec_slice(codec, &heartbeat->gossip);
}

static void report_fields(struct codec *codec, struct report *report)
{
	codec_u64(codec, &report->stream);
	codec_u64(codec, &report->horizon);
	codec_u64(codec, &report->delivered);
	codec_u64(codec, &report->share_bytes_per_s);
	codec_u32(codec, &report->window_bytes);
	codec_u32(codec, &report->credit_bytes);
	codec_u32(codec, &report->probe_round);
	codec_u16(codec, &report->probe_bytes);
	codec_u8(codec, &report->gentleness);
	codec_require(codec, report->gentleness <= GENTLENESS_MAX);
	codec_bool(codec, &report->link_is_full);
	codec_bool(codec, &report->joined);
}

void signal_layout(struct codec *codec, void *fields)
{
	struct signal *signal = fields;
	codec_enum(codec, &signal->kind, SIGNAL_ANNOUNCE);
	codec_u32(codec, &signal->sent_us);
	codec_bool(codec, &signal->echoes);
	codec_u32(codec, &signal->echo_us);
	switch (signal->kind) {
	case SIGNAL_HEARTBEAT:
		heartbeat_fields(codec, &signal->heartbeat);
		break;
	case SIGNAL_REPORT:
		report_fields(codec, &signal->report);
		break;
	case SIGNAL_ANNOUNCE:
		codec_u64(codec, &signal->announce.stream);
		codec_u64(codec, &signal->announce.horizon);
		break;
	}
}

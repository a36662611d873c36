/* What the transport sends on a link's lanes, and the records inside a frame. */
#pragma once

#include "wire/codec.h"

enum {
	CHANNEL_VERSION = 1,
	STREAM_SECRET_BYTES = 32,
	NAK_FRAMES_MAX = 32,
	RECORD_HEADER_BYTES = 6,
};

enum channel_kind {
	CHANNEL_MESSAGE, /* for the layers above */
	CHANNEL_SIGNAL,  /* payload: a datagram that UDP does not get through */
	CHANNEL_OPEN,
	CHANNEL_CLAIM,
	CHANNEL_END,
	CHANNEL_FRAME,   /* payload: a whole frame */
	CHANNEL_REPAIR,  /* payload: the data of consecutive datagrams */
	CHANNEL_NAK,     /* from here on, to the stream's sender */
	CHANNEL_DAMAGED, /* a frame failed its tag */
};

struct nak {
	uint64_t frame;
	uint64_t missing; /* a bit for each datagram */
};

struct channel_message {
	uint8_t version;
	enum channel_kind kind;
	struct slice payload;
	uint64_t stream, frame;
	union {
		struct slice head;
		struct {
			uint32_t group;
			uint8_t secret[STREAM_SECRET_BYTES];
		} open;
		struct {
			uint64_t weight_millionths, reserved_bytes_per_s;
		} claim;
		struct {
			uint16_t frame_bytes, stride;
			uint8_t first;
		} repair;
		struct {
			unsigned count;
			struct nak frames[NAK_FRAMES_MAX];
		} naks;
	};
};

codec_layout channel_layout;

/* The message's head and its stored payload follow. */
struct record_header {
	uint16_t head_bytes, stored_bytes;
	uint16_t payload_bytes; /* more than `stored_bytes`: it is an LZ4 block */
};

codec_layout record_header_layout;

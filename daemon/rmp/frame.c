#include "rmp/frame.h"

#include <assert.h>
#include <lz4.h>

enum { FRAME_BUFFER_BYTES = UINT16_MAX, COMPRESSIBLE_BYTES = 512, SKIPS_MAX = 64 };

size_t rmp_frame_room(const struct rmp_frame *frame)
{
	return frame->room_bytes > RECORD_HEADER_BYTES ? frame->room_bytes - RECORD_HEADER_BYTES
						       : 0;
}

/*
 * One payload at a time, so that its size says nothing about any other block's bytes. Returns its
 * length at `place`, or 0 if it is to go as it is.
 */
static size_t compress(struct rmp_frame *frame, struct slice payload, uint8_t *place)
{
	struct compression *compression = frame->compression;
	if (!compression || payload.length < COMPRESSIBLE_BYTES)
		return 0;
	if (compression->skips_left) {
		compression->skips_left--;
		return 0;
	}
	int length = LZ4_compress_default((const char *)payload.data, (char *)place,
					  (int)payload.length, (int)(payload.length * 7 / 8));
	if (length <= 0) {
		compression->skips = MIN(2 * compression->skips + 1, SKIPS_MAX);
		compression->skips_left = compression->skips - 1;
		return 0;
	}
	compression->skips = 0;
	frame->rmp->counters.compression_saved_bytes.value += payload.length - (size_t)length;
	return (size_t)length;
}

static size_t copy(struct slice bytes, uint8_t *place)
{
	if (bytes.length)
		memcpy(place, bytes.data, bytes.length);
	return bytes.length;
}

void rmp_frame_add(struct rmp_frame *frame, struct message message)
{
	size_t bytes = RECORD_HEADER_BYTES + message.head.length + message.payload.length;
	assert(bytes <= frame->room_bytes);
	frame->room_bytes -= bytes;
	if (!frame->rmp->frame_buffer.length)
		frame->rmp->frame_buffer = slice_new(FRAME_BUFFER_BYTES);

	uint8_t *record = frame->rmp->frame_buffer.data + frame->length;
	size_t payload_at = RECORD_HEADER_BYTES + copy(message.head, record + RECORD_HEADER_BYTES);
	size_t stored_bytes = compress(frame, message.payload, record + payload_at)
				      ?: copy(message.payload, record + payload_at);
	struct record_header header = {(uint16_t)message.head.length, (uint16_t)stored_bytes,
				       (uint16_t)message.payload.length};
	struct codec codec = codec_encoder(slice_view(record, RECORD_HEADER_BYTES));
	record_header_layout(&codec, &header);
	frame->length += payload_at + stored_bytes;
}

struct slice frame_finish(struct rmp_frame *frame)
{
	if (!frame->length)
		return (struct slice){0};
	struct slice *buffer = &frame->rmp->frame_buffer;
	struct slice sealed = slice_part(*buffer, 0, frame->length + SEAL_TAG_BYTES);
	seal_close(frame->seal, frame->number, (struct slice){0}, sealed);
	/* A short frame must not pin a long buffer. */
	if (sealed.length < FRAME_BUFFER_BYTES * 3 / 4)
		return slice_copy(sealed.data, sealed.length);
	*buffer = (struct slice){0};
	return sealed;
}

bool frame_unpack(struct slice *records, struct message *message)
{
	struct record_header header;
	struct codec codec = codec_decoder((struct message){.head = *records});
	record_header_layout(&codec, &header);
	size_t end = RECORD_HEADER_BYTES + header.head_bytes + header.stored_bytes;
	if (codec.failed || end > records->length)
		return false;
	struct slice head = slice_part(*records, RECORD_HEADER_BYTES, header.head_bytes);
	struct slice stored = slice_part(*records, end - header.stored_bytes, header.stored_bytes);
	*records = slice_part(*records, end, records->length - end);
	if (header.stored_bytes == header.payload_bytes) {
		*message = message_hold((struct message){head, stored});
		return true;
	}
	/* The head goes with the payload, so that whoever holds them does not pin the frame too. */
	struct slice both = slice_new(head.length + header.payload_bytes);
	struct slice payload = slice_part(both, head.length, header.payload_bytes);
	memcpy(both.data, head.data, head.length);
	bool whole = LZ4_decompress_safe((const char *)stored.data, (char *)payload.data,
					 (int)stored.length,
					 (int)payload.length) == header.payload_bytes;
	if (whole)
		*message =
			message_hold((struct message){slice_part(both, 0, head.length), payload});
	slice_release(&both);
	return whole;
}

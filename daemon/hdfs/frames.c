#include "hdfs/frames.h"

#include <assert.h>
#include <endian.h>
#include <string.h>

#define SASL_MAGIC UINT32_C(0xdeadbeef)

enum { TRANSFER_VERSION = 28, VARINT_BYTES_MAX = 10, LENGTH_VARINT_BYTES_MAX = 5 };

/* The magic and the version, then a service class and an authentication protocol. */
static const uint8_t rpc_preamble[] = {'h', 'r', 'p', 'c', 9, 0, 0};
enum { RPC_FIXED_BYTES = 5 };

bool take_bytes(struct slice *input, size_t length, struct slice *bytes)
{
	if (input->length < length)
		return false;
	*bytes = slice_part(*input, 0, length);
	*input = slice_part(*input, length, input->length - length);
	return true;
}

bool take_big_endian(struct slice *input, size_t length, uint64_t *value)
{
	struct slice bytes;
	if (!take_bytes(input, length, &bytes))
		return false;
	*value = 0;
	for (size_t i = 0; i < length; i++)
		*value = *value << 8 | bytes.data[i];
	return true;
}

static enum frame take_body(struct slice *input, struct slice rest, uint64_t length, size_t limit,
			    struct slice *body)
{
	if (length > limit)
		return FRAME_BAD;
	if (!take_bytes(&rest, length, body))
		return FRAME_PARTIAL;
	*input = rest;
	return FRAME_WHOLE;
}

enum frame take_delimited(struct slice *input, size_t limit, struct slice *body)
{
	struct slice rest = *input;
	uint64_t length = 0, byte;
	for (unsigned i = 0; i < LENGTH_VARINT_BYTES_MAX; i++) {
		if (!take_big_endian(&rest, 1, &byte))
			return FRAME_PARTIAL;
		length |= (byte & 0x7f) << (7 * i);
		if (byte < 0x80)
			return take_body(input, rest, length, limit, body);
	}
	return FRAME_BAD;
}

enum frame take_op(struct slice *input, enum op_code *code, struct slice *body)
{
	struct slice rest = *input;
	uint64_t start;
	if (!take_big_endian(&rest, 4, &start))
		return FRAME_PARTIAL;
	if (start == SASL_MAGIC) {
		*code = OP_SASL;
		return take_body(input, rest, 0, 0, body);
	}
	if (start >> 16 != TRANSFER_VERSION)
		return FRAME_BAD;
	*code = (start >> 8) & 0xff;
	rest = slice_part(*input, 3, input->length - 3);
	enum frame frame = take_delimited(&rest, REQUEST_BYTES_MAX, body);
	if (frame == FRAME_WHOLE)
		*input = rest;
	return frame;
}

static bool fill_packet(struct packet *packet, const Pb__PacketHeader *header, struct slice payload)
{
	if (!header || header->offset < 0 || header->length < 0 ||
	    (size_t)header->length > payload.length)
		return false;
	size_t checksum_bytes = payload.length - header->length;
	*packet = (struct packet){.offset = header->offset,
				  .number = header->number,
				  .last = header->last,
				  .sync = header->sync,
				  .checksums = slice_part(payload, 0, checksum_bytes),
				  .data = slice_part(payload, checksum_bytes, header->length)};
	return true;
}

/* The first length counts its own four bytes and the payload, but not the header between. */
enum frame take_packet(struct slice *input, struct packet *packet)
{
	struct slice rest = *input, head, payload;
	uint64_t counted_bytes, header_bytes;
	if (!take_big_endian(&rest, 4, &counted_bytes) || !take_big_endian(&rest, 2, &header_bytes))
		return FRAME_PARTIAL;
	if (counted_bytes < 4 || counted_bytes > PACKET_BYTES_MAX)
		return FRAME_BAD;
	if (!take_bytes(&rest, header_bytes, &head) ||
	    !take_bytes(&rest, counted_bytes - 4, &payload))
		return FRAME_PARTIAL;
	Pb__PacketHeader *header = message_parse(&pb__packet_header__descriptor, head);
	bool sound = fill_packet(packet, header, payload);
	message_free(header);
	if (!sound)
		return FRAME_BAD;
	*input = rest;
	return FRAME_WHOLE;
}

enum frame take_rpc_preamble(struct slice *input)
{
	struct slice rest = *input, preamble;
	if (!take_bytes(&rest, sizeof rpc_preamble, &preamble))
		return FRAME_PARTIAL;
	if (memcmp(preamble.data, rpc_preamble, RPC_FIXED_BYTES) != 0)
		return FRAME_BAD;
	*input = rest;
	return FRAME_WHOLE;
}

enum frame take_rpc(struct slice *input, size_t limit, struct slice *parts)
{
	struct slice rest = *input;
	uint64_t length;
	if (!take_big_endian(&rest, 4, &length))
		return FRAME_PARTIAL;
	return take_body(input, rest, length, limit, parts);
}

void *message_parse(const ProtobufCMessageDescriptor *type, struct slice bytes)
{
	return protobuf_c_message_unpack(type, NULL, bytes.length, bytes.data);
}

void *take_message(struct slice *parts, const ProtobufCMessageDescriptor *type)
{
	struct slice body;
	if (take_delimited(parts, parts->length, &body) != FRAME_WHOLE)
		return NULL;
	return message_parse(type, body);
}

void *message_clone(const ProtobufCMessage *message)
{
	struct slice bytes = slice_new(protobuf_c_message_get_packed_size(message));
	protobuf_c_message_pack(message, bytes.data);
	void *clone = message_parse(message->descriptor, bytes);
	assert(clone);
	slice_release(&bytes);
	return clone;
}

void message_free(void *message)
{
	protobuf_c_message_free_unpacked(message, NULL);
}

static size_t encode_varint(uint8_t bytes[VARINT_BYTES_MAX], uint64_t value)
{
	size_t length = 0;
	for (; value >= 0x80; value >>= 7)
		bytes[length++] = value | 0x80;
	bytes[length++] = value;
	return length;
}

void put_varint(struct evbuffer *output, uint64_t value)
{
	uint8_t bytes[VARINT_BYTES_MAX];
	evbuffer_add(output, bytes, encode_varint(bytes, value));
}

static void put_big_endian(struct evbuffer *output, size_t length, uint64_t value)
{
	uint64_t swapped = htobe64(value);
	evbuffer_add(output, (uint8_t *)&swapped + sizeof swapped - length, length);
}

static void put_message(struct evbuffer *output, const ProtobufCMessage *message, size_t length)
{
	if (!length)
		return;
	struct evbuffer_iovec space;
	int extents = evbuffer_reserve_space(output, length, &space, 1);
	assert(extents == 1);
	space.iov_len = protobuf_c_message_pack(message, space.iov_base);
	evbuffer_commit_space(output, &space, extents);
}

void put_delimited(struct evbuffer *output, const ProtobufCMessage *message)
{
	size_t length = protobuf_c_message_get_packed_size(message);
	put_varint(output, length);
	put_message(output, message, length);
}

void put_packet(struct evbuffer *output, const struct packet *packet)
{
	Pb__PacketHeader header = PB__PACKET_HEADER__INIT;
	header.offset = packet->offset;
	header.number = packet->number;
	header.last = packet->last;
	header.length = packet->data.length;
	header.has_sync = header.sync = packet->sync;
	size_t header_bytes = protobuf_c_message_get_packed_size(&header.base);
	size_t payload_bytes = packet->checksums.length + packet->data.length;

	evbuffer_expand(output, 4 + 2 + header_bytes + payload_bytes);
	put_big_endian(output, 4, 4 + payload_bytes);
	put_big_endian(output, 2, header_bytes);
	put_message(output, &header.base, header_bytes);
	if (packet->checksums.length)
		evbuffer_add(output, packet->checksums.data, packet->checksums.length);
	if (packet->data.length)
		evbuffer_add(output, packet->data.data, packet->data.length);
}

void put_rpc_preamble(struct evbuffer *output)
{
	evbuffer_add(output, rpc_preamble, sizeof rpc_preamble);
}

void put_rpc(struct evbuffer *output, const ProtobufCMessage *const *parts)
{
	size_t total = 0;
	for (size_t i = 0; parts[i]; i++) {
		uint8_t prefix[VARINT_BYTES_MAX];
		size_t length = protobuf_c_message_get_packed_size(parts[i]);
		total += encode_varint(prefix, length) + length;
	}
	put_big_endian(output, 4, total);
	for (size_t i = 0; parts[i]; i++)
		put_delimited(output, parts[i]);
}

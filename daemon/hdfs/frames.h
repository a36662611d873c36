/* How Hadoop's messages lie in a byte stream. Parsed slices are borrowed from the input. */
#pragma once

#include <event2/buffer.h>
#include <stdbool.h>

#include "base/slice.h"
#include "base/units.h"
#include "hdfs/hadoop.pb-c.h"

#define REQUEST_BYTES_MAX (64 * KIB)
#define PACKET_BYTES_MAX (16 * MIB) /* as in Hadoop */
#define BAD_PACKET_TEXT "a packet is malformed, or larger than 16 MiB"

/* A whole frame is taken off the front of the input; otherwise the input is left as it was. */
enum frame { FRAME_PARTIAL, FRAME_WHOLE, FRAME_BAD };

enum op_code {
	OP_WRITE = 80,
	OP_READ = 81,
	OP_REPLACE = 83,
	OP_COPY = 84,
	OP_DIGEST = 85,
	OP_TRANSFER = 86,
	OP_STRIPE_DIGEST = 90,
	OP_SASL = 256, /* a client's attempt to negotiate, which comes in place of an operation */
};

struct packet {
	uint64_t offset;
	int64_t number;
	bool last, sync;
	struct slice checksums, data;
};

enum { CALL_GREETING = -3, CALL_PING = -4, CALL_SASL = -33 };

bool take_bytes(struct slice *input, size_t length, struct slice *bytes);
bool take_big_endian(struct slice *input, size_t length, uint64_t *value);
/* A varint length and that many bytes. */
enum frame take_delimited(struct slice *input, size_t limit, struct slice *body);
enum frame take_op(struct slice *input, enum op_code *code, struct slice *body);
enum frame take_packet(struct slice *input, struct packet *packet);
enum frame take_rpc_preamble(struct slice *input);
/* `parts` is a run of delimited messages, for take_message(). */
enum frame take_rpc(struct slice *input, size_t limit, struct slice *parts);

/* NULL if it is malformed or cut short. For message_free(), which also takes NULL. */
void *message_parse(const ProtobufCMessageDescriptor *type, struct slice bytes);
void *take_message(struct slice *parts, const ProtobufCMessageDescriptor *type);
void *message_clone(const ProtobufCMessage *message);
void message_free(void *message);

void put_varint(struct evbuffer *output, uint64_t value);
void put_delimited(struct evbuffer *output, const ProtobufCMessage *message);
void put_packet(struct evbuffer *output, const struct packet *packet);
void put_rpc_preamble(struct evbuffer *output);
/* `parts` ends with NULL. */
void put_rpc(struct evbuffer *output, const ProtobufCMessage *const *parts);

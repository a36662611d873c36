/*
 * One function describes a message's layout, and serves to measure, encode and decode it.
 * Integers are little-endian. After a failure every later field decodes as zero, so a layout
 * needs no error handling of its own.
 */
#pragma once

#include "base/block.h"
#include "base/error.h"
#include "base/span.h"

enum codec_mode { CODEC_MEASURE, CODEC_ENCODE, CODEC_DECODE };

struct codec {
	enum codec_mode mode;
	struct slice head;    /* where the fields go to, or come from */
	struct slice payload; /* the bytes of the message's one span; borrowed */
	size_t position;
	bool failed;
};

typedef void codec_layout(struct codec *codec, void *fields);

struct codec codec_encoder(struct slice into);
struct codec codec_decoder(struct message message);

size_t codec_measure(codec_layout *layout, const void *fields);
struct message codec_encode(codec_layout *layout, const void *fields); /* held */
/* False unless the whole head is consumed. Slices in `fields` are borrowed from `message`. */
bool codec_decode(codec_layout *layout, struct message message, void *fields);

void codec_require(struct codec *codec, bool condition);

void codec_bytes(struct codec *codec, void *bytes, size_t length);
void codec_bool(struct codec *codec, bool *value);
void codec_u8(struct codec *codec, uint8_t *value);
void codec_u16(struct codec *codec, uint16_t *value);
void codec_u32(struct codec *codec, uint32_t *value);
void codec_u64(struct codec *codec, uint64_t *value);
void codec_enum(struct codec *codec, unsigned *value, unsigned last); /* one byte */
void codec_text(struct codec *codec, char *text, size_t capacity);    /* u16 length, bytes */
void codec_slice(struct codec *codec, struct slice *slice);           /* u32 length, bytes */

void codec_name(struct codec *codec, char name[NAME_BYTES]); /* u8 length, a valid name */
void codec_key(struct codec *codec, struct block_key *key);
void codec_node_set(struct codec *codec, struct node_set *set);
void codec_attributes(struct codec *codec, struct attributes *attributes);
void codec_block_info(struct codec *codec, struct block_info *info);
void codec_error(struct codec *codec, struct error *error);
/* The offset and the checksums go in the head; the bytes are the message's payload. */
void codec_span(struct codec *codec, struct span *span);

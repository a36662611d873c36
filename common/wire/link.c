#include "wire/link.h"

#include <string.h>

static void magic(struct codec *codec)
{
	static const char expected[4] = {'R', 'P', 'L', 'K'};
	char found[sizeof expected];
	memcpy(found, expected, sizeof found);
	codec_bytes(codec, found, sizeof found);
	codec_require(codec, !memcmp(found, expected, sizeof found));
}

static void pad_to(struct codec *codec, size_t bytes)
{
	uint8_t padding[LINK_HELLO_BYTES] = {0};
	codec_bytes(codec, padding, bytes - codec->position);
}

void link_hello_layout(struct codec *codec, void *fields)
{
	struct link_hello *hello = fields;
	magic(codec);
	codec_u8(codec, &hello->lowest_version);
	codec_u8(codec, &hello->highest_version);
	codec_enum(codec, &hello->purpose, LINK_KNOCK);
	codec_u64(codec, &hello->incarnation);
	codec_u64(codec, &hello->attempt);
	codec_name(codec, hello->cluster);
	codec_name(codec, hello->from);
	codec_name(codec, hello->to);
	codec_enum(codec, &hello->key_count, KEYS_MAX);
	codec_require(codec, hello->key_count > 0);
	codec_bytes(codec, hello->key_ids, hello->key_count * KEY_ID_BYTES);
	pad_to(codec, LINK_HELLO_BYTES);
}

void link_answer_layout(struct codec *codec, void *fields)
{
	struct link_answer *answer = fields;
	magic(codec);
	codec_u8(codec, &answer->version);
	codec_u8(codec, &answer->verdict);
	codec_bytes(codec, answer->key_id, KEY_ID_BYTES);
	codec_u64(codec, &answer->incarnation);
	pad_to(codec, LINK_ANSWER_BYTES);
}

void link_frame_header_layout(struct codec *codec, void *fields)
{
	struct link_frame_header *header = fields;
	codec_enum(codec, &header->kind, LINK_FRAME_PROOFS);
	codec_u32(codec, &header->head_bytes);
	codec_u32(codec, &header->payload_bytes);
}

void link_proofs_layout(struct codec *codec, void *fields)
{
	struct link_proofs *proofs = fields;
	codec_enum(codec, &proofs->count, KEYS_MAX);
	codec_bytes(codec, proofs->proofs, proofs->count * KEY_PROOF_BYTES);
}

/* The TCP connections between nodes: the greeting before TLS, and the frames inside it. */
#pragma once

#include "wire/codec.h"

enum {
	LINK_VERSION = 1,
	LINK_HELLO_BYTES = 256,
	LINK_ANSWER_BYTES = 32,
	LINK_FRAME_HEADER_BYTES = 9,
	KEYS_MAX = 4,
	KEY_ID_BYTES = 8,
	KEY_PROOF_BYTES = 32,
};

/* The node with the lower ID dials both lanes. The other one knocks, to ask it to. */
enum link_purpose { LINK_CONTROL, LINK_BULK, LINK_KNOCK };

struct link_hello {
	uint8_t lowest_version, highest_version;
	enum link_purpose purpose;
	uint64_t incarnation; /* random, new at each start */
	uint64_t attempt;     /* the same on the two lanes of a link */
	char cluster[NAME_BYTES], from[NAME_BYTES], to[NAME_BYTES];
	unsigned key_count;
	uint8_t key_ids[KEYS_MAX][KEY_ID_BYTES];
};

enum link_verdict {
	LINK_ACCEPTED,
	LINK_OTHER_VERSION,
	LINK_OTHER_CLUSTER,
	LINK_NO_COMMON_KEY,
	LINK_OTHER_NODE,
	LINK_UNKNOWN_NODE,
	LINK_OTHER_ADDRESS,
};

/* A refusal has only the first two fields: a stranger learns no name and no key ID. */
struct link_answer {
	uint8_t version, verdict;
	uint8_t key_id[KEY_ID_BYTES];
	uint64_t incarnation;
};

/* Both have a fixed size. The padding is sent as zeros and ignored. */
codec_layout link_hello_layout, link_answer_layout;

enum link_frame_kind { LINK_FRAME_MESSAGE, LINK_FRAME_PROOFS };

/* The head and then the payload follow it. */
struct link_frame_header {
	enum link_frame_kind kind;
	uint32_t head_bytes, payload_bytes;
};

/* Shows which keys a node holds now, so that a link can outlive the key that opened it. */
struct link_proofs {
	unsigned count;
	uint8_t proofs[KEYS_MAX][KEY_PROOF_BYTES];
};

codec_layout link_frame_header_layout, link_proofs_layout;

/* What nodes ask of each other, and the envelope of it. The numbers are part of the protocol. */
#pragma once

#include "wire/codec.h"

enum peer_request {
	/* wire/replicate.h */
	PEER_WRITE_PROGRESS = 1,
	PEER_STAT,
	PEER_READ,
	PEER_LIST,
	PEER_PREPARE,
	PEER_BURY,
	PEER_DROP,
	PEER_PULL,

	PEER_TEST_PATH = 31,     /* wire/path_test.h */
	PEER_CLUSTER_FIRST = 32, /* wire/cluster.h */
	PEER_SHARE_FIRST = 64,   /* wire/share.h */
	PEER_REQUEST_LIMIT = 96,
};

enum envelope_kind { ENVELOPE_NOTICE, ENVELOPE_CALL, ENVELOPE_REPLY };

/* The body follows it in the message's head. */
struct envelope {
	enum envelope_kind kind;
	uint8_t request;    /* of a notice or a call */
	uint64_t call;      /* of a call or a reply */
	bool bulk_reply;    /* of a call */
	struct error error; /* of a reply */

	codec_layout *layout; /* of the body, when encoding; may be NULL */
	const void *fields;
};

codec_layout envelope_layout;

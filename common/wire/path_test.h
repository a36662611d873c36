/* PEER_TEST_PATH: a node is asked whether its multicast reaches another. */
#pragma once

#include "wire/codec.h"

struct path_question {
	node_id receiver;
};

struct path_verdict {
	uint16_t datagram_bytes; /* the longest that arrived; 0 if multicast does not */
	char why[ERROR_TEXT_BYTES];
};

codec_layout path_question_layout, path_verdict_layout;

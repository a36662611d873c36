/* Packing messages into a sealed frame, with LZ4 where it pays, and unpacking them. */
#pragma once

#include "rmp/state.h"

/* After a payload that does not shrink, ever more are passed over untried. */
struct compression {
	unsigned skips_left, skips;
};

struct rmp_frame {
	struct rmp *rmp;
	struct seal *seal;
	uint64_t number;
	struct compression *compression; /* NULL: the link is not the limit */
	size_t room_bytes;               /* for the records, before compression */
	size_t length;
};

/* Empty if no message was added. */
struct slice frame_finish(struct rmp_frame *frame);

/* Takes the first message off `records`, held. False if it is malformed. */
bool frame_unpack(struct slice *records, struct message *message);

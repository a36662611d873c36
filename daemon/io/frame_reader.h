/* Cuts a lane's bytes into frames, each read straight into a buffer of its own size. */
#pragma once

#include "wire/link.h"

/* Starts as all zero. */
struct frame_reader {
	uint8_t header_bytes[LINK_FRAME_HEADER_BYTES];
	struct link_frame_header header;
	struct slice body; /* empty until the header is whole */
	size_t filled;     /* of the header, then of the body */
};

enum frame_state { FRAME_PARTIAL, FRAME_WHOLE, FRAME_MALFORMED };

/* Where the next bytes go; never empty. */
struct slice frame_reader_space(struct frame_reader *reader);
enum frame_state frame_reader_fill(struct frame_reader *reader, size_t bytes);
/* Of a whole frame; borrowed until the reset, which makes room for the next. */
struct message frame_reader_message(const struct frame_reader *reader);
void frame_reader_reset(struct frame_reader *reader);

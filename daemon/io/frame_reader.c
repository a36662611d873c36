#include "io/frame_reader.h"

#include "host/net.h"

static struct slice current_part(struct frame_reader *reader)
{
	return reader->body.length ? reader->body
				   : slice_view(reader->header_bytes, sizeof reader->header_bytes);
}

struct slice frame_reader_space(struct frame_reader *reader)
{
	struct slice part = current_part(reader);
	return slice_part(part, reader->filled, part.length - reader->filled);
}

enum frame_state frame_reader_fill(struct frame_reader *reader, size_t bytes)
{
	struct slice part = current_part(reader);
	reader->filled += bytes;
	if (reader->filled < part.length)
		return FRAME_PARTIAL;
	if (reader->body.length)
		return FRAME_WHOLE;

	struct link_frame_header *header = &reader->header;
	if (!codec_decode(link_frame_header_layout, (struct message){.head = part}, header) ||
	    header->head_bytes > LINK_HEAD_MAX || header->payload_bytes > LINK_PAYLOAD_MAX)
		return FRAME_MALFORMED;
	if (!header->head_bytes && !header->payload_bytes)
		return FRAME_WHOLE;
	reader->body = slice_new(header->head_bytes + header->payload_bytes);
	reader->filled = 0;
	return FRAME_PARTIAL;
}

struct message frame_reader_message(const struct frame_reader *reader)
{
	const struct link_frame_header *header = &reader->header;
	return (struct message){
		slice_part(reader->body, 0, header->head_bytes),
		slice_part(reader->body, header->head_bytes, header->payload_bytes)};
}

void frame_reader_reset(struct frame_reader *reader)
{
	slice_release(&reader->body);
	reader->filled = 0;
}

/* What a TCP peer can send: the greeting before any key is proved, then frames. */
#include <assert.h>
#include <string.h>

#include "fuzz/fuzz.h"
#include "host/net.h"
#include "io/frame_reader.h"
#include "io/greeting.h"

enum { PEER_ADDRESS = 0x0a000002 };

static struct message first_bytes(const uint8_t *data, size_t size, size_t wanted)
{
	return (struct message){.head = slice_view(data, MIN(size, wanted))};
}

static void try_greeting(const uint8_t *data, size_t size)
{
	struct peer_settings peers[] = {{node_id_of("a"), "a", "", {PEER_ADDRESS - 1, 7400}},
					{node_id_of("b"), "b", "", {PEER_ADDRESS, 7400}}};
	struct config config = {.settings = {.cluster = "c",
					     .name = "a",
					     .self = peers[0].id,
					     .peers = peers,
					     .peer_count = 2},
				.keyring = {1, {{.id = {'k', 'e', 'y'}}}}};
	struct link_hello hello = {0};
	struct link_answer answer;
	struct error why = {0};
	if (codec_decode(link_hello_layout, first_bytes(data, size, LINK_HELLO_BYTES), &hello)) {
		answer = greeting_judge(&config, &hello, PEER_ADDRESS, 1, &why);
		bool accepted = answer.verdict == LINK_ACCEPTED;
		assert(accepted == !why.code && accepted == (answer.incarnation != 0));
		assert(!accepted || (!strcmp(hello.cluster, "c") && !strcmp(hello.from, "b") &&
				     !strcmp(hello.to, "a")));
		assert(accepted == (greeting_outcome(&config, &answer, &why) != NULL));
	}
	if (codec_decode(link_answer_layout, first_bytes(data, size, LINK_ANSWER_BYTES), &answer))
		assert(greeting_outcome(&config, &answer, &why) || why.code);
}

static void check_frame(const struct frame_reader *reader, const uint8_t *end)
{
	struct message message = frame_reader_message(reader);
	struct slice head = message.head, payload = message.payload;
	assert(head.length <= LINK_HEAD_MAX && payload.length <= LINK_PAYLOAD_MAX);
	assert(!payload.length || !memcmp(payload.data, end - payload.length, payload.length));
	assert(!head.length || !memcmp(head.data, end - payload.length - head.length, head.length));
	struct link_proofs proofs;
	if (codec_decode(link_proofs_layout, message, &proofs))
		assert(proofs.count <= KEYS_MAX);
}

static void try_frames(const uint8_t *data, size_t size)
{
	struct frame_reader reader = {0};
	enum frame_state state = FRAME_PARTIAL;
	for (size_t at = 0; at < size && state != FRAME_MALFORMED;) {
		struct slice space = frame_reader_space(&reader);
		size_t bytes = MIN(MIN(space.length, size - at), 1 + (size + at) % 23);
		assert(bytes);
		memcpy(space.data, data + at, bytes);
		at += bytes;
		state = frame_reader_fill(&reader, bytes);
		if (state == FRAME_WHOLE) {
			check_frame(&reader, data + at);
			frame_reader_reset(&reader);
		}
	}
	frame_reader_reset(&reader);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	try_greeting(data, size);
	try_frames(data, size);
	return 0;
}

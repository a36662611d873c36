/*
 * A peer that holds the keys and sends anything: channel messages, and signals, headers and frames
 * that are properly sealed. The input is a series of steps: a kind, a 16-bit length, and bytes.
 */
#include <string.h>

#include "fuzz/fuzz.h"
#include "rmp/state.h"

enum step { MESSAGE, SIGNAL, DATA, FRAME, WAIT, RECONNECT, STEP_COUNT };
enum { SELF = 1, PEER = 2, STEPS_MAX = 64 };

/* With no entropy, every stream has the ID 0 and this secret. */
static const uint8_t zeros[8 * KIB];

struct fixture {
	struct net net;
	struct rmp *rmp;
	uint64_t now_ns, signals;
	struct seal session, stream;
};

static int send_burst(struct net *net UNUSED, struct endpoint to UNUSED,
		      const struct iovec *parts UNUSED, size_t part_count UNUSED,
		      size_t datagram_bytes UNUSED)
{
	return 0;
}

static int join(struct net *net UNUSED, uint32_t group)
{
	return -(int)(group >> 28 != 0xe);
}

static void leave(struct net *net UNUSED, uint32_t group UNUSED)
{
}

static struct net_facts facts(struct net *net)
{
	return (struct net_facts){.mtu = 9000,
				  .receive_buffer_bytes = MIB,
				  .clock_ns = CONTAINER_OF(net, struct fixture, net)->now_ns};
}

static void link_send(struct net *net UNUSED, node_id peer UNUSED, enum lane lane UNUSED,
		      struct message message UNUSED)
{
}

static void link_reset(struct net *net UNUSED, node_id peer UNUSED, const char *why UNUSED)
{
}

static void entropy(struct net *net UNUSED, void *bytes, size_t length)
{
	memset(bytes, 0, length);
}

static void write_log(struct log *log UNUSED, enum log_level level UNUSED,
		      struct log_fields fields UNUSED, const char *format UNUSED,
		      va_list arguments UNUSED)
{
}

static void peer_up(void *context UNUSED, node_id peer UNUSED)
{
}

static void peer_down(void *context UNUSED, node_id peer UNUSED, const char *why UNUSED)
{
}

/* Copying lets the sanitizer see every byte. */
static void take_bytes(void *context UNUSED, node_id peer UNUSED, struct slice bytes)
{
	struct slice copy = slice_copy(bytes.data, bytes.length);
	slice_release(&copy);
}

static void take_message(void *context, node_id peer, struct message message)
{
	take_bytes(context, peer, message.head);
	take_bytes(context, peer, message.payload);
}

static void stream_message(void *context, node_id peer, uint64_t stream UNUSED,
			   struct message message)
{
	take_message(context, peer, message);
}

static void stream_ended(void *context UNUSED, node_id peer UNUSED, uint64_t stream UNUSED)
{
}

static size_t write_gossip(void *context UNUSED, uint8_t *gossip UNUSED)
{
	return 0;
}

static struct rmp_sink sink(void *context)
{
	uint64_t now_ns = ((struct fixture *)context)->now_ns;
	return (struct rmp_sink){now_ns % 7 * MIB, now_ns / 100};
}

static void fill(void *owner UNUSED, struct rmp_frame *frame)
{
	rmp_frame_add(frame, (struct message){.payload = slice_view(zeros, sizeof zeros)});
}

static struct slice after(struct slice bytes, size_t skipped)
{
	skipped = MIN(skipped, bytes.length);
	return slice_part(bytes, skipped, bytes.length - skipped);
}

static struct slice sealed(struct seal *seal, uint64_t number, struct slice clear,
			   struct slice plain)
{
	struct slice all = slice_new(clear.length + plain.length + SEAL_TAG_BYTES);
	if (clear.length)
		memcpy(all.data, clear.data, clear.length);
	if (plain.length)
		memcpy(all.data + clear.length, plain.data, plain.length);
	seal_close(seal, number, clear, slice_part(all, clear.length, all.length - clear.length));
	return all;
}

static void send_signal(struct fixture *fixture, struct slice body)
{
	struct signal_header header = {PEER, ++fixture->signals};
	struct message clear = codec_encode(signal_header_layout, &header);
	struct slice datagram = sealed(&fixture->session, header.counter, clear.head, body);
	rmp_datagrams(fixture->rmp, datagram, datagram.length, fixture->now_ns, fixture->now_ns);
	slice_release(&datagram);
	message_release(&clear);
}

static void send_data(struct fixture *fixture, size_t datagram_bytes, struct slice bytes)
{
	struct slice burst = slice_copy(bytes.data, bytes.length);
	for (size_t at = 0; datagram_bytes && at < burst.length; at += datagram_bytes) {
		struct data_header header = {.kind = datagram_kind_of(after(burst, at))};
		struct codec codec = codec_decoder((struct message){.head = after(burst, at)});
		data_header_layout(&codec, &header);
		if (codec.failed)
			continue;
		uint64_t frame = FIRST_FRAME + (int32_t)(header.frame - (uint32_t)FIRST_FRAME);
		header.check = seal_check(&fixture->stream, &header,
					  header.kind == DATAGRAM_PROBE ? header.frame : frame);
		codec = codec_encoder(after(burst, at));
		data_header_layout(&codec, &header);
	}
	rmp_datagrams(fixture->rmp, burst, datagram_bytes, fixture->now_ns, fixture->now_ns);
	slice_release(&burst);
}

static void send_frame(struct fixture *fixture, uint64_t number, struct slice records)
{
	struct channel_message frame = {
		.version = CHANNEL_VERSION,
		.kind = CHANNEL_FRAME,
		.frame = number,
		.payload = sealed(&fixture->stream, number, (struct slice){0}, records)};
	struct message message = codec_encode(channel_layout, &frame);
	rmp_link_message(fixture->rmp, PEER, LANE_BULK, message, fixture->now_ns);
	message_release(&message);
	slice_release(&frame.payload);
}

static void take_step(struct fixture *fixture, enum step step, struct slice bytes)
{
	unsigned first = bytes.length ? bytes.data[0] : 0;
	struct slice rest = after(bytes, 1);
	if (step == MESSAGE)
		rmp_link_message(fixture->rmp, PEER, LANE_CONTROL,
				 (struct message){slice_part(rest, 0, MIN(first, rest.length)),
						  after(rest, first)},
				 fixture->now_ns);
	else if (step == SIGNAL)
		send_signal(fixture, bytes);
	else if (step == DATA)
		send_data(fixture, first, rest);
	else if (step == FRAME)
		send_frame(fixture, FIRST_FRAME + first, rest);
	else if (step == WAIT)
		fixture->now_ns += (UINT64_C(1) << (first % 24 + 8)) + 1;
	else
		rmp_link_up(fixture->rmp, PEER, zeros, fixture->now_ns);
	rmp_poll(fixture->rmp, fixture->now_ns);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct rmp_events events = {peer_up,      peer_down,  take_message,
						 write_gossip, take_bytes, stream_message,
						 stream_ended, sink};
	struct peer_settings peer = {.id = PEER, .name = "peer"};
	struct settings settings = {.self = SELF,
				    .multicast_base = 0xefc00000,
				    .multicast_count = 1 << 16,
				    .buffer_bytes = 4 * MIB,
				    .peers = &peer,
				    .peer_count = 1};
	struct log log = {write_log};
	struct fixture fixture = {
		.net = {send_burst, join, leave, facts, link_send, NULL, link_reset, entropy},
		.now_ns = SECOND};
	seal_init(&fixture.session, zeros, PEER);
	seal_init(&fixture.stream, zeros, 0);
	fixture.rmp = rmp_new(&settings, &fixture.net, &log, &events, &fixture, fixture.now_ns);
	rmp_link_up(fixture.rmp, PEER, zeros, fixture.now_ns);
	rmp_stream_open(fixture.rmp, &(struct node_set){1, {PEER}}, fill, NULL);

	struct slice input = slice_view(data, size);
	for (int steps = 0; steps < STEPS_MAX && input.length >= 3; steps++) {
		size_t length = MIN((size_t)(input.data[1] | input.data[2] << 8), input.length - 3);
		take_step(&fixture, input.data[0] % STEP_COUNT, slice_part(input, 3, length));
		input = after(input, 3 + length);
	}
	json_decref(rmp_describe(fixture.rmp));
	rmp_free(fixture.rmp);
	seal_clear(&fixture.session);
	seal_clear(&fixture.stream);
	return 0;
}

/*
 * The daemon's side of the client socket, on a whole simulated node. The input is a list of
 * moves, each a kind, a length and that many bytes, so that mutations get past the framing and
 * the checksums as well as into them.
 */
#include <assert.h>
#include <string.h>

#include "base/memory.h"
#include "fuzz/fuzz.h"
#include "replicate/client_state.h"
#include "sim/model/fleet.h"

enum move { SEND_RAW, SEND_FRAMED, SEND_APPEND, LET_TIME_PASS, SET_ROOM, RECONNECT, MOVE_KINDS };

enum { CALLS = 4 };

struct connection {
	struct client_link link;
	struct machine *machine;
	struct client *client; /* NULL once closed */
	bool paused;
	size_t room_bytes;
	uint8_t *shared;
	uint64_t offsets[CALLS];

	uint8_t header[CLIENT_HEADER_BYTES];
	size_t header_bytes, body_bytes_left;
};

/* However replies are cut and interleaved, they must stay whole messages. */
static void follow_replies(struct connection *connection, const uint8_t *bytes, size_t length)
{
	while (length) {
		size_t taken = MIN(length, connection->body_bytes_left);
		connection->body_bytes_left -= taken;
		if (!taken)
			connection->header[connection->header_bytes++] = bytes[taken++];
		bytes += taken;
		length -= taken;
		if (connection->header_bytes < CLIENT_HEADER_BYTES)
			continue;
		struct client_header header = client_header_decode(connection->header);
		assert(header.type >= CLIENT_WELCOME && header.type <= CLIENT_ANSWER);
		connection->body_bytes_left = client_body_bytes(&header);
		assert(connection->body_bytes_left <= CLIENT_REPLY_MAX);
		connection->header_bytes = 0;
	}
}

static size_t take_replies(struct client_link *link, const struct iovec *parts, size_t count)
{
	struct connection *connection = CONTAINER_OF(link, struct connection, link);
	size_t total = 0;
	for (size_t i = 0; i < count; i++) {
		size_t length = MIN(parts[i].iov_len, connection->room_bytes);
		follow_replies(connection, parts[i].iov_base, length);
		connection->room_bytes -= length;
		total += length;
	}
	return total;
}

static void set_paused(struct client_link *link, bool paused)
{
	CONTAINER_OF(link, struct connection, link)->paused = paused;
}

static void closed(struct client_link *link)
{
	struct connection *connection = CONTAINER_OF(link, struct connection, link);
	connection->client = NULL;
	free(connection->shared);
}

static uint8_t *share(struct client_link *link, size_t bytes)
{
	struct connection *connection = CONTAINER_OF(link, struct connection, link);
	connection->shared = must_alloc(bytes);
	struct ring replies = ring_of_replies(connection->shared);
	ring_give_room(&replies);
	return connection->shared;
}

static void run_for(struct connection *connection, uint64_t duration_ns)
{
	world_run(&connection->machine->fleet->world, duration_ns);
}

static void set_room(struct connection *connection, size_t bytes)
{
	connection->room_bytes = bytes;
	machine_enter(connection->machine);
	if (connection->client)
		client_writable(connection->client);
}

static void send_bytes(struct connection *connection, struct slice bytes)
{
	for (size_t sent = 0; sent < bytes.length && connection->client;) {
		if (connection->paused) {
			set_room(connection, SIZE_MAX);
			run_for(connection, MICROSECOND);
			continue;
		}
		struct iovec parts[2];
		size_t count = client_input(connection->client, parts), before = sent;
		for (size_t i = 0; i < count; i++) {
			size_t length = MIN(parts[i].iov_len, bytes.length - sent);
			memcpy(parts[i].iov_base, bytes.data + sent, length);
			sent += length;
		}
		machine_enter(connection->machine);
		client_received(connection->client, sent - before);
	}
}

static void send_message(struct connection *connection, struct client_message message)
{
	struct slice head = slice_new(client_measure(&message));
	client_encode(&message, head);
	send_bytes(connection, head);
	if (!message.in_ring)
		send_bytes(connection, message.payload);
	slice_release(&head);
}

static void hang_up(struct connection *connection)
{
	machine_enter(connection->machine);
	if (connection->client)
		client_hung_up(connection->client);
	run_for(connection, MILLISECOND);
	assert(!connection->client);
}

static void reconnect(struct connection *connection, bool greet)
{
	hang_up(connection);
	*connection = (struct connection){{take_replies, set_paused, closed, share},
					  connection->machine,
					  .room_bytes = SIZE_MAX};
	connection->client = client_accept(machine_enter(connection->machine), &connection->link,
					   &(struct credentials){.privileged = true});
	struct client_hello hello = {CLIENT_MAGIC, CLIENT_VERSION};
	if (greet)
		send_message(connection,
			     (struct client_message){CLIENT_HELLO, 0, client_hello_layout,
						     .fields = &hello});
}

static void raw_layout(struct codec *codec, void *fields)
{
	struct slice *head = fields;
	codec_bytes(codec, head->data, head->length);
}

/* A type, a call, the length of the head, and then the head and the payload. */
static void send_framed(struct connection *connection, const uint8_t first[3], struct slice rest)
{
	struct slice head = slice_part(rest, 0, MIN(first[2], rest.length));
	send_message(connection,
		     (struct client_message){
			     first[0], first[1], raw_layout, &head,
			     .payload = slice_part(rest, head.length, rest.length - head.length)});
}

static void send_append(struct connection *connection, unsigned call, size_t length)
{
	static const uint8_t zeros[UINT16_MAX]; /* as the ring is */
	uint64_t *offset = &connection->offsets[call % CALLS];
	struct client_append append = {call < CALLS ? 0 : call * KIB,
				       span_new(*offset, slice_view(zeros, length))};
	*offset += length;
	send_message(connection, (struct client_message){
					 CLIENT_APPEND, call % CALLS, client_append_layout, &append,
					 append.span.data, .in_ring = connection->shared != NULL});
	span_release(&append.span);
}

static void make_move(struct connection *connection, enum move move, struct slice bytes)
{
	uint8_t first[3] = {0};
	size_t taken = MIN(sizeof first, bytes.length);
	memcpy(first, bytes.data, taken);
	if (move == SEND_RAW)
		send_bytes(connection, bytes);
	else if (move == SEND_FRAMED)
		send_framed(connection, first, slice_part(bytes, taken, bytes.length - taken));
	else if (move == SEND_APPEND)
		send_append(connection, first[0], first[1] << 8 | first[2]);
	else if (move == LET_TIME_PASS)
		run_for(connection, first[0] * 50 * MICROSECOND);
	else if (move == SET_ROOM)
		set_room(connection, (size_t)first[0] << first[1] % 20);
	else
		reconnect(connection, first[0] == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct fleet *fleet = fleet_new(
		1, (struct fleet_options){.machines = 1, .replicas = 1, .min_replicas = 1});
	struct connection connection = {.machine = fleet->machines};
	reconnect(&connection, true);
	for (size_t at = 0, length; at + 2 <= size; at += 2 + length) {
		length = MIN(data[at + 1], size - at - 2);
		make_move(&connection, data[at] % MOVE_KINDS, slice_view(data + at + 2, length));
	}
	run_for(&connection, 10 * MILLISECOND);
	hang_up(&connection);

	const struct clients *clients = fleet->machines->core->clients;
	assert(!clients->count && !clients->open_blocks && !clients->hungry_writers);
	assert(!clients->lent_write_bytes && !clients->lent_read_bytes && !clients->sharing_count);
	fleet_free(fleet);
	return 0;
}

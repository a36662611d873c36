/*
 * Cuts a client's bytes into requests. Each gets an allocation of its own size, so a write that
 * holds a few bytes pins no more than those; the bulk of a large one is read straight into it.
 */
#include <string.h>

#include "replicate/client_state.h"

enum { DIRECT_BYTES = 16 * 1024, BYTES_AFTER_DIRECT = 4096, SHARING_CLIENTS_MAX = 8 };

static bool serve_hello(struct client *client, const struct client_header *header UNUSED,
			struct message message)
{
	struct client_hello hello;
	struct codec codec = codec_decoder(message); /* a later version may say more */
	client_hello_layout(&codec, &hello);
	if (codec.failed || client->greeted)
		return false;
	if (hello.version != CLIENT_VERSION) {
		client_expel(client, REPLICA_INVALID,
			     "the client speaks protocol %u, and this daemon speaks %d",
			     hello.version, CLIENT_VERSION);
		return true;
	}
	client->greeted = true;
	client_reply(client, (struct client_message){CLIENT_WELCOME, 0, client_hello_layout,
						     .fields = &hello});
	return true;
}

static bool serve_cancel(struct client *client, const struct client_header *header,
			 struct message message)
{
	struct client_call *call = client_call_find(client, header->call);
	if (call) {
		COUNT_CLIENT(client, cancelled_calls);
		client_call_free(call);
	}
	return message.head.length == 0;
}

static bool serve_share(struct client *client, const struct client_header *header,
			struct message message)
{
	struct clients *clients = client->core->clients;
	if (message.head.length || client->input.ring.bytes)
		return false;
	uint8_t *memory = clients->sharing_count < SHARING_CLIENTS_MAX
				  ? client->link->share(client->link, RING_MEMORY_BYTES)
				  : NULL;
	if (!memory)
		return client_answer(client, header->call,
				     &(struct error){REPLICA_SYSTEM, "no memory is left to share"});
	clients->sharing_count++;
	client->input.ring = ring_of_requests(memory);
	client->output.ring = ring_of_replies(memory);
	ring_give_room(&client->input.ring);
	return client_answer(client, header->call, NULL);
}

static const struct request_kind {
	const char *name;
	request_handler *serve;
	bool starts_call;
	size_t payload_max;
} kinds[CLIENT_REQUEST_LIMIT] = {
	[CLIENT_HELLO] = {"hello", serve_hello, false, 0},
	[CLIENT_CANCEL] = {"cancel", serve_cancel, false, 0},
	[CLIENT_OPEN] = {"open", serve_open, true, 0},
	[CLIENT_APPEND] = {"append", serve_append, false, CLIENT_DATA_MAX},
	[CLIENT_BARRIER] = {"barrier", serve_barrier, false, 0},
	[CLIENT_READ] = {"read", serve_read, true, 0},
	[CLIENT_GRANT] = {"grant", serve_grant, false, 0},
	[CLIENT_STAT] = {"stat", serve_stat, true, 0},
	[CLIENT_DELETE] = {"delete", serve_delete, true, 0},
	[CLIENT_COPY] = {"copy", serve_copy, true, 0},
	[CLIENT_DROP] = {"drop", serve_drop, true, 0},
	[CLIENT_LIST] = {"list", serve_list, true, 0},
	[CLIENT_USAGE] = {"usage", serve_usage, true, 0},
	[CLIENT_SUBSCRIBE] = {"subscribe", serve_subscribe, true, 0},
	[CLIENT_ADMIN] = {"admin", serve_admin, true, REPLICA_ADMIN_MAX},
	[CLIENT_SHARE] = {"share", serve_share, true, 0},
};

static const struct request_kind *kind_of(const struct client_header *header)
{
	static const struct request_kind unknown = {"unknown", NULL, false, CLIENT_DATA_MAX};
	return header->type < COUNT_OF(kinds) && kinds[header->type].serve ? &kinds[header->type]
									   : &unknown;
}

static void reject(struct client *client, const struct error *error)
{
	COUNT_CLIENT(client, protocol_errors);
	client_expel(client, error->code, "%s", error->text);
}

static bool check_header(const struct client *client, const struct client_header *header,
			 struct error *error)
{
	const struct request_kind *kind = kind_of(header);
	if (!client->greeted && header->type != CLIENT_HELLO)
		return fail(error, REPLICA_INVALID,
			    "malformed request: the first message must be a hello");
	if (header->head_bytes > CLIENT_REQUEST_HEAD_MAX ||
	    header->payload_bytes > kind->payload_max)
		return fail(error, REPLICA_LIMIT,
			    "the %s request has %u bytes of fields and %u of payload, "
			    "and the limits are %d and %zu",
			    kind->name, header->head_bytes, header->payload_bytes,
			    CLIENT_REQUEST_HEAD_MAX, kind->payload_max);
	if (header->in_ring && !client->input.ring.bytes)
		return fail(error, REPLICA_INVALID, "malformed request: no memory is shared");
	return true;
}

static void dispatch(struct client *client, const struct client_header *header, struct slice body)
{
	const struct request_kind *kind = kind_of(header);
	struct error error;
	COUNT_CLIENT(client, requests);
	if ((kind->starts_call || !kind->serve) && client_call_find(client, header->call)) {
		fail(&error, REPLICA_INVALID, "malformed %s request: its call number is in use",
		     kind->name);
		reject(client, &error);
	} else if (!kind->serve) {
		fail(&error, REPLICA_INVALID, "this daemon does not know request %u", header->type);
		client_answer(client, header->call, &error);
	} else if (kind->starts_call &&
		   client->used_slots + client_slots(header->type) > CLIENT_SLOTS) {
		fail(&error, REPLICA_LIMIT, "this connection's calls fill all %d of its slots",
		     CLIENT_SLOTS);
		client_answer(client, header->call, &error);
	} else if (!kind->serve(client, header, client_split(header, body))) {
		fail(&error, REPLICA_INVALID, "malformed %s request", kind->name);
		reject(client, &error);
	}
}

static struct slice skip(struct slice bytes, size_t count)
{
	return slice_part(bytes, count, bytes.length - count);
}

/* Moves bytes to `place` until it has `wanted`; true once it has. */
static bool fill(uint8_t *place, size_t *filled, size_t wanted, struct slice *bytes)
{
	size_t count = MIN(wanted - *filled, bytes->length);
	if (count)
		memcpy(place + *filled, bytes->data, count);
	*filled += count;
	*bytes = skip(*bytes, count);
	return *filled == wanted;
}

/* The client can still change the ring, so only this copy is verified and used. */
static void copy_from_ring(struct client *client, struct slice payload)
{
	memcpy(payload.data, ring_take(&client->input.ring, payload.length).data, payload.length);
	ring_give_room(&client->input.ring);
	client->core->clients->counters.shared_memory_bytes.value += payload.length;
}

/* False: the bytes ran out before a request was whole. */
static bool take_request(struct client *client, struct slice *bytes)
{
	struct client_input *input = &client->input;
	if (!fill(input->header, &input->header_bytes, CLIENT_HEADER_BYTES, bytes))
		return false;
	struct client_header header = client_header_decode(input->header);
	if (!input->body.buffer) {
		struct error error;
		if (!check_header(client, &header, &error)) {
			reject(client, &error);
			return false;
		}
		input->body = slice_new(header.head_bytes + header.payload_bytes);
		input->wanted_bytes = client_body_bytes(&header);
	}
	if (!fill(input->body.data, &input->body_bytes, input->wanted_bytes, bytes))
		return false;
	if (header.in_ring)
		copy_from_ring(client, client_split(&header, input->body).payload);
	dispatch(client, &header, input->body);
	slice_release(&input->body);
	input->header_bytes = input->body_bytes = input->wanted_bytes = 0;
	return true;
}

static void set_paused(struct client *client, bool paused)
{
	if (client->paused == paused)
		return;
	if (paused)
		COUNT_CLIENT(client, input_pauses);
	client->paused = paused;
	client->link->pause(client->link, paused);
}

static void take_requests(struct client *client, struct slice bytes)
{
	while (!client->closing && !client_output_is_full(client))
		if (!take_request(client, &bytes))
			break;
	bool must_wait = !client->closing && client_output_is_full(client);
	if (must_wait) {
		client->input.held = slice_hold(bytes);
		client_touch(client);
	}
	set_paused(client, must_wait);
}

void client_input_resume(struct client *client)
{
	if (!client->paused || client_output_is_full(client))
		return;
	struct slice held = client->input.held;
	client->input.held = (struct slice){0};
	take_requests(client, held);
	slice_release(&held);
}

static size_t direct_bytes(const struct client_input *input)
{
	size_t missing = input->wanted_bytes - input->body_bytes;
	return missing >= DIRECT_BYTES ? missing : 0;
}

size_t client_input(struct client *client, struct iovec parts[2])
{
	struct client_input *input = &client->input;
	size_t direct = direct_bytes(input), count = 0;
	if (direct)
		parts[count++] = (struct iovec){input->body.data + input->body_bytes, direct};
	parts[count++] = (struct iovec){client->core->clients->staging,
					direct ? BYTES_AFTER_DIRECT : STAGING_BYTES};
	return count;
}

void client_received(struct client *client, size_t bytes)
{
	size_t direct = MIN(bytes, direct_bytes(&client->input));
	client->input.body_bytes += direct;
	take_requests(client, slice_view(client->core->clients->staging, bytes - direct));
}

void client_input_free(struct client_input *input)
{
	slice_release(&input->body);
	slice_release(&input->held);
}

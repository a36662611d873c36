/*
 * A client's reads. Bytes are fetched only when the read has credit from its client, and the
 * client has room here: a share of its own, and what it can borrow from one pool.
 */
#include <assert.h>

#include "replicate/client_state.h"
#include "replicate/read.h"

#define OWN_BYTES (512 * KIB)
#define CLIENT_MAX_BYTES (6 * MIB)
#define POOL_BYTES (16 * MIB)
#define STEP_BYTES (512 * KIB)
#define WINDOW_BYTES (4 * MIB)
#define UNSEEN_BYTES (64 * KIB) /* a read up to this long is granted before its block is found */

struct client_reader {
	struct client_call call;
	struct read *read;
	uint64_t credit_bytes;    /* from the client, and not yet granted */
	uint64_t ungranted_bytes; /* of the range, as far as it is known */
	uint64_t granted_bytes;   /* and not yet delivered */
	TAILQ_ENTRY(client_reader) link;
	bool hungry;
};

static uint64_t borrowed_bytes(const struct client *client)
{
	return MAX(client->read_bytes, OWN_BYTES) - OWN_BYTES;
}

static void set_read_bytes(struct client *client, uint64_t bytes)
{
	client->core->clients->lent_read_bytes -= borrowed_bytes(client);
	client->read_bytes = bytes;
	client->core->clients->lent_read_bytes += borrowed_bytes(client);
}

void client_read_bytes_sent(struct client *client, uint64_t bytes)
{
	set_read_bytes(client, client->read_bytes - bytes);
}

static uint64_t room_bytes(const struct client *client)
{
	uint64_t loan =
		POOL_BYTES - client->core->clients->lent_read_bytes + borrowed_bytes(client);
	return MIN(OWN_BYTES + loan, CLIENT_MAX_BYTES) - client->read_bytes;
}

static uint64_t next_grant_bytes(const struct client_reader *reader)
{
	uint64_t bytes = MIN(MIN(reader->credit_bytes, reader->ungranted_bytes), STEP_BYTES);
	return reader->granted_bytes + bytes <= WINDOW_BYTES ? bytes : 0;
}

static void set_hungry(struct client_reader *reader, bool hungry)
{
	struct client *client = reader->call.client;
	if (hungry && !reader->hungry)
		TAILQ_INSERT_TAIL(&client->hungry_readers, reader, link);
	else if (!hungry && reader->hungry)
		TAILQ_REMOVE(&client->hungry_readers, reader, link);
	reader->hungry = hungry;
}

/* A step each in turn, so a small read never waits for a large one to end. */
void client_readers_feed(struct client *client)
{
	struct client_reader *reader;
	while ((reader = TAILQ_FIRST(&client->hungry_readers)) && !client_output_is_full(client)) {
		uint64_t bytes = next_grant_bytes(reader);
		if (bytes > room_bytes(client))
			return;
		reader->credit_bytes -= bytes;
		reader->ungranted_bytes -= bytes;
		reader->granted_bytes += bytes;
		set_read_bytes(client, client->read_bytes + bytes);
		read_grant(reader->read, bytes);
		set_hungry(reader, false);
		set_hungry(reader, next_grant_bytes(reader));
	}
}

static void feed(struct client_reader *reader)
{
	set_hungry(reader, next_grant_bytes(reader));
	client_readers_feed(reader->call.client);
}

static void found(void *context, const struct block_info *copy, uint64_t length)
{
	struct client_reader *reader = context;
	struct client_found reply = {copy->generation, copy->length,
				     (enum replica_state)copy->state, length};
	client_reply_in_bulk(reader->call.client,
			     (struct client_message){CLIENT_FOUND, reader->call.id,
						     client_found_layout, .fields = &reply});
	reader->ungranted_bytes = length - MIN(length, reader->granted_bytes);
	feed(reader);
}

static void take_data(void *context, const struct span *span)
{
	struct client_reader *reader = context;
	assert(span->data.length <= reader->granted_bytes);
	reader->granted_bytes -= span->data.length;
	for (uint64_t from = span->offset, to; from < span_end(span); from = to) {
		to = MIN(span_end(span), from + CLIENT_DATA_MAX);
		to -= to < span_end(span) ? to % PIECE_BYTES : 0;
		struct span part = span_range(span, from, to);
		client_reply_in_bulk(reader->call.client,
				     (struct client_message){CLIENT_DATA, reader->call.id,
							     client_data_layout, &part,
							     .payload = part.data});
		span_release(&part);
	}
	feed(reader);
}

static void ended(void *context, const struct error *error)
{
	struct client_call *call = context;
	struct replica_result result = client_result_of(error);
	client_note_latency(call->client, OPERATION_READ, call->started_ns, result.code);
	client_reply_in_bulk(call->client,
			     (struct client_message){CLIENT_END, call->id, client_result_layout,
						     .fields = &result});
	client_call_free(call);
}

static void release(struct client_call *call)
{
	struct client_reader *reader = CONTAINER_OF(call, struct client_reader, call);
	read_release(reader->read);
	set_hungry(reader, false);
	client_read_bytes_sent(call->client, reader->granted_bytes);
	client_touch(call->client); /* its other reads may use the room */
}

bool serve_read(struct client *client, const struct client_header *header, struct message message)
{
	static const struct read_events events = {found, take_data, ended};
	struct client_read read;
	struct error error;
	if (!codec_decode(client_read_layout, message, &read))
		return false;
	struct read_request request = {.key = read.block.key,
				       .least_generation = read.block.generation,
				       .offset = read.offset,
				       .length = read.length,
				       .local = read.local,
				       .unsealed = read.unsealed};
	if (!client_resolve(client, &read.block, &request.hint, true, &error))
		return client_answer(client, header->call, &error);
	struct client_reader *reader = client_call_new(client, header, sizeof *reader, release);
	reader->credit_bytes = MIN(read.credit_bytes, REPLICA_BLOCK_MAX);
	reader->ungranted_bytes = read.length <= UNSEEN_BYTES ? read.length : 0;
	reader->read = read_open(client->core, &request, &events, reader);
	feed(reader);
	return true;
}

bool serve_grant(struct client *client, const struct client_header *header, struct message message)
{
	struct client_call *call = client_call_find(client, header->call);
	uint64_t bytes;
	if (!codec_decode(client_number_layout, message, &bytes))
		return false;
	if (!call || call->type != CLIENT_READ)
		return !call;
	struct client_reader *reader = CONTAINER_OF(call, struct client_reader, call);
	reader->credit_bytes += MIN(bytes, REPLICA_BLOCK_MAX - reader->credit_bytes);
	feed(reader);
	return true;
}

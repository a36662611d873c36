/* What waits to go to a client. All that gathers in a turn leaves in one write. */
#include <string.h>

#include "base/memory.h"
#include "replicate/client_state.h"

enum {
	/* Past either, the client's requests are left unread. */
	REPLY_BYTES_MAX = 256 * 1024,
	BULK_MESSAGES_MAX = 1024,

	KEPT_CAPACITY_BYTES = 16 * 1024,
	PARTS_MAX = 256,
};

struct bulk_message {
	STAILQ_ENTRY(bulk_message) link;
	struct slice payload;
	size_t head_bytes;
	uint8_t head[];
};

static uint8_t *reserve(struct client_output *output, size_t length)
{
	if (output->start && length > output->capacity - output->end) {
		output->end -= output->start;
		memmove(output->replies, output->replies + output->start, output->end);
		output->start = 0;
	}
	if (length > output->capacity - output->end) {
		output->capacity = MAX(2 * output->end + length, 1024);
		output->replies = must_resize(output->replies, output->capacity, 1);
	}
	output->end += length;
	return output->replies + output->end - length;
}

void client_reply(struct client *client, struct client_message message)
{
	size_t head_bytes = client_measure(&message);
	uint8_t *place = reserve(&client->output, head_bytes + message.payload.length);
	client_encode(&message, slice_view(place, head_bytes));
	if (message.payload.length)
		memcpy(place + head_bytes, message.payload.data, message.payload.length);
	client_touch(client);
}

void client_reply_in_bulk(struct client *client, struct client_message message)
{
	size_t head_bytes = client_measure(&message);
	struct bulk_message *bulk = must_alloc(sizeof *bulk + head_bytes);
	message.in_ring = ring_put(&client->output.ring, message.payload);
	if (message.in_ring) {
		client->core->clients->counters.shared_memory_bytes.value += message.payload.length;
		client_read_bytes_sent(client, message.payload.length);
	} else {
		bulk->payload = slice_hold(message.payload);
	}
	bulk->head_bytes = head_bytes;
	client_encode(&message, slice_view(bulk->head, head_bytes));
	STAILQ_INSERT_TAIL(&client->output.bulk, bulk, link);
	client->output.bulk_count++;
	client_touch(client);
}

bool client_output_is_full(const struct client *client)
{
	const struct client_output *output = &client->output;
	return output->end - output->start > REPLY_BYTES_MAX ||
	       output->bulk_count > BULK_MESSAGES_MAX;
}

struct batch {
	struct iovec parts[PARTS_MAX];
	size_t count, bytes;
};

static void add_part(struct batch *batch, uint8_t *data, size_t length, size_t skipped)
{
	if (length <= skipped)
		return;
	batch->parts[batch->count++] = (struct iovec){data + skipped, length - skipped};
	batch->bytes += length - skipped;
}

static void add_bulk(struct batch *batch, struct bulk_message *bulk, size_t sent_bytes)
{
	add_part(batch, bulk->head, bulk->head_bytes, sent_bytes);
	add_part(batch, bulk->payload.data, bulk->payload.length,
		 sent_bytes - MIN(sent_bytes, bulk->head_bytes));
}

/* The rest of a bulk message that has begun, then the replies, then more bulk. */
static void gather(struct client_output *output, struct batch *batch)
{
	struct bulk_message *bulk = STAILQ_FIRST(&output->bulk);
	batch->count = batch->bytes = 0;
	if (bulk && output->bulk_sent_bytes) {
		add_bulk(batch, bulk, output->bulk_sent_bytes);
		bulk = STAILQ_NEXT(bulk, link);
	}
	add_part(batch, output->replies, output->end, output->start);
	for (; bulk && batch->count + 2 <= PARTS_MAX; bulk = STAILQ_NEXT(bulk, link))
		add_bulk(batch, bulk, 0);
}

/* Counts up to `bytes` off the first bulk message; returns those left over. */
static size_t consume_bulk(struct client *client, size_t bytes)
{
	struct client_output *output = &client->output;
	struct bulk_message *bulk = STAILQ_FIRST(&output->bulk);
	size_t left = bulk->head_bytes + bulk->payload.length - output->bulk_sent_bytes;
	if (bytes < left) {
		output->bulk_sent_bytes += bytes;
		return 0;
	}
	STAILQ_REMOVE_HEAD(&output->bulk, link);
	output->bulk_count--;
	output->bulk_sent_bytes = 0;
	client_read_bytes_sent(client, bulk->payload.length);
	slice_release(&bulk->payload);
	free(bulk);
	return bytes - left;
}

static void consume(struct client *client, size_t bytes)
{
	struct client_output *output = &client->output;
	if (output->bulk_sent_bytes)
		bytes = consume_bulk(client, bytes);
	size_t reply_bytes = MIN(bytes, output->end - output->start);
	output->start += reply_bytes;
	for (bytes -= reply_bytes; bytes;)
		bytes = consume_bulk(client, bytes);
}

void client_output_send(struct client *client)
{
	struct client_output *output = &client->output;
	while (!output->blocked && (output->start < output->end || output->bulk_count)) {
		struct batch batch;
		gather(output, &batch);
		size_t sent = client->link->write(client->link, batch.parts, batch.count);
		output->blocked = sent < batch.bytes;
		consume(client, sent);
	}
	if (output->start < output->end)
		return;
	output->start = output->end = 0;
	if (output->capacity > KEPT_CAPACITY_BYTES) {
		free(output->replies);
		output->replies = NULL;
		output->capacity = 0;
	}
}

void client_output_free(struct client *client)
{
	while (!STAILQ_EMPTY(&client->output.bulk))
		consume_bulk(client, SIZE_MAX);
	free(client->output.replies);
}

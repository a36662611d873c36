/*
 * A client's writes. Each may have CLIENT_FIRST_CREDIT in the daemon whatever the others do, and
 * borrows more from one pool while it has a backlog. So no append is ever left unread in the
 * socket, where it would hold up the requests behind it.
 */
#include <assert.h>

#include "replicate/client_state.h"
#include "replicate/write.h"

static_assert((int)WRITE_SYNC == CLIENT_SYNC && (int)WRITE_ABORT == CLIENT_ABORT &&
		      (int)OPERATION_COMMIT == CLIENT_COMMIT,
	      "the three kinds of barrier share their numbers");

#define POOL_BYTES (8 * MIB)
#define WINDOW_MAX_BYTES MIB
#define WAIT_MAX_MS (UINT64_C(1) << 40) /* so that it fits in nanoseconds */

struct client_writer {
	struct client_call call;
	struct write *write;
	bool announce, ending;

	uint64_t credit;        /* that the client has, as far as is known here */
	uint64_t backlog_bytes; /* that it has ready */
	uint64_t queued_bytes, queued_cost;
	uint64_t borrowed_bytes;
	LIST_ENTRY(client_writer) link;
	bool changed;

	struct {
		uint64_t started_ns;
		enum client_barrier kind;
	} barriers[CLIENT_BARRIERS_MAX];
	size_t first_barrier, barrier_count;
};

static struct clients *clients_of(const struct client_writer *writer)
{
	return writer->call.client->core->clients;
}

static void note_change(struct client_writer *writer)
{
	if (!writer->changed)
		LIST_INSERT_HEAD(&clients_of(writer)->changed_writers, writer, link);
	writer->changed = true;
}

static void set_backlog(struct client_writer *writer, uint64_t bytes)
{
	clients_of(writer)->hungry_writers += (bytes > 0) - (writer->backlog_bytes > 0);
	writer->backlog_bytes = MIN(bytes, REPLICA_BLOCK_MAX);
}

static void settle_loan(struct client_writer *writer)
{
	uint64_t held = MAX(writer->credit + writer->queued_cost, CLIENT_FIRST_CREDIT);
	clients_of(writer)->lent_write_bytes += held - CLIENT_FIRST_CREDIT - writer->borrowed_bytes;
	writer->borrowed_bytes = held - CLIENT_FIRST_CREDIT;
}

/* Credit goes out in large steps, since each one wakes the client. */
static uint64_t credit_to_give(const struct client_writer *writer)
{
	const struct clients *clients = clients_of(writer);
	uint64_t loan = MIN(POOL_BYTES / MAX(clients->hungry_writers, 1),
			    POOL_BYTES - clients->lent_write_bytes + writer->borrowed_bytes);
	uint64_t window = MIN(CLIENT_FIRST_CREDIT + loan, WINDOW_MAX_BYTES);
	uint64_t held = writer->credit + writer->queued_cost;
	if (writer->ending || held >= window ||
	    writer->credit > writer->backlog_bytes + CLIENT_FIRST_CREDIT / 2)
		return 0;
	uint64_t wanted = writer->backlog_bytes + CLIENT_FIRST_CREDIT - writer->credit;
	uint64_t room = window - held;
	return room >= MIN(wanted, window / 2) ? MIN(wanted, room) : 0;
}

void client_writers_poll(struct core *core)
{
	struct client_writer *writer;
	while ((writer = LIST_FIRST(&core->clients->changed_writers))) {
		LIST_REMOVE(writer, link);
		writer->changed = false;
		uint64_t credit = credit_to_give(writer);
		writer->credit += credit;
		settle_loan(writer);
		if (credit)
			client_reply(writer->call.client,
				     (struct client_message){CLIENT_CREDIT, writer->call.id,
							     client_number_layout,
							     .fields = &credit});
	}
}

static void opened(void *context, const struct outcome *outcome)
{
	struct client_writer *writer = context;
	if (writer->announce)
		client_reply_outcome(writer->call.client, CLIENT_OPENED, writer->call.id, outcome);
}

/* The surcharge on small appends comes back in proportion, and whole once the queue is empty. */
static void drained(void *context, size_t bytes)
{
	struct client_writer *writer = context;
	assert(bytes <= writer->queued_bytes);
	if (!bytes)
		return;
	writer->queued_cost -= writer->queued_cost * bytes / writer->queued_bytes;
	writer->queued_bytes -= bytes;
	note_change(writer);
}

static void answer_barrier(struct client_writer *writer, enum replica_code code)
{
	typeof(*writer->barriers) *barrier = &writer->barriers[writer->first_barrier];
	if (barrier->kind != CLIENT_ABORT)
		client_note_latency(writer->call.client, (enum operation)barrier->kind,
				    barrier->started_ns, code);
	writer->first_barrier = (writer->first_barrier + 1) % CLIENT_BARRIERS_MAX;
	writer->barrier_count--;
}

static void reached(void *context, enum write_barrier barrier, const struct outcome *outcome)
{
	struct client_writer *writer = context;
	answer_barrier(writer, outcome->error.code);
	if (barrier >= WRITE_COMMIT)
		client_call_end(&writer->call, outcome);
	else
		client_reply_outcome(writer->call.client, CLIENT_REACHED, writer->call.id, outcome);
}

static void failed(void *context, const struct outcome *outcome)
{
	struct client_writer *writer = context;
	while (writer->barrier_count)
		answer_barrier(writer, outcome->error.code);
	client_call_end(&writer->call, outcome);
}

static void release(struct client_call *call)
{
	struct client_writer *writer = CONTAINER_OF(call, struct client_writer, call);
	write_release(writer->write);
	if (writer->changed)
		LIST_REMOVE(writer, link);
	set_backlog(writer, 0);
	clients_of(writer)->lent_write_bytes -= writer->borrowed_bytes;
	clients_of(writer)->open_blocks--;
}

static bool has_room(const struct core *core, struct error *error)
{
	return core->clients->open_blocks < core->settings->max_open_blocks ||
	       fail(error, REPLICA_LIMIT, "%s already has its max_open_blocks of %u",
		    core->settings->name, core->settings->max_open_blocks);
}

bool serve_open(struct client *client, const struct client_header *header, struct message message)
{
	static const struct write_events events = {opened, drained, reached, failed};
	struct client_open open;
	struct error error;
	if (!codec_decode(client_open_layout, message, &open))
		return false;
	struct write_request request = {
		.key = open.block.key,
		.managed = open.block.generation == 0,
		.generation = open.block.generation,
		.attributes = open.attributes,
		.reopen = open.reopen,
		.reopen_length = open.reopen_length,
		.patience_ns = open.patience_ms * MILLISECOND,
		.terms.expected_bytes = MIN(open.expected_length, REPLICA_BLOCK_MAX),
		.terms.deadline_ns = MIN(open.deadline_ms, WAIT_MAX_MS) * MILLISECOND,
		.terms.reservation = open.reservation,
	};
	if (!client_resolve(client, &open.block, &request.nodes, false, &error) ||
	    !has_room(client->core, &error))
		return client_answer(client, header->call, &error);
	struct client_writer *writer = client_call_new(client, header, sizeof *writer, release);
	writer->announce = open.announce;
	writer->credit = CLIENT_FIRST_CREDIT;
	client->core->clients->open_blocks++;
	writer->write = write_open(client->core, &request, &events, writer);
	return true;
}

/* `*writer` is NULL if the write has ended, which its client may not have heard yet. */
static bool find_writer(struct client *client, uint64_t id, struct client_writer **writer)
{
	struct client_call *call = client_call_find(client, id);
	*writer = call && call->type == CLIENT_OPEN ? CONTAINER_OF(call, struct client_writer, call)
						    : NULL;
	return !call || (*writer && !(*writer)->ending);
}

static bool refuse(struct client_writer *writer, const char *why)
{
	struct error error;
	fail(&error, REPLICA_LIMIT, "%s", why);
	client_answer(writer->call.client, writer->call.id, &error);
	client_call_free(&writer->call);
	return true;
}

bool serve_append(struct client *client, const struct client_header *header, struct message message)
{
	struct client_append append;
	struct client_writer *writer;
	if (!codec_decode(client_append_layout, message, &append) ||
	    !find_writer(client, header->call, &writer))
		return false;
	if (!writer)
		return true;
	uint64_t cost = client_append_cost(append.span.data.length);
	if (cost > writer->credit)
		return refuse(writer, "an append went past the write's credit");
	writer->credit -= cost;
	writer->queued_cost += cost;
	writer->queued_bytes += append.span.data.length;
	set_backlog(writer, append.backlog_bytes);
	note_change(writer);
	write_append(writer->write, &append.span);
	return true;
}

bool serve_barrier(struct client *client, const struct client_header *header,
		   struct message message)
{
	enum client_barrier kind;
	struct client_writer *writer;
	if (!codec_decode(client_barrier_layout, message, &kind) ||
	    !find_writer(client, header->call, &writer))
		return false;
	if (!writer)
		return true;
	if (writer->barrier_count == CLIENT_BARRIERS_MAX)
		return refuse(writer, "the write has too many barriers unanswered");
	size_t at = (writer->first_barrier + writer->barrier_count++) % CLIENT_BARRIERS_MAX;
	writer->barriers[at].started_ns = client->core->now_ns;
	writer->barriers[at].kind = kind;
	writer->ending = kind >= CLIENT_COMMIT;
	write_barrier(writer->write, (enum write_barrier)kind);
	return true;
}

/*
 * Writes. A writer has one call on the wire, which lasts as long as the write does, and a queue
 * of steps: the caller's own calls, which are sent as credit allows and end in order.
 */
#include "libreplica/handle.h"

struct replica_writer {
	struct replica *replica;
	LIST_ENTRY(replica_writer) sibling;
	TAILQ_ENTRY(replica_writer) link;
	struct writer_queue *queue; /* the one that `link` is in, if any */

	struct call *wire; /* NULL once the write has ended */
	struct call_queue steps;
	struct call *unsent; /* the first step that is not wholly sent */
	struct error error;  /* what any further step ends with */
	struct replica_result
		*failure; /* with each copy's status, if the daemon failed the write */
	struct replica_id id;
	uint64_t generation;

	bool awaits_open; /* no step ends before the daemon has announced the write */
	bool is_put;      /* it frees itself */
	uint64_t start;   /* REPLICA_END until the daemon tells */
	uint64_t appended_bytes, sent_bytes, credit;
	unsigned unanswered_barriers;
};

static void enqueue(struct replica_writer *writer, struct writer_queue *queue)
{
	if (writer->queue)
		TAILQ_REMOVE(writer->queue, writer, link);
	writer->queue = queue;
	if (queue)
		TAILQ_INSERT_TAIL(queue, writer, link);
}

static void writer_free(struct replica_writer *writer)
{
	LIST_REMOVE(writer, sibling);
	free(writer->failure);
	free(writer);
}

/* What credit allows of the next step's bytes. A cut falls between checksummed pieces. */
static size_t sendable_bytes(const struct replica_writer *writer)
{
	size_t wanted = writer->unsent->step.unsent_bytes;
	size_t most = MIN(writer->credit, CLIENT_DATA_MAX);
	if (writer->start == REPLICA_END || client_append_cost(0) > most)
		return 0;
	if (wanted <= most)
		return wanted;
	return most - MIN(most, (writer->start + writer->sent_bytes + most) % PIECE_BYTES);
}

static bool has_work(const struct replica_writer *writer)
{
	if (!writer->wire || !writer->wire->on_wire)
		return writer->wire;
	if (!writer->unsent)
		return false;
	const struct step *step = &writer->unsent->step;
	if (step->unsent_bytes)
		return sendable_bytes(writer);
	return !step->has_barrier || writer->unanswered_barriers < CLIENT_BARRIERS_MAX;
}

/* The step that is taking the write down has begun to end already, and gets its place here. */
static void end_step(struct call *step)
{
	step->step.writer = NULL;
	call_move(step, &step->replica->ended);
	call_end(step);
}

static void describe_block(const struct replica_writer *writer, struct call *step)
{
	step->result.id = writer->id;
	step->result.generation = writer->generation;
}

/* Ends the appends that are out, and gives the writer its place in the line to send. */
static void advance(struct replica_writer *writer, struct writer_queue *line)
{
	struct call *step;
	while (!writer->awaits_open && (step = TAILQ_FIRST(&writer->steps)) &&
	       step != writer->unsent && !step->step.has_barrier) {
		describe_block(writer, step);
		step->result.length = writer->start + step->step.end_bytes;
		step->result.state = REPLICA_STATE_OPEN;
		end_step(step);
	}
	if (TAILQ_EMPTY(&writer->steps))
		writer->wire->deadline_ns = NEVER;
	if (!writer->queue && has_work(writer))
		enqueue(writer, line);
}

static void send_bytes(struct replica_writer *writer, struct step *step)
{
	uint8_t checksums[(CLIENT_DATA_MAX / PIECE_BYTES + 1) * CHECKSUM_BYTES];
	size_t length = sendable_bytes(writer);
	uint64_t offset = writer->start + writer->sent_bytes;
	if (!length)
		return;
	span_compute_checksums(offset, step->data, length, checksums);
	writer->sent_bytes += length;
	writer->credit -= client_append_cost(length);
	struct client_append append = {
		writer->appended_bytes - writer->sent_bytes,
		{offset, slice_view(step->data, length),
		 slice_view(checksums, span_checksum_bytes(offset, length))},
	};
	connection_send(writer->replica, &(struct client_message){CLIENT_APPEND, writer->wire->id,
								  client_append_layout, &append,
								  .payload = append.span.data});
	step->data += length;
	step->unsent_bytes -= length;
}

static void send_step(struct replica_writer *writer)
{
	struct step *step = &writer->unsent->step;
	if (step->unsent_bytes)
		send_bytes(writer, step);
	if (step->unsent_bytes || !has_work(writer))
		return;
	if (step->has_barrier) {
		writer->unanswered_barriers++;
		connection_send(writer->replica,
				&(struct client_message){CLIENT_BARRIER, writer->wire->id,
							 client_barrier_layout,
							 .fields = &step->barrier});
	}
	writer->unsent = TAILQ_NEXT(writer->unsent, link);
}

bool writers_have_work(const struct replica *replica)
{
	return !TAILQ_EMPTY(&replica->fresh_writers) || !TAILQ_EMPTY(&replica->busy_writers);
}

/* One message's worth each in turn, newcomers first: a small write never waits for a large one. */
void writers_send_next(struct replica *replica)
{
	struct replica_writer *writer = TAILQ_FIRST(&replica->fresh_writers);
	if (!writer)
		writer = TAILQ_FIRST(&replica->busy_writers);
	enqueue(writer, NULL);
	if (!writer->wire->on_wire)
		call_transmit(writer->wire);
	if (writer->unsent)
		send_step(writer);
	advance(writer, &replica->busy_writers);
}

static bool take_opened(struct replica_writer *writer, struct message message)
{
	struct call *step = TAILQ_FIRST(&writer->steps);
	if (!writer->awaits_open || !codec_decode(client_result_layout, message, &step->result) ||
	    step->result.length > REPLICA_BLOCK_MAX)
		return false;
	writer->awaits_open = false;
	writer->id = step->result.id;
	writer->generation = step->result.generation;
	if (writer->start == REPLICA_END)
		writer->start = step->result.length;
	if (!writer->is_put)
		end_step(step);
	return true;
}

/* The step whose barrier the daemon answers next, or NULL. */
static struct call *answered_step(const struct replica_writer *writer)
{
	return writer->unanswered_barriers && !writer->awaits_open ? TAILQ_FIRST(&writer->steps)
								   : NULL;
}

static bool take_reached(struct replica_writer *writer, struct message message)
{
	struct call *step = answered_step(writer);
	if (!step || step->step.barrier >= CLIENT_COMMIT ||
	    !codec_decode(client_result_layout, message, &step->result))
		return false;
	writer->unanswered_barriers--;
	end_step(step);
	return true;
}

static bool take_credit(struct replica_writer *writer, struct message message)
{
	uint64_t credit;
	if (!codec_decode(client_number_layout, message, &credit))
		return false;
	writer->credit += credit;
	return true;
}

static bool wire_receive(struct call *wire, enum client_reply type, struct message message)
{
	struct replica_writer *writer = wire->step.writer;
	bool sound = (type == CLIENT_OPENED && take_opened(writer, message)) ||
		     (type == CLIENT_REACHED && take_reached(writer, message)) ||
		     (type == CLIENT_CREDIT && take_credit(writer, message));
	advance(writer, &writer->replica->busy_writers);
	return sound;
}

/* Every step that is left takes the write's result. Only a commit or an abort can succeed so. */
static void wire_ending(struct call *wire)
{
	struct replica_writer *writer = wire->step.writer;
	struct call *step = answered_step(writer);
	if (!wire->result.code && (!step || step->step.barrier < CLIENT_COMMIT))
		call_set_error(wire, &(struct error){REPLICA_NO_DAEMON,
						     "the daemon ended the write unasked"});
	if (wire->result.code) {
		fail(&writer->error, wire->result.code, "%s", wire->result.message);
		if (writer->generation)
			describe_block(writer, wire);
		if (wire->result.copy_count && (writer->failure = malloc(sizeof wire->result)))
			*writer->failure = wire->result;
	}
	writer->wire = writer->unsent = NULL;
	enqueue(writer, NULL);
	while ((step = TAILQ_FIRST(&writer->steps))) {
		step->result = wire->result;
		end_step(step);
	}
	if (writer->is_put)
		writer_free(writer);
}

/* A step that is cancelled or refused takes the write with it, and ends in its turn. */
static void step_ending(struct call *step)
{
	struct replica_writer *writer = step->step.writer;
	struct error error;
	if (!writer)
		return;
	fail(&error, step->result.code, "%s", step->result.message);
	call_fail(writer->wire, &error);
}

static const struct call_kind wire_kind = {wire_receive, wire_ending};
static const struct call_kind step_kind = {.ending = step_ending};

static bool check_bytes(const struct replica_writer *writer, const struct step *step,
			struct error *error)
{
	uint64_t length =
		(writer->start == REPLICA_END ? 0 : writer->start) + writer->appended_bytes;
	if (step->unsent_bytes > REPLICA_BLOCK_MAX - MIN(length, REPLICA_BLOCK_MAX))
		return fail(error, REPLICA_LIMIT, "a block holds at most 4 GiB");
	return require(step->data || !step->unsent_bytes, "the data is NULL", error);
}

static replica_call add_step(struct replica_writer *writer, struct call *call, struct step step)
{
	struct error error;
	if (!call)
		return 0;
	if (writer->error.code) {
		if (writer->failure)
			call->result = *writer->failure;
		describe_block(writer, call);
		return call_refuse(call, &writer->error);
	}
	if (TAILQ_EMPTY(&writer->steps)) {
		writer->wire->timeout_ns = call->timeout_ns;
		call_progress(writer->wire);
	}
	call->step = step;
	call->step.writer = writer;
	call_move(call, &writer->steps);
	if (!check_bytes(writer, &step, &error))
		return call_refuse(call, &error);
	call->step.end_bytes = writer->appended_bytes += step.unsent_bytes;
	if (!writer->unsent)
		writer->unsent = call;
	if (step.has_barrier && step.barrier >= CLIENT_COMMIT)
		fail(&writer->error, REPLICA_INVALID, "the write was already committed or aborted");
	advance(writer, &writer->replica->fresh_writers);
	loop_kick(call->replica);
	return call->id;
}

/*
 * Starts a write with its first step: the open, or a whole put. It leaves the handle corked, or
 * returns NULL if memory ran out.
 */
static struct replica_writer *start_write(struct call *first, const struct replica_write *request,
					  struct step step)
{
	struct replica *replica = first->replica;
	struct replica_writer *writer = calloc(1, sizeof *writer);
	struct call *wire = writer ? call_new(replica, first->name, &wire_kind, NULL, NULL) : NULL;
	if (!wire) {
		free(writer);
		first->done = NULL;
		call_end(first);
		return NULL;
	}
	writer->replica = replica;
	writer->wire = wire;
	writer->credit = CLIENT_FIRST_CREDIT;
	wire->step.writer = writer;
	TAILQ_INIT(&writer->steps);
	LIST_INSERT_HEAD(&replica->writers, writer, sibling);

	struct client_open open;
	struct error error;
	if (take_write(request, &open, &error)) {
		/* A small put is spared a reply: it learns its ID from the commit. */
		open.announce =
			!step.has_barrier || open.reopen || step.unsent_bytes > CLIENT_FIRST_CREDIT;
		if (step.has_barrier)
			open.expected_length = step.unsent_bytes;
		writer->awaits_open = open.announce;
		writer->start = open.reopen_length;
		call_prepare(wire,
			     (struct client_message){CLIENT_OPEN, .layout = client_open_layout,
						     .fields = &open});
	} else {
		call_fail(wire, &error);
	}
	replica_cork(replica);
	add_step(writer, first, step);
	if (!step.has_barrier && writer->wire)
		writer->unsent = NULL;
	return writer;
}

static replica_call put(struct call *call, const struct replica_write *request, const void *data,
			size_t length)
{
	struct step step = {.data = data, length, true, CLIENT_COMMIT};
	struct replica_writer *writer = call ? start_write(call, request, step) : NULL;
	if (!writer)
		return 0;
	writer->is_put = true;
	if (!writer->wire)
		writer_free(writer);
	replica_uncork(call->replica);
	return call->id;
}

replica_call replica_put_async(struct replica *replica, const struct replica_write *request,
			       const void *data, size_t length, replica_done *done, void *context)
{
	return put(call_new(replica, "put", &step_kind, done, context), request, data, length);
}

replica_call replica_truncate_async(struct replica *replica, const struct replica_block *block,
				    uint64_t length, replica_done *done, void *context)
{
	struct replica_write request = {.reopen = true, .reopen_length = length};
	if (block)
		request.block = *block;
	return put(call_new(replica, "truncate", &step_kind, done, context),
		   block ? &request : NULL, NULL, 0);
}

struct replica_writer *writer_open(struct replica *replica, const struct replica_write *request,
				   replica_done *done, void *context, replica_call *id)
{
	struct call *call = call_new(replica, "open", &step_kind, done, context);
	struct replica_writer *writer = call ? start_write(call, request, (struct step){0}) : NULL;
	*id = writer ? call->id : 0;
	if (writer)
		replica_uncork(replica);
	return writer;
}

struct replica_writer *replica_writer_open_async(struct replica *replica,
						 const struct replica_write *request,
						 replica_done *done, void *context)
{
	return writer_open(replica, request, done, context, &(replica_call){0});
}

struct replica *writer_handle(const struct replica_writer *writer)
{
	return writer ? writer->replica : NULL;
}

void replica_writer_close(struct replica_writer *writer)
{
	if (!writer)
		return;
	if (writer->wire)
		call_refuse(writer->wire,
			    &(struct error){REPLICA_CANCELLED, "the writer was closed"});
	writer_free(writer);
}

void writers_free(struct replica *replica)
{
	struct replica_writer *writer, *next;
	LIST_FOREACH_SAFE (writer, &replica->writers, sibling, next)
		writer_free(writer);
}

replica_call replica_append_async(struct replica_writer *writer, const void *data, size_t length,
				  replica_done *done, void *context)
{
	return add_step(writer,
			call_new(writer_handle(writer), "append", &step_kind, done, context),
			(struct step){.data = data, .unsent_bytes = length});
}

static replica_call add_barrier(struct replica_writer *writer, const char *name,
				enum client_barrier barrier, replica_done *done, void *context)
{
	return add_step(writer, call_new(writer_handle(writer), name, &step_kind, done, context),
			(struct step){.has_barrier = true, .barrier = barrier});
}

replica_call replica_flush_async(struct replica_writer *writer, replica_done *done, void *context)
{
	return add_barrier(writer, "flush", CLIENT_FLUSH, done, context);
}

replica_call replica_sync_async(struct replica_writer *writer, replica_done *done, void *context)
{
	return add_barrier(writer, "sync", CLIENT_SYNC, done, context);
}

replica_call replica_commit_async(struct replica_writer *writer, replica_done *done, void *context)
{
	return add_barrier(writer, "commit", CLIENT_COMMIT, done, context);
}

replica_call replica_abort_async(struct replica_writer *writer, replica_done *done, void *context)
{
	return add_barrier(writer, "abort", CLIENT_ABORT, done, context);
}

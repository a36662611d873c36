/* A call's life: waiting for a slot, on the wire, ended, called back. */
#include <inttypes.h>
#include <stdio.h>

#include "libreplica/handle.h"

struct call *call_new(struct replica *replica, const char *name, const struct call_kind *kind,
		      replica_done *done, void *context)
{
	struct call *call = replica && !replica->closing ? calloc(1, sizeof *call) : NULL;
	if (!call)
		return NULL;
	call->replica = replica;
	call->kind = kind;
	call->name = name;
	call->id = ++replica->last_call;
	call->done = done;
	call->context = context;
	call->timeout_ns = replica->timeout_ns;
	call->deadline_ns = NEVER;
	HASH_ADD(hh, replica->calls, id, sizeof call->id, call);
	if (call->hh.tbl)
		return call;
	free(call);
	return NULL;
}

struct call *call_find(struct replica *replica, replica_call id)
{
	struct call *call = NULL;
	if (replica)
		HASH_FIND(hh, replica->calls, &id, sizeof id, call);
	return call;
}

void call_move(struct call *call, struct call_queue *queue)
{
	if (call->queue == queue)
		return;
	if (call->queue)
		TAILQ_REMOVE(call->queue, call, link);
	call->queue = queue;
	if (queue)
		TAILQ_INSERT_TAIL(queue, call, link);
}

void call_progress(struct call *call)
{
	bool timed = call->timeout_ns && !call->paused;
	call->deadline_ns = timed ? clock_ns() + call->timeout_ns : NEVER;
	call->replica->expiry_ns = MIN(call->replica->expiry_ns, call->deadline_ns);
}

void call_prepare(struct call *call, struct client_message request)
{
	request.call = call->id;
	call->type = request.type;
	call_progress(call);
	if (!bytes_add_message(&call->request, &request))
		call_fail(call, &(struct error){REPLICA_SYSTEM, "out of memory"});
}

replica_call call_submit(struct call *call, struct client_message request)
{
	call_move(call, &call->replica->waiting);
	call_prepare(call, request);
	loop_kick(call->replica);
	return call->id;
}

replica_call call_refuse(struct call *call, const struct error *error)
{
	call_fail(call, error);
	loop_kick(call->replica);
	return call->id;
}

void call_transmit(struct call *call)
{
	connection_send_encoded(call->replica, &call->request);
	call->on_wire = true;
	call->replica->used_slots += client_slots(call->type);
}

static void leave_wire(struct call *call)
{
	if (call->on_wire)
		call->replica->used_slots -= client_slots(call->type);
	call->on_wire = false;
}

void call_end(struct call *call)
{
	struct replica *replica = call->replica;
	if (call->ended)
		return;
	call->ended = true;
	if (call->on_wire)
		connection_send(replica, &(struct client_message){CLIENT_CANCEL, call->id,
								  .layout = client_empty_layout});
	leave_wire(call);
	HASH_DELETE(hh, replica->calls, call);
	if (call->kind && call->kind->ending)
		call->kind->ending(call);
	call_move(call, &replica->ended);
}

void call_set_error(struct call *call, const struct error *error)
{
	call->result.code = error->code;
	snprintf(call->result.message, sizeof call->result.message, "%s", error->text);
}

void call_fail(struct call *call, const struct error *error)
{
	if (call->ended)
		return;
	call_set_error(call, error);
	call_end(call);
}

bool call_receive(struct call *call, enum client_reply type, struct message message)
{
	if (!call->on_wire)
		return false;
	if (type != CLIENT_END) {
		call_progress(call);
		return call->kind && call->kind->receive &&
		       call->kind->receive(call, type, message);
	}
	if (!codec_decode(client_result_layout, message, &call->result))
		return false;
	leave_wire(call);
	call_end(call);
	return true;
}

void calls_admit(struct replica *replica)
{
	struct call *call;
	while ((call = TAILQ_FIRST(&replica->waiting)) &&
	       replica->used_slots + client_slots(call->type) <= CLIENT_SLOTS) {
		call_move(call, NULL);
		call_transmit(call);
		call_progress(call);
	}
}

/*
 * Ending a call may end others, such as a writer's steps, so the table cannot be walked meanwhile.
 * The victims are gathered first; one that ends early just leaves this queue.
 */
static void fail_queue(struct call_queue *victims, const struct error *error)
{
	while (!TAILQ_EMPTY(victims))
		call_fail(TAILQ_FIRST(victims), error);
}

void calls_fail(struct replica *replica, bool on_wire, const struct error *error)
{
	struct call_queue victims = TAILQ_HEAD_INITIALIZER(victims);
	for (struct call *call = replica->calls; call; call = call->hh.next) {
		if (call->type && call->on_wire == on_wire) {
			leave_wire(call);
			call_move(call, &victims);
		}
	}
	fail_queue(&victims, error);
}

void calls_expire(struct replica *replica, uint64_t now_ns)
{
	if (now_ns < replica->expiry_ns)
		return;
	struct call_queue victims = TAILQ_HEAD_INITIALIZER(victims);
	replica->expiry_ns = NEVER;
	for (struct call *call = replica->calls; call; call = call->hh.next) {
		/* Waiting in a line that moves is progress. */
		if (call->queue == &replica->waiting && call->timeout_ns)
			call->deadline_ns =
				MAX(call->deadline_ns, replica->heard_ns + call->timeout_ns);
		if (call->deadline_ns <= now_ns)
			call_move(call, &victims);
		else
			replica->expiry_ns = MIN(replica->expiry_ns, call->deadline_ns);
	}
	for (struct call *call; (call = TAILQ_FIRST(&victims));) {
		struct error error;
		fail(&error, REPLICA_TIMEOUT, "no answer from replicad at %s for %" PRIu64 " ms",
		     replica->path, call->timeout_ns / MILLISECOND);
		call_fail(call, &error);
	}
}

static void call_back(struct call *call)
{
	struct replica_result *result = &call->result;
	if (result->code != REPLICA_OK) {
		struct error error;
		fail(&error, result->code, "%s", result->message);
		snprintf(result->message, sizeof result->message, "%.32s: %s", call->name,
			 error.text);
	}
	call->replica->callbacks++;
	call->done(call->context, result);
}

/* Only those that have ended by now: a callback that retries at once must not hold the caller. */
void calls_run_callbacks(struct replica *replica)
{
	struct call_queue due = TAILQ_HEAD_INITIALIZER(due);
	TAILQ_CONCAT(&due, &replica->ended, link);
	struct call *call, *next;
	TAILQ_FOREACH_SAFE (call, &due, link, next) {
		if (call->done)
			call_back(call);
		free((char *)call->result.json);
		free(call->request.data);
		free(call);
	}
}

void replica_cancel(struct replica *replica, replica_call number)
{
	struct call *call = call_find(replica, number);
	if (call)
		call_refuse(call, &(struct error){REPLICA_CANCELLED, "cancelled"});
}

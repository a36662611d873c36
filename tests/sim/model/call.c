#include "sim/model/call.h"

#include <string.h>

#include "base/memory.h"

#define WAIT_LIMIT_NS (120 * SECOND)

void pattern_fill(uint64_t pattern, uint64_t offset, uint8_t *bytes, size_t length)
{
	uint64_t start = random_next(&(struct random){pattern});
	for (size_t at = 0; at < length;) {
		uint64_t word = (start + (offset + at) / 8) * UINT64_C(0x9e3779b97f4a7c15);
		word ^= word >> 29;
		size_t skipped = (offset + at) % 8, count = MIN(8 - skipped, length - at);
		if (count == 8)
			memcpy(bytes + at, &word, 8);
		else
			memcpy(bytes + at, (uint8_t *)&word + skipped, count);
		at += count;
	}
}

bool pattern_matches(uint64_t pattern, uint64_t offset, const uint8_t *bytes, size_t length)
{
	uint8_t expected[PIECE_BYTES];
	for (size_t at = 0; at < length; at += sizeof expected) {
		size_t count = MIN(sizeof expected, length - at);
		pattern_fill(pattern, offset + at, expected, count);
		if (memcmp(expected, bytes + at, count) != 0)
			return false;
	}
	return true;
}

static struct core *begin(struct call *call, struct machine *machine)
{
	call_end(call);
	EXPECT(&machine->fleet->world, machine->ready, "%s is not ready", machine->name);
	*call = (struct call){.reached = call->reached,
			      .ended = call->ended,
			      .started_ns = machine->fleet->world.now_ns,
			      .machine = machine};
	LIST_INSERT_HEAD(&machine->calls, call, link);
	return machine_enter(machine);
}

static void detach(struct call *call)
{
	machine_enter(call->machine);
	if (call->write)
		write_release(call->write);
	if (call->read)
		read_release(call->read);
	if (call->job)
		call->job->cancel(call->job);
	call->write = NULL;
	call->read = NULL;
	call->job = NULL;
	LIST_REMOVE(call, link);
	call->done = true;
	call->ended_ns = call->machine->fleet->world.now_ns;
}

static void finish(struct call *call)
{
	detach(call);
	if (call->ended)
		call->ended(call);
}

void call_end(struct call *call)
{
	if (call->machine && !call->done)
		detach(call);
	free(call->bytes);
	call->bytes = NULL;
}

void calls_abandon(struct machine *machine)
{
	for (struct call *call; (call = LIST_FIRST(&machine->calls));) {
		fail(&call->outcome.error, REPLICA_NO_DAEMON, "%s stopped", machine->name);
		finish(call);
	}
}

enum replica_code call_wait(struct call *call)
{
	RUN_UNTIL(call->machine->fleet, call->done || (call->opened && !call->barriers_waiting),
		  WAIT_LIMIT_NS);
	return call->outcome.error.code;
}

/* Writes */

static void write_opened(void *context, const struct outcome *outcome)
{
	struct call *call = context;
	call->outcome = *outcome;
	call->opened = true;
	if (call->offset == REOPEN_AT_END)
		call->offset = outcome->length;
}

static void write_drained(void *context, size_t bytes)
{
	((struct call *)context)->drained_bytes += bytes;
}

static void write_reached(void *context, enum write_barrier barrier, const struct outcome *outcome)
{
	struct call *call = context;
	call->outcome = *outcome;
	call->barriers_waiting--;
	if (call->reached)
		call->reached(call, barrier);
	if (barrier >= WRITE_COMMIT)
		finish(call);
}

static void operation_ended(void *context, const struct outcome *outcome)
{
	struct call *call = context;
	call->outcome = *outcome;
	call->job = NULL;
	finish(call);
}

void call_write(struct call *call, struct machine *machine, const struct write_request *request)
{
	static const struct write_events events = {write_opened, write_drained, write_reached,
						   operation_ended};
	struct core *core = begin(call, machine);
	call->offset = request->reopen ? request->reopen_length : 0;
	call->write = write_open(core, request, &events, call);
}

void call_append(struct call *call, uint64_t pattern, size_t length)
{
	for (uint64_t end = call->offset + length; !call->done && call->offset < end;) {
		struct slice data = slice_new(MIN(end - call->offset, MIB));
		pattern_fill(pattern, call->offset, data.data, data.length);
		struct span span = span_new(call->offset, data);
		call->offset += data.length;
		machine_enter(call->machine);
		write_append(call->write, &span);
		span_release(&span);
		slice_release(&data);
	}
}

void call_barrier(struct call *call, enum write_barrier barrier)
{
	if (call->done)
		return;
	call->barriers_waiting++;
	machine_enter(call->machine);
	write_barrier(call->write, barrier);
}

/* Reads */

static void read_found(void *context, const struct block_info *copy, uint64_t length)
{
	struct call *call = context;
	call->copy = *copy;
	call->outcome.length = length;
	call->bytes = must_resize(NULL, length + 1, 1);
}

static void read_data(void *context, const struct span *span)
{
	struct call *call = context;
	EXPECT(&call->machine->fleet->world,
	       span->offset == call->offset + call->length &&
		       call->length + span->data.length <= call->outcome.length &&
		       span_is_intact(span),
	       "a read delivered bytes out of place, or with wrong checksums");
	memcpy(call->bytes + call->length, span->data.data, span->data.length);
	call->length += span->data.length;
}

static void read_ended(void *context, const struct error *error)
{
	struct call *call = context;
	if (error)
		call->outcome.error = *error;
	EXPECT(&call->machine->fleet->world, error || call->length == call->outcome.length,
	       "a read ended early without an error");
	finish(call);
}

void call_read(struct call *call, struct machine *machine, const struct read_request *request)
{
	static const struct read_events events = {read_found, read_data, read_ended};
	struct core *core = begin(call, machine);
	call->offset = request->offset;
	call->read = read_open(core, request, &events, call);
	read_grant(call->read, REPLICA_BLOCK_MAX);
}

void call_block(struct call *call, struct machine *machine, block_operation *operation,
		const struct block_request *request)
{
	struct core *core = begin(call, machine);
	call->job = operation(core, request, operation_ended, call);
}

/* Whole operations */

struct write_request managed_write(void)
{
	return (struct write_request){.key = {.pool = "default"}, .managed = true};
}

struct write_request owned_write(uint64_t number, uint64_t generation, struct node_set nodes)
{
	struct write_request request = {
		.key = {.pool = "default"}, .generation = generation, .nodes = nodes};
	memcpy(request.key.id + sizeof number, &number, sizeof number);
	return request;
}

static void must_succeed(struct call *call)
{
	EXPECT(&call->machine->fleet->world, call_wait(call) == REPLICA_OK, "on %s: %s",
	       call->machine->name, call->outcome.error.text);
}

struct block_key must_write(struct machine *machine, struct write_request request, uint64_t pattern,
			    size_t length)
{
	struct call call = {0};
	call_write(&call, machine, &request);
	call_append(&call, pattern, length);
	call_barrier(&call, WRITE_COMMIT);
	must_succeed(&call);
	return call.outcome.key;
}

void must_read(struct machine *machine, const struct block_key *key, uint64_t pattern,
	       size_t length)
{
	struct call call = {0};
	call_read(&call, machine, &(struct read_request){.key = *key, .length = REPLICA_END});
	must_succeed(&call);
	EXPECT(&machine->fleet->world,
	       call.length == length && pattern_matches(pattern, 0, call.bytes, length),
	       "%s read other bytes than were written", machine->name);
	call_end(&call);
}

void must_delete(struct machine *machine, const struct block_key *key)
{
	struct call call = {0};
	call_block(&call, machine, block_delete, &(struct block_request){.key = *key});
	must_succeed(&call);
}

/* The clients of a chaos run, and what they note of the answers. */
#include <inttypes.h>

#include "sim/model/chaos.h"

enum { LENGTH_BITS = 17 };

static size_t index_of(struct chaos *chaos, node_id node)
{
	return machine_index(fleet_find(chaos->fleet, node));
}

static void raise_promise(struct promise *promise, struct promise made)
{
	if (made.generation > promise->generation) {
		*promise = made;
	} else if (made.generation == promise->generation) {
		promise->length = MAX(promise->length, made.length);
		promise->sealed |= made.sealed;
	}
}

/* Answers */

static void note_durable(struct chaos_client *client, bool sealed)
{
	struct chaos *chaos = client->chaos;
	struct record *record = client->record;
	const struct outcome *outcome = &client->call.outcome;
	struct promise made = {client->generation, outcome->length, sealed};
	size_t synced = 0;
	for (size_t i = 0; i < outcome->node_count; i++) {
		if (outcome->nodes[i].code)
			continue;
		synced++;
		size_t index = index_of(chaos, outcome->nodes[i].node);
		if (!chaos->victim_hit || &chaos->fleet->machines[index] != chaos->victim)
			raise_promise(&record->on[index], made);
	}
	CONTRACT(chaos, 1, record, synced >= 2, "durable on %zu nodes", synced);
	raise_promise(&record->durable, made);
	if (client->moves == record->moves)
		record->fenced_below = MAX(record->fenced_below, client->generation);
	chaos->acknowledgements++;
	chaos->just_acknowledged = true;
}

static void barrier_reached(struct call *call, enum write_barrier barrier)
{
	struct chaos_client *client = CONTAINER_OF(call, struct chaos_client, call);
	struct chaos *chaos = client->chaos;
	struct record *record = client->record;
	record->key = call->outcome.key;
	chaos_tell(chaos, record, "generation %" PRIu64 " reaches barrier %d at %" PRIu64,
		   client->generation, barrier, call->outcome.length);
	CONTRACT(chaos, 4, record,
		 !client->must_fail || chaos->victim_hit || record->removal_sent ||
			 client->moves != record->moves,
		 "generation %" PRIu64 " was written after a later one was durable",
		 client->generation);
	if (barrier == WRITE_SYNC || barrier == WRITE_COMMIT)
		note_durable(client, barrier == WRITE_COMMIT);
	record->removed |= barrier == WRITE_ABORT;
}

static void note_deleted(struct chaos_client *client)
{
	const struct outcome *outcome = &client->call.outcome;
	client->record->removed = true;
	client->chaos->just_acknowledged = true;
	for (size_t i = 0; i < outcome->node_count; i++)
		if (!outcome->nodes[i].code)
			client->record->buried_on[index_of(client->chaos, outcome->nodes[i].node)] =
				true;
}

static void note_read(struct chaos_client *client)
{
	struct chaos *chaos = client->chaos;
	const struct call *call = &client->call;
	CONTRACT(chaos, 4, client->record,
		 !client->must_fail || (chaos->victim_hit && call->machine == chaos->victim),
		 "%s read it after it had synced its tombstone", call->machine->name);
	CONTRACT(chaos, 4, client->record, call->copy.generation >= client->generation,
		 "a read went below its least generation");
	CONTRACT(chaos, 2, client->record,
		 call->length == MIN(client->read_length, call->copy.length - call->offset),
		 "a read was cut short");
	chaos->reads++;
}

static void call_ended(struct call *call)
{
	struct chaos_client *client = CONTAINER_OF(call, struct chaos_client, call);
	chaos_tell(client->chaos, client->record, "task %d on %s ends: %s", client->task,
		   call->machine->name, call->outcome.error.code ? call->outcome.error.text : "ok");
	if (client->task == TASK_READ && call->copy.state != COPY_ABSENT)
		chaos_check_bytes(client->chaos, client->record, call);
	if (call->outcome.error.code)
		return;
	if (client->task == TASK_READ)
		note_read(client);
	else if (client->task == TASK_DELETE)
		note_deleted(client);
}

static void assign(struct chaos_client *client, struct record *record, enum client_task task,
		   uint64_t generation)
{
	client->record = record;
	client->task = task;
	client->generation = generation;
	client->moves = record->moves;
	client->ending = client->must_fail = false;
	client->call.reached = barrier_reached;
	client->call.ended = call_ended;
	record->writers += task == TASK_WRITE;
}

static void dismiss(struct chaos_client *client)
{
	struct record *record = client->record;
	if (client->task == TASK_WRITE && client->call.opened)
		record->key = client->call.outcome.key;
	record->writers -= client->task == TASK_WRITE;
	if (client->task == TASK_COPY || client->task == TASK_DROP)
		record->being_moved = false;
	call_end(&client->call);
	client->record = NULL;
}

/* Writing */

static void start_write(struct chaos_client *client, struct machine *machine, struct record *record,
			uint64_t generation)
{
	const struct edition *edition = &record->editions[generation];
	struct write_request request = {
		.key = record->key,
		.managed = record->managed,
		.generation = generation,
		.nodes = record->nodes,
		.reopen = edition->reopen,
		.reopen_length = edition->at_end ? REOPEN_AT_END : edition->kept,
	};
	assign(client, record, TASK_WRITE, generation);
	client->must_fail = generation < record->fenced_below;
	chaos_tell(client->chaos, record,
		   "%s writes generation %" PRIu64 ", reopen %d at %" PRId64 ", adding %" PRIu64,
		   machine->name, generation, edition->reopen, (int64_t)request.reopen_length,
		   edition->added);
	call_write(&client->call, machine, &request);
	/* The ID is known from the first event, which comes before any byte is sent. */
	RUN_UNTIL(machine->fleet, !record->managed || client->call.opened || client->call.done,
		  SECOND);
	if (record->managed && client->call.opened)
		record->key = client->call.outcome.key;
}

static void continue_write(struct chaos_client *client)
{
	struct chaos *chaos = client->chaos;
	struct call *call = &client->call;
	struct record *record = client->record;
	struct edition *edition = &record->editions[client->generation];
	if (client->ending || call->offset == REOPEN_AT_END)
		return;
	if (edition->kept == REOPEN_AT_END)
		edition->kept = call->offset;
	if (!call->barriers_waiting)
		client->must_fail |= client->generation < record->fenced_below &&
				     record->durable.generation > client->generation;
	uint64_t left = edition->kept + edition->added - call->offset;
	uint64_t roll = chaos_below(chaos, 20);
	call_append(call, edition->pattern, roll < 9 ? left : chaos_below(chaos, left + 1));
	if (roll < 9) {
		edition->commit_sent = client->ending = true;
		call_barrier(call, WRITE_COMMIT);
	} else if (roll < 16) {
		record->flushed = true;
		call_barrier(call, roll < 12 ? WRITE_FLUSH : WRITE_SYNC);
	} else if (roll == 16) {
		chaos_tell(chaos, record, "its writer vanishes");
		dismiss(client);
	} else if (roll == 17 && record->managed) {
		record->removal_sent = client->ending = true;
		call_barrier(call, WRITE_ABORT);
	}
}

static uint64_t next_edition(struct chaos *chaos, struct record *record)
{
	record->editions[++record->generation] = (struct edition){
		.pattern = random_next(&chaos->world->random),
		.added = chaos_magnitude(chaos, LENGTH_BITS),
	};
	return record->generation;
}

static void create_block(struct chaos_client *client, struct machine *machine)
{
	struct chaos *chaos = client->chaos;
	struct record *record = &chaos->records[chaos->record_count++];
	record->managed = chaos_below(chaos, 4) > 0;
	record->key = owned_write(chaos->record_count, 1, record->nodes).key;
	while (!record->managed && record->nodes.count < 3) {
		struct machine *named =
			&chaos->fleet->machines[chaos_below(chaos, chaos->fleet->count)];
		if (named->listed)
			node_set_add(&record->nodes, named->id);
	}
	start_write(client, machine, record, next_edition(chaos, record));
}

/* A replacement, an append or a truncation; or an earlier generation again. */
static void rewrite(struct chaos_client *client, struct machine *machine, struct record *record)
{
	struct chaos *chaos = client->chaos;
	uint64_t roll = chaos_below(chaos, 8);
	if (roll < 3 || record->generation == CHAOS_GENERATIONS) {
		uint64_t generation =
			roll ? record->generation : 1 + chaos_below(chaos, record->generation);
		if (!record->editions[generation].at_end)
			start_write(client, machine, record, generation);
		return;
	}
	struct edition *edition = &record->editions[next_edition(chaos, record)];
	edition->reopen = roll > 3;
	edition->least_base = chaos->victim ? 0 : record->durable.generation;
	edition->at_end = roll > 5;
	if (edition->at_end)
		edition->kept = REOPEN_AT_END;
	else if (edition->reopen)
		edition->kept = chaos_below(chaos, record->durable.length + 1);
	if (roll == 4)
		edition->added = 0;
	start_write(client, machine, record, record->generation);
}

/* The other operations */

static void start_read(struct chaos_client *client, struct machine *machine, struct record *record)
{
	struct chaos *chaos = client->chaos;
	bool whole = chaos_below(chaos, 2);
	struct read_request request = {
		.key = record->key,
		.least_generation = chaos_below(chaos, 2) ? record->durable.generation : 0,
		.offset = whole ? 0 : chaos_below(chaos, record->durable.length + 1),
		.length = whole ? REPLICA_END : chaos_magnitude(chaos, LENGTH_BITS),
		.local = chaos_below(chaos, 5) == 0,
		.unsealed = chaos_below(chaos, 2),
	};
	assign(client, record, TASK_READ, request.least_generation);
	client->read_length = request.length;
	client->must_fail = record->buried_on[machine_index(machine)];
	call_read(&client->call, machine, &request);
}

static void start_operation(struct chaos_client *client, struct machine *machine,
			    struct record *record, enum client_task task, node_id node)
{
	static block_operation *const operations[] = {
		[TASK_DELETE] = block_delete, [TASK_COPY] = block_copy, [TASK_DROP] = block_drop};
	uint64_t generation = task == TASK_COPY ? record->durable.generation : record->generation;
	assign(client, record, task, generation);
	chaos_tell(client->chaos, record, "task %d on %s starts", task, machine->name);
	call_block(&client->call, machine, operations[task],
		   &(struct block_request){record->key, generation, {node != 0, {node}}});
}

/* As an owner would: a copy to a new node, and only then a drop from an old one. */
static void start_move(struct chaos_client *client, struct machine *machine, struct record *record)
{
	struct machine *target = chaos_running_machine(client->chaos);
	if (node_set_has(&record->nodes, target->id) || record->writers ||
	    !record->durable.sealed || record->durable.generation != record->generation)
		return;
	record->being_moved = true;
	client->to = target->id;
	client->from = record->nodes.nodes[chaos_below(client->chaos, record->nodes.count)];
	start_operation(client, machine, record, TASK_COPY, client->to);
}

static void finish_move(struct chaos_client *client)
{
	struct chaos *chaos = client->chaos;
	struct record *record = client->record;
	const struct outcome *outcome = &client->call.outcome;
	struct machine *machine = chaos_running_machine(chaos);
	/* The victim's new copy may be gone already. */
	if (outcome->error.code || outcome->state != COPY_SEALED || !machine ||
	    record->removal_sent || fleet_find(chaos->fleet, client->to) == chaos->victim) {
		dismiss(client);
		return;
	}
	raise_promise(&record->on[index_of(chaos, client->to)], record->durable);
	node_set_remove(&record->nodes, client->from);
	node_set_add(&record->nodes, client->to);
	record->moves++;
	start_operation(client, machine, record, TASK_DROP, client->from);
}

static void start_task(struct chaos_client *client, struct machine *machine)
{
	struct chaos *chaos = client->chaos;
	uint64_t roll = chaos_below(chaos, 20);
	if (!chaos->record_count || (roll < 5 && chaos->record_count < CHAOS_BLOCKS)) {
		create_block(client, machine);
		return;
	}
	struct record *record = &chaos->records[chaos_below(chaos, chaos->record_count)];
	bool changes_owned = roll >= 12;
	for (size_t tries = 0; changes_owned && record->managed && tries < 8; tries++)
		record = &chaos->records[chaos_below(chaos, chaos->record_count)];
	if (roll == 5 || roll == 6) {
		if (record->managed && (record->writers || !block_is_managed(&record->key)))
			return;
		record->removal_sent = true;
		start_operation(client, machine, record, TASK_DELETE, 0);
	} else if (!changes_owned || record->managed || record->removal_sent ||
		   record->being_moved) {
		start_read(client, machine, record);
	} else if (roll < 18) {
		rewrite(client, machine, record);
	} else {
		start_move(client, machine, record);
	}
}

void chaos_client_step(struct chaos *chaos)
{
	struct chaos_client *client = &chaos->clients[chaos_below(chaos, CHAOS_CLIENTS)];
	client->chaos = chaos;
	if (client->record && client->call.done && client->task == TASK_COPY)
		finish_move(client);
	else if (client->record && client->call.done)
		dismiss(client);
	struct machine *machine = chaos_running_machine(chaos);
	if (!client->record && machine)
		start_task(client, machine);
	if (client->record && client->task == TASK_WRITE && !client->call.done &&
	    !client->call.machine->paused)
		continue_write(client);
}

/* With the faults over, no call may hang. Writers that are between barriers vanish. */
void chaos_clients_leave(struct chaos *chaos)
{
	for (size_t i = 0; i < CHAOS_CLIENTS; i++) {
		struct chaos_client *client = &chaos->clients[i];
		if (!client->record)
			continue;
		call_wait(&client->call);
		dismiss(client);
	}
}

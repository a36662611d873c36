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
	struct story *story = client->story;
	const struct outcome *outcome = &client->call.outcome;
	struct promise made = {client->generation, outcome->length, sealed};
	size_t synced = 0;
	for (size_t i = 0; i < outcome->node_count; i++) {
		if (outcome->nodes[i].code)
			continue;
		synced++;
		size_t index = index_of(chaos, outcome->nodes[i].node);
		if (!chaos->victim_hit || &chaos->fleet->machines[index] != chaos->victim)
			raise_promise(&story->on[index], made);
	}
	CONTRACT(chaos, 1, story, synced >= 2, "durable on %zu nodes", synced);
	raise_promise(&story->durable, made);
	if (client->moves == story->moves)
		story->fenced_below = MAX(story->fenced_below, client->generation);
	chaos->acknowledgements++;
	chaos->just_acknowledged = true;
}

static void barrier_reached(struct call *call, enum write_barrier barrier)
{
	struct chaos_client *client = CONTAINER_OF(call, struct chaos_client, call);
	struct chaos *chaos = client->chaos;
	struct story *story = client->story;
	story->key = call->outcome.key;
	chaos_tell(chaos, story, "generation %" PRIu64 " reaches barrier %d at %" PRIu64,
		   client->generation, barrier, call->outcome.length);
	CONTRACT(chaos, 4, story,
		 !client->must_fail || chaos->victim_hit || story->removal_sent ||
			 client->moves != story->moves,
		 "generation %" PRIu64 " was written after a later one was durable",
		 client->generation);
	if (barrier == WRITE_SYNC || barrier == WRITE_COMMIT)
		note_durable(client, barrier == WRITE_COMMIT);
	story->removed |= barrier == WRITE_ABORT;
}

static void note_deleted(struct chaos_client *client)
{
	const struct outcome *outcome = &client->call.outcome;
	client->story->removed = true;
	client->chaos->just_acknowledged = true;
	for (size_t i = 0; i < outcome->node_count; i++)
		if (!outcome->nodes[i].code)
			client->story->buried_on[index_of(client->chaos, outcome->nodes[i].node)] =
				true;
}

static void note_read(struct chaos_client *client)
{
	struct chaos *chaos = client->chaos;
	const struct call *call = &client->call;
	CONTRACT(chaos, 4, client->story,
		 !client->must_fail || (chaos->victim_hit && call->machine == chaos->victim),
		 "%s read it after it had synced its tombstone", call->machine->name);
	CONTRACT(chaos, 4, client->story, call->copy.generation >= client->generation,
		 "a read went below its least generation");
	CONTRACT(chaos, 2, client->story,
		 call->length == MIN(client->read_length, call->copy.length - call->offset),
		 "a read was cut short");
	chaos->reads++;
}

static void call_ended(struct call *call)
{
	struct chaos_client *client = CONTAINER_OF(call, struct chaos_client, call);
	chaos_tell(client->chaos, client->story, "task %d on %s ends: %s", client->task,
		   call->machine->name, call->outcome.error.code ? call->outcome.error.text : "ok");
	if (client->task == TASK_READ && call->copy.state != COPY_ABSENT)
		chaos_check_bytes(client->chaos, client->story, call);
	if (call->outcome.error.code)
		return;
	if (client->task == TASK_READ)
		note_read(client);
	else if (client->task == TASK_DELETE)
		note_deleted(client);
}

static void assign(struct chaos_client *client, struct story *story, enum client_task task,
		   uint64_t generation)
{
	client->story = story;
	client->task = task;
	client->generation = generation;
	client->moves = story->moves;
	client->ending = client->must_fail = false;
	client->call.reached = barrier_reached;
	client->call.ended = call_ended;
	story->writers += task == TASK_WRITE;
}

static void dismiss(struct chaos_client *client)
{
	struct story *story = client->story;
	if (client->task == TASK_WRITE && client->call.opened)
		story->key = client->call.outcome.key;
	story->writers -= client->task == TASK_WRITE;
	if (client->task == TASK_COPY || client->task == TASK_DROP)
		story->being_moved = false;
	call_end(&client->call);
	client->story = NULL;
}

/* Writing */

static void start_write(struct chaos_client *client, struct machine *machine, struct story *story,
			uint64_t generation)
{
	const struct edition *edition = &story->editions[generation];
	struct write_request request = {
		.key = story->key,
		.managed = story->managed,
		.generation = generation,
		.nodes = story->nodes,
		.reopen = edition->reopen,
		.reopen_length = edition->at_end ? REOPEN_AT_END : edition->kept,
	};
	assign(client, story, TASK_WRITE, generation);
	client->must_fail = generation < story->fenced_below;
	chaos_tell(client->chaos, story,
		   "%s writes generation %" PRIu64 ", reopen %d at %" PRId64 ", adding %" PRIu64,
		   machine->name, generation, edition->reopen, (int64_t)request.reopen_length,
		   edition->added);
	call_write(&client->call, machine, &request);
	/* The ID is known from the first event, which comes before any byte is sent. */
	RUN_UNTIL(machine->fleet, !story->managed || client->call.opened || client->call.done,
		  SECOND);
	if (story->managed && client->call.opened)
		story->key = client->call.outcome.key;
}

static void continue_write(struct chaos_client *client)
{
	struct chaos *chaos = client->chaos;
	struct call *call = &client->call;
	struct story *story = client->story;
	struct edition *edition = &story->editions[client->generation];
	if (client->ending || call->offset == REOPEN_AT_END)
		return;
	if (edition->kept == REOPEN_AT_END)
		edition->kept = call->offset;
	/* A retry of what is sealed stores nothing, so nothing fences it once it is open. */
	if (!edition->commit_sent && !call->barriers_waiting)
		client->must_fail |= client->generation < story->fenced_below;
	uint64_t left = edition->kept + edition->added - call->offset;
	uint64_t roll = chaos_below(chaos, 20);
	call_append(call, edition->pattern, roll < 9 ? left : chaos_below(chaos, left + 1));
	if (roll < 9) {
		edition->commit_sent = client->ending = true;
		call_barrier(call, WRITE_COMMIT);
	} else if (roll < 16) {
		story->flushed = true;
		call_barrier(call, roll < 12 ? WRITE_FLUSH : WRITE_SYNC);
	} else if (roll == 16) {
		chaos_tell(chaos, story, "its writer vanishes");
		dismiss(client);
	} else if (roll == 17 && story->managed) {
		story->removal_sent = client->ending = true;
		call_barrier(call, WRITE_ABORT);
	}
}

static uint64_t next_edition(struct chaos *chaos, struct story *story)
{
	story->editions[++story->generation] = (struct edition){
		.pattern = random_next(&chaos->world->random),
		.added = chaos_magnitude(chaos, LENGTH_BITS),
	};
	return story->generation;
}

static void create_block(struct chaos_client *client, struct machine *machine)
{
	struct chaos *chaos = client->chaos;
	struct story *story = &chaos->stories[chaos->story_count++];
	story->managed = chaos_below(chaos, 4) > 0;
	story->key = owned_write(chaos->story_count, 1, story->nodes).key;
	while (!story->managed && story->nodes.count < 3) {
		struct machine *named =
			&chaos->fleet->machines[chaos_below(chaos, chaos->fleet->count)];
		if (named->listed)
			node_set_add(&story->nodes, named->id);
	}
	start_write(client, machine, story, next_edition(chaos, story));
}

/* A replacement, an append or a truncation; or an earlier generation again. */
static void rewrite(struct chaos_client *client, struct machine *machine, struct story *story)
{
	struct chaos *chaos = client->chaos;
	uint64_t roll = chaos_below(chaos, 8);
	if (roll < 3 || story->generation >= CHAOS_GENERATIONS - CHAOS_ROUNDS - 1) {
		uint64_t generation =
			roll ? story->generation : 1 + chaos_below(chaos, story->generation);
		if (!story->editions[generation].at_end)
			start_write(client, machine, story, generation);
		return;
	}
	struct edition *edition = &story->editions[next_edition(chaos, story)];
	edition->reopen = roll > 3;
	edition->least_base = chaos->victim ? 0 : story->durable.generation;
	edition->at_end = roll > 5;
	if (edition->at_end)
		edition->kept = REOPEN_AT_END;
	else if (edition->reopen)
		edition->kept = chaos_below(chaos, story->durable.length + 1);
	if (roll == 4)
		edition->added = 0;
	start_write(client, machine, story, story->generation);
}

/* The other operations */

static void start_read(struct chaos_client *client, struct machine *machine, struct story *story)
{
	struct chaos *chaos = client->chaos;
	bool whole = chaos_below(chaos, 2);
	struct read_request request = {
		.key = story->key,
		.least_generation = chaos_below(chaos, 2) ? story->durable.generation : 0,
		.offset = whole ? 0 : chaos_below(chaos, story->durable.length + 1),
		.length = whole ? REPLICA_END : chaos_magnitude(chaos, LENGTH_BITS),
		.local = chaos_below(chaos, 5) == 0,
		.unsealed = chaos_below(chaos, 2),
	};
	assign(client, story, TASK_READ, request.least_generation);
	client->read_length = request.length;
	client->must_fail = story->buried_on[machine_index(machine)];
	call_read(&client->call, machine, &request);
}

static void start_operation(struct chaos_client *client, struct machine *machine,
			    struct story *story, enum client_task task, node_id node)
{
	static block_operation *const operations[] = {
		[TASK_DELETE] = block_delete, [TASK_COPY] = block_copy, [TASK_DROP] = block_drop};
	uint64_t generation = task == TASK_COPY ? story->durable.generation : story->generation;
	assign(client, story, task, generation);
	chaos_tell(client->chaos, story, "task %d on %s starts", task, machine->name);
	call_block(&client->call, machine, operations[task],
		   &(struct block_request){story->key, generation, {node != 0, {node}}});
}

/* As an owner would: a copy to a new node, and only then a drop from an old one. */
static void start_move(struct chaos_client *client, struct machine *machine, struct story *story)
{
	struct machine *target = chaos_running_machine(client->chaos);
	if (node_set_has(&story->nodes, target->id) || story->writers || !story->durable.sealed ||
	    story->durable.generation != story->generation)
		return;
	story->being_moved = true;
	client->to = target->id;
	client->from = story->nodes.nodes[chaos_below(client->chaos, story->nodes.count)];
	start_operation(client, machine, story, TASK_COPY, client->to);
}

static void finish_move(struct chaos_client *client)
{
	struct chaos *chaos = client->chaos;
	struct story *story = client->story;
	const struct outcome *outcome = &client->call.outcome;
	struct machine *machine = chaos_running_machine(chaos);
	/* The victim's new copy may be gone already. */
	if (outcome->error.code || outcome->state != COPY_SEALED || !machine ||
	    story->removal_sent || fleet_find(chaos->fleet, client->to) == chaos->victim) {
		dismiss(client);
		return;
	}
	raise_promise(&story->on[index_of(chaos, client->to)], story->durable);
	node_set_remove(&story->nodes, client->from);
	node_set_add(&story->nodes, client->to);
	story->moves++;
	start_operation(client, machine, story, TASK_DROP, client->from);
}

static void start_task(struct chaos_client *client, struct machine *machine)
{
	struct chaos *chaos = client->chaos;
	uint64_t roll = chaos_below(chaos, 20);
	if (!chaos->story_count || (roll < 5 && chaos->story_count < CHAOS_BLOCKS)) {
		create_block(client, machine);
		return;
	}
	struct story *story = &chaos->stories[chaos_below(chaos, chaos->story_count)];
	bool changes_owned = roll >= 12;
	for (size_t tries = 0; changes_owned && story->managed && tries < 8; tries++)
		story = &chaos->stories[chaos_below(chaos, chaos->story_count)];
	if (roll == 5 || roll == 6) {
		if (story->managed && (story->writers || !block_is_managed(&story->key)))
			return;
		story->removal_sent = true;
		start_operation(client, machine, story, TASK_DELETE, 0);
	} else if (!changes_owned || story->managed || story->removal_sent || story->being_moved) {
		start_read(client, machine, story);
	} else if (roll < 18) {
		rewrite(client, machine, story);
	} else {
		start_move(client, machine, story);
	}
}

void chaos_client_step(struct chaos *chaos)
{
	struct chaos_client *client = &chaos->clients[chaos_below(chaos, CHAOS_CLIENTS)];
	client->chaos = chaos;
	if (client->story && client->call.done && client->task == TASK_COPY)
		finish_move(client);
	else if (client->story && client->call.done)
		dismiss(client);
	struct machine *machine = chaos_running_machine(chaos);
	if (!client->story && machine)
		start_task(client, machine);
	if (client->story && client->task == TASK_WRITE && !client->call.done &&
	    !client->call.machine->paused)
		continue_write(client);
}

/* With the faults over, no call may hang. Writers that are between barriers vanish. */
void chaos_clients_leave(struct chaos *chaos)
{
	for (size_t i = 0; i < CHAOS_CLIENTS; i++) {
		struct chaos_client *client = &chaos->clients[i];
		if (!client->story)
			continue;
		call_wait(&client->call);
		dismiss(client);
	}
}

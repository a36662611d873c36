/* The contracts, checked against the stories; and that a cluster left alone becomes whole. */
#include <inttypes.h>

#include "cluster/roll_call.h"
#include "cluster/roster.h"
#include "replicate/events.h"
#include "sim/model/chaos.h"

#define HEAL_LIMIT_NS (90 * SECOND)
#define WRITE_OFF_AFTER_NS (10 * SECOND)

#define FOR_EACH_STORY(each, of) \
	for (struct story * (each) = (of)->stories; (each) < (of)->stories + (of)->story_count; \
	     (each)++)

/* Contract 1 */

static bool keeps(const struct block_info *copy, const struct promise *promise)
{
	if (copy->state == COPY_ABSENT || copy->generation != promise->generation)
		return copy->state != COPY_ABSENT && copy->generation > promise->generation;
	return copy->length >= promise->length && (copy->state == COPY_SEALED || !promise->sealed);
}

/* A node that has shed or dropped a copy no longer answers for it. */
void chaos_note_drops(struct chaos *chaos, struct machine *machine)
{
	if (!machine->ready)
		return;
	const struct events *events = machine->core->events;
	for (uint64_t at = events_oldest(events); at != events_next(events); at++) {
		const struct event *event = events_at(events, at);
		if (event->kind != EVENT_DROPPED)
			continue;
		FOR_EACH_STORY (story, chaos)
			if (block_key_compare(&story->key, &event->key) == 0)
				story->dropped_on[machine_index(machine)] = true;
	}
}

static void check_promise(struct chaos *chaos, struct story *story, struct machine *machine)
{
	size_t index = machine_index(machine);
	struct promise *promise = &story->on[index];
	if (chaos->victim_hit && machine == chaos->victim) {
		*promise = (struct promise){0};
		story->buried_on[index] = false;
	}
	if (!machine->ready || (!promise->generation && !story->buried_on[index]))
		return;
	struct block_info copy = machine_lookup(machine, &story->key);
	CONTRACT(chaos, 4, story, !story->buried_on[index] || copy.state == COPY_ABSENT,
		 "%s has it again after it synced its tombstone", machine->name);
	if (story->removal_sent || keeps(&copy, promise))
		return;
	chaos_note_drops(chaos, machine);
	CONTRACT(chaos, 1, story, story->dropped_on[index],
		 "%s acknowledged %" PRIu64 " bytes of generation %" PRIu64
		 " (sealed: %d), and has "
		 "%" PRIu64 " of generation %" PRIu64 " in state %d",
		 machine->name, promise->length, promise->generation, promise->sealed, copy.length,
		 copy.generation, copy.state);
	*promise = (struct promise){0};
}

/* However copies move, no step may leave fewer than two, of which the victim's may be one. */
static void check_copies_remain(struct chaos *chaos, const struct story *story)
{
	if (!story->managed || !story->durable.generation || story->removal_sent)
		return;
	size_t copies = 0;
	FOR_EACH_MACHINE (machine, chaos->fleet) {
		struct block_info copy = machine_lookup(machine, &story->key);
		if (chaos->victim_hit && machine == chaos->victim)
			copies++;
		else if (machine->listed)
			copies += !machine->ready || keeps(&copy, &story->durable);
	}
	CONTRACT(chaos, 1, story, copies >= 2, "only %zu copies are left", copies);
}

void chaos_check_promises(struct chaos *chaos)
{
	FOR_EACH_STORY (story, chaos) {
		FOR_EACH_MACHINE (machine, chaos->fleet)
			check_promise(chaos, story, machine);
		check_copies_remain(chaos, story);
	}
}

/* Contract 2 */

/* A reopen whose writer never heard the outcome may have built on any of several generations. */
static bool could_hold(const struct story *story, uint64_t generation, uint64_t offset,
		       const uint8_t *bytes, size_t length)
{
	const struct edition *edition = &story->editions[generation];
	size_t inherited = MIN(length, edition->kept - MIN(edition->kept, offset));
	if (inherited < length && (offset + length > edition->kept + edition->added ||
				   !pattern_matches(edition->pattern, offset + inherited,
						    bytes + inherited, length - inherited)))
		return false;
	for (uint64_t base = MAX(edition->least_base, 1); inherited && base < generation; base++)
		if (could_hold(story, base, offset, bytes, inherited))
			return true;
	return !inherited;
}

void chaos_check_bytes(struct chaos *chaos, const struct story *story, const struct call *read)
{
	uint64_t generation = read->copy.generation;
	CONTRACT(chaos, 2, story, generation >= 1 && generation <= story->generation,
		 "generation %" PRIu64 " was never written", generation);
	const struct edition *edition = &story->editions[generation];
	CONTRACT(chaos, 2, story,
		 could_hold(story, generation, read->offset, read->bytes, read->length),
		 "%s read bytes that generation %" PRIu64 " never had", read->machine->name,
		 generation);
	CONTRACT(chaos, 2, story,
		 read->copy.state != COPY_SEALED ||
			 (edition->commit_sent &&
			  read->copy.length == edition->kept + edition->added),
		 "generation %" PRIu64 " is sealed at %" PRIu64 " bytes, which was never asked for",
		 generation, read->copy.length);
}

/* After the faults */

static void delete_block(struct chaos *chaos, struct story *story)
{
	struct call call = {0};
	story->removal_sent = true;
	call_block(&call, chaos_running_machine(chaos), block_delete,
		   &(struct block_request){story->key, story->generation, {0}});
	EXPECT(chaos->world, call_wait(&call) == REPLICA_OK, "with no fault left: %s",
	       call.outcome.error.text);
	story->removed = true;
}

/*
 * Bytes that reached only the victim, and were never acknowledged, can rot beyond mending. The
 * daemons keep such a block and report it. What was acknowledged must still be on another node.
 */
static bool write_off(struct chaos *chaos, struct story *story)
{
	if (!chaos->victim_hit || story->removed)
		return false;
	struct block_info rotten = machine_lookup(chaos->victim, &story->key);
	bool kept = !story->durable.generation;
	FOR_EACH_MACHINE (machine, chaos->fleet) {
		struct block_info copy = machine_lookup(machine, &story->key);
		if (machine == chaos->victim || !machine->listed)
			continue;
		if (!rotten.damaged || !machine->ready || copy_compare(&copy, &rotten) >= 0)
			return false;
		kept |= keeps(&copy, &story->durable);
	}
	CONTRACT(chaos, 1, story, kept || story->removal_sent, "its only whole copy is damaged");
	delete_block(chaos, story);
	return true;
}

static bool is_tidy(struct chaos *chaos, const struct story *story, struct error *why)
{
	struct node_set holders = {0};
	struct block_info first = {0};
	FOR_EACH_MACHINE (machine, chaos->fleet) {
		struct block_info copy = machine_lookup(machine, &story->key);
		if (copy.state == COPY_ABSENT)
			continue;
		if (story->removed)
			return fail(why, REPLICA_CONFLICT,
				    "contract 4: %s has it, though it was deleted", machine->name);
		if (copy.state == COPY_OPEN)
			return fail(why, REPLICA_CONFLICT, "it is still open on %s", machine->name);
		if (!story->managed)
			continue;
		if (!story->flushed && !story->editions[1].commit_sent)
			return fail(why, REPLICA_CONFLICT, "contract 3: %s has it", machine->name);
		first = holders.count ? first : copy;
		node_set_add(&holders, machine->id);
		if (copy.leaving || machine == chaos->draining || copy.state != first.state ||
		    copy.length != first.length || !node_set_equal(&copy.replicas, &first.replicas))
			return fail(why, REPLICA_CONFLICT, "the copy on %s is out of line",
				    machine->name);
	}
	return !holders.count ||
	       (holders.count == 3 && node_set_equal(&holders, &first.replicas)) ||
	       fail(why, REPLICA_CONFLICT, "it has %u copies, or names other nodes", holders.count);
}

static void tell_copies(struct chaos *chaos, const struct story *story)
{
	FOR_EACH_MACHINE (machine, chaos->fleet) {
		struct block_info copy = machine_lookup(machine, &story->key);
		unsigned named = 0;
		for (size_t i = 0; i < copy.replicas.count; i++)
			named = 10 * named + 1 +
				machine_index(fleet_find(chaos->fleet, copy.replicas.nodes[i]));
		chaos_tell(chaos, story, "%s: state %d, %" PRIu64 " bytes, leaving %d, names %u",
			   machine->name, copy.state, copy.length, copy.leaving, named);
	}
}

static void wait_until_tidy(struct chaos *chaos, struct story *story, uint64_t until_ns)
{
	for (struct error why; !is_tidy(chaos, story, &why);) {
		if (chaos->world->now_ns >= until_ns)
			tell_copies(chaos, story);
		EXPECT(chaos->world, chaos->world->now_ns < until_ns, "block %s never heals: %s",
		       block_id_text(story->key.id).text, why.text);
		world_run(chaos->world, 100 * MILLISECOND);
		write_off(chaos, story);
		chaos_check_promises(chaos);
	}
}

static enum replica_code read_whole(struct chaos *chaos, struct call *call, struct machine *machine,
				    const struct story *story, bool local)
{
	call_read(call, machine,
		  &(struct read_request){.key = story->key,
					 .length = REPLICA_END,
					 .local = local,
					 .unsealed = true});
	if (call_wait(call) == REPLICA_OK)
		chaos_check_bytes(chaos, story, call);
	return call->outcome.error.code;
}

/* Reading is what finds the victim's rot, so its copy may take a while to be mended. */
static void check_local_copy(struct chaos *chaos, const struct story *story,
			     struct machine *machine)
{
	struct call call = {0};
	for (unsigned tries = 0; machine_lookup(machine, &story->key).state != COPY_ABSENT &&
				 read_whole(chaos, &call, machine, story, true);
	     tries++) {
		EXPECT(chaos->world, tries < 100, "%s never mends: %s", machine->name,
		       call.outcome.error.text);
		world_run(chaos->world, 200 * MILLISECOND);
	}
	call_end(&call);
}

static void check_readable(struct chaos *chaos, struct story *story)
{
	struct call call = {0};
	struct machine *machine = chaos_running_machine(chaos);
	enum replica_code code = read_whole(chaos, &call, machine, story, false);
	if (code && write_off(chaos, story)) {
		call_end(&call);
		return;
	}
	CONTRACT(chaos, 1, story, code == REPLICA_OK, "%s", call.outcome.error.text);
	CONTRACT(chaos, call.copy.generation < story->durable.generation ? 4 : 1, story,
		 keeps(&call.copy, &story->durable),
		 "%s reads %" PRIu64 " bytes of generation %" PRIu64 ", and %" PRIu64
		 " of generation %" PRIu64 " were durable",
		 machine->name, call.copy.length, call.copy.generation, story->durable.length,
		 story->durable.generation);
	call_end(&call);
}

/* A failed attempt leaves fences, or a rival copy, that only a new generation gets past. */
static void recover_owned(struct chaos *chaos, struct story *story)
{
	struct edition *edition = &story->editions[++story->generation];
	struct write_request request = {.key = story->key,
					.generation = story->generation,
					.nodes = story->nodes,
					.reopen = true,
					.reopen_length = REOPEN_AT_END};
	struct call call = {0};
	call_write(&call, chaos_running_machine(chaos), &request);
	call_barrier(&call, WRITE_COMMIT);
	EXPECT(chaos->world, call_wait(&call) == REPLICA_OK, "with no fault left: %s",
	       call.outcome.error.text);
	*edition = (struct edition){.kept = call.outcome.length,
				    .least_base = story->durable.generation,
				    .reopen = true,
				    .at_end = true,
				    .commit_sent = true};
	story->durable = (struct promise){story->generation, call.outcome.length, true};
}

/* The owner's part: a node that has left is replaced, and every node is given the best copy. */
static void restore_owned(struct chaos *chaos, struct story *story)
{
	struct node_set nodes = {0};
	for (size_t i = 0; i < story->nodes.count; i++) {
		struct machine *machine = fleet_find(chaos->fleet, story->nodes.nodes[i]);
		if (machine->listed && machine != chaos->draining)
			node_set_add(&nodes, machine->id);
	}
	FOR_EACH_MACHINE (machine, chaos->fleet)
		if (nodes.count < 3 && machine->listed && machine != chaos->draining)
			node_set_add(&nodes, machine->id);
	story->nodes = nodes;
	story->moves++;
	if (!story->durable.generation)
		return;
	struct call call = {0};
	call_block(&call, chaos_running_machine(chaos), block_copy,
		   &(struct block_request){story->key, story->durable.generation, nodes});
	if (call_wait(&call) || call.outcome.generation < story->generation)
		recover_owned(chaos, story);
	for (size_t i = 0; i < nodes.count; i++)
		check_local_copy(chaos, story, fleet_find(chaos->fleet, nodes.nodes[i]));
}

static void check_story(struct chaos *chaos, struct story *story, uint64_t until_ns)
{
	if (story->removal_sent && !story->removed)
		delete_block(chaos, story);
	wait_until_tidy(chaos, story, until_ns);
	if (story->removed)
		return;
	if (story->durable.generation) {
		check_readable(chaos, story);
		FOR_EACH_MACHINE (machine, chaos->fleet)
			if (story->managed)
				check_local_copy(chaos, story, machine);
		wait_until_tidy(chaos, story, until_ns);
	}
	if (!story->managed && !story->removed)
		restore_owned(chaos, story);
}

void chaos_check_healed(struct chaos *chaos)
{
	struct fleet *fleet = chaos->fleet;
	uint64_t until_ns = chaos->world->now_ns + HEAL_LIMIT_NS;
	struct machine *draining = chaos->draining;
	/* The order may have been lost with the node that took it. */
	if (draining) {
		RUN_UNTIL(fleet, draining->ready, HEAL_LIMIT_NS);
		roster_set_duty(machine_enter(draining)->cluster->self, DUTY_DRAINING, 0, NULL,
				NULL);
	}
	while (!fleet_is_healthy(fleet) && chaos->world->now_ns < until_ns) {
		world_run(chaos->world, 250 * MILLISECOND);
		if (chaos->world->now_ns + HEAL_LIMIT_NS - until_ns > WRITE_OFF_AFTER_NS)
			FOR_EACH_STORY (story, chaos)
				write_off(chaos, story);
	}
	fleet_settle(fleet, HEAL_LIMIT_NS);
	FOR_EACH_STORY (story, chaos)
		check_story(chaos, story, until_ns);
	chaos_check_promises(chaos);
	FOR_EACH_MACHINE (machine, fleet)
		RUN_UNTIL(fleet, !machine->ready || node_is_idle(machine->core), HEAL_LIMIT_NS);
	if (!draining)
		return;
	chaos->draining = NULL;
	chaos_retire(chaos, draining);
	fleet_reload(fleet);
	fleet_settle(fleet, HEAL_LIMIT_NS);
}

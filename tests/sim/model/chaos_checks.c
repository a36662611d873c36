/* The contracts, checked against the record; and that a cluster left alone becomes whole. */
#include <inttypes.h>

#include "cluster/roster.h"
#include "replicate/events.h"
#include "sim/model/chaos.h"

#define HEAL_LIMIT_NS (90 * SECOND)

#define FOR_EACH_RECORD(each, of) \
	for (struct record * (each) = (of)->records; (each) < (of)->records + (of)->record_count; \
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
		FOR_EACH_RECORD (record, chaos)
			if (block_key_compare(&record->key, &event->key) == 0)
				record->dropped_on[machine_index(machine)] = true;
	}
}

static void check_promise(struct chaos *chaos, struct record *record, struct machine *machine)
{
	size_t index = machine_index(machine);
	struct promise *promise = &record->on[index];
	if (chaos->victim_hit && machine == chaos->victim) {
		*promise = (struct promise){0};
		record->buried_on[index] = false;
	}
	if (!machine->ready || (!promise->generation && !record->buried_on[index]))
		return;
	struct block_info copy = machine_lookup(machine, &record->key);
	CONTRACT(chaos, 4, record, !record->buried_on[index] || copy.state == COPY_ABSENT,
		 "%s has it again after it synced its tombstone", machine->name);
	if (record->removal_sent || keeps(&copy, promise))
		return;
	chaos_note_drops(chaos, machine);
	CONTRACT(chaos, 1, record, record->dropped_on[index],
		 "%s acknowledged %" PRIu64 " bytes of generation %" PRIu64
		 " (sealed: %d), and has "
		 "%" PRIu64 " of generation %" PRIu64 " in state %d",
		 machine->name, promise->length, promise->generation, promise->sealed, copy.length,
		 copy.generation, copy.state);
	*promise = (struct promise){0};
}

/* However copies move, no step may leave fewer than two, of which the victim's may be one. */
static void check_copies_remain(struct chaos *chaos, const struct record *record)
{
	if (!record->managed || !record->durable.generation || record->removal_sent)
		return;
	size_t copies = 0;
	FOR_EACH_MACHINE (machine, chaos->fleet) {
		struct block_info copy = machine_lookup(machine, &record->key);
		if (chaos->victim_hit && machine == chaos->victim)
			copies++;
		else if (machine->listed)
			copies += !machine->ready || keeps(&copy, &record->durable);
	}
	CONTRACT(chaos, 1, record, copies >= 2, "only %zu copies are left", copies);
}

void chaos_check_promises(struct chaos *chaos)
{
	FOR_EACH_RECORD (record, chaos) {
		FOR_EACH_MACHINE (machine, chaos->fleet)
			check_promise(chaos, record, machine);
		check_copies_remain(chaos, record);
	}
}

/* Contract 2 */

/* A reopen whose writer never heard the outcome may have built on any of several generations. */
static bool could_hold(const struct record *record, uint64_t generation, uint64_t offset,
		       const uint8_t *bytes, size_t length)
{
	const struct edition *edition = &record->editions[generation];
	size_t inherited = MIN(length, edition->kept - MIN(edition->kept, offset));
	if (inherited < length && (offset + length > edition->kept + edition->added ||
				   !pattern_matches(edition->pattern, offset + inherited,
						    bytes + inherited, length - inherited)))
		return false;
	for (uint64_t base = MAX(edition->least_base, 1); inherited && base < generation; base++)
		if (could_hold(record, base, offset, bytes, inherited))
			return true;
	return !inherited;
}

void chaos_check_bytes(struct chaos *chaos, const struct record *record, const struct call *read)
{
	uint64_t generation = read->copy.generation;
	CONTRACT(chaos, 2, record, generation >= 1 && generation <= record->generation,
		 "generation %" PRIu64 " was never written", generation);
	const struct edition *edition = &record->editions[generation];
	CONTRACT(chaos, 2, record,
		 could_hold(record, generation, read->offset, read->bytes, read->length),
		 "%s read bytes that generation %" PRIu64 " never had", read->machine->name,
		 generation);
	CONTRACT(chaos, 2, record,
		 read->copy.state != COPY_SEALED ||
			 (edition->commit_sent &&
			  read->copy.length == edition->kept + edition->added),
		 "generation %" PRIu64 " is sealed at %" PRIu64 " bytes, which was never asked for",
		 generation, read->copy.length);
}

/* After the faults */

static bool is_tidy(struct chaos *chaos, const struct record *record, struct error *why)
{
	struct node_set holders = {0};
	struct block_info first = {0};
	FOR_EACH_MACHINE (machine, chaos->fleet) {
		struct block_info copy = machine_lookup(machine, &record->key);
		if (copy.state == COPY_ABSENT)
			continue;
		if (record->removed)
			return fail(why, REPLICA_CONFLICT,
				    "contract 4: %s has it, though it was deleted", machine->name);
		if (copy.state == COPY_OPEN)
			return fail(why, REPLICA_CONFLICT, "it is still open on %s", machine->name);
		if (!record->managed)
			continue;
		if (!record->flushed && !record->editions[1].commit_sent)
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

static void wait_until_tidy(struct chaos *chaos, const struct record *record, uint64_t until_ns)
{
	for (struct error why; !is_tidy(chaos, record, &why);) {
		EXPECT(chaos->world, chaos->world->now_ns < until_ns, "block %s never heals: %s",
		       block_id_text(record->key.id).text, why.text);
		world_run(chaos->world, 100 * MILLISECOND);
		chaos_check_promises(chaos);
	}
}

static enum replica_code read_whole(struct chaos *chaos, struct call *call, struct machine *machine,
				    const struct record *record, bool local)
{
	call_read(call, machine,
		  &(struct read_request){.key = record->key,
					 .length = REPLICA_END,
					 .local = local,
					 .unsealed = true});
	if (call_wait(call) == REPLICA_OK)
		chaos_check_bytes(chaos, record, call);
	return call->outcome.error.code;
}

/* Reading is what finds the victim's rot, so its copy may take a while to be mended. */
static void check_local_copy(struct chaos *chaos, const struct record *record,
			     struct machine *machine)
{
	struct call call = {0};
	for (unsigned tries = 0; machine_lookup(machine, &record->key).state != COPY_ABSENT &&
				 read_whole(chaos, &call, machine, record, true);
	     tries++) {
		EXPECT(chaos->world, tries < 100, "%s never mends: %s", machine->name,
		       call.outcome.error.text);
		world_run(chaos->world, 200 * MILLISECOND);
	}
	call_end(&call);
}

static void check_readable(struct chaos *chaos, const struct record *record)
{
	struct call call = {0};
	struct machine *machine = chaos_running_machine(chaos);
	enum replica_code code = read_whole(chaos, &call, machine, record, false);
	CONTRACT(chaos, 1, record, code == REPLICA_OK, "%s", call.outcome.error.text);
	CONTRACT(chaos, call.copy.generation < record->durable.generation ? 4 : 1, record,
		 keeps(&call.copy, &record->durable),
		 "%s reads %" PRIu64 " bytes of generation %" PRIu64 ", and %" PRIu64
		 " of generation %" PRIu64 " were durable",
		 machine->name, call.copy.length, call.copy.generation, record->durable.length,
		 record->durable.generation);
	call_end(&call);
}

static void must_do(struct chaos *chaos, block_operation *operation, struct block_request request)
{
	struct call call = {0};
	call_block(&call, chaos_running_machine(chaos), operation, &request);
	EXPECT(chaos->world, call_wait(&call) == REPLICA_OK, "with no fault left: %s",
	       call.outcome.error.text);
}

/* The owner's part: a node that has left is replaced, and every node is given the best copy. */
static void restore_owned(struct chaos *chaos, struct record *record)
{
	struct node_set nodes = {0};
	for (size_t i = 0; i < record->nodes.count; i++) {
		struct machine *machine = fleet_find(chaos->fleet, record->nodes.nodes[i]);
		if (machine->listed && machine != chaos->draining)
			node_set_add(&nodes, machine->id);
	}
	FOR_EACH_MACHINE (machine, chaos->fleet)
		if (nodes.count < 3 && machine->listed && machine != chaos->draining)
			node_set_add(&nodes, machine->id);
	record->nodes = nodes;
	record->moves++;
	if (!record->durable.generation)
		return;
	must_do(chaos, block_copy,
		(struct block_request){record->key, record->durable.generation, nodes});
	for (size_t i = 0; i < nodes.count; i++)
		check_local_copy(chaos, record, fleet_find(chaos->fleet, nodes.nodes[i]));
}

static void check_record(struct chaos *chaos, struct record *record, uint64_t until_ns)
{
	if (record->removal_sent && !record->removed) {
		must_do(chaos, block_delete,
			(struct block_request){record->key, record->generation, {0}});
		record->removed = true;
	}
	wait_until_tidy(chaos, record, until_ns);
	if (record->removed)
		return;
	if (record->durable.generation) {
		check_readable(chaos, record);
		FOR_EACH_MACHINE (machine, chaos->fleet)
			if (record->managed)
				check_local_copy(chaos, record, machine);
		wait_until_tidy(chaos, record, until_ns);
	}
	if (!record->managed)
		restore_owned(chaos, record);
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
	fleet_settle(fleet, HEAL_LIMIT_NS);
	FOR_EACH_RECORD (record, chaos)
		check_record(chaos, record, until_ns);
	chaos_check_promises(chaos);
	if (!draining)
		return;
	chaos->draining = NULL;
	chaos_retire(chaos, draining);
	fleet_reload(fleet);
	fleet_settle(fleet, HEAL_LIMIT_NS);
}

#include "sim/model/chaos.h"

#include <stdio.h>

#include "base/memory.h"
#include "store/store.h"

enum { STEPS = 220 };

uint64_t chaos_magnitude(struct chaos *chaos, unsigned bits)
{
	return chaos_below(chaos, UINT64_C(1) << (1 + chaos_below(chaos, bits)));
}

struct machine *chaos_running_machine(struct chaos *chaos)
{
	struct fleet *fleet = chaos->fleet;
	size_t first = chaos_below(chaos, fleet->count);
	for (size_t i = 0; i < fleet->count; i++) {
		struct machine *machine = &fleet->machines[(first + i) % fleet->count];
		if (machine->listed && machine->ready && !machine->paused)
			return machine;
	}
	return NULL;
}

void chaos_tell(struct chaos *chaos, const struct story *story, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	chaos->world->log.write(&chaos->world->log, LOG_LEVEL_INFO,
				(struct log_fields){.block = story ? &story->key : NULL}, format,
				arguments);
	va_end(arguments);
}

static void storm(struct chaos *chaos)
{
	/* Some rounds are nearly calm, so that long stories get to their end. */
	uint64_t fault_percent = 2 + chaos_below(chaos, 10);
	for (size_t step = 0; step < STEPS; step++) {
		uint64_t roll = chaos_below(chaos, 100);
		if (roll < fault_percent)
			chaos_fault(chaos);
		else if (roll < 2 * fault_percent)
			chaos_recover(chaos);
		else
			chaos_client_step(chaos);

		uint64_t until_ns = chaos->world->now_ns + chaos_magnitude(chaos, 18) * MICROSECOND;
		if (chaos_below(chaos, 100) == 0)
			until_ns += chaos_below(chaos, 2 * SECOND);
		bool ambush = chaos_below(chaos, 40) == 0;
		chaos->just_acknowledged = false;
		while (!(ambush && chaos->just_acknowledged) && world_step(chaos->world, until_ns))
			;
		if (ambush && chaos->just_acknowledged)
			chaos_blackout(chaos);
		else
			chaos->world->now_ns = until_ns;
		chaos_check_promises(chaos);
	}
}

static bool holds_tombstones(struct fleet *fleet)
{
	FOR_EACH_MACHINE (machine, fleet)
		if (machine->listed &&
		    machine_counter(machine, "cluster", "tombstones_collected") <
			    machine_counter(machine, "cluster", "tombstones_learnt"))
			return true;
	return false;
}

uint64_t chaos_run(uint64_t seed)
{
	struct random random = {~seed};
	struct chaos *chaos = NEW(struct chaos);
	struct fleet *fleet = chaos->fleet = fleet_new(
		seed, (struct fleet_options){
			      .machines = 3 + random_below(&random, 3),
			      .disks = 1 + (random_below(&random, 4) == 0),
			      .drive = DRIVE_SSD(64 * MIB),
			      .racks = random_below(&random, 3),
			      .rebuild_after_ns = (200 + random_below(&random, 2000)) * MILLISECOND,
		      });
	chaos->world = &fleet->world;
	for (size_t round = 0; round < CHAOS_ROUNDS; round++) {
		chaos->victim = chaos_below(chaos, 3) ? chaos_running_machine(chaos) : NULL;
		chaos->victim_hit = false;
		storm(chaos);
		chaos_end_faults(chaos);
		chaos_clients_leave(chaos);
		chaos_check_healed(chaos);
	}
	/* What was deleted must stay so when its tombstones are gone and the logs are read anew. */
	if (seed % 4 == 0) {
		world_run(chaos->world, 8 * SECOND);
		for (unsigned waited_s = 0; holds_tombstones(fleet); waited_s++) {
			EXPECT(chaos->world, waited_s < 60, "tombstones are never collected");
			world_run(chaos->world, SECOND);
		}
		chaos_blackout(chaos);
		chaos_end_faults(chaos);
		chaos_check_healed(chaos);
	}
	uint64_t successes = chaos->acknowledgements + chaos->reads;
	fleet_free(fleet);
	free(chaos);
	return successes;
}

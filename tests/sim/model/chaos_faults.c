/* What goes wrong in a chaos run, and what an admin does meanwhile. */
#include "cluster/healer.h"
#include "cluster/roster.h"
#include "sim/model/chaos.h"

enum { MACHINES_MAX = 6 };

static struct drive *some_drive(struct chaos *chaos, struct machine *machine)
{
	return machine->disks.drives[chaos_below(chaos, machine->disks.disks.count)];
}

static size_t listed_count(struct fleet *fleet)
{
	size_t count = 0;
	FOR_EACH_MACHINE (machine, fleet)
		count += machine->listed;
	return count;
}

/* Faults that lose nothing that was synced */

static void crash(struct chaos *chaos, struct machine *machine)
{
	chaos_note_drops(chaos, machine);
	machine_kill(machine);
}

static void cut_power(struct chaos *chaos, struct machine *machine)
{
	chaos_note_drops(chaos, machine);
	machine_cut_power(machine);
}

static void restart(struct chaos *chaos, struct machine *machine)
{
	(chaos_below(chaos, 2) ? crash : cut_power)(chaos, machine);
	machine_start(machine);
}

void chaos_blackout(struct chaos *chaos)
{
	FOR_EACH_MACHINE (machine, chaos->fleet)
		cut_power(chaos, machine);
	FOR_EACH_MACHINE (machine, chaos->fleet)
		if (machine->listed)
			machine_start(machine);
}

static void freeze(struct chaos *chaos, struct machine *machine)
{
	machine_pause(machine, chaos_below(chaos, 2 * SECOND));
}

static void isolate(struct chaos *chaos UNUSED, struct machine *machine)
{
	fleet_isolate(machine);
}

static void cut_one_way(struct chaos *chaos, struct machine *machine)
{
	struct machine *other = chaos_running_machine(chaos);
	chaos_tell(chaos, NULL, "*** %s cannot send to %s", machine->name, other->name);
	if (other != machine)
		network_block(machine->port, other->port, true);
}

static void split(struct chaos *chaos, struct machine *machine UNUSED)
{
	uint64_t sides = random_next(&chaos->world->random);
	chaos_tell(chaos, NULL, "*** the network splits: %02x", (unsigned)sides & 0x3f);
	FOR_EACH_MACHINE (from, chaos->fleet)
		FOR_EACH_MACHINE (to, chaos->fleet)
			if ((sides >> machine_index(from) ^ sides >> machine_index(to)) & 1)
				network_block(from->port, to->port, true);
}

static void spoil_port(struct chaos *chaos, struct machine *machine)
{
	chaos_tell(chaos, NULL, "*** the port of %s goes bad", machine->name);
	struct port_shape *shape = port_shape(machine->port);
	shape->loss = 0.2 * random_fraction(&chaos->world->random);
	shape->reordering = 0.1;
	shape->corruption = chaos_below(chaos, 4) ? 0 : 0.05;
	shape->no_multicast = chaos_below(chaos, 3) == 0;
}

static void slow_disk(struct chaos *chaos, struct machine *machine)
{
	chaos_tell(chaos, NULL, "*** a disk of %s slows", machine->name);
	struct drive *drive = some_drive(chaos, machine);
	drive->profile = DRIVE_HDD(drive->profile.size_bytes);
	drive->short_write_chance = 0.1;
	if (chaos_below(chaos, 2))
		drive->stalled_until_ns = chaos->world->now_ns + chaos_below(chaos, 3 * SECOND);
}

static void jump_clock(struct chaos *chaos, struct machine *machine)
{
	machine->clock_error_s = (int64_t)chaos_below(chaos, 2000000) - 1000000;
}

/* The victim's */

static bool hit(struct chaos *chaos, const char *how)
{
	struct machine *victim = chaos->victim;
	if (!victim || !victim->listed)
		return false;
	chaos_tell(chaos, NULL, "*** %s %s", victim->name, how);
	chaos->victim_hit = true;
	return true;
}

static void rot(struct chaos *chaos, struct machine *machine UNUSED)
{
	if (hit(chaos, "has a bit flipped"))
		drive_rot(some_drive(chaos, chaos->victim));
}

static void fail_disk(struct chaos *chaos, struct machine *machine UNUSED)
{
	if (!hit(chaos, "has a disk fail"))
		return;
	struct drive *drive = some_drive(chaos, chaos->victim);
	*(chaos_below(chaos, 2) ? &drive->broken : &drive->fail_next_sync) = true;
}

static void replace_disk(struct chaos *chaos, struct machine *machine UNUSED)
{
	struct machine *victim = chaos->victim;
	if (!hit(chaos, "gets an empty disk"))
		return;
	crash(chaos, victim);
	disk_model_replace(&victim->disks, chaos_below(chaos, victim->disks.disks.count));
	machine_start(victim);
}

/* The admin's. A new list reaches the machines one at a time. */

static void list_changed(struct chaos *chaos)
{
	FOR_EACH_MACHINE (machine, chaos->fleet)
		chaos->reload_due[machine_index(machine)] = true;
}

void chaos_retire(struct chaos *chaos, struct machine *machine)
{
	crash(chaos, machine);
	machine->listed = false;
	list_changed(chaos);
}

static void remove_victim(struct chaos *chaos, struct machine *machine UNUSED)
{
	if (listed_count(chaos->fleet) > 3 && !chaos->draining && hit(chaos, "is removed"))
		chaos_retire(chaos, chaos->victim);
}

static void add_machine(struct chaos *chaos, struct machine *machine UNUSED)
{
	if (chaos->fleet->count == MACHINES_MAX)
		return;
	machine_start(fleet_add(chaos->fleet));
	list_changed(chaos);
}

static void drain(struct chaos *chaos, struct machine *machine)
{
	if (chaos->draining || listed_count(chaos->fleet) < 4)
		return;
	chaos_tell(chaos, NULL, "*** %s is drained", machine->name);
	chaos->draining = machine;
	roster_set_duty(machine_enter(machine)->cluster->self, DUTY_DRAINING, 0, NULL, NULL);
}

/* What a rebalance does, but with every holder at once, so that they get in each other's way. */
static void move_block(struct chaos *chaos, struct machine *target)
{
	if (!chaos->story_count)
		return;
	const struct story *story = &chaos->stories[chaos_below(chaos, chaos->story_count)];
	chaos_tell(chaos, story, "*** is to move to %s", target->name);
	FOR_EACH_MACHINE (machine, chaos->fleet)
		if (story->managed && !machine->paused &&
		    machine_lookup(machine, &story->key).state == COPY_SEALED)
			healer_add(
				machine_enter(machine),
				&(struct heal_request){.key = story->key,
						       .wishes = {{1, {machine->id}}, target->id}});
}

void chaos_fault(struct chaos *chaos)
{
	static void (*const faults[])(struct chaos *, struct machine *) = {
		crash,       crash,   cut_power,  cut_power,   restart,      freeze,
		isolate,     isolate, split,      cut_one_way, spoil_port,   slow_disk,
		jump_clock,  rot,     rot,        fail_disk,   replace_disk, remove_victim,
		add_machine, drain,   move_block, move_block,
	};
	struct machine *machine = chaos_running_machine(chaos);
	if (machine)
		faults[chaos_below(chaos, COUNT_OF(faults))](chaos, machine);
}

/* Recovery */

static void tend(struct chaos *chaos, struct machine *machine)
{
	bool *reload_due = &chaos->reload_due[machine_index(machine)];
	if (!machine->listed || machine->paused)
		return;
	if (!machine->core)
		machine_start(machine);
	else if (*reload_due)
		machine_reload(machine);
	*reload_due = false;
}

void chaos_recover(struct chaos *chaos)
{
	if (chaos_below(chaos, 3) == 0) {
		chaos_tell(chaos, NULL, "*** the network heals");
		network_heal(chaos->fleet->network);
	}
	FOR_EACH_MACHINE (machine, chaos->fleet)
		if (chaos_below(chaos, 2))
			tend(chaos, machine);
}

static void mend_victim(struct chaos *chaos, struct machine *victim)
{
	bool failed = victim->ready &&
		      store_load(victim->core->store).working_disks < victim->disks.disks.count;
	for (size_t i = 0; i < victim->disks.disks.count; i++) {
		victim->disks.drives[i]->fail_next_sync = false;
		if (!victim->disks.drives[i]->broken)
			continue;
		crash(chaos, victim);
		disk_model_replace(&victim->disks, i);
	}
	if (failed)
		cut_power(chaos, victim);
}

void chaos_end_faults(struct chaos *chaos)
{
	struct fleet *fleet = chaos->fleet;
	chaos_tell(chaos, NULL, "*** the faults end");
	network_heal(fleet->network);
	FOR_EACH_MACHINE (machine, fleet) {
		*port_shape(machine->port) = fleet->options.port;
		for (size_t i = 0; i < machine->disks.disks.count; i++)
			machine->disks.drives[i]->profile = fleet->options.drive;
		RUN_UNTIL(fleet, !machine->paused, 3 * SECOND);
	}
	if (chaos->victim)
		mend_victim(chaos, chaos->victim);
	FOR_EACH_MACHINE (machine, fleet)
		tend(chaos, machine);
}

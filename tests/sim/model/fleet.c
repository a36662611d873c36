#include "sim/model/fleet.h"

#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "cluster/cluster.h"
#include "cluster/members.h"
#include "sim/model/call.h"
#include "store/store.h"

#define WALL_START_S 1800000000

/* Settings */

static void settings_free(struct settings *settings)
{
	if (!settings)
		return;
	free(settings->peers);
	free(settings->disks);
	free(settings);
}

static struct endpoint endpoint_of(const struct machine *machine)
{
	return (struct endpoint){0x0a4d0001 + (uint32_t)(machine - machine->fleet->machines), 7400};
}

static void list_peers(struct settings *settings, const struct machine *self)
{
	struct fleet *fleet = self->fleet;
	settings->peers = must_alloc(FLEET_MAX * sizeof *settings->peers);
	FOR_EACH_MACHINE (machine, fleet) {
		if (!machine->listed && machine != self)
			continue;
		struct peer_settings *peer = &settings->peers[settings->peer_count++];
		peer->id = machine->id;
		peer->endpoint = endpoint_of(machine);
		memcpy(peer->name, machine->name, NAME_BYTES);
		if (fleet->options.racks)
			snprintf(peer->rack, NAME_BYTES, "r%zu",
				 (size_t)(machine - fleet->machines) % fleet->options.racks);
	}
}

static struct settings *settings_of(struct machine *machine)
{
	const struct fleet_options *options = &machine->fleet->options;
	struct settings *settings = NEW(struct settings);
	*settings = (struct settings){
		.cluster = "sim",
		.multicast_base = 0xefc00100,
		.multicast_count = 256,
		.multicast_port = 7401,
		.rebuild_after_ns = options->rebuild_after_ns ?: 600 * SECOND,
		.self = machine->id,
		.max_clients = 1024,
		.max_open_blocks = 4096,
		.buffer_bytes = options->buffer_bytes ?: 16 * MIB,
		.scrub_period_ns = 14 * (86400 * SECOND),
		.disks = must_alloc(DISKS_MAX * sizeof *settings->disks),
		.disk_count = machine->disks.disks.count,
		.pools = options->pools,
		.pool_count = options->pool_count,
	};
	memcpy(settings->name, machine->name, NAME_BYTES);
	list_peers(settings, machine);
	settings->replicas = options->replicas ?: MIN(3, settings->peer_count);
	settings->min_replicas = options->min_replicas ?: MIN(2, settings->replicas);
	struct disks *disks = &machine->disks.disks;
	for (size_t i = 0; i < disks->count; i++)
		settings->disks[i].path = (char *)disks->facts(disks, i).path;
	return settings;
}

/* The host's side of a node */

static uint64_t wall_s(const struct machine *machine)
{
	return WALL_START_S + machine->fleet->world.now_ns / SECOND + machine->clock_error_s;
}

static void set_clock(void *context)
{
	struct machine *machine = context;
	node_set_time(machine->core, machine->fleet->world.now_ns, wall_s(machine));
}

static void poll_node(struct happening *happening)
{
	struct machine *machine = CONTAINER_OF(happening, struct machine, wake);
	if (machine->paused)
		return;
	port_collect(machine->port);
	set_clock(machine);
	uint64_t wake_ns = node_poll(machine->core);
	uint64_t doze_end_ns = port_doze(machine->port, node_doze_ns(machine->core));
	wake_ns = MIN(wake_ns, doze_end_ns);
	if (machine->start_error.code)
		machine_kill(machine);
	else if (wake_ns != NEVER && !happening->happen)
		world_schedule(&machine->fleet->world, happening, wake_ns, poll_node);
}

static void poll_soon(void *context)
{
	struct machine *machine = context;
	struct world *world = &machine->fleet->world;
	if (!machine->wake.happen || machine->wake.at_ns > world->now_ns)
		world_schedule(world, &machine->wake, world->now_ns, poll_node);
}

struct core *machine_enter(struct machine *machine)
{
	set_clock(machine);
	poll_soon(machine);
	return machine->core;
}

static struct rmp *network_wakes(struct network_host *host)
{
	struct machine *machine = CONTAINER_OF(host, struct machine, network_host);
	set_clock(machine);
	return machine->core->rmp;
}

static void network_polls(struct network_host *host)
{
	poll_soon(CONTAINER_OF(host, struct machine, network_host));
}

static void node_ready(struct node_host *host, const struct error *error)
{
	struct machine *machine = CONTAINER_OF(host, struct machine, node_host);
	machine->ready = !error;
	if (error)
		machine->start_error = *error;
	else
		port_start(machine->port, machine->settings, &machine->network_host);
}

PRINTF_LIKE(4)
static void tell_world(struct world *world, enum log_level level, struct log_fields fields,
		       const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	world->log.write(&world->log, level, fields, format, arguments);
	va_end(arguments);
}

__attribute__((format(printf, 4, 0))) static void write_log(struct log *log, enum log_level level,
							    struct log_fields fields,
							    const char *format, va_list arguments)
{
	struct machine *machine = CONTAINER_OF(log, struct machine, log);
	char line[1024];
	vsnprintf(line, sizeof line, format, arguments);
	tell_world(&machine->fleet->world, level, fields, "[%s] %s", machine->name, line);
}

static void narrate(struct machine *machine, const char *what)
{
	log_line(&machine->log, LOG_LEVEL_INFO, (struct log_fields){0}, "*** %s", what);
}

/* Machines */

void machine_start(struct machine *machine)
{
	narrate(machine, "starts");
	settings_free(machine->settings);
	machine->settings = settings_of(machine);
	machine->start_error.code = REPLICA_OK;
	machine->core = node_new(machine->settings, &machine->node_host,
				 machine->fleet->world.now_ns, wall_s(machine));
	poll_soon(machine);
}

void machine_start_blank(struct machine *machine)
{
	machine_kill(machine);
	disk_model_replace(&machine->disks, 0);
	machine_start(machine);
}

void machine_reload(struct machine *machine)
{
	narrate(machine, "reloads");
	struct settings *former = machine->settings;
	machine->settings = settings_of(machine);
	node_reconfigure(machine_enter(machine), machine->settings);
	if (machine->ready)
		port_start(machine->port, machine->settings, &machine->network_host);
	settings_free(former);
}

static void resume(struct happening *happening)
{
	struct machine *machine = CONTAINER_OF(happening, struct machine, resume);
	machine->paused = false;
	poll_soon(machine);
	port_pause(machine->port, false);
}

static void stop(struct machine *machine, bool silently)
{
	struct world *world = &machine->fleet->world;
	if (!machine->core)
		return;
	bool was_ready = machine->ready;
	machine->ready = false;
	calls_abandon(machine);
	if (was_ready)
		port_stop(machine->port, silently);
	node_free(machine->core);
	machine->core = NULL;
	if (machine->paused)
		port_pause(machine->port, false);
	machine->paused = false;
	world_cancel(world, &machine->wake);
	world_cancel(world, &machine->resume);
}

void machine_kill(struct machine *machine)
{
	narrate(machine, "is killed");
	stop(machine, false);
}

void machine_cut_power(struct machine *machine)
{
	narrate(machine, "loses power");
	stop(machine, true);
	disk_model_cut_power(&machine->disks);
}

void machine_pause(struct machine *machine, uint64_t duration_ns)
{
	struct world *world = &machine->fleet->world;
	narrate(machine, "is paused");
	machine->paused = true;
	port_pause(machine->port, true);
	world_schedule(world, &machine->resume, world->now_ns + duration_ns, resume);
}

bool machine_sees_all(const struct machine *machine)
{
	for (size_t i = 0; machine->ready && i < members_count(machine->core->members); i++)
		if (!members_at(machine->core->members, i)->alive)
			return false;
	return machine->ready;
}

struct block_info machine_lookup(const struct machine *machine, const struct block_key *key)
{
	return machine->ready ? store_lookup(machine->core->store, key) : (struct block_info){0};
}

struct counter_search {
	const char *module;
	struct counter_list found;
};

static void find_module(void *context, const char *module, struct counter_list list)
{
	struct counter_search *search = context;
	if (strcmp(module, search->module) == 0)
		search->found = list;
}

uint64_t machine_counter(const struct machine *machine, const char *module, const char *name)
{
	struct counter_search search = {.module = module};
	node_visit_counters(machine->core, find_module, &search);
	return counter_value(search.found, name);
}

/* The fleet */

struct machine *fleet_add(struct fleet *fleet)
{
	const struct fleet_options *options = &fleet->options;
	EXPECT(&fleet->world, fleet->count < FLEET_MAX, "too many machines");
	struct machine *machine = &fleet->machines[fleet->count++];
	machine->fleet = fleet;
	snprintf(machine->name, sizeof machine->name, "n%zu", fleet->count);
	machine->id = node_id_of(machine->name);
	machine->listed = true;
	machine->port = network_add_port(fleet->network, endpoint_of(machine), options->port);
	disk_model_init(&machine->disks, &fleet->world);
	machine->disks.before = set_clock;
	machine->disks.after = poll_soon;
	machine->disks.context = machine;
	for (size_t i = 0; i < options->disks; i++)
		disk_model_add(&machine->disks, options->drive);
	machine->log.write = write_log;
	machine->network_host = (struct network_host){network_wakes, network_polls};
	machine->node_host = (struct node_host){port_net(machine->port), &machine->disks.disks,
						&machine->log, node_ready};
	return machine;
}

struct fleet *fleet_new(uint64_t seed, struct fleet_options options)
{
	struct fleet *fleet = NEW(struct fleet);
	world_init(&fleet->world, seed);
	fleet->network = network_new(&fleet->world, 0);
	options.disks = options.disks ?: 1;
	if (!options.drive.size_bytes)
		options.drive = DRIVE_SSD(GIB);
	options.port.bits_per_s = options.port.bits_per_s ?: 1000000000;
	options.port.buffer_bytes = options.port.buffer_bytes ?: 512 * KIB;
	fleet->options = options;
	while (fleet->count < (options.machines ?: 3))
		fleet_add(fleet);
	FOR_EACH_MACHINE (machine, fleet)
		machine_start(machine);
	fleet_settle(fleet, 30 * SECOND);
	return fleet;
}

void fleet_free(struct fleet *fleet)
{
	FOR_EACH_MACHINE (machine, fleet)
		stop(machine, true);
	network_free(fleet->network);
	FOR_EACH_MACHINE (machine, fleet) {
		disk_model_free(&machine->disks);
		settings_free(machine->settings);
	}
	free(fleet);
}

struct machine *fleet_find(struct fleet *fleet, node_id id)
{
	FOR_EACH_MACHINE (machine, fleet)
		if (machine->id == id)
			return machine;
	return NULL;
}

void fleet_reload(struct fleet *fleet)
{
	FOR_EACH_MACHINE (machine, fleet)
		if (machine->core && machine->listed)
			machine_reload(machine);
}

void fleet_isolate(struct machine *machine)
{
	narrate(machine, "is cut off");
	FOR_EACH_MACHINE (other, machine->fleet) {
		if (other == machine)
			continue;
		network_block(machine->port, other->port, true);
		network_block(other->port, machine->port, true);
	}
}

/* `why` gets the first warning. */
static bool check_health(struct fleet *fleet, struct error *why)
{
	FOR_EACH_MACHINE (machine, fleet) {
		if (!machine->listed)
			continue;
		if (!machine->ready)
			return fail(why, REPLICA_NO_DAEMON, "%s is not ready: %s", machine->name,
				    machine->start_error.code ? machine->start_error.text : "-");
		set_clock(machine);
		if (cluster_is_healthy(machine->core))
			continue;
		json_t *status = cluster_describe(machine->core);
		char *warnings = json_dumps(json_object_get(status, "warnings"), JSON_COMPACT);
		fail(why, REPLICA_UNREACHABLE, "%s: %s", machine->name, warnings);
		free(warnings);
		json_decref(status);
		return false;
	}
	return true;
}

bool fleet_is_healthy(struct fleet *fleet)
{
	struct error why;
	return check_health(fleet, &why);
}

void fleet_settle(struct fleet *fleet, uint64_t limit_ns)
{
	struct world *world = &fleet->world;
	uint64_t until_ns = world->now_ns + limit_ns;
	for (unsigned healthy_checks = 0; healthy_checks < 2;) {
		struct error why;
		world_run(world, 250 * MILLISECOND);
		healthy_checks = check_health(fleet, &why) ? healthy_checks + 1 : 0;
		EXPECT(world, healthy_checks || world->now_ns < until_ns, "never healthy: %s",
		       why.text);
	}
}

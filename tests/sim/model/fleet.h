/* Whole nodes: the core that ships, on the simulated network and disks. */
#pragma once

#include <bsd/sys/queue.h>

#include "node.h"
#include "sim/model/disk.h"
#include "sim/model/network.h"

enum { FLEET_MAX = 16 };

/* What is left zero takes the daemon's default, or the value named here. */
struct fleet_options {
	size_t machines;            /* 3 */
	size_t disks;               /* 1 in each */
	struct drive_profile drive; /* an SSD of 1 GiB */
	struct port_shape port;     /* 1 Gbit/s, with a queue of 512 KiB */
	size_t racks;               /* machines are dealt out to them in turn */
	unsigned replicas, min_replicas;
	uint64_t rebuild_after_ns, buffer_bytes;
	struct pool_settings *pools; /* borrowed */
	size_t pool_count;
};

struct machine {
	struct fleet *fleet;
	char name[NAME_BYTES]; /* n1, n2, ... */
	node_id id;
	struct port *port;
	struct disk_model disks;
	int64_t clock_error_s; /* of the wall clock; may be changed at any time */
	bool listed;           /* in the [peers] that is read at a start or a reload */

	struct core *core; /* NULL while it is down */
	bool ready;        /* its store has recovered */
	bool paused;
	struct error start_error;

	struct settings *settings;
	struct node_host node_host;
	struct network_host network_host;
	struct log log;
	struct happening wake, resume;
	LIST_HEAD(, call) calls;
};

struct fleet {
	struct world world;
	struct network *network;
	struct fleet_options options; /* read at each start and reload */
	struct machine machines[FLEET_MAX];
	size_t count;
};

#define FOR_EACH_MACHINE(each, of) \
	for (struct machine * (each) = (of)->machines; (each) < (of)->machines + (of)->count; \
	     (each)++)

/* Starts the machines, and runs until they are healthy. */
struct fleet *fleet_new(uint64_t seed, struct fleet_options options);
void fleet_free(struct fleet *fleet);
/* A machine that is listed and down. The others learn of it when they reload or restart. */
struct machine *fleet_add(struct fleet *fleet);
struct machine *fleet_find(struct fleet *fleet, node_id id);
void fleet_reload(struct fleet *fleet); /* every running machine that is listed */

/* Cuts `machine` off from all others, both ways. network_heal() ends it. */
void fleet_isolate(struct machine *machine);

/* Whether each listed machine runs, sees all the others, and knows of no block to heal. */
bool fleet_is_healthy(struct fleet *fleet);
/* Runs until that has held for longer than news takes to spread; fails the test past the limit. */
void fleet_settle(struct fleet *fleet, uint64_t limit_ns);

/* Runs the world until `condition` holds; fails the test if that takes longer than the limit. */
#define RUN_UNTIL(fleet, condition, limit_ns) \
	for (uint64_t until_ns_ = (fleet)->world.now_ns + (limit_ns); !(condition);) \
	EXPECT(&(fleet)->world, world_step(&(fleet)->world, until_ns_), "timed out: %s", #condition)

void machine_start(struct machine *machine);       /* it is ready some time later */
void machine_start_blank(struct machine *machine); /* anew, on an empty first disk */
void machine_reload(struct machine *machine);
void machine_kill(struct machine *machine);
void machine_cut_power(struct machine *machine);
void machine_pause(struct machine *machine, uint64_t duration_ns);

/* For a test that calls into the core: sets its clock, and has it polled afterwards. */
struct core *machine_enter(struct machine *machine);
bool machine_sees_all(const struct machine *machine); /* every member is alive to it */
struct block_info machine_lookup(const struct machine *machine, const struct block_key *key);
uint64_t machine_counter(const struct machine *machine, const char *module, const char *name);

/*
 * Random clients and random faults on a whole cluster, judged against a record of what the
 * clients were told.
 *
 * A run is a few rounds. In each, any machine may crash, lose power, pause or be cut off, but only
 * one, the victim, may lose what it has synced: two copies promise no more than that. Then the
 * faults stop, and everything must heal.
 */
#pragma once

#include "sim/model/call.h"

enum { CHAOS_BLOCKS = 96, CHAOS_GENERATIONS = 16, CHAOS_ROUNDS = 2, CHAOS_CLIENTS = 8 };

/* What a writer sent under one generation. */
struct edition {
	uint64_t pattern;
	uint64_t kept;       /* the bytes before this came from an earlier generation, */
	uint64_t least_base; /* of at least this number */
	uint64_t added;      /* how many bytes the writer means to append */
	bool reopen, at_end;
	bool commit_sent;
};

struct promise {
	uint64_t generation, length;
	bool sealed;
};

/* What the clients did to one block, and were told. */
struct story {
	struct block_key key;
	bool managed;
	struct node_set nodes; /* as its owner knows them; of a managed block, as it was opened */
	unsigned moves;
	uint64_t generation; /* the latest that was tried */
	struct edition editions[CHAOS_GENERATIONS + 1];
	struct promise durable;       /* the most that a client was told */
	struct promise on[FLEET_MAX]; /* and on which machines */
	uint64_t fenced_below;        /* writers of these generations must fail from now on */
	bool flushed;                 /* a flush or a sync was sent */
	bool removal_sent, removed;   /* by a delete or an abort */
	bool buried_on[FLEET_MAX], dropped_on[FLEET_MAX];
	unsigned writers;
	bool being_moved;
};

enum client_task { TASK_WRITE, TASK_READ, TASK_DELETE, TASK_COPY, TASK_DROP };

struct chaos_client {
	struct call call;
	struct chaos *chaos;
	struct story *story; /* NULL while idle */
	enum client_task task;
	uint64_t generation;
	unsigned moves;
	bool ending;
	bool must_fail;
	uint64_t read_length;
	node_id from, to;
};

struct chaos {
	struct fleet *fleet;
	struct world *world;
	struct story stories[CHAOS_BLOCKS];
	size_t story_count;
	struct chaos_client clients[CHAOS_CLIENTS];

	struct machine *victim;
	bool victim_hit; /* in this round, so quorums may no longer overlap */
	struct machine *draining;
	bool reload_due[FLEET_MAX];
	bool just_acknowledged;
	uint64_t acknowledgements, reads;
};

/* Returns how many durable acknowledgements and good reads there were. */
uint64_t chaos_run(uint64_t seed);

static inline uint64_t chaos_below(struct chaos *chaos, uint64_t bound)
{
	return random_below(&chaos->world->random, bound);
}

static inline size_t machine_index(const struct machine *machine)
{
	return (size_t)(machine - machine->fleet->machines);
}

/* Below 2^bits, with each order of magnitude as likely as the next. */
uint64_t chaos_magnitude(struct chaos *chaos, unsigned bits);
struct machine *chaos_running_machine(struct chaos *chaos); /* listed and ready; or NULL */
void chaos_tell(struct chaos *chaos, const struct story *story, const char *format, ...)
	PRINTF_LIKE(3);

/* chaos_clients.c */
void chaos_client_step(struct chaos *chaos);
void chaos_clients_leave(struct chaos *chaos);

/* chaos_faults.c */
void chaos_fault(struct chaos *chaos);
void chaos_recover(struct chaos *chaos);
void chaos_blackout(struct chaos *chaos);
void chaos_end_faults(struct chaos *chaos);
void chaos_retire(struct chaos *chaos, struct machine *machine);

/* chaos_checks.c */
void chaos_note_drops(struct chaos *chaos, struct machine *machine);
void chaos_check_promises(struct chaos *chaos);
void chaos_check_bytes(struct chaos *chaos, const struct story *story, const struct call *read);
void chaos_check_healed(struct chaos *chaos);

#define CONTRACT(chaos, number, story, condition, format, ...) \
	EXPECT((chaos)->world, condition, "contract %d, block %s: " format, number, \
	       block_id_text((story)->key.id).text, ##__VA_ARGS__)

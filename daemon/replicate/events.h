/* What happened on this node lately, numbered so that a reader can tell when it missed some. */
#pragma once

#include "core.h"

enum event_kind {
	EVENT_STORED, /* a copy is sealed and synced here, or was left unsealed */
	EVENT_DELETED,
	EVENT_DROPPED,
	EVENT_DAMAGED,
	EVENT_DISK_FAILED,
	EVENT_NODE_DOWN,
	EVENT_NODE_UP,
	EVENT_OPENED, /* a caller-owned block is being written here */
	EVENT_RESERVATION_LOST,
};

struct event {
	uint64_t number; /* consecutive, from a random start in each incarnation */
	uint64_t wall_s;
	enum event_kind kind;
	struct block_key key; /* all zero if it is not about a block */
	uint64_t generation, length;
	enum copy_state state;
	char subject[128]; /* the disk or the node */
};

void events_post(struct core *core, const struct event *event); /* sets the number and the time */
void events_post_copy(struct core *core, enum event_kind kind, const struct block_key *key,
		      const struct block_info *copy);
uint64_t events_oldest(const struct events *events);
uint64_t events_next(const struct events *events);
const struct event *events_at(const struct events *events, uint64_t number); /* NULL if not kept */

struct events *events_new(struct random *random);
void events_free(struct events *events);

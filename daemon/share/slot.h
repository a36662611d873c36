/* Finds the earliest time at which a replica set and the writer's link all have room. */
#pragma once

#include "share/placement.h"

struct slot_search {
	uint64_t earliest_s, latest_s, duration_s; /* the first two bound the start */
	struct node_set present_nodes;             /* kept where they can be */
	bool saw_holds; /* a rival was booking too, and what it held may come free */

	enum measuring measuring; /* the most that any node is */

	struct core *core;
	struct node_set asked;
	struct calendar *calendars[REPLICA_NODES_MAX]; /* of those asked; NULL without an answer */
};

/* Says whose calendars are needed. */
bool slot_search_begin(struct core *core, struct slot_search *search, struct node_set *candidates,
		       struct error *error);
void slot_search_note(struct slot_search *search, node_id node, struct message body);
/* Sets the booking's times and nodes. */
bool slot_search_run(struct slot_search *search, struct booking *booking, struct error *error);
void slot_search_clear(struct slot_search *search);

/* The members in a daemon's status, and the census of their blocks. */
#pragma once

#include <jansson.h>

#include "ctl/command.h"

/* How often a command that waits for the cluster looks again, and so how soon it can know. */
#define CLUSTER_POLL_NS (250 * MILLISECOND)

/* The status, with `members` in order of name, each with what the cluster section adds. */
json_t *ask_members(const struct call *call);
json_t *members_of(const json_t *status);
/* Ends the program with a usage error if there is none. */
json_t *member_named(const json_t *status, const char *name);
json_t *sorted_by_name(const json_t *nodes); /* a new array */

struct census {
	json_t *stopping; /* an array of names, or NULL */
	/* May be NULL. It sees each copy of a block that is not whole, or that a stop would risk.
	 */
	void (*visit)(void *context, const json_t *block);
	void *context;
	uint64_t expected_copies; /* for the progress bar */

	uint64_t managed, caller_owned; /* all the copies seen */
	uint64_t whole, whole_bytes;    /* the blocks that were not visited, each counted once */
};

/* Adds what `member` holds. */
void take_census(const struct call *call, const json_t *member, struct census *census);
/* Of every live member. */
void take_full_census(const struct call *call, const json_t *status, struct census *census);

/* Why the nodes may not stop now, as an array of sentences; empty if they may. */
json_t *reasons_not_to_stop(const struct call *call, const json_t *status, json_t *names);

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

typedef void census_visitor(void *context, const json_t *block);

/* Shows each block that `member` holds. `stopping` is an array of names, or NULL. */
void take_census(const struct call *call, const json_t *member, json_t *stopping,
		 census_visitor *visit, void *context);

/* Why the nodes may not stop now, as an array of sentences; empty if they may. */
json_t *reasons_not_to_stop(const struct call *call, const json_t *status, json_t *names);

/* replicactl locate --explain: where the next write would go, and why. */
#pragma once

#include <jansson.h>

#include "ctl/command.h"

#define EXPLAIN_FLAGS \
	{"explain", NULL, "instead, show where the next write would go, and why"}, \
		{"size", "SIZE", "with --explain: the size of that write"}, \
	{ \
		"deadline", "DURATION", "with --explain: its deadline" \
	}

/* For a command with POOL_FLAG and EXPLAIN_FLAGS. */
enum exit_code explain_placement(struct call *call);
/* Where a write of that size would go, under --pool and --deadline: a new reference. */
json_t *ask_placement(const struct call *call, uint64_t bytes);

/*
 * Named counters. A module lists them once, as X(name, "what it counts"), and expands the list
 * with COUNTER_FIELD for a struct and COUNTER_VALUE for its initialiser.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct counter {
	const char *name, *help;
	uint64_t value;
};

struct counter_list {
	const struct counter *counters;
	size_t count;
};

uint64_t counter_value(struct counter_list list, const char *name); /* which must be in it */

#define COUNTER_FIELD(name, help) struct counter name;
#define COUNTER_VALUE(name, help) .name = {#name, help, 0},
#define COUNTER_LIST(all) \
	((struct counter_list){(const struct counter *)&(all), \
			       sizeof(all) / sizeof(struct counter)})

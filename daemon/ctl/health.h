/* What is wrong, read from the daemon's answer to "status". */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/units.h"

/* Every node is up, and no block lacks a replica. */
bool is_healthy(const json_t *status);
/* A new array of {kind, summary, cause, next_step}, with the cluster's own warnings first. */
json_t *warnings_of(const json_t *status);
/* Those about this node's disks, sockets and configuration. */
void add_node_warnings(json_t *warnings, const json_t *status);
void print_warning(const json_t *warning);
void print_headline(const json_t *status, const json_t *warnings);

/* status[section][key]; borrowed, or NULL. */
json_t *status_part(const json_t *status, const char *section, const char *key);
/* The array's element whose `key` is `name`; borrowed, or NULL. */
json_t *element_named(const json_t *array, const char *key, const char *name);

#define MULTICAST_ADVICE \
	"check that the switch has an IGMP querier, that the firewalls pass IGMP and UDP, " \
	"and that the MTUs agree"

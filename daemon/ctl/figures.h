/* The tables that stats and top share, from the daemon's answer to "status". */
#pragma once

#include <jansson.h>

/*
 * What happened between two answers that are `seconds` apart, or since the daemon started if
 * `before` is NULL: a new object of {seconds, peers, disks, operations}.
 */
json_t *figures_of(const json_t *status, const json_t *before, double seconds);
void print_figures(const json_t *figures);

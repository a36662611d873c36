/* Serves the metrics page to Prometheus. */
#pragma once

#include "io/host.h"

enum { METRICS_CONNECTIONS_MAX = 16 }; /* one more closes the oldest */

struct metrics;

struct metrics *metrics_new(struct host *host);
/* Moves to that address; port 0 turns it off. On failure it stays where it was. */
bool metrics_listen(struct metrics *metrics, struct endpoint endpoint, struct error *error);
void metrics_free(struct metrics *metrics);

/* What only the host knows, for the "host" section of the status. */
#pragma once

#include <jansson.h>

#include "base/counter.h"
#include "io/host.h"

enum { HOST_COUNTER_LISTS = 3 };

/* A status_section, whose context is a host that serves. */
json_t *host_describe(const struct core *core, void *context);
void host_counters(const struct host *host, struct counter_list lists[HOST_COUNTER_LISTS]);

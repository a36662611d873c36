/* Tells systemd how a serving node is doing: the status line and the watchdog. */
#pragma once

#include "io/host.h"

struct supervisor;

/* Announces readiness. Without systemd it does nothing, and costs nothing. */
struct supervisor *supervisor_start(const struct host *host);
void supervisor_reloading(struct supervisor *supervisor);
void supervisor_ready(struct supervisor *supervisor);
void supervisor_stopping(struct supervisor *supervisor);
void supervisor_free(struct supervisor *supervisor);

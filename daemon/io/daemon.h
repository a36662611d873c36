/* The daemon's life: recovery, service, reloads and the stop. */
#pragma once

#include "host/log.h"
#include "io/config.h"

#define STOP_TIMEOUT_NS (20 * SECOND) /* for the writes in flight */

/* Takes over `config`, which was read from `path`. False, with the cause logged, if it fails. */
bool daemon_run(const char *path, struct config *config, struct log *log);

/* Asking the daemon, waiting, and being interrupted. */
#pragma once

#include <jansson.h>

#include "ctl/command.h"

/* Takes `arguments`, which may be NULL, and returns a new reference. A failure ends the program. */
json_t *ask(const struct call *call, const char *command, json_t *arguments);
/* NULL, with the cause in `result`, if it fails. */
json_t *try_to_ask(const struct call *call, const char *command, json_t *arguments,
		   struct replica_result *result);

uint64_t clock_ns(void);
/* False if interrupted. */
bool sleep_ns(uint64_t duration_ns);

/*
 * For a command that has something to undo. The first SIGINT, SIGTERM or SIGHUP from now on only
 * sets interrupted(), and cancels the blocking call of `replica` unless that is NULL.
 */
void catch_interrupts(struct replica *replica);
bool interrupted(void);

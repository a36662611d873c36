/* Reads the configuration in a thread, since a slow name server must not stall the writes. */
#pragma once

#include "io/config.h"
#include "io/loop.h"

struct reloader;

/* From the event loop. `config` is the callee's; NULL on failure. */
typedef void reloader_done(void *context, struct config *config, const struct error *error);

struct reloader *reloader_new(struct event_base *base, const char *path, reloader_done *done,
			      void *context, struct error *error); /* NULL on failure */
/* If a reading is under way, it is thrown away for a fresh one. */
void reloader_start(struct reloader *reloader);
void reloader_free(struct reloader *reloader);

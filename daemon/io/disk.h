/* The real disks: data directories, driven through io_uring. */
#pragma once

#include <event2/event.h>

#include "base/error.h"
#include "host/disk.h"
#include "settings.h"

/* Stamps one empty data directory, making it if need be. One stamped for this node is skipped. */
bool disk_format(const struct settings *settings, const struct disk_settings *disk, bool *stamped,
		 struct error *error);

/*
 * Opens and locks every configured disk, or none. `wake` is called from the event loop before each
 * round of completions: the host sets the core's time there, and polls it before sleeping.
 */
struct disks *disks_open(struct event_base *base, const struct settings *settings,
			 void (*wake)(void *context), void *context, struct error *error);
/*
 * Opens the disks that are new, or that replace failed ones, and applies changed sizes.
 * Changes nothing on failure, as when a working disk is no longer listed. Call it before
 * node_reconfigure().
 */
bool disks_reload(struct disks *disks, const struct settings *settings, struct error *error);
void disks_close(struct disks *disks); /* after node_free() */

/* A progress bar on standard error, if that is a terminal and the job is long enough to need one.
 */
#pragma once

#include <stdint.h>

/* `unit` is a plural such as "blocks", or NULL for bytes. */
void progress_begin(const char *label, const char *unit);
/* Cheap enough to call often. A total of 0 is unknown. */
void progress_update(uint64_t done, uint64_t total);
/* Wipes the bar until the next update. Whatever prints a line does this by itself. */
void progress_clear(void);

/* What the main() of each daemon needs. */
#pragma once

#include "base/error.h"

/* Sets signals, limits and the allocator up for serving. */
void process_prepare(void);
/*
 * Asks for them on what the heap has gained since the last call. A disk takes a buffer on huge
 * pages in one piece instead of hundreds.
 */
void process_use_huge_pages(void);

/* These print to standard error, and return the exit status. `cause` may be NULL. */
int process_complain(const struct error *error);
int process_misuse(const char *cause);

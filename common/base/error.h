/* A failure: a code for programs and a sentence for people. */
#pragma once

#include <stdbool.h>

#include "base/units.h"
#include "libreplica/replica.h"

enum { ERROR_TEXT_BYTES = 512 };

struct error {
	enum replica_code code; /* REPLICA_OK: nothing failed */
	char text[ERROR_TEXT_BYTES];
};

/* Returns false, for `return fail(...)`. The arguments may include the error's own text. */
bool fail(struct error *error, enum replica_code code, const char *format, ...) PRINTF_LIKE(3);

/* The core's log. The host rate-limits it by `format`, so the core logs whenever it has cause. */
#pragma once

#include <stdarg.h>

#include "base/block.h"
#include "base/units.h"

enum log_level { LOG_LEVEL_ERROR = 3, LOG_LEVEL_WARNING = 4, LOG_LEVEL_INFO = 6 };

/* What a line is about; any may be NULL. */
struct log_fields {
	const char *peer, *disk;
	const struct block_key *block;
};

struct log {
	void (*write)(struct log *log, enum log_level level, struct log_fields fields,
		      const char *format, va_list arguments);
};

void log_line(struct log *log, enum log_level level, struct log_fields fields, const char *format,
	      ...) PRINTF_LIKE(4);

/* INI files as people save them, read through inih. */
#pragma once

#include "base/error.h"

enum { INI_LINE_BYTES = 8192 };

/* Each call returns false, with the cause in `error`, to refuse the line. */
struct ini_visitor {
	/* For `[kind]` or `[kind name]`. `kind` is in lower case; `name` may be empty. */
	bool (*section)(void *context, const char *kind, const char *name, unsigned line,
			struct error *error);
	/* `key` is in lower case. `value` may be changed. */
	bool (*entry)(void *context, const char *key, char *value, unsigned line,
		      struct error *error);
};

/* Stops at the first fault, and names it as PATH:LINE. */
bool ini_file_read(const char *path, const struct ini_visitor *visitor, void *context,
		   struct error *error);
/* Puts PATH:LINE, or only PATH if `line` is 0, in front of the error. Returns false. */
bool ini_blame(struct error *error, const char *path, unsigned line);

/* These change `text` and return a part of it. */
char *ini_trim(char *text);
char *ini_unquote(char *text);
char *ini_lower(char *text);

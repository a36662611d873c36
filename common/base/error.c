#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

bool fail(struct error *error, enum replica_code code, const char *format, ...)
{
	struct error made = {.code = code};
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(made.text, sizeof made.text, format, arguments);
	va_end(arguments);
	*error = made;
	return false;
}

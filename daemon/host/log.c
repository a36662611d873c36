#include "host/log.h"

void log_line(struct log *log, enum log_level level, struct log_fields fields, const char *format,
	      ...)
{
	va_list arguments;
	va_start(arguments, format);
	log->write(log, level, fields, format, arguments);
	va_end(arguments);
}

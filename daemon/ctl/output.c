#include "ctl/output.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "ctl/progress.h"

static bool json_complaints;

char *format_safely(char line[LINE_BYTES], const char *format, va_list arguments)
{
	char raw[LINE_BYTES];
	(void)vsnprintf(raw, sizeof(raw), format, arguments);
	return text_make_safe(line, LINE_BYTES, raw, strlen(raw));
}

void say(const char *format, ...)
{
	char line[LINE_BYTES];
	va_list arguments;
	va_start(arguments, format);
	progress_clear();
	puts(format_safely(line, format, arguments));
	va_end(arguments);
}

__attribute__((format(printf, 2, 0))) static void to_errors(const char *label, const char *format,
							    va_list arguments)
{
	char line[LINE_BYTES];
	progress_clear();
	(void)fprintf(stderr, "replicactl: %s%s\n", label, format_safely(line, format, arguments));
}

void warn(const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	to_errors("warning: ", format, arguments);
	va_end(arguments);
}

void remark(const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	to_errors("", format, arguments);
	va_end(arguments);
}

void print_json_to(FILE *file, json_t *value)
{
	progress_clear();
	json_dumpf(value, file, JSON_ENSURE_ASCII | JSON_ENCODE_ANY | JSON_REAL_PRECISION(10));
	(void)fputc('\n', file);
	json_decref(value);
}

void print_json(json_t *value)
{
	print_json_to(stdout, value);
}

static enum exit_code exit_code_of(enum replica_code code)
{
	switch (code) {
	case REPLICA_INVALID:
		return EXIT_USAGE;
	case REPLICA_NO_DAEMON:
		return EXIT_NO_DAEMON;
	case REPLICA_NOT_FOUND:
	case REPLICA_DELETED:
		return EXIT_NO_BLOCK;
	case REPLICA_DENIED:
		return EXIT_DENIED;
	case REPLICA_NO_SPACE:
	case REPLICA_QUOTA:
	case REPLICA_LIMIT:
		return EXIT_NO_ROOM;
	case REPLICA_UNREACHABLE:
	case REPLICA_TIMEOUT:
	case REPLICA_DEADLINE:
		return EXIT_UNAVAILABLE;
	case REPLICA_DAMAGED:
	case REPLICA_DISK_FAILED:
		return EXIT_DAMAGED;
	case REPLICA_CANCELLED:
		return EXIT_INTERRUPTED;
	default:
		return EXIT_FAILED;
	}
}

void complain_in_json(bool json)
{
	json_complaints = json;
}

static enum exit_code report(enum replica_code code, const char *message)
{
	progress_clear();
	(void)fflush(stdout);
	if (json_complaints)
		print_json_to(stderr, json_pack("{ss ss}", "error", replica_code_name(code),
						"message", message));
	else
		(void)fprintf(stderr, "replicactl: %s\n", message);
	return exit_code_of(code);
}

enum exit_code complain(enum replica_code code, const char *format, ...)
{
	char line[LINE_BYTES];
	va_list arguments;
	va_start(arguments, format);
	format_safely(line, format, arguments);
	va_end(arguments);
	return report(code, line);
}

void die(enum replica_code code, const char *format, ...)
{
	char line[LINE_BYTES];
	va_list arguments;
	va_start(arguments, format);
	format_safely(line, format, arguments);
	va_end(arguments);
	_exit(report(code, line));
}

void die_if_failed(const struct replica_result *result)
{
	if (result->code)
		die(result->code, "%s", result->message);
}

void flush_output(void)
{
	if (fflush(stdout) || ferror(stdout))
		die(REPLICA_SYSTEM, "cannot write to standard output: %s", strerror(errno));
}

const char *plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}

const char *text_at(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));
	return text ? text : "";
}

uint64_t number_at(const json_t *object, const char *key)
{
	const json_t *value = json_object_get(object, key);
	return json_is_real(value) ? (uint64_t)json_real_value(value)
				   : (uint64_t)json_integer_value(value);
}

double real_at(const json_t *object, const char *key)
{
	return json_number_value(json_object_get(object, key));
}

bool is_true_at(const json_t *object, const char *key)
{
	const json_t *value = json_object_get(object, key);
	return json_is_true(value);
}

json_t *id_json(const struct replica_id *id)
{
	char text[REPLICA_ID_TEXT_BYTES];
	return json_string(replica_id_format(id, text));
}

json_t *unsigned_json(uint64_t number)
{
	return number > INT64_MAX ? json_sprintf("%" PRIu64, number)
				  : json_integer((json_int_t)number);
}

json_t *text_json(const void *text, size_t length)
{
	char safe[LINE_BYTES];
	json_t *exact = json_stringn(text, length);
	return exact ? exact : json_string(text_make_safe(safe, sizeof(safe), text, length));
}

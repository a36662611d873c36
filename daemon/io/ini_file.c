#include "io/ini_file.h"

#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <stdio.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"

struct reading {
	FILE *file;
	const struct ini_visitor *visitor;
	void *context;
	unsigned line;
	struct error *error;
};

char *ini_trim(char *text)
{
	text += strspn(text, " \t");
	for (size_t length = strlen(text); length && isblank((unsigned char)text[length - 1]);)
		text[--length] = '\0';
	return text;
}

char *ini_unquote(char *text)
{
	size_t length = strlen(text);
	if (length < 2 || !strchr("\"'", text[0]) || strchr(text + 1, text[0]) != text + length - 1)
		return text;
	text[length - 1] = '\0';
	return text + 1;
}

char *ini_lower(char *text)
{
	for (char *at = text; *at; at++)
		*at = (char)tolower((unsigned char)*at);
	return text;
}

bool ini_blame(struct error *error, const char *path, unsigned line)
{
	return line ? fail(error, error->code, "%s:%u: %s", path, line, error->text)
		    : fail(error, error->code, "%s: %s", path, error->text);
}

/* False at the end of the file, or on a fault. A line ends in LF, CRLF or CR. */
static bool take_line(struct reading *reading, char *text, size_t capacity)
{
	size_t length = 0;
	int byte;
	reading->line++;
	while ((byte = getc(reading->file)) != EOF && byte != '\n' && byte != '\r') {
		if (!byte)
			return fail(reading->error, REPLICA_INVALID,
				    "this is not UTF-8 text (if it is UTF-16, save it as UTF-8)");
		if (length + 1 == capacity)
			return fail(reading->error, REPLICA_INVALID,
				    "the line is longer than %zu bytes", length);
		text[length++] = (char)byte;
	}
	text[length] = '\0';
	if (byte == '\r' && (byte = getc(reading->file)) != '\n')
		ungetc(byte, reading->file);
	if (ferror(reading->file))
		return fail(reading->error, REPLICA_SYSTEM, "cannot read: %s", strerror(errno));
	return length || !feof(reading->file);
}

/* They come with text pasted from a web page. In a path they may be meant, and stay. */
static void blank_no_break_spaces(char *text)
{
	const char *path = strchrnul(text, '/');
	for (char *at = text; (at = strstr(at, NO_BREAK_SPACE)) && at < path;)
		memset(at, ' ', strlen(NO_BREAK_SPACE));
}

static bool enter_section(struct reading *reading, char *text)
{
	char *end = strchr(text, ']');
	if (!end)
		return fail(reading->error, REPLICA_INVALID, "the section's name lacks its ']'");
	*end = '\0';
	const char *rest = ini_trim(end + 1);
	if (*rest && !strchr(";#", *rest))
		return fail(reading->error, REPLICA_INVALID, "'%s' must be on a line of its own",
			    rest);
	char *kind = ini_trim(text + 1), *name = kind + strcspn(kind, " \t");
	if (*name)
		*name++ = '\0';
	return reading->visitor->section(reading->context, ini_lower(kind),
					 ini_unquote(ini_trim(name)), reading->line,
					 reading->error);
}

/*
 * inih cuts section names at 49 bytes and does not report an empty section, so the headings are
 * taken out here. It would also split a long line in two.
 */
static char *next_line(char *text, int capacity, void *stream)
{
	struct reading *reading = stream;
	if (!take_line(reading, text, capacity - 2))
		return NULL;
	blank_no_break_spaces(text);
	size_t mark = strlen(BYTE_ORDER_MARK);
	char *start = ini_trim(text + (strncmp(text, BYTE_ORDER_MARK, mark) ? 0 : mark));
	if (*start == '[') {
		if (!enter_section(reading, start))
			return NULL;
		*start = '\0';
	}
	return memmove(text, start, strlen(start) + 1);
}

static int take_entry(void *context, UNUSED const char *section, const char *name,
		      const char *value)
{
	struct reading *reading = context;
	char key[INI_LINE_BYTES], text[INI_LINE_BYTES];
	snprintf(key, sizeof key, "%s", name);
	snprintf(text, sizeof text, "%s", value);
	return reading->visitor->entry(reading->context, ini_lower(key), ini_unquote(text),
				       reading->line, reading->error);
}

bool ini_file_read(const char *path, const struct ini_visitor *visitor, void *context,
		   struct error *error)
{
	struct reading reading = {fopen(path, "re"), visitor, context, 0, error};
	if (!reading.file)
		return fail(error, REPLICA_SYSTEM, "cannot read %s: %s", path, strerror(errno));

	ini_allow_multiline = false;
	ini_inline_comment_prefixes = ";#";
	ini_max_line = INI_LINE_BYTES;
	ini_stop_on_first_error = true;

	error->code = REPLICA_OK;
	int result = ini_parse_stream(next_line, &reading, take_entry, &reading);
	fclose(reading.file);
	if (result && !error->code)
		fail(error, REPLICA_INVALID, "expected KEY = VALUE, a [section] or a comment");
	return !error->code || ini_blame(error, path, reading.line);
}

/* Lines, JSON and failures. All text is made safe for the terminal on its way out. */
#pragma once

#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>

#include "ctl/command.h"

enum { LINE_BYTES = 8192 };

/* One line each: they add the newline, and escape any other. */
void say(const char *format, ...) PRINTF_LIKE(1);
void warn(const char *format, ...) PRINTF_LIKE(1);
void remark(const char *format, ...) PRINTF_LIKE(1); /* on standard error, but no warning */
char *format_safely(char line[LINE_BYTES], const char *format, va_list arguments)
	__attribute__((format(printf, 2, 0)));

/* On one line. Takes the reference. */
void print_json(json_t *value);
void print_json_to(FILE *file, json_t *value);

/* Reports a failure on standard error, as JSON under --json. */
enum exit_code complain(enum replica_code code, const char *format, ...) PRINTF_LIKE(2);
/* The same, and exits. REPLICA_INVALID is a usage error. */
_Noreturn void die(enum replica_code code, const char *format, ...) PRINTF_LIKE(2);
void die_if_failed(const struct replica_result *result);
void complain_in_json(bool json);
/* Ends the program if standard output has failed, as on a full disk. */
void flush_output(void);

const char *plural(uint64_t count); /* "" or "s" */

/* Members of an object, which may be NULL. One that is missing reads as "", 0 or false. */
const char *text_at(const json_t *object, const char *key);
uint64_t number_at(const json_t *object, const char *key);
double real_at(const json_t *object, const char *key);
bool is_true_at(const json_t *object, const char *key);

json_t *id_json(const struct replica_id *id);
/* A number past JSON's signed 64 bits, as a generation can be, becomes a string of digits. */
json_t *unsigned_json(uint64_t number);
/* Any bytes, as a string. Those that are not valid UTF-8 come out escaped. */
json_t *text_json(const void *text, size_t length);

/* Quantities as people write and read them, and text made safe to print. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/*
 * Each parser takes the whole text, in any letter case, and is false if it is malformed or too
 * large. A number may have a decimal point, and blanks before its unit.
 */

bool parse_number(const char *text, uint64_t *value); /* digits only */
/* 4096, 4K, 1.5GiB: K, M, G, T and P are powers of two; KB, MB and so on are powers of ten. */
bool parse_size(const char *text, uint64_t *bytes);
/* A size, perhaps followed by /s. */
bool parse_rate(const char *text, uint64_t *bytes_per_s);
/* 500ms, 10m, 1h30m, 14 days; a number on its own is seconds. */
bool parse_duration(const char *text, uint64_t *duration_ns);
/* Exactly 2 * `length` digits. */
bool parse_hex(const char *text, uint8_t *bytes, size_t length);

/* Returned by value, for `printf("%s", size_text(n).text)`. */
struct short_text {
	char text[32];
};

struct short_text size_text(uint64_t bytes);           /* 512 B, 1.50 GiB */
struct short_text rate_text(double bytes_per_s);       /* 117 MB/s */
struct short_text duration_text(uint64_t duration_ns); /* 250 us, 1.20 s, 3m 20s, 2d 4h */

/*
 * Copies `length` bytes, writing \xNN for each byte of a control character, a character that
 * changes the direction of text, or malformed UTF-8. The result is valid UTF-8 on one line, cut
 * to fit `capacity` with its terminator. Returns `safe`.
 */
char *text_make_safe(char *safe, size_t capacity, const void *text, size_t length);

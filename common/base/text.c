#include "base/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/units.h"

#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)
#define DAY (24 * HOUR)

struct unit {
	const char *spellings; /* separated by blanks */
	uint64_t scale;
};

static const struct unit size_units[] = {
	{"b byte bytes", 1},
	{"k ki kib", KIB},
	{"m mi mib", MIB},
	{"g gi gib", GIB},
	{"t ti tib", 1024 * GIB},
	{"p pi pib", 1024 * (1024 * GIB)},
	{"kb", UINT64_C(1000)},
	{"mb", UINT64_C(1000000)},
	{"gb", UINT64_C(1000000000)},
	{"tb", UINT64_C(1000000000000)},
	{"pb", UINT64_C(1000000000000000)},
	{NULL, 0},
};

static const struct unit time_units[] = {
	{"us", MICROSECOND},
	{"ms", MILLISECOND},
	{"s sec secs second seconds", SECOND},
	{"m min mins minute minutes", MINUTE},
	{"h hr hour hours", HOUR},
	{"d day days", DAY},
	{"w week weeks", 7 * DAY},
	{NULL, 0},
};

static uint64_t scale_of(const struct unit *units, const char *word, size_t length)
{
	for (; units->spellings; units++) {
		for (const char *at = units->spellings; *at; at += strspn(at, " ")) {
			size_t spelled = strcspn(at, " ");
			if (spelled == length && !strncasecmp(at, word, length))
				return units->scale;
			at += spelled;
		}
	}
	return 0;
}

/* Returns how many digits it took: 0 if there are none, or too many. */
static size_t take_digits(const char **text, uint64_t *value)
{
	size_t count = 0;
	for (*value = 0; isdigit((unsigned char)**text); ++*text, count++)
		if (__builtin_mul_overflow(*value, 10, value) ||
		    __builtin_add_overflow(*value, **text - '0', value))
			return 0;
	return count;
}

/* Takes a number and its unit. `bare_scale` serves if it has none; 0 makes the unit required. */
static bool take_quantity(const char **text, const struct unit *units, uint64_t bare_scale,
			  uint64_t *value)
{
	uint64_t whole = 0, numerator = 0;
	long double fraction = 0;
	if (!take_digits(text, &whole))
		return false;
	size_t places = 0;
	if (**text == '.') {
		++*text;
		if (!(places = take_digits(text, &numerator)))
			return false;
	}
	*text += strspn(*text, " \t");
	const char *word = *text;
	while (isalpha((unsigned char)**text))
		++*text;
	uint64_t scale = *text == word ? bare_scale : scale_of(units, word, *text - word);
	if (!scale || (scale == 1 && places))
		return false;
	for (fraction = (long double)numerator * scale; places; places--)
		fraction /= 10;
	return !__builtin_mul_overflow(whole, scale, value) &&
	       !__builtin_add_overflow(*value, (uint64_t)fraction, value);
}

bool parse_number(const char *text, uint64_t *value)
{
	return take_digits(&text, value) && !*text;
}

bool parse_size(const char *text, uint64_t *bytes)
{
	return take_quantity(&text, size_units, 1, bytes) && !*text;
}

bool parse_rate(const char *text, uint64_t *bytes_per_s)
{
	return take_quantity(&text, size_units, 1, bytes_per_s) &&
	       (!*text || !strcasecmp(text, "/s"));
}

bool parse_duration(const char *text, uint64_t *duration_ns)
{
	if (!take_quantity(&text, time_units, SECOND, duration_ns))
		return false;
	while (*text) {
		uint64_t more_ns;
		text += strspn(text, " \t");
		if (!take_quantity(&text, time_units, 0, &more_ns) ||
		    __builtin_add_overflow(*duration_ns, more_ns, duration_ns))
			return false;
	}
	return true;
}

static unsigned hex_value(char digit)
{
	return digit <= '9' ? digit - '0' : tolower((unsigned char)digit) - 'a' + 10;
}

bool parse_hex(const char *text, uint8_t *bytes, size_t length)
{
	if (strspn(text, "0123456789abcdefABCDEF") != 2 * length || text[2 * length])
		return false;
	for (size_t i = 0; i < length; i++)
		bytes[i] = hex_value(text[2 * i]) << 4 | hex_value(text[2 * i + 1]);
	return true;
}

/* Three significant digits, in the largest of `names` that leaves a whole part. */
static struct short_text scaled_text(double value, double step, const char *const *names)
{
	size_t unit = 0;
	for (; value >= step - 0.5 && names[unit + 1]; unit++)
		value /= step;
	int places = !unit || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
	struct short_text made;
	snprintf(made.text, sizeof made.text, "%.*f %s", places, value, names[unit]);
	return made;
}

struct short_text size_text(uint64_t bytes)
{
	static const char *const names[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB", NULL};
	return scaled_text((double)bytes, 1024, names);
}

struct short_text rate_text(double bytes_per_s)
{
	static const char *const names[] = {"B/s", "kB/s", "MB/s", "GB/s", "TB/s", NULL};
	return scaled_text(bytes_per_s, 1000, names);
}

static struct short_text two_units(uint64_t large, char large_unit, uint64_t small, char small_unit)
{
	struct short_text made;
	int length = snprintf(made.text, sizeof made.text, "%" PRIu64 "%c", large, large_unit);
	if (small)
		snprintf(made.text + length, sizeof made.text - length, " %u%c", (unsigned)small,
			 small_unit);
	return made;
}

struct short_text duration_text(uint64_t duration_ns)
{
	static const char *const names[] = {"ns", "us", "ms", "s", NULL};
	if (duration_ns >= DAY)
		return two_units(duration_ns / DAY, 'd', duration_ns % DAY / HOUR, 'h');
	if (duration_ns >= HOUR)
		return two_units(duration_ns / HOUR, 'h', duration_ns % HOUR / MINUTE, 'm');
	if (duration_ns >= MINUTE)
		return two_units(duration_ns / MINUTE, 'm', duration_ns % MINUTE / SECOND, 's');
	return duration_ns ? scaled_text((double)duration_ns, 1000, names)
			   : (struct short_text){"0 s"};
}

static bool is_harmless(uint32_t code)
{
	bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
	bool layout = code == 0x61c || code == 0x200e || code == 0x200f ||
		      (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
	bool invalid = (code >= 0xd800 && code < 0xe000) || code > 0x10ffff;
	return !control && !layout && !invalid;
}

/* The length of the first character, or 0. The C library's decoder would depend on the locale. */
static size_t harmless_bytes(const uint8_t *text, size_t length)
{
	static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
	if (text[0] < 0x80)
		return is_harmless(text[0]);
	size_t count = text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : 2;
	if (text[0] < 0xc0 || text[0] >= 0xf8 || count > length)
		return 0;
	uint32_t code = text[0] & (0x7f >> count);
	for (size_t i = 1; i < count; i++) {
		if ((text[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (text[i] & 0x3f);
	}
	return code >= least[count] && is_harmless(code) ? count : 0;
}

char *text_make_safe(char *safe, size_t capacity, const void *text, size_t length)
{
	const uint8_t *bytes = text;
	size_t used = 0;
	for (size_t at = 0; at < length;) {
		size_t count = harmless_bytes(bytes + at, length - at);
		size_t written = count ? count : strlen("\\xNN");
		if (used + written >= capacity)
			break;
		if (count)
			memcpy(safe + used, bytes + at, count);
		else
			snprintf(safe + used, capacity - used, "\\x%02x", bytes[at]);
		used += written;
		at += MAX(count, 1);
	}
	safe[used] = '\0';
	return safe;
}

#include <jansson.h>
#include <string.h>

#include "base/random.h"
#include "base/text.h"
#include "base/units.h"
#include "unit/runner.h"

struct example {
	const char *text;
	uint64_t value;
};

static void check_parser(bool (*parse)(const char *, uint64_t *), const struct example *good,
			 const char *const *bad)
{
	uint64_t value;
	for (; good->text; good++)
		ck_assert_msg(parse(good->text, &value) && value == good->value, "'%s'",
			      good->text);
	for (; *bad; bad++)
		ck_assert_msg(!parse(*bad, &value), "'%s' was taken", *bad);
}

START_TEST(sizes_are_binary_unless_they_end_in_b)
{
	check_parser(parse_size,
		     (const struct example[]){{"0", 0},
					      {"4k", 4096},
					      {"16 MiB", 16 * MIB},
					      {"1.5G", 1536 * MIB},
					      {"2.3MB", 2300000},
					      {"18446744073709551615", UINT64_MAX},
					      {0}},
		     (const char *[]){"", "K", "-1", "1.5", "1,5G", "4K4", "1.G", "4Q", "1e3",
				      "16384P", "18446744073709551616", NULL});
	check_parser(parse_rate,
		     (const struct example[]){{"70M", 70 * MIB}, {"5MB/s", 5000000}, {0}},
		     (const char *[]){"5M/h", "5Mbit", NULL});
}
END_TEST

START_TEST(durations_add_up_their_parts)
{
	check_parser(parse_duration,
		     (const struct example[]){{"5", 5 * SECOND},
					      {"0.25", 250 * MILLISECOND},
					      {"500MS", 500 * MILLISECOND},
					      {"1h 30m", 5400 * SECOND},
					      {"14 days", 1209600 * SECOND},
					      {0}},
		     (const char *[]){"", "m", "1h30", "1 month", "-5s", "300000d", NULL});
}
END_TEST

START_TEST(quantities_print_with_three_digits)
{
	ck_assert_str_eq(size_text(1023).text, "1023 B");
	ck_assert_str_eq(size_text(1536 * MIB).text, "1.50 GiB");
	ck_assert_str_eq(size_text(MIB - 1).text, "1.00 MiB");
	ck_assert_str_eq(size_text(UINT64_MAX).text, "16.0 EiB");
	ck_assert_str_eq(rate_text(117.2e6).text, "117 MB/s");
	ck_assert_str_eq(duration_text(250 * MICROSECOND).text, "250 us");
	ck_assert_str_eq(duration_text(200 * SECOND).text, "3m 20s");
	ck_assert_str_eq(duration_text(172800 * SECOND).text, "2d");
}
END_TEST

START_TEST(only_harmless_characters_pass)
{
	const char text[] = "caf\xc3\xa9\n\x1b[2J\xc2\x9b\xe2\x80\xae\xc0\x80\xff";
	char safe[100];
	ck_assert_str_eq(text_make_safe(safe, sizeof safe, text, strlen(text)),
			 "caf\xc3\xa9\\x0a\\x1b[2J\\xc2\\x9b\\xe2\\x80\\xae\\xc0\\x80\\xff");
	ck_assert_str_eq(text_make_safe(safe, 5, text, strlen(text)), "caf");
}
END_TEST

START_TEST(any_bytes_become_valid_utf8)
{
	struct random random = {1};
	for (int round = 0; round < 20000; round++) {
		uint8_t bytes[12];
		char safe[40];
		random_fill(&random, bytes, sizeof bytes);
		text_make_safe(safe, 1 + random_below(&random, sizeof safe), bytes, sizeof bytes);
		json_t *string = json_string(safe);
		if (!string || strpbrk(safe, "\n\r\x1b\x7f"))
			ck_abort_msg("round %d", round);
		json_decref(string);
	}
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_test(tests, sizes_are_binary_unless_they_end_in_b);
	tcase_add_test(tests, durations_add_up_their_parts);
	tcase_add_test(tests, quantities_print_with_three_digits);
	tcase_add_test(tests, only_harmless_characters_pass);
	tcase_add_test(tests, any_bytes_become_valid_utf8);
}

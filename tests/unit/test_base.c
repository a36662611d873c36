/* Checksums, spans, names and the codec. */
#include <string.h>

#include "base/checksum.h"
#include "base/random.h"
#include "unit/runner.h"
#include "wire/replicate.h"

START_TEST(crc32c_gives_the_standard_check_value_in_any_parts)
{
	ck_assert_uint_eq(crc32c(0, "123456789", 9), 0xe3069283);
	ck_assert_uint_eq(crc32c(crc32c(0, "1234", 4), "56789", 5), 0xe3069283);
}

static struct span random_span(struct random *random)
{
	struct slice data = slice_new(1 + random_below(random, 5 * PIECE_BYTES));
	random_fill(random, data.data, data.length);
	struct span span = span_new(random_below(random, 4) * 2048, data);
	slice_release(&data);
	return span;
}

static uint64_t cut_within(struct random *random, uint64_t from, uint64_t to)
{
	uint64_t anywhere = from + random_below(random, to - from + 1);
	uint64_t between_pieces = anywhere / PIECE_BYTES * PIECE_BYTES;
	return between_pieces >= from && random_below(random, 2) ? between_pieces : anywhere;
}

START_TEST(any_range_of_a_span_is_intact_and_has_its_bytes)
{
	struct random random = {1};
	for (int round = 0; round < 2000; round++) {
		struct span span = random_span(&random);
		uint64_t from = cut_within(&random, span.offset, span_end(&span));
		uint64_t to = cut_within(&random, from, span_end(&span));
		struct span part = span_range(&span, from, to);
		ck_assert(span_is_intact(&part) && part.offset == from && span_end(&part) == to);
		if (to > from)
			ck_assert_mem_eq(part.data.data, span.data.data + (from - span.offset),
					 to - from);
		span_release(&part);
		span_release(&span);
	}
}

START_TEST(a_flipped_bit_is_found_in_any_piece_and_after_any_cut)
{
	struct random random = {2};
	for (int round = 0; round < 2000; round++) {
		struct span span = random_span(&random);
		size_t at = random_below(&random, span.data.length);
		span.data.data[at] ^= 1U << random_below(&random, 8);
		struct span part =
			span_range(&span, cut_within(&random, span.offset, span.offset + at),
				   cut_within(&random, span.offset + at + 1, span_end(&span)));
		ck_assert(!span_is_intact(&span) && !span_is_intact(&part));
		span_release(&part);
		span_release(&span);
	}
}

START_TEST(minted_ids_are_managed_and_sort_in_order)
{
	struct block_key earlier = {.pool = "p"}, later = earlier, chosen = earlier;
	block_id_mint(earlier.id, 7, 255);
	block_id_mint(later.id, 7, 256);
	ck_assert(block_is_managed(&earlier) && !block_is_managed(&chosen));
	ck_assert_int_lt(block_key_compare(&earlier, &later), 0);
	ck_assert_str_eq(block_id_text(later.id).text, "b10c5eed000000000000000700000100");
}

START_TEST(names_are_short_and_plain)
{
	char longest[NAME_BYTES + 1] = {0};
	memset(longest, 'a', REPLICA_NAME_MAX);
	ck_assert(name_is_valid(longest) && name_is_valid("BP-12-10.0.0.1-17"));
	longest[REPLICA_NAME_MAX] = 'a';
	const char *invalid[] = {longest, "", "a,b", "a b", "a/b", "a\n", "\xc3\xa9"};
	for (size_t i = 0; i < COUNT_OF(invalid); i++)
		ck_assert_msg(!name_is_valid(invalid[i]), "name %zu passed", i);
}

static struct message sample_step(void)
{
	struct write_step step = {.write = 0x0102,
				  .opens = true,
				  .appends = true,
				  .opening = {.key = {.pool = "p", .id = {[15] = 9}},
					      .lineage = {3, 4},
					      .replicas = {1, {5}},
					      .attributes = {1, {6}}},
				  .span = span_new(0, slice_view("123456789", 9)),
				  .mark = MARK_COMMIT};
	struct message message = codec_encode(write_step_layout, &step);
	span_release(&step.span);
	return message;
}

START_TEST(a_write_step_has_the_documented_bytes)
{
	static const char expected[] = "\2\1\0\0\0\0\0\0\1\1\3"
				       "\1p\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x09"
				       "\3\0\0\0\0\0\0\0\4\0\0\0"
				       "\1\5\0\0\0"
				       "\1\0\6"
				       "\0\0\0\0\0\0\0\0"
				       "\0\0\0\0\0\0\0\0\x83\x92\x06\xe3";
	struct message message = sample_step();
	ck_assert_uint_eq(message.head.length, sizeof expected - 1);
	ck_assert_mem_eq(message.head.data, expected, sizeof expected - 1);

	struct write_step step;
	ck_assert(codec_decode(write_step_layout, message, &step));
	ck_assert_str_eq(step.opening.key.pool, "p");
	ck_assert(step.mark == MARK_COMMIT && span_is_intact(&step.span) &&
		  span_end(&step.span) == 9);
	message_release(&message);
}

START_TEST(a_message_cut_short_anywhere_is_refused)
{
	struct message whole = sample_step();
	for (size_t length = 0; length < whole.head.length; length++) {
		struct message cut = {slice_copy(whole.head.data, length), whole.payload};
		struct write_step step;
		ck_assert_msg(!codec_decode(write_step_layout, cut, &step), "%zu bytes passed",
			      length);
		slice_release(&cut.head);
	}
	message_release(&whole);
}

void add_tests(TCase *tests)
{
	tcase_add_test(tests, crc32c_gives_the_standard_check_value_in_any_parts);
	tcase_add_test(tests, any_range_of_a_span_is_intact_and_has_its_bytes);
	tcase_add_test(tests, a_flipped_bit_is_found_in_any_piece_and_after_any_cut);
	tcase_add_test(tests, minted_ids_are_managed_and_sort_in_order);
	tcase_add_test(tests, names_are_short_and_plain);
	tcase_add_test(tests, a_write_step_has_the_documented_bytes);
	tcase_add_test(tests, a_message_cut_short_anywhere_is_refused);
}

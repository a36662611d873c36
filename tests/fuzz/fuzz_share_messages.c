/* The schedulers' messages: whatever decodes must encode to the same bytes, and be safe to use. */
#include <assert.h>
#include <string.h>

#include "fuzz/fuzz.h"
#include "share/calendar.h"
#include "share/load.h"

static bool round_trip(codec_layout *layout, struct message message, void *fields)
{
	if (!codec_decode(layout, message, fields))
		return false;
	struct message again = codec_encode(layout, fields);
	assert(again.head.length == message.head.length &&
	       memcmp(again.head.data, message.head.data, again.head.length) == 0);
	message_release(&again);
	return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct message message = {.head = slice_view(data, size)};
	struct space_question question;
	struct booking booking;
	struct load load, sum = {0};
	static struct calendar calendar;
	struct error error;
	round_trip(space_question_layout, message, &question);
	round_trip(booking_layout, message, &booking);
	round_trip(heal_piece_layout, (struct message){message.head, message.head},
		   &(struct heal_piece){0});
	if (round_trip(load_layout, message, &load)) {
		load_add(&sum, &load);
		load_admits(&sum, 1e8, MIB, SECOND);
		load_subtract(&sum, &load);
		assert(sum.pending_bytes == 0 && load_urgent_bytes_per_s(&sum) == 0);
	}
	if (round_trip(calendar_layout, message, &calendar) && calendar.count)
		calendar_fits(&calendar, calendar.bookings[0].writer, "n1", &calendar.bookings[0],
			      0, &error);
	return 0;
}

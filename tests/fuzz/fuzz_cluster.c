/* The messages and notes of membership and healing. The first byte chooses the layout. */
#include <assert.h>
#include <string.h>

#include "fuzz/fuzz.h"
#include "wire/cluster.h"

union fields {
	struct gossip gossip;
	struct member_list roster;
	struct changes_page changes;
	struct roll_call_request request;
	struct roll_call_reply reply;
	struct census_page census;
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static codec_layout *const layouts[] = {
		gossip_layout,       member_list_layout,       member_note_layout,
		cursor_note_layout,  changes_request_layout,   change_layout,
		changes_page_layout, roll_call_request_layout, roll_call_reply_layout,
		order_layout,        census_request_layout,    census_page_layout,
		scrub_report_layout, rebalance_order_layout,
	};
	static union fields fields;
	if (!size)
		return 0;
	codec_layout *layout = layouts[data[0] % COUNT_OF(layouts)];
	if (!codec_decode(layout, (struct message){.head = slice_view(data + 1, size - 1)},
			  &fields))
		return 0;
	/* What was accepted must be fit to send on, and mean the same after that. */
	struct message first = codec_encode(layout, &fields);
	bool decoded = codec_decode(layout, first, &fields);
	struct message second = codec_encode(layout, &fields);
	assert(decoded && first.head.length == second.head.length &&
	       memcmp(first.head.data, second.head.data, first.head.length) == 0);
	message_release(&first);
	message_release(&second);
	return 0;
}

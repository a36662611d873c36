/*
 * What a peer can say above the transport, to a whole simulated node that holds a block. The input
 * is a list of messages: a kind, the lengths of the head and of the payload, and the head.
 */
#include "fuzz/fuzz.h"
#include "replicate/replicate.h"
#include "replicate/rpc.h"
#include "sim/model/call.h"

enum { PREFIX_BYTES = 3, STREAM_ID = 1 };
enum kind { REQUEST, WRITE_STEP, END_OF_STREAM, KINDS };

static void deliver(struct fleet *fleet, enum kind kind, struct message message)
{
	struct core *core = machine_enter(&fleet->machines[0]);
	node_id sender = fleet->machines[1].id;
	if (kind == REQUEST)
		rpc_receive(core, sender, message);
	else if (kind == WRITE_STEP)
		replicate_stream_message(core, sender, STREAM_ID, message);
	else
		replicate_stream_ended(core, sender, STREAM_ID);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const uint8_t zeros[UINT8_MAX];
	struct fleet *fleet = fleet_new(1, (struct fleet_options){.machines = 2, .replicas = 2});
	struct node_set both = {2, {fleet->machines[0].id, fleet->machines[1].id}};
	must_write(fleet->machines, owned_write(1, 1, both), 1, 5000);
	for (size_t at = 0, length; at + PREFIX_BYTES <= size; at += PREFIX_BYTES + length) {
		length = MIN(data[at + 1], size - at - PREFIX_BYTES);
		struct message message = {slice_copy(data + at + PREFIX_BYTES, length),
					  slice_copy(zeros, data[at + 2])};
		deliver(fleet, data[at] % KINDS, message);
		message_release(&message);
		if (data[at] >= KINDS)
			world_run(&fleet->world, MILLISECOND);
	}
	world_run(&fleet->world, 10 * MILLISECOND);
	fleet_free(fleet);
	return 0;
}

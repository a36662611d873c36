/*
 * A network that garbles, cuts, repeats and drops datagrams as the input says, four bytes for each
 * burst. The stream must still arrive intact, and no session may end over what a burst held.
 */
#include "fuzz/fuzz.h"
#include "sim/model/rig.h"

enum mishap { PASS, DROP, FLIP, CUT, RESIZE, REPLACE, MISHAP_COUNT };
enum { ORDER_BYTES = 4, MISHAPS_MAX = 64 };

struct script {
	struct slice orders;
	size_t used;
	struct slice late; /* a damaged copy, for the next step to deliver */
	size_t late_datagram_bytes;
};

static bool mangle(void *context, struct port *from UNUSED, struct endpoint to UNUSED,
		   struct slice burst, size_t datagram_bytes)
{
	struct script *script = context;
	if (script->used + ORDER_BYTES > MIN(script->orders.length, MISHAPS_MAX * ORDER_BYTES))
		return true;
	const uint8_t *order = script->orders.data + script->used;
	script->used += ORDER_BYTES;
	enum mishap mishap = order[0] % MISHAP_COUNT;
	size_t at = (order[1] | order[2] << 8) % burst.length;
	if (mishap == FLIP)
		burst.data[at] ^= order[3];
	if (mishap >= CUT) {
		struct slice rest = slice_part(script->orders, script->used,
					       script->orders.length - script->used);
		slice_release(&script->late);
		script->late = mishap == REPLACE
				       ? slice_hold(rest)
				       : slice_copy(burst.data, mishap == CUT ? at : burst.length);
		script->late_datagram_bytes = mishap == CUT ? datagram_bytes : at;
	}
	return mishap == PASS || mishap == FLIP || (mishap >= CUT && order[3] & 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct rig *rig = rig_new(1, 2, (struct port_shape){.bits_per_s = GBIT}, 0, 0);
	struct flow *flow = flow_offer(FLOW(rig, 0, 1), 1);
	rig_run(rig, MILLISECOND);
	struct script script = {.orders = slice_view(data, size)};
	network_set_tap(rig->network, mangle, &script);
	flow_offer(flow, 128 * KIB);
	for (uint64_t until_ns = rig->world.now_ns + 50 * MILLISECOND;
	     world_step(&rig->world, until_ns);) {
		struct slice late = script.late;
		script.late = (struct slice){0};
		for (size_t i = 0; late.length && i < rig->count; i++)
			port_inject(rig->stations[i].port, late, script.late_datagram_bytes);
		slice_release(&late);
	}
	network_set_tap(rig->network, NULL, NULL);
	rig_deliver(rig, 2 * SECOND);
	EXPECT(&rig->world, !rig_counter(rig, "sessions_ended"), "a session ended");
	slice_release(&script.late);
	rig_free(rig);
	return 0;
}

#include "sim/model/workload.h"

#include "base/memory.h"
#include "sim/model/call.h"

unsigned write_for(struct fleet *fleet, struct workload load, uint64_t duration_ns)
{
	size_t count = fleet->count * load.depth;
	struct call *calls = must_alloc(count * sizeof *calls);
	struct write_request request = managed_write();
	request.terms.expected_bytes = load.block_bytes;
	unsigned stored = 0;
	for (uint64_t until_ns = fleet->world.now_ns + duration_ns; fleet->world.now_ns < until_ns;
	     world_run(&fleet->world, 200 * MICROSECOND)) {
		for (size_t i = 0; i < count; i++) {
			struct call *call = &calls[i];
			if (!(load.writers >> i / load.depth & 1) ||
			    (call->started_ns && !call->done))
				continue;
			EXPECT(&fleet->world, call->outcome.error.code == REPLICA_OK, "%s",
			       call->outcome.error.text);
			stored += call->done;
			call_end(call);
			call_write(call, &fleet->machines[i / load.depth], &request);
			call_append(call, i, load.block_bytes);
			call_barrier(call, WRITE_COMMIT);
		}
	}
	for (size_t i = 0; i < count; i++)
		call_end(&calls[i]);
	free(calls);
	return stored;
}

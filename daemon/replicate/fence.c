#include "replicate/fence.h"

#include <inttypes.h>

#include "replicate/rpc.h"
#include "wire/replicate.h"

bool refuse_as_fenced(struct error *error, uint64_t fence)
{
	return fail(error, REPLICA_FENCED, "generation %" PRIu64 " has taken over", fence);
}

void send_fence(struct core *core, node_id node, const struct block_key *key, uint64_t generation)
{
	struct block_query query = {*key, generation, .fences = true};
	rpc_notify(core, node, PEER_PREPARE, block_query_layout, &query);
}

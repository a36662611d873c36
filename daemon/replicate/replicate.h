/* The replication module as node.c and the status report see it. */
#pragma once

#include "base/counter.h"
#include "base/slice.h"
#include "core.h"
#include "store/store.h"

struct replicate *replicate_new(struct core *core);
/* In two steps: writes use the cluster and the scheduler, which in turn use pulls. */
void replicate_free_writes(struct core *core);
void replicate_free(struct core *core);

void replicate_stream_message(struct core *core, node_id sender, uint64_t stream_id,
			      struct message message);
void replicate_stream_ended(struct core *core, node_id sender, uint64_t stream_id);
void replicate_session_ended(struct core *core, node_id peer);
void replicate_poll(struct core *core);

/* Until this is called, reads, stats and listings wait: the store may hold deleted blocks. */
void replicate_begin_serving(struct core *core);
void replicate_begin_stop(struct core *core);
bool replicate_is_idle(const struct core *core);
/*
 * Whether a write or a pull of that block is under way on this node's store, or this node is still
 * sending it as a managed block: a copy that overtook the write would make the replica refuse it.
 */
bool replicate_is_storing(const struct core *core, const struct block_key *key);

/* store_bury() and store_drop(), which also end the block's pulls and post the events. */
void replicate_bury(struct core *core, const struct block_key *key, uint64_t generation,
		    store_done *done, void *context);
void replicate_drop(struct core *core, const struct block_key *key, uint64_t generation,
		    store_done *done, void *context);

struct counter_list replicate_counters(const struct core *core);

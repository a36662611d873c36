#include "hdfs/recovery.h"

#include <inttypes.h>

#include "base/memory.h"
#include "hdfs/namenode.h"

#define COPY_STEP_BYTES MIB

enum { RECOVERIES_MAX = 4096 };

struct recovery {
	struct gateway *gateway;
	Pb__Recovery *order;
	const Pb__PoolBlock *block;
	struct node_list listed;    /* in the order of the NameNode's list */
	struct node_list answering; /* those that take part */
	struct replica_writer *writer;

	/* To truncate a block that a snapshot still needs, its start is copied to a new one. */
	struct slice buffer;
	uint64_t copied_bytes;
};

static void end(struct recovery *recovery)
{
	if (recovery->writer)
		replica_writer_close(recovery->writer);
	slice_release(&recovery->buffer);
	message_free(recovery->order);
	recovery->gateway->recovery_count--;
	free(recovery);
}

static void give_up(struct recovery *recovery, const char *cause)
{
	recovery->gateway->counters.commands_failed.value++;
	if (!recovery->gateway->stopping)
		LOG(recovery->gateway, WARNING, "cannot recover blk_%" PRId64 ": %s",
		    (int64_t)recovery->block->id, cause);
	end(recovery);
}

static bool gave_up(struct recovery *recovery, const struct replica_result *result)
{
	bool failed = result->code || recovery->gateway->stopping;
	if (failed)
		give_up(recovery, result->message);
	return failed;
}

/* `sealed` has the copies under the new stamp. NULL, or no bytes, takes the block off its file. */
static void conclude(struct recovery *recovery, const struct replica_result *sealed)
{
	struct gateway *gateway = recovery->gateway;
	Pb__NodeId *nodes[REPLICA_NODES_MAX];
	char *storage_ids[REPLICA_NODES_MAX];
	Pb__Recovered outcome = PB__RECOVERED__INIT;
	outcome.block = recovery->order->placed->block;
	outcome.new_stamp = recovery->order->new_stamp;
	outcome.new_length = sealed ? sealed->length : 0;
	outcome.close_file = true;
	outcome.delete_block = !outcome.new_length;
	outcome.nodes = nodes;
	outcome.storage_ids = storage_ids;
	for (size_t i = 0; outcome.new_length && i < recovery->listed.count; i++) {
		const struct replica_copy *copy = copy_on(sealed, recovery->listed.names[i]);
		if (!copy || copy->code)
			continue;
		Pb__NodeId *node = recovery->order->placed->nodes[i]->id;
		nodes[outcome.n_nodes++] = node;
		storage_ids[outcome.n_storage_ids++] = node->uuid;
	}
	if (!gateway->active ||
	    !namenode_tell(gateway->active, "commitBlockSynchronization", &outcome.base)) {
		give_up(recovery, "no NameNode is active");
		return;
	}
	gateway->counters.blocks_recovered.value++;
	end(recovery);
}

static void on_sealed(void *context, const struct replica_result *result)
{
	if (!gave_up(context, result))
		conclude(context, result);
}

/* Copying. */

static void copy_next(struct recovery *recovery);

static void on_appended(void *context, const struct replica_result *result)
{
	if (!gave_up(context, result))
		copy_next(context);
}

static void on_read(void *context, const struct replica_result *result)
{
	struct recovery *recovery = context;
	if (gave_up(recovery, result))
		return;
	if (!result->read_bytes) {
		give_up(recovery, "it is shorter than the length to truncate to");
		return;
	}
	recovery->copied_bytes += result->read_bytes;
	must_call(replica_append_async(recovery->writer, recovery->buffer.data, result->read_bytes,
				       on_appended, recovery));
}

static void copy_next(struct recovery *recovery)
{
	struct gateway *gateway = recovery->gateway;
	uint64_t left_bytes = recovery->order->truncated->length - recovery->copied_bytes;
	if (!left_bytes) {
		must_call(replica_commit_async(recovery->writer, on_sealed, recovery));
		return;
	}
	struct replica_read request = {.block = gateway_block(gateway, recovery->block->id,
							      recovery->block->stamp,
							      recovery->answering.text),
				       .offset = recovery->copied_bytes,
				       .length = MIN(left_bytes, recovery->buffer.length)};
	must_call(replica_read_async(gateway->replica, &request, recovery->buffer.data, on_read,
				     recovery));
}

static void begin_copy(struct recovery *recovery, const struct replica_result *original)
{
	struct gateway *gateway = recovery->gateway;
	struct replica_write request = {
		.block = gateway_block(gateway, recovery->order->truncated->id,
				       recovery->order->new_stamp, recovery->answering.text),
		.attributes = original->attributes,
		.attributes_length = original->attributes_length};
	recovery->buffer = slice_new(COPY_STEP_BYTES);
	recovery->writer = gateway_open_writer(gateway, request);
	copy_next(recovery);
}

/* Choosing. */

/*
 * Each acknowledged byte reached every node of the pipeline, and was checked on the way. So any
 * copy with the block's stamp will do, and the longest loses least. Reopening fences the writer.
 */
static void seal(struct recovery *recovery, const struct replica_result *found)
{
	const Pb__Block *truncated = recovery->order->truncated;
	if (truncated && truncated->id != recovery->block->id) {
		begin_copy(recovery, found);
		return;
	}
	struct replica_write request = {
		.block = gateway_block(recovery->gateway, recovery->block->id,
				       recovery->order->new_stamp, recovery->answering.text),
		.reopen = true,
		.reopen_length = truncated ? truncated->length : REPLICA_END};
	recovery->writer = gateway_open_writer(recovery->gateway, request);
	must_call(replica_commit_async(recovery->writer, on_sealed, recovery));
}

static void on_surveyed(void *context, const struct replica_result *result)
{
	struct recovery *recovery = context;
	size_t empty_handed = 0;
	for (size_t i = 0; i < recovery->listed.count; i++) {
		const struct replica_copy *copy = copy_on(result, recovery->listed.names[i]);
		if (!copy)
			continue;
		/* The reopen would build on a stale copy, if the good ones failed meanwhile. */
		bool is_current = !copy->code && copy->generation >= recovery->block->stamp;
		if (is_current || copy->code == REPLICA_NOT_FOUND)
			node_list_add(&recovery->answering, copy->node);
		empty_handed += copy->code == REPLICA_NOT_FOUND;
	}
	/* A node that is silent may have the only copy, so all must say that they have none. */
	if (empty_handed == recovery->listed.count && !recovery->order->truncated &&
	    !recovery->gateway->stopping)
		conclude(recovery, NULL);
	else if (!gave_up(recovery, result))
		seal(recovery, result);
}

static bool list_nodes(struct recovery *recovery, struct error *error)
{
	const Pb__PlacedBlock *placed = recovery->order->placed;
	if (!placed->n_nodes || recovery->order->new_stamp <= recovery->block->stamp)
		return fail(error, REPLICA_INVALID, "the command names no node, or no new stamp");
	for (size_t i = 0; i < placed->n_nodes; i++)
		if (!gateway_add_node(recovery->gateway, &recovery->listed, placed->nodes[i]->id,
				      error))
			return false;
	return true;
}

void recovery_start(struct gateway *gateway, const Pb__Recovery *order)
{
	struct recovery *recovery = NEW(struct recovery);
	recovery->gateway = gateway;
	recovery->order = message_clone(&order->base);
	recovery->block = recovery->order->placed->block;
	struct error error = {.text = "too many recoveries are under way"};
	if (++gateway->recovery_count > RECOVERIES_MAX ||
	    !gateway_serves(gateway, recovery->block, &error) || !list_nodes(recovery, &error)) {
		give_up(recovery, error.text);
		return;
	}
	struct replica_block block = gateway_block(gateway, recovery->block->id,
						   recovery->block->stamp, recovery->listed.text);
	must_call(replica_stat_async(gateway->replica, &block, on_surveyed, recovery));
}

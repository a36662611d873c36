#include "hdfs/chores.h"

#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "hdfs/namenode.h"

/* The length of a block that no file has any more, in a command to invalidate it. */
#define LENGTH_OF_ORPHAN ((uint64_t)INT64_MAX)

/* What is lost past the limit comes up again after the next full report. */
enum { QUEUED_MAX = 100000, REMOVALS_AT_ONCE = 64, FETCHES_AT_ONCE = 16 };

struct chore;
typedef replica_call block_call(struct replica *replica, const struct replica_block *block,
				replica_done *done, void *context);
typedef void chore_step(struct chore *chore, const struct replica_result *result);

struct chore {
	STAILQ_ENTRY(chore) entry;
	struct lane *lane;
	uint64_t block_id, stamp;
	char *targets; /* of a transfer; NULL: it is about this node */
	block_call *call;
	chore_step *next_step; /* it ends the chore, unless it sets another call */
};

/* Removals have a lane of their own, so that a full node does not wait for slow copies. */
struct lane {
	struct gateway *gateway;
	STAILQ_HEAD(, chore) queue;
	unsigned queued, running, running_max;
};

struct chores {
	struct lane removals, fetches;
};

static void complain(struct gateway *gateway, const char *verb, uint64_t block_id,
		     const char *cause)
{
	gateway->counters.commands_failed.value++;
	LOG(gateway, WARNING, "cannot %s blk_%" PRId64 ": %s", verb, (int64_t)block_id, cause);
}

static void free_chore(struct chore *chore)
{
	if (chore->targets)
		chore->lane->gateway->transfer_count--;
	free(chore->targets);
	free(chore);
}

static replica_done on_done;

static void make_call(struct chore *chore)
{
	struct gateway *gateway = chore->lane->gateway;
	struct replica_block block = gateway_block(gateway, chore->block_id, chore->stamp,
						   chore->targets ?: gateway->usage.node_name);
	if (chore->call == replica_delete_async)
		block.nodes = NULL;
	must_call(chore->call(gateway->replica, &block, on_done, chore));
	chore->call = NULL;
}

static struct chore *dequeue(struct lane *lane)
{
	struct chore *chore = STAILQ_FIRST(&lane->queue);
	STAILQ_REMOVE_HEAD(&lane->queue, entry);
	lane->queued--;
	return chore;
}

static void advance(struct lane *lane)
{
	for (; lane->queued && lane->running < lane->running_max; lane->running++)
		make_call(dequeue(lane));
}

static void on_done(void *context, const struct replica_result *result)
{
	struct chore *chore = context;
	struct lane *lane = chore->lane;
	if (lane->gateway->stopping) {
		free_chore(chore);
		return;
	}
	chore->next_step(chore, result);
	if (chore->call) {
		make_call(chore);
		return;
	}
	free_chore(chore);
	lane->running--;
	advance(lane);
}

static void enqueue(struct lane *lane, struct chore wanted, const char *targets)
{
	if (lane->queued == QUEUED_MAX) {
		complain(lane->gateway, "see to", wanted.block_id, "too much work is waiting");
		return;
	}
	struct chore *chore = NEW(struct chore);
	*chore = wanted;
	chore->lane = lane;
	if (targets) {
		chore->targets = must_alloc(strlen(targets) + 1);
		memcpy(chore->targets, targets, strlen(targets) + 1);
		lane->gateway->transfer_count++;
	}
	STAILQ_INSERT_TAIL(&lane->queue, chore, entry);
	lane->queued++;
	advance(lane);
}

static void then(struct chore *chore, block_call *call, chore_step *next_step)
{
	chore->call = call;
	chore->next_step = next_step;
}

/* Invalidating. */

static bool is_gone(const struct replica_result *result)
{
	return !result->code || result->code == REPLICA_NOT_FOUND ||
	       result->code == REPLICA_DELETED;
}

static void on_dropped(struct chore *chore, const struct replica_result *result)
{
	if (!is_gone(result))
		complain(chore->lane->gateway, "remove", chore->block_id, result->message);
}

/* A deletion needs other nodes. Without them, this node's space is freed all the same. */
static void on_deleted(struct chore *chore, const struct replica_result *result)
{
	if (!is_gone(result))
		then(chore, replica_drop_async, on_dropped);
}

/* A drop leaves a fence for good, while a tombstone is collected: so orphans are deleted. */
static void invalidate(struct chores *chores, const Pb__Block *block)
{
	struct chore chore = {.block_id = block->id, .stamp = block->stamp};
	if (block->length == LENGTH_OF_ORPHAN)
		then(&chore, replica_delete_async, on_deleted);
	else
		then(&chore, replica_drop_async, on_dropped);
	if (block->stamp) /* to libreplica, 0 is any generation */
		enqueue(&chores->removals, chore, NULL);
}

/* Transferring. The targets' gateways see the copies arrive, and report them. */

static void on_transferred(struct chore *chore, const struct replica_result *result)
{
	if (result->code)
		complain(chore->lane->gateway, "transfer", chore->block_id, result->message);
}

static void transfer(struct chores *chores, const Pb__Block *block, const Pb__Nodes *targets)
{
	struct gateway *gateway = chores->fetches.gateway;
	struct node_list nodes = {0};
	struct error error;
	for (size_t i = 0; i < targets->n_nodes; i++)
		if (!gateway_add_node(gateway, &nodes, targets->nodes[i]->id, &error))
			complain(gateway, "transfer", block->id, error.text);
	struct chore chore = {.block_id = block->id, .stamp = block->stamp};
	then(&chore, replica_copy_async, on_transferred);
	if (nodes.count)
		enqueue(&chores->fetches, chore, nodes.text);
}

void chores_obey(struct chores *chores, const Pb__Command__Blocks *command)
{
	if (strcmp(command->pool, chores->fetches.gateway->pool) != 0)
		return;
	for (size_t i = 0; i < command->n_blocks; i++) {
		if (command->action == PB__COMMAND__BLOCKS__ACTION__INVALIDATE)
			invalidate(chores, command->blocks[i]);
		else if (command->action == PB__COMMAND__BLOCKS__ACTION__TRANSFER &&
			 i < command->n_targets)
			transfer(chores, command->blocks[i], command->targets[i]);
	}
}

/* Mending. A NameNode never trusts a copy again once it is reported, so that comes last. */

static void report_bad_block(struct namenode *namenode, uint64_t block_id,
			     const struct replica_copy *copy)
{
	if (!namenode->registration)
		return;
	Pb__PoolBlock block = PB__POOL_BLOCK__INIT;
	block.pool = namenode->gateway->pool;
	block.id = block_id;
	block.stamp = copy->generation;
	block.has_length = true;
	block.length = copy->length;
	Pb__Node node = PB__NODE__INIT;
	node.id = namenode->registration->node;
	Pb__Token no_token = PB__TOKEN__INIT;
	Pb__PlacedBlock placed = PB__PLACED_BLOCK__INIT;
	placed.block = &block;
	placed.token = &no_token;
	placed.n_nodes = placed.n_media = placed.n_storage_ids = 1;
	placed.nodes = (Pb__Node *[]){&node};
	placed.media = (Pb__Medium[]){PB__MEDIUM__DISK};
	placed.storage_ids = (char *[]){namenode->gateway->uuid.text};
	Pb__BadBlocks report = PB__BAD_BLOCKS__INIT;
	report.n_blocks = 1;
	report.blocks = (Pb__PlacedBlock *[]){&placed};
	namenode_tell(namenode, "reportBadBlocks", &report.base);
}

static void on_checked_again(struct chore *chore, const struct replica_result *result)
{
	struct gateway *gateway = chore->lane->gateway;
	const struct replica_copy *copy = copy_on(result, gateway->usage.node_name);
	if (!copy || !copy->damaged)
		return;
	gateway->counters.bad_blocks_reported.value++;
	LOG(gateway, WARNING, "blk_%" PRIu64 " is damaged, and no other copy could mend it",
	    chore->block_id);
	for (size_t i = 0; i < gateway->options->namenode_count; i++)
		report_bad_block(gateway->namenodes[i], chore->block_id, copy);
}

static void on_mended(struct chore *chore, const struct replica_result *result)
{
	if (result->code)
		then(chore, replica_stat_async, on_checked_again);
}

/* The copy may have gone while this waited, and must not be brought back. */
static void on_checked(struct chore *chore, const struct replica_result *result)
{
	const struct replica_copy *copy = copy_on(result, chore->lane->gateway->usage.node_name);
	if (!copy || !copy->damaged)
		return;
	chore->stamp = copy->generation;
	then(chore, replica_copy_async, on_mended);
}

void chores_mend(struct chores *chores, uint64_t block_id)
{
	struct chore chore = {.block_id = block_id};
	then(&chore, replica_stat_async, on_checked);
	enqueue(&chores->fetches, chore, NULL);
}

static void init_lane(struct lane *lane, struct gateway *gateway, unsigned running_max)
{
	*lane = (struct lane){.gateway = gateway, .running_max = running_max};
	STAILQ_INIT(&lane->queue);
}

struct chores *chores_new(struct gateway *gateway)
{
	struct chores *chores = NEW(struct chores);
	init_lane(&chores->removals, gateway, REMOVALS_AT_ONCE);
	init_lane(&chores->fetches, gateway, FETCHES_AT_ONCE);
	return chores;
}

void chores_free(struct chores *chores)
{
	while (chores->removals.queued)
		free_chore(dequeue(&chores->removals));
	while (chores->fetches.queued)
		free_chore(dequeue(&chores->fetches));
	free(chores);
}

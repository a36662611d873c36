#include "cluster/chores.h"

#include <bsd/sys/queue.h>
#include <uthash.h>

#include "base/memory.h"
#include "cluster/catch_up.h"
#include "cluster/cluster.h"
#include "cluster/roll_call.h"
#include "cluster/throttle.h"
#include "replicate/pull.h"
#include "replicate/replicate.h"
#include "store/store.h"

/* Bounds the memory of fetches and verifications, however many healers send orders. */
#define RUNNING_BYTES (32 * MIB)
#define CHORE_BYTES_MAX (2 * MIB)

enum {
	RUNNING_MAX = 128,
	/* Their bytes may all arrive at once, and clients would queue behind them. */
	RUNNING_THROTTLED_MAX = 2,
	CHORES_MAX = 4096,
};

struct witness {
	struct chore *chore;
	struct rpc_call *call;
};

struct chore {
	TAILQ_ENTRY(chore) link, waiting_link;
	UT_hash_handle hh;
	struct core *core;
	enum cluster_request kind;
	struct rpc_caller caller;
	struct order order;
	struct node_set former_replicas;
	void (*start)(struct chore *chore); /* set while it waits for its turn */
	bool takes_a_turn, changes_copy;
	struct timer timer;

	struct job *pull;
	uint64_t verified_bytes;
	struct witness witnesses[REPLICA_NODES_MAX];
	size_t unanswered;
	struct error error;
};

struct chores {
	struct chore *changing; /* by key: two chores never change one copy at once */
	TAILQ_HEAD(chore_list, chore) all, waiting, last_copies;
	size_t count, running;
	uint64_t running_bytes;
};

static void take_turn(struct timer *timer)
{
	struct chore *chore = CONTAINER_OF(timer, struct chore, timer);
	void (*start)(struct chore *) = chore->start;
	chore->start = NULL;
	start(chore);
}

static uint8_t copies_left(const struct chore *chore)
{
	return MAX(chore->order.sources.count, 1);
}

static bool saves_last_copy(const struct chore *chore)
{
	return chore->kind == CLUSTER_FETCH && copies_left(chore) == 1;
}

static struct chore_list *line_for(struct chores *chores, const struct chore *chore)
{
	return saves_last_copy(chore) ? &chores->last_copies : &chores->waiting;
}

/* A last copy waits neither behind the others nor for them to end. */
static size_t running_max(const struct chore *chore)
{
	if (!cluster_is_busy(chore->core))
		return RUNNING_MAX;
	return saves_last_copy(chore) ? 2 * RUNNING_THROTTLED_MAX : RUNNING_THROTTLED_MAX;
}

static void give_turns(struct core *core)
{
	struct chores *chores = core->cluster->chores;
	struct chore *chore;
	while ((chore = TAILQ_FIRST(&chores->last_copies) ?: TAILQ_FIRST(&chores->waiting)) &&
	       chores->running < running_max(chore) && chores->running_bytes < RUNNING_BYTES) {
		TAILQ_REMOVE(line_for(chores, chore), chore, waiting_link);
		chore->takes_a_turn = true;
		chores->running++;
		chores->running_bytes += MIN(chore->order.length, CHORE_BYTES_MAX);
		timer_start(core, &chore->timer, throttle_debt_ns(core), take_turn);
	}
}

static void chore_free(struct chore *chore)
{
	struct chores *chores = chore->core->cluster->chores;
	if (chore->pull)
		chore->pull->cancel(chore->pull);
	for (size_t i = 0; i < COUNT_OF(chore->witnesses); i++)
		if (chore->witnesses[i].call)
			rpc_cancel(chore->witnesses[i].call);
	timer_stop(chore->core, &chore->timer);
	TAILQ_REMOVE(&chores->all, chore, link);
	chores->count--;
	if (chore->changes_copy)
		HASH_DEL(chores->changing, chore);
	if (chore->takes_a_turn) {
		chores->running--;
		chores->running_bytes -= MIN(chore->order.length, CHORE_BYTES_MAX);
	}
	free(chore);
}

static void finish(void *context, const struct error *error)
{
	struct chore *chore = context;
	struct core *core = chore->core;
	feed_note_relabel(core, &chore->former_replicas, &chore->order.replicas);
	if (error)
		rpc_refuse(core, &chore->caller, error);
	else
		rpc_reply(core, &chore->caller, NULL, NULL);
	chore_free(chore);
	give_turns(core);
}

static void refuse(struct chore *chore, enum replica_code code, const char *why)
{
	fail(&chore->error, code, "%s", why);
	finish(chore, &chore->error);
}

static struct block_info local_copy(const struct chore *chore)
{
	return store_lookup(chore->core->store, &chore->order.key);
}

/* Fetching */

static uint64_t fetched_some(void *context, size_t bytes)
{
	struct chore *chore = context;
	struct core *core = chore->core;
	core->cluster->counters.fetched_bytes.value += bytes;
	return throttle_fetch_ns(core, bytes, copies_left(chore));
}

static void fetched(void *context, const struct error *error)
{
	struct chore *chore = context;
	chore->pull = NULL;
	if (!error)
		COUNT(chore->core, copies_fetched);
	finish(chore, error);
}

static void fetch(struct chore *chore)
{
	struct block_info local = local_copy(chore);
	struct pull_request request = {
		.key = chore->order.key,
		.least_generation = local.generation,
		.hint = chore->order.sources,
		.replicas = block_is_managed(&chore->order.key) ? chore->order.replicas
								: local.replicas,
		.copies_left = copies_left(chore),
		.throttle_ns = fetched_some,
	};
	chore->pull = pull_start(chore->core, &request, fetched, chore);
}

/* Verifying: every byte is read from the disk and checked. */

static bool may_vouch(struct chore *chore)
{
	struct block_info local = local_copy(chore);
	struct block_info least = {
		.generation = MANAGED_GENERATION,
		.state = chore->order.sealed ? COPY_SEALED : COPY_UNSEALED,
		.length = chore->order.length,
	};
	if (local.state < COPY_UNSEALED || copy_compare(&local, &least) < 0)
		refuse(chore, REPLICA_NOT_FOUND, "it has no whole copy");
	else if (local.leaving || replicate_is_storing(chore->core, &chore->order.key))
		refuse(chore, REPLICA_CONFLICT, "its copy is being moved");
	else if (local.damaged)
		refuse(chore, REPLICA_DAMAGED, "its copy is damaged");
	else
		return true;
	return false;
}

static void verify(struct chore *chore);

static void verify_more(struct timer *timer)
{
	verify(CONTAINER_OF(timer, struct chore, timer));
}

static void verified_some(void *context, const struct span *span, const struct error *error)
{
	struct chore *chore = context;
	if (error) {
		finish(chore, error);
		return;
	}
	chore->verified_bytes = span_end(span);
	timer_start(chore->core, &chore->timer, throttle_verify_ns(chore->core, span->data.length),
		    verify_more);
}

static void verify(struct chore *chore)
{
	if (!may_vouch(chore))
		return;
	uint64_t length = local_copy(chore).length;
	if (chore->verified_bytes >= length)
		finish(chore, NULL);
	else
		store_read(chore->core->store, &chore->order.key, MANAGED_GENERATION,
			   chore->verified_bytes,
			   MIN(length - chore->verified_bytes, STORE_READ_MAX), verified_some,
			   chore);
}

/*
 * Shedding. The copy is marked as leaving before the others are asked, and a copy so marked
 * vouches for none. So of two nodes that each count on the other, at least one is refused.
 */

static void kept(void *context, const struct error *error UNUSED)
{
	struct chore *chore = context;
	finish(chore, &chore->error);
}

static void dropped(void *context, const struct error *error)
{
	struct chore *chore = context;
	if (!error)
		COUNT(chore->core, copies_shed);
	finish(chore, error);
}

static void witness_answered(void *context, node_id node, struct message body UNUSED,
			     const struct error *error)
{
	struct witness *witness = context;
	struct chore *chore = witness->chore;
	struct core *core = chore->core;
	witness->call = NULL;
	if (error)
		fail(&chore->error, REPLICA_CONFLICT, "its copy stays, because of %s: %s",
		     members_name(core->members, node), error->text);
	if (--chore->unanswered)
		return;
	struct block_info local = local_copy(chore);
	if (!local.leaving || local.length != chore->order.length ||
	    (local.state == COPY_SEALED) != chore->order.sealed)
		fail(&chore->error, REPLICA_CONFLICT, "its copy changed while it was leaving");
	if (chore->error.code == REPLICA_OK) {
		replicate_drop(core, &chore->order.key, MANAGED_GENERATION, dropped, chore);
		return;
	}
	COUNT(core, sheds_refused);
	store_relabel(core->store, &chore->order.key, &chore->order.replicas, false, kept, chore);
}

static void marked_leaving(void *context, const struct error *error)
{
	struct chore *chore = context;
	struct order *order = &chore->order;
	if (error) {
		finish(chore, error);
		return;
	}
	struct block_info local = local_copy(chore);
	order->length = local.length;
	order->sealed = local.state == COPY_SEALED;
	chore->unanswered = order->replicas.count;
	for (size_t i = 0; i < order->replicas.count; i++) {
		struct witness *witness = &chore->witnesses[i];
		witness->chore = chore;
		witness->call =
			rpc_call(chore->core, order->replicas.nodes[i], REQUEST(CLUSTER_VERIFY),
				 order_layout, order, LANE_CONTROL, witness_answered, witness);
	}
}

static void relabel(struct chore *chore)
{
	const struct order *order = &chore->order;
	bool leaving = chore->kind == CLUSTER_SHED;
	struct block_info local = local_copy(chore);
	if (local.state == COPY_ABSENT)
		finish(chore, NULL);
	else if (local.state == COPY_OPEN || order->replicas.count < local.replicas.count ||
		 (leaving && node_set_has(&order->replicas, chore->core->settings->self)))
		refuse(chore, REPLICA_CONFLICT, "the order does not fit its copy");
	else
		store_relabel(chore->core->store, &order->key, &order->replicas, leaving,
			      leaving ? marked_leaving : finish, chore);
}

/* Orders */

static bool claim_copy(struct chores *chores, struct chore *chore)
{
	struct chore *rival = NULL;
	HASH_FIND(hh, chores->changing, &chore->order.key, sizeof chore->order.key, rival);
	if (!rival)
		HASH_ADD(hh, chores->changing, order.key, sizeof chore->order.key, chore);
	chore->changes_copy = !rival;
	return !rival;
}

static void take_order(struct core *core, const struct rpc_caller *caller, struct message body,
		       enum cluster_request kind)
{
	struct order order;
	if (!rpc_decode(core, caller, order_layout, body, &order))
		return;
	struct chores *chores = core->cluster->chores;
	struct chore *chore = NEW(struct chore);
	*chore = (struct chore){.core = core, .kind = kind, .caller = *caller, .order = order};
	TAILQ_INSERT_TAIL(&chores->all, chore, link);
	chore->former_replicas = local_copy(chore).replicas;
	feed_note_relabel(core, &chore->former_replicas, &order.replicas);
	const struct peer *healer = peer_find(core, caller->node);
	bool own_mending = kind == CLUSTER_FETCH && caller->node == core->settings->self;

	if (++chores->count > CHORES_MAX) {
		refuse(chore, REPLICA_LIMIT, "it has too many blocks to heal");
	} else if (!healer || !healer->member.alive || !core->cluster->serving) {
		refuse(chore, REPLICA_UNREACHABLE, "it is still joining the cluster");
	} else if (!block_is_managed(&order.key) && !own_mending) {
		refuse(chore, REPLICA_INVALID, "only its owner moves a caller-owned block");
	} else if (kind != CLUSTER_VERIFY && !claim_copy(chores, chore)) {
		refuse(chore, REPLICA_CONFLICT, "it is already working on the block");
	} else if (kind == CLUSTER_FETCH || kind == CLUSTER_VERIFY) {
		chore->start = kind == CLUSTER_FETCH ? fetch : verify;
		TAILQ_INSERT_TAIL(line_for(chores, chore), chore, waiting_link);
		give_turns(core);
	} else {
		relabel(chore);
	}
}

#define ORDER_HANDLER(name, kind) \
	static void name(struct core *core, const struct rpc_caller *caller, struct message body) \
	{ \
		take_order(core, caller, body, kind); \
	}

ORDER_HANDLER(serve_fetch, CLUSTER_FETCH)
ORDER_HANDLER(serve_relabel, CLUSTER_RELABEL)
ORDER_HANDLER(serve_shed, CLUSTER_SHED)
ORDER_HANDLER(serve_verify, CLUSTER_VERIFY)

void chores_start(struct core *core)
{
	core->cluster->chores = NEW(struct chores);
	TAILQ_INIT(&core->cluster->chores->all);
	TAILQ_INIT(&core->cluster->chores->waiting);
	TAILQ_INIT(&core->cluster->chores->last_copies);
	rpc_serve(core, REQUEST(CLUSTER_FETCH), serve_fetch);
	rpc_serve(core, REQUEST(CLUSTER_RELABEL), serve_relabel);
	rpc_serve(core, REQUEST(CLUSTER_SHED), serve_shed);
	rpc_serve(core, REQUEST(CLUSTER_VERIFY), serve_verify);
}

void chores_free(struct core *core)
{
	struct chore *chore, *next;
	TAILQ_FOREACH_SAFE (chore, &core->cluster->chores->all, link, next)
		chore_free(chore);
	free(core->cluster->chores);
}

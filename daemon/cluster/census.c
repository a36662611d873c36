#include "cluster/census.h"

#include <bsd/sys/queue.h>

#include "base/memory.h"
#include "cluster/healer.h"
#include "store/store.h"

enum { COUNTS_MAX = 16, VISITS_MAX = 16 * ROLL_CALL_MAX };

struct count {
	LIST_ENTRY(count) link;
	struct core *core;
	struct rpc_caller caller;
	struct node_set stopping;
	struct roll_call *roll_call;
	size_t visits;
	struct roll_call_request blocks;
	struct census_page page;
};

struct census {
	LIST_HEAD(, count) counts;
	size_t running;
};

static void count_free(struct count *count)
{
	if (count->roll_call)
		roll_call_cancel(count->roll_call);
	LIST_REMOVE(count, link);
	count->core->cluster->census->running--;
	free(count);
}

static struct census_entry entry_of(const struct count *count, const struct tally *tally)
{
	const struct block_info *best = tally_best(tally);
	struct census_entry entry = {.key = tally->key,
				     .length = best->length,
				     .wanted = best->replicas.count,
				     .sealed = best->state == COPY_SEALED,
				     .being_written = tally->being_written,
				     .first = true};
	uint64_t own_rank = node_rank(&tally->key, count->core->settings->self);
	for (size_t i = 0; i < tally->count; i++) {
		const struct sighting *copy = &tally->copies[i];
		entry.first &= node_rank(&tally->key, copy->node) <= own_rank;
		if (copy_compare(&copy->info, best) != 0)
			continue;
		entry.damaged += copy->info.damaged;
		entry.intact += !copy->info.damaged;
		entry.remaining += !copy->info.damaged && !copy->info.leaving &&
				   !node_set_has(&count->stopping, copy->node) &&
				   peer_can_store(peer_find(count->core, copy->node));
	}
	return entry;
}

static void counted(void *context, const struct tally *tally)
{
	static const struct error unsettled = {REPLICA_CONFLICT,
					       "a node came or went while blocks were counted"};
	struct count *count = context;
	struct core *core = count->core;
	count->roll_call = NULL;
	for (size_t i = 0; tally && i < count->blocks.count; i++) {
		if (!tally[i].count)
			continue;
		struct census_entry entry = entry_of(count, &tally[i]);
		count->page.entries[count->page.count++] = entry;
		if (block_is_managed(&entry.key) &&
		    (entry.intact != entry.wanted || tally[i].count != entry.wanted))
			healer_add(core, &(struct heal_request){.key = entry.key,
								.length = entry.length,
								.doubtful = true});
	}
	if (tally)
		rpc_reply(core, &count->caller, census_page_layout, &count->page);
	else
		rpc_refuse(core, &count->caller, &unsettled);
	count_free(count);
}

static bool list_copy(void *context, const struct block_key *key, const struct block_info *info)
{
	struct count *count = context;
	if (info->state != COPY_ABSENT)
		count->blocks.keys[count->blocks.count++] = *key;
	count->page.next = *key;
	count->page.more = count->blocks.count == ROLL_CALL_MAX || ++count->visits == VISITS_MAX;
	return !count->page.more;
}

static void serve_census(struct core *core, const struct rpc_caller *caller, struct message body)
{
	static const struct error crowded = {REPLICA_LIMIT, "too many checks are running at once"};
	struct census *census = core->cluster->census;
	struct census_request request;
	if (!rpc_decode(core, caller, census_request_layout, body, &request))
		return;
	if (census->running == COUNTS_MAX) {
		rpc_refuse(core, caller, &crowded);
		return;
	}
	struct count *count = NEW(struct count);
	count->core = core;
	count->caller = *caller;
	count->stopping = request.stopping;
	LIST_INSERT_HEAD(&census->counts, count, link);
	census->running++;
	store_list(core->store, request.from_start ? NULL : &request.after, list_copy, count);
	count->roll_call = roll_call_start(core, &count->blocks, counted, count);
}

void census_start(struct core *core)
{
	core->cluster->census = NEW(struct census);
	rpc_serve(core, REQUEST(CLUSTER_CENSUS), serve_census);
}

void census_free(struct core *core)
{
	struct count *count, *next;
	LIST_FOREACH_SAFE (count, &core->cluster->census->counts, link, next)
		count_free(count);
	free(core->cluster->census);
}

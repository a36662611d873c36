#include "replicate/holder.h"

#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "cluster/cluster.h"
#include "replicate/events.h"
#include "replicate/fence.h"
#include "replicate/intake.h"
#include "replicate/locate.h"
#include "replicate/pull.h"
#include "replicate/replicate.h"
#include "replicate/state.h"
#include "share/share.h"

struct waiting_request {
	STAILQ_ENTRY(waiting_request) link;
	rpc_handler *handler;
	struct rpc_caller caller;
	struct message body;
};

/* A request that waits for the store, or for a pull. */
struct errand {
	LIST_ENTRY(errand) link;
	struct core *core;
	struct rpc_caller caller;
	struct block_query query;
	struct lineage lineage; /* of the copy being read */
	uint32_t reading_bytes;
	uint8_t copies_left; /* if it reads for healing */
};

static struct errand *new_errand(struct core *core, const struct rpc_caller *caller,
				 const struct block_query *query)
{
	struct errand *errand = NEW(struct errand);
	*errand = (struct errand){.core = core, .caller = *caller, .query = *query};
	LIST_INSERT_HEAD(&core->replicate->errands, errand, link);
	return errand;
}

static struct errand *decode_errand(struct core *core, const struct rpc_caller *caller,
				    struct message body)
{
	struct block_query query;
	if (!rpc_decode(core, caller, block_query_layout, body, &query))
		return NULL;
	return new_errand(core, caller, &query);
}

static void free_errand(struct errand *errand)
{
	LIST_REMOVE(errand, link);
	free(errand);
}

static void end_errand(struct errand *errand, codec_layout *layout, const void *fields,
		       const struct error *error)
{
	if (error)
		rpc_refuse(errand->core, &errand->caller, error);
	else
		rpc_reply(errand->core, &errand->caller, layout, fields);
	free_errand(errand);
}

/* Requests wait while the node may still hold deleted blocks, or its reads fill the buffer. */

static bool is_available(const struct replicate *replicate)
{
	return replicate->serving &&
	       replicate->reading_bytes < replicate->core->settings->buffer_bytes;
}

static bool must_wait(struct core *core, rpc_handler *handler, const struct rpc_caller *caller,
		      struct message body)
{
	if (is_available(core->replicate))
		return false;
	struct waiting_request *request = NEW(struct waiting_request);
	*request = (struct waiting_request){.handler = handler, *caller, message_hold(body)};
	STAILQ_INSERT_TAIL(&core->replicate->waiting, request, link);
	return true;
}

static void serve_waiting(struct replicate *replicate)
{
	struct waiting_request *request;
	while (is_available(replicate) && (request = STAILQ_FIRST(&replicate->waiting))) {
		STAILQ_REMOVE_HEAD(&replicate->waiting, link);
		request->handler(replicate->core, &request->caller, request->body);
		message_release(&request->body);
		free(request);
	}
}

void replicate_begin_serving(struct core *core)
{
	core->replicate->serving = true;
	serve_waiting(core->replicate);
}

/* Reports. */

static void report(void *context, const struct error *error);

static void report_attributes(void *context, const struct attributes *attributes,
			      const struct error *error)
{
	struct errand *errand = context;
	struct block_report answer = {
		.info = store_lookup(errand->core->store, &errand->query.key)};
	if (!copy_is_of(&answer.info, errand->lineage)) {
		report(errand, NULL);
		return;
	}
	answer.has_attributes = !error;
	if (!error)
		answer.attributes = *attributes;
	end_errand(errand, block_report_layout, &answer, NULL);
}

static void report(void *context, const struct error *error)
{
	struct errand *errand = context;
	struct store *store = errand->core->store;
	struct block_report answer = {.info = store_lookup(store, &errand->query.key)};
	if (error || !errand->query.wants_attributes || answer.info.state == COPY_ABSENT) {
		end_errand(errand, block_report_layout, &answer, error);
		return;
	}
	errand->lineage = lineage_of(&answer.info);
	store_read_attributes(store, &errand->query.key, report_attributes, errand);
}

static void serve_stat(struct core *core, const struct rpc_caller *caller, struct message body)
{
	struct errand *errand;
	if (!must_wait(core, serve_stat, caller, body) &&
	    (errand = decode_errand(core, caller, body)))
		report(errand, NULL);
}

static bool may_write(struct core *core, const struct block_query *query, struct error *error)
{
	struct block_info own = store_lookup(core->store, &query->key);
	if (query->generation <= own.buried)
		return fail(error, REPLICA_DELETED, "generation %" PRIu64 " was deleted",
			    own.buried);
	if (query->generation < own.fence)
		return refuse_as_fenced(error, own.fence);
	if (intake_has_rival(core, &query->key, query->generation))
		return fail(error, REPLICA_CONFLICT, "another writer has that generation open");
	return true;
}

static void serve_prepare(struct core *core, const struct rpc_caller *caller, struct message body)
{
	struct errand *errand;
	struct error error;
	if (must_wait(core, serve_prepare, caller, body) ||
	    !(errand = decode_errand(core, caller, body)))
		return;
	const struct block_query *query = &errand->query;
	if (!may_write(core, query, &error)) {
		report(errand, &error);
	} else if (query->fences) {
		intake_give_way(core, &query->key, query->generation);
		store_fence(core->store, &query->key, query->generation, report, errand);
	} else {
		report(errand, NULL);
	}
}

/* Removing. */

static void announce_removal(struct core *core, const struct block_key *key, uint64_t generation,
			     enum event_kind kind, const struct error *why)
{
	pulls_overtake(core, key, generation, why);
	struct block_info own = store_lookup(core->store, key);
	intake_overtake(core, key, generation, why);
	if (own.state != COPY_ABSENT && own.generation <= generation)
		events_post_copy(core, kind, key, &own);
}

void replicate_bury(struct core *core, const struct block_key *key, uint64_t generation,
		    store_done *done, void *context)
{
	static const struct error deleted = {REPLICA_DELETED, "the block was deleted meanwhile"};
	announce_removal(core, key, generation, EVENT_DELETED, &deleted);
	store_bury(core->store, key, generation, done, context);
}

void replicate_drop(struct core *core, const struct block_key *key, uint64_t generation,
		    store_done *done, void *context)
{
	static const struct error dropped = {REPLICA_CANCELLED, "its copy was dropped meanwhile"};
	announce_removal(core, key, generation, EVENT_DROPPED, &dropped);
	store_drop(core->store, key, generation, done, context);
}

static void serve_bury(struct core *core, const struct rpc_caller *caller, struct message body)
{
	struct errand *errand = decode_errand(core, caller, body);
	if (errand)
		replicate_bury(core, &errand->query.key, MAX(errand->query.generation, 1), report,
			       errand);
}

static void serve_drop(struct core *core, const struct rpc_caller *caller, struct message body)
{
	struct errand *errand = decode_errand(core, caller, body);
	if (!errand)
		return;
	const struct block_query *query = &errand->query;
	struct block_info own = store_lookup(core->store, &query->key);
	replicate_drop(core, &query->key,
		       query->generation ? query->generation : MAX(own.fence, own.generation),
		       report, errand);
}

static void serve_pull(struct core *core, const struct rpc_caller *caller, struct message body)
{
	struct pull_order order;
	if (rpc_decode(core, caller, pull_order_layout, body, &order))
		pull_obey(core, &order, report,
			  new_errand(core, caller, &(struct block_query){.key = order.key}));
}

/* Reading. */

static bool holds_range(struct core *core, const struct block_key *key, struct lineage lineage,
			uint64_t offset, struct error *error)
{
	struct block_info own = store_lookup(core->store, key);
	if (own.buried >= lineage.generation)
		return fail(error, REPLICA_DELETED, "the block was deleted");
	if (own.state != COPY_ABSENT && own.generation > lineage.generation)
		return fail(error, REPLICA_FENCED, "generation %" PRIu64 " has replaced it",
			    own.generation);
	if (!copy_is_of(&own, lineage) || offset >= own.length)
		return fail(error, REPLICA_NOT_FOUND, "it does not have those bytes");
	return true;
}

static void send_range(void *context, const struct span *span, const struct error *error)
{
	struct errand *errand = context;
	struct core *core = errand->core;
	struct replicate *replicate = core->replicate;
	replicate->reading_bytes -= errand->reading_bytes;
	bool bids = !error && errand->copies_left && cluster_is_busy(core);
	if (bids && share_send_heal(core, &errand->caller, errand->copies_left, span_layout, span))
		free_errand(errand);
	else
		end_errand(errand, span_layout, span, error);
	serve_waiting(replicate);
}

static void serve_read(struct core *core, const struct rpc_caller *caller, struct message body)
{
	struct range_query query;
	struct error error;
	if (must_wait(core, serve_read, caller, body) ||
	    !rpc_decode(core, caller, range_query_layout, body, &query))
		return;
	if (!holds_range(core, &query.key, query.lineage, query.offset, &error)) {
		rpc_refuse(core, caller, &error);
		return;
	}
	uint64_t available = store_lookup(core->store, &query.key).length - query.offset;
	struct errand *errand = new_errand(core, caller, &(struct block_query){0});
	errand->copies_left = query.copies_left;
	errand->reading_bytes = MIN(available, MIN(query.length, STORE_READ_MAX));
	core->replicate->reading_bytes += errand->reading_bytes;
	store_read(core->store, &query.key, query.lineage.generation, query.offset,
		   errand->reading_bytes, send_range, errand);
}

/* Listing. */

struct listing {
	struct list_query query;
	struct list_report report;
};

static bool list_block(void *context, const struct block_key *key, const struct block_info *info)
{
	struct listing *listing = context;
	struct list_report *report = &listing->report;
	if (strcmp(key->pool, listing->query.after.pool) != 0)
		return false;
	report->more = report->count == listing->query.limit;
	if (report->more)
		return false;
	struct listed_block *block = &report->blocks[report->count++];
	*block = (struct listed_block){
		{0}, info->state, info->generation, info->length, info->buried};
	memcpy(block->id, key->id, sizeof block->id);
	return true;
}

static void serve_list(struct core *core, const struct rpc_caller *caller, struct message body)
{
	if (must_wait(core, serve_list, caller, body))
		return;
	struct listing *listing = NEW(struct listing);
	struct block_key *after = &listing->query.after;
	if (rpc_decode(core, caller, list_query_layout, body, &listing->query)) {
		if (listing->query.from_start) {
			/* The ID of all zeros is a block's like any other, and nothing precedes it.
			 */
			memset(after->id, 0, sizeof after->id);
			struct block_info first = store_lookup(core->store, after);
			if (first.state != COPY_ABSENT || first.buried)
				list_block(listing, after, &first);
		}
		store_list(core->store, after, list_block, listing);
		rpc_reply(core, caller, list_report_layout, &listing->report);
	}
	free(listing);
}

void holder_start(struct core *core)
{
	STAILQ_INIT(&core->replicate->waiting);
	rpc_serve(core, PEER_STAT, serve_stat);
	rpc_serve(core, PEER_READ, serve_read);
	rpc_serve(core, PEER_LIST, serve_list);
	rpc_serve(core, PEER_PREPARE, serve_prepare);
	rpc_serve(core, PEER_BURY, serve_bury);
	rpc_serve(core, PEER_DROP, serve_drop);
	rpc_serve(core, PEER_PULL, serve_pull);
}

void holder_free(struct core *core)
{
	struct waiting_request *request, *next_request;
	STAILQ_FOREACH_SAFE (request, &core->replicate->waiting, link, next_request) {
		message_release(&request->body);
		free(request);
	}
	struct errand *errand, *next_errand;
	LIST_FOREACH_SAFE (errand, &core->replicate->errands, link, next_errand)
		free(errand);
}

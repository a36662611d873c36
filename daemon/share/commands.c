#include "share/commands.h"

#include <stdio.h>

#include "replicate/client_admin.h"
#include "share/errand.h"
#include "share/placement.h"

/* "explain": where the next write would go, and why. */

static json_t *describe_candidate(const struct placement *placement,
				  const struct candidate *candidate)
{
	const struct ask *ask = &candidate->ask;
	const struct member *member = candidate->seller->member;
	return json_pack(
		"{ss ss sb sb sb sb so sI sI sI sI sf sf sb}", "name", member->name, "rack",
		member->rack, "chosen", candidate->chosen, "feasible", candidate->feasible,
		"rack_taken",
		member->rack[0] && placement_in_rack(placement, candidate->seller->rack, true),
		"maintenance", member->duty == DUTY_MAINTENANCE, "bytes_per_s",
		ask->measured ? json_integer((json_int_t)ask->bytes_per_s) : json_null(),
		"backlog_bytes", (json_int_t)ask->backlog_bytes, "round_trip_ns",
		(json_int_t)ask->round_trip_ns, "lag_ns", (json_int_t)ask->lag_ns, "free_bytes",
		(json_int_t)member->free_bytes, "fullness", ask->fullness, "ask_s",
		candidate->price, "asks_more", placement_is_dearer(placement, candidate));
}

static json_t *describe_unusable(struct core *core, uint64_t bytes)
{
	json_t *nodes = json_array();
	struct market *market = market_of(core);
	for (size_t step = 0; step < market->ring_count; step++) {
		const struct seller *seller = market_ahead(market, step);
		const char *obstacle = seller_obstacle(seller, bytes);
		if (obstacle)
			json_array_append_new(nodes,
					      json_pack("{ss ss}", "name", seller->member->name,
							"why", obstacle));
	}
	return nodes;
}

static void explain(struct core *core, struct admin_call *call, json_t *arguments,
		    void *context UNUSED)
{
	const char *pool = "default";
	json_int_t bytes = 0, deadline_ns = 0;
	struct error error = {0};
	if (!admin_unpack(call, arguments, "{s?s s?I s?I !}", "pool", &pool, "bytes", &bytes,
			  "deadline_ns", &deadline_ns))
		return;
	if (bytes < 0 || (uint64_t)bytes > REPLICA_BLOCK_MAX || deadline_ns < 0) {
		admin_refuse(call, REPLICA_INVALID,
			     "a block holds 0 bytes to 4 GiB, and is not overdue");
		return;
	}
	if (!name_is_valid(pool)) {
		admin_refuse(call, REPLICA_INVALID, "that is not the name of a pool");
		return;
	}
	if (!share_permits(core, pool, admin_identity(call), &error)) {
		admin_refuse(call, error.code, "%s", error.text);
		return;
	}
	struct tender tender = {bytes, deadline_ns, false};
	tender.urgent = account_funds(core, account_of(core, pool)) >= MAX(tender.bytes, 1);
	struct placement placement;
	bool placed = placement_plan(core, &tender, &placement, &error);
	json_t *candidates = json_array();
	for (size_t i = 0; i < placement.candidate_count; i++)
		json_array_append_new(candidates,
				      describe_candidate(&placement, &placement.candidates[i]));
	admin_reply(call, json_pack("{ss so so ss?}", "node", core->settings->name, "candidates",
				    candidates, "unusable", describe_unusable(core, tender.bytes),
				    "refusal", placed ? NULL : error.text));
}

/* "pools": the accounts, one pool after another. */

struct statement {
	struct errand errand;
	struct admin_call *call;
	json_t *pools; /* starts with their names alone */
	size_t next;
	struct space_question question;
	struct space_census census;
};

static void clear_statement(struct errand *errand)
{
	json_decref(((struct statement *)errand)->pools);
}

static json_t *ids_of(const uint32_t *ids, size_t count)
{
	json_t *list = json_array();
	for (size_t i = 0; i < count; i++)
		json_array_append_new(list, json_integer(ids[i]));
	return list;
}

static json_t *unless(uint64_t none, uint64_t value)
{
	return value == none ? json_null() : json_integer((json_int_t)MIN(value, INT64_MAX));
}

static json_t *describe_account(struct core *core, struct account *account, uint64_t stored_bytes)
{
	const struct pool_settings *pool = account->settings;
	return json_pack("{sb ss? si so sI sI sI sI so sb so so}", "configured", account->key != 0,
			 "parent", account->parent ? account->parent->name : NULL, "weight",
			 (int)pool->weight, "quota_bytes", unless(0, pool->quota_bytes),
			 "used_bytes", (json_int_t)(stored_bytes / quota_copies(core)),
			 "held_bytes", (json_int_t)(account->held_bytes / quota_copies(core)),
			 "open_writes", (json_int_t)account->open_writes, "sent_bytes",
			 (json_int_t)account->sent_bytes, "urgent_budget_bytes",
			 unless(UINT64_MAX, account_funds(core, account)), "restricted",
			 pool->restricted, "users", ids_of(pool->users, pool->user_count), "groups",
			 ids_of(pool->groups, pool->group_count));
}

static void note_stored(struct errand *errand, node_id node UNUSED, struct message body,
			const struct error *error)
{
	struct statement *statement = (struct statement *)errand;
	space_census_note(errand->core, &statement->census, body, error);
}

static void ask_next_pool(struct errand *errand);

static void pool_counted(struct errand *errand)
{
	struct statement *statement = (struct statement *)errand;
	struct core *core = errand->core;
	json_object_update_new(json_array_get(statement->pools, statement->next++),
			       describe_account(core, account_of(core, statement->question.pool),
						space_census_total(core, &statement->census)));
	ask_next_pool(errand);
}

static void ask_next_pool(struct errand *errand)
{
	struct statement *statement = (struct statement *)errand;
	json_t *pool = json_array_get(statement->pools, statement->next);
	if (!pool) {
		size_t members = members_count(errand->core->members);
		size_t absent =
			statement->next ? members - MIN(members, statement->census.answers) : 0;
		admin_reply(statement->call, json_pack("{sO sI}", "pools", statement->pools,
						       "absent_nodes", (json_int_t)absent));
		errand_free(errand);
		return;
	}
	snprintf(statement->question.pool, NAME_BYTES, "%s",
		 json_string_value(json_object_get(pool, "name")));
	statement->census = (struct space_census){0};
	errand_ask_everyone(errand,
			    (struct question){SHARE_STORED, space_question_layout,
					      &statement->question, note_stored, pool_counted});
}

static void list_pool(struct statement *statement, const char *name)
{
	if (share_permits(statement->errand.core, name, admin_identity(statement->call), NULL))
		json_array_append_new(statement->pools, json_pack("{ss}", "name", name));
}

static void pools(struct core *core, struct admin_call *call, json_t *arguments UNUSED,
		  void *context UNUSED)
{
	struct statement *statement = errand_new(core, sizeof *statement);
	statement->errand.clear = clear_statement;
	statement->call = call;
	statement->pools = json_array();
	if (account_of(core, "default") == &core->share->accounts.others)
		list_pool(statement, "default");
	for (size_t i = 0; i < core->settings->pool_count; i++)
		list_pool(statement, core->settings->pools[i].name);
	ask_next_pool(&statement->errand);
}

void commands_serve(struct core *core)
{
	admin_serve(core, "explain", ADMIN_ANYONE, explain, NULL);
	admin_serve(core, "pools", ADMIN_ANYONE, pools, NULL);
	reservation_commands_serve(core);
}

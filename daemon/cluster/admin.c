#include "cluster/admin.h"

#include <bsd/sys/queue.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "cluster/rebalance.h"
#include "cluster/roster.h"
#include "replicate/client_admin.h"

enum { MAINTENANCE_MAX_S = 30 * 86400 };

/* NULL: the reply was malformed. */
typedef json_t *reply_reader(struct core *core, struct message body);

/* A command that one member answers. */
struct relay {
	LIST_ENTRY(relay) link;
	struct core *core;
	struct admin_call *call;
	struct rpc_call *rpc;
	reply_reader *read;
};

struct relays {
	LIST_HEAD(, relay) all;
};

static void relay_answered(void *context, node_id node, struct message body,
			   const struct error *error)
{
	struct relay *relay = context;
	const char *name = members_name(relay->core->members, node);
	json_t *answer = error ? NULL : relay->read(relay->core, body);
	if (answer)
		admin_reply(relay->call, answer);
	else if (error)
		admin_refuse(relay->call, error->code, "%s: %s", name, error->text);
	else
		admin_refuse(relay->call, REPLICA_SYSTEM, "%s: its answer was malformed", name);
	LIST_REMOVE(relay, link);
	free(relay);
}

static void relay_to(const struct peer *peer, struct admin_call *call, enum cluster_request request,
		     codec_layout *layout, const void *fields, reply_reader *read)
{
	struct relay *relay = NEW(struct relay);
	*relay = (struct relay){.core = peer->core, .call = call, .read = read};
	LIST_INSERT_HEAD(&peer->core->cluster->relays->all, relay, link);
	relay->rpc = rpc_call(peer->core, peer->member.id, REQUEST(request), layout, fields,
			      LANE_CONTROL, relay_answered, relay);
}

/* Refuses the call if there is no such member. */
static struct peer *member_named(struct core *core, struct admin_call *call, const char *name)
{
	struct peer *peer = name ? peer_find(core, node_id_of(name)) : NULL;
	if (peer && strcmp(peer->member.name, name) == 0)
		return peer;
	admin_refuse(call, REPLICA_INVALID, "no node named \"%.*s\" is in [peers]",
		     name && name_is_valid(name) ? REPLICA_NAME_MAX : 0, name ? name : "");
	return NULL;
}

/* census */

static json_t *key_json(const struct block_key *key)
{
	return json_pack("{ss ss}", "pool", key->pool, "id", block_id_text(key->id).text);
}

static json_t *entry_json(const struct census_entry *entry)
{
	return json_pack("{ss ss sI sb sb sb sb si si si si}", "pool", entry->key.pool, "id",
			 block_id_text(entry->key.id).text, "length", (json_int_t)entry->length,
			 "managed", block_is_managed(&entry->key), "sealed", entry->sealed,
			 "being_written", entry->being_written, "first", entry->first, "wanted",
			 entry->wanted, "intact", entry->intact, "damaged", entry->damaged,
			 "remaining", entry->remaining);
}

/* Such a block is only counted: whatever the question, there is nothing to say of it. */
static bool is_unremarkable(const struct census_entry *entry)
{
	return entry->sealed && !entry->damaged && entry->intact == entry->wanted &&
	       entry->remaining >= MAX(entry->wanted - 1, 1);
}

static json_t *read_census(struct core *core, struct message body)
{
	struct census_page page;
	if (!cluster_decode(core, census_page_layout, body, &page))
		return NULL;
	json_t *blocks = json_array();
	json_int_t managed = 0, whole = 0, whole_bytes = 0;
	for (const struct census_entry *entry = page.entries; entry < page.entries + page.count;
	     entry++) {
		managed += block_is_managed(&entry->key);
		if (!is_unremarkable(entry)) {
			json_array_append_new(blocks, entry_json(entry));
		} else if (entry->first) {
			whole++;
			whole_bytes += (json_int_t)entry->length;
		}
	}
	return json_pack("{sI sI sI sI so so?}", "managed", managed, "caller_owned",
			 page.count - managed, "whole", whole, "whole_bytes", whole_bytes, "blocks",
			 blocks, "next", page.more ? key_json(&page.next) : NULL);
}

static bool parse_key(json_t *object, struct block_key *key)
{
	const char *pool, *id_text;
	uint8_t id[REPLICA_ID_BYTES];
	if (json_unpack(object, "{ss ss}", "pool", &pool, "id", &id_text) != 0 ||
	    !name_is_valid(pool) || !parse_hex(id_text, id, sizeof id))
		return false;
	*key = block_key_of(pool, id);
	return true;
}

static void census(struct core *core, struct admin_call *call, json_t *arguments,
		   void *context UNUSED)
{
	const char *name;
	json_t *after = NULL, *stopping = NULL;
	if (!admin_unpack(call, arguments, "{ss s?o s?o}", "node", &name, "after", &after,
			  "stopping", &stopping))
		return;
	struct census_request request = {.from_start = !after};
	if (after && !parse_key(after, &request.after)) {
		admin_refuse(call, REPLICA_INVALID, "\"after\" needs a pool and an ID");
		return;
	}
	if (json_array_size(stopping) > REPLICA_NODES_MAX) {
		admin_refuse(call, REPLICA_LIMIT, "at most %d nodes can be checked at once",
			     REPLICA_NODES_MAX);
		return;
	}
	for (size_t i = 0; i < json_array_size(stopping); i++) {
		struct peer *peer =
			member_named(core, call, json_string_value(json_array_get(stopping, i)));
		if (!peer)
			return;
		node_set_add(&request.stopping, peer->member.id);
	}
	struct peer *peer = member_named(core, call, name);
	if (peer)
		relay_to(peer, call, CLUSTER_CENSUS, census_request_layout, &request, read_census);
}

/* duty */

static void duty_synced(void *context, const struct error *error)
{
	if (error)
		admin_refuse(context, error->code, "%s", error->text);
	else
		admin_reply(context, NULL);
}

static bool may_drain(const struct peer *leaving, struct admin_call *call)
{
	const struct core *core = leaving->core;
	unsigned staying = 0;
	FOR_EACH_PEER (peer, core)
		staying += peer != leaving && peer->member.duty != DUTY_DRAINING;
	if (staying < core->settings->replicas)
		admin_refuse(call, REPLICA_NO_SPACE,
			     "draining %s would leave %u nodes for %u replicas; add a node first",
			     leaving->member.name, staying, core->settings->replicas);
	return staying >= core->settings->replicas;
}

static void duty(struct core *core, struct admin_call *call, json_t *arguments,
		 void *context UNUSED)
{
	const char *name, *wanted;
	json_int_t for_s = 0;
	struct peer *peer;
	if (!admin_unpack(call, arguments, "{ss ss s?I}", "node", &name, "duty", &wanted, "for_s",
			  &for_s) ||
	    !(peer = member_named(core, call, name)))
		return;
	if (strcmp(wanted, "in_service") == 0) {
		roster_set_duty(peer, DUTY_IN_SERVICE, 0, duty_synced, call);
	} else if (strcmp(wanted, "draining") == 0) {
		if (may_drain(peer, call))
			roster_set_duty(peer, DUTY_DRAINING, 0, duty_synced, call);
	} else if (strcmp(wanted, "maintenance") != 0) {
		admin_refuse(call, REPLICA_INVALID,
			     "a duty is in_service, maintenance or draining");
	} else if (for_s < 1 || for_s > MAINTENANCE_MAX_S) {
		admin_refuse(call, REPLICA_INVALID, "maintenance lasts from 1 second to 30 days");
	} else if (peer->member.duty == DUTY_DRAINING) {
		admin_refuse(call, REPLICA_CONFLICT, "%s is draining; cancel that first", name);
	} else {
		roster_set_duty(peer, DUTY_MAINTENANCE, core->wall_s + for_s, duty_synced, call);
	}
}

/* rebalance */

static json_t *plan_json(const struct core *core, unsigned threshold_percent)
{
	double *excess = rebalance_plan(core, threshold_percent);
	json_t *nodes = json_array();
	for (size_t i = 0; i < members_count(core->members); i++) {
		const struct member *member = members_at(core->members, i);
		json_array_append_new(nodes,
				      json_pack("{ss sI sI sI}", "name", member->name, "used_bytes",
						(json_int_t)member->used_bytes, "capacity_bytes",
						(json_int_t)member->capacity_bytes, "change_bytes",
						(json_int_t)-excess[i]));
	}
	free(excess);
	return json_pack("{so}", "nodes", nodes);
}

static void rebalance(struct core *core, struct admin_call *call, json_t *arguments,
		      void *context UNUSED)
{
	json_int_t percent;
	int dry_run = false;
	if (!admin_unpack(call, arguments, "{sI s?b}", "threshold_percent", &percent, "dry_run",
			  &dry_run))
		return;
	if (percent < 0 || percent > 100) {
		admin_refuse(call, REPLICA_INVALID, "the threshold is from 1 to 100 percent");
		return;
	}
	json_t *plan = plan_json(core, percent);
	if (!dry_run)
		rebalance_order_all(core, percent);
	admin_reply(call, plan);
}

/* scrub */

static void serve_scrub(struct core *core, const struct rpc_caller *caller, struct message body)
{
	bool start;
	if (!rpc_decode(core, caller, scrub_order_layout, body, &start))
		return;
	if (start)
		store_scrub_now(core->store);
	struct scrub_report report = {
		.damaged_blocks = counter_value(store_counters(core->store), "damaged_copies")};
	json_t *store = store_describe(core->store), *disk;
	size_t i;
	json_array_foreach (json_object_get(store, "disks"), i, disk) {
		int running = false;
		json_int_t done = 0, total = 0;
		json_unpack(disk, "{s{sb sI sI}}", "scrub", "running", &running, "done_bytes",
			    &done, "total_bytes", &total);
		report.running |= running;
		report.checked_bytes += done;
		report.total_bytes += total;
	}
	json_decref(store);
	rpc_reply(core, caller, scrub_report_layout, &report);
}

static json_t *read_scrub(struct core *core, struct message body)
{
	struct scrub_report report;
	if (!cluster_decode(core, scrub_report_layout, body, &report))
		return NULL;
	return json_pack("{sb sI sI sI}", "running", report.running, "checked_bytes",
			 (json_int_t)report.checked_bytes, "total_bytes",
			 (json_int_t)report.total_bytes, "damaged_blocks",
			 (json_int_t)report.damaged_blocks);
}

static void scrub(struct core *core, struct admin_call *call, json_t *arguments,
		  void *context UNUSED)
{
	const char *name;
	int start = false;
	struct peer *peer;
	if (admin_unpack(call, arguments, "{ss s?b}", "node", &name, "start", &start) &&
	    (peer = member_named(core, call, name)))
		relay_to(peer, call, CLUSTER_SCRUB, scrub_order_layout, &(bool){start}, read_scrub);
}

void cluster_admin_start(struct core *core)
{
	core->cluster->relays = NEW(struct relays);
	rpc_serve(core, REQUEST(CLUSTER_SCRUB), serve_scrub);
	admin_serve(core, "scrub", ADMIN_PRIVILEGED, scrub, NULL);
	admin_serve(core, "census", ADMIN_PRIVILEGED, census, NULL);
	admin_serve(core, "duty", ADMIN_PRIVILEGED, duty, NULL);
	admin_serve(core, "rebalance", ADMIN_PRIVILEGED, rebalance, NULL);
}

void cluster_admin_free(struct core *core)
{
	struct relay *relay, *next;
	LIST_FOREACH_SAFE (relay, &core->cluster->relays->all, link, next) {
		rpc_cancel(relay->rpc);
		free(relay);
	}
	free(core->cluster->relays);
}

/* The core's part of the answer to "status". */
#include "base/text.h"
#include "cluster/cluster.h"
#include "cluster/members.h"
#include "node.h"
#include "replicate/client_state.h"
#include "rmp/rmp.h"
#include "store/store.h"

static json_t *describe_member(const struct core *core, const struct member *member)
{
	static const char *const duties[] = {[DUTY_IN_SERVICE] = "in_service",
					     [DUTY_MAINTENANCE] = "maintenance",
					     [DUTY_DRAINING] = "draining"};
	char absence[2 * sizeof member->absence];
	text_make_safe(absence, sizeof absence, member->absence, strlen(member->absence));
	json_t *json = json_pack("{ss ss sb sb ss sb ss}", "name", member->name, "rack",
				 member->rack, "self", member->id == core->settings->self, "alive",
				 member->alive, "absence", absence, "disks_usable",
				 member->disks_usable, "duty", duties[member->duty]);
	json_object_set_new(json, "capacity_bytes", json_integer(member->capacity_bytes));
	json_object_set_new(json, "used_bytes", json_integer(member->used_bytes));
	json_object_set_new(json, "free_bytes", json_integer(member->free_bytes));
	json_object_set_new(json, "buffered_bytes", json_integer(member->buffered_bytes));
	json_object_set_new(json, "block_count", json_integer(member->block_count));
	return json;
}

static json_t *describe_members(const struct core *core)
{
	json_t *members = json_array();
	for (size_t i = 0; i < members_count(core->members); i++)
		json_array_append_new(members, describe_member(core, members_at(core->members, i)));
	return members;
}

static json_t *describe_clients(const struct core *core)
{
	return json_pack("{si si si si}", "connected", core->clients->count, "max_clients",
			 core->settings->max_clients, "open_blocks", core->clients->open_blocks,
			 "max_open_blocks", core->settings->max_open_blocks);
}

static json_t *describe_latency_bounds(void)
{
	json_t *bounds = json_array();
	for (size_t i = 0; i < HISTOGRAM_BOUNDS; i++)
		json_array_append_new(bounds, json_integer(histogram_bound_ns(i)));
	return bounds;
}

static json_t *describe_latencies(const struct core *core)
{
	json_t *latencies = json_object();
	for (size_t i = 0; i < OPERATION_COUNT; i++) {
		const struct operation_latency *latency = &core->clients->latencies[i];
		json_t *buckets = json_array();
		for (size_t j = 0; j <= HISTOGRAM_BOUNDS; j++)
			json_array_append_new(buckets, json_integer(latency->histogram.counts[j]));
		json_object_set_new(latencies, latency->operation,
				    json_pack("{sI sI sI so}", "count", (json_int_t)latency->count,
					      "failures", (json_int_t)latency->failures, "sum_ns",
					      (json_int_t)latency->histogram.sum_ns, "buckets",
					      buckets));
	}
	return latencies;
}

static void add_counters(void *context, const char *module, struct counter_list list)
{
	json_t *values = json_object();
	for (size_t i = 0; i < list.count; i++)
		json_object_set_new(values, list.counters[i].name,
				    json_integer(list.counters[i].value));
	json_object_set_new(context, module, values);
}

json_t *describe_node(const struct core *core)
{
	const struct settings *settings = core->settings;
	json_t *status = json_pack("{ss ss ss si si}", "version", REPLICAD_VERSION, "cluster_name",
				   settings->cluster, "node", settings->name, "replicas",
				   settings->replicas, "min_replicas", settings->min_replicas);
	json_t *counters = json_object();
	node_visit_counters(core, add_counters, counters);
	json_object_set_new(status, "members", describe_members(core));
	json_object_set_new(status, "store", store_describe(core->store));
	json_object_set_new(status, "transport", rmp_describe(core->rmp));
	json_object_set_new(status, "cluster", cluster_describe(core));
	json_object_set_new(status, "clients", describe_clients(core));
	json_object_set_new(status, "latency_bounds_ns", describe_latency_bounds());
	json_object_set_new(status, "latency", describe_latencies(core));
	json_object_set_new(status, "counters", counters);
	return status;
}

/* replicactl nodes and locate: which nodes there are, and which of them hold a block. */
#include <inttypes.h>
#include <string.h>

#include "ctl/copies.h"
#include "ctl/explain.h"
#include "ctl/members.h"
#include "ctl/output.h"
#include "ctl/table.h"

static const char *state_of(const json_t *member)
{
	if (!is_true_at(member, "alive"))
		return is_true_at(member, "lost") ? "lost" : "down";
	if (!is_true_at(member, "disks_usable"))
		return "no-disk";
	return is_true_at(member, "catching_up") ? "catching-up" : "up";
}

static void add_remark(struct table *table, const json_t *member)
{
	uint64_t maintenance_s = number_at(member, "maintenance_left_s");
	uint64_t healing = number_at(member, "healing_blocks");
	if (!is_true_at(member, "alive"))
		table_cell(table, "for %s: %s",
			   duration_text(number_at(member, "absent_s") * SECOND).text,
			   text_at(member, "absence"));
	else if (*text_at(member, "list_difference"))
		table_cell(table, "its [peers] %s", text_at(member, "list_difference"));
	else if (maintenance_s)
		table_cell(table, "for another %s", duration_text(maintenance_s * SECOND).text);
	else if (healing)
		table_cell(table, "healing %" PRIu64 " block%s", healing, plural(healing));
	else
		table_text(table, "");
}

static void add_node(struct table *table, const json_t *member)
{
	uint64_t used = number_at(member, "used_bytes"), size = number_at(member, "capacity_bytes");
	const char *duty = text_at(member, "duty");
	table_cell(table, "%s%s", text_at(member, "name"), is_true_at(member, "self") ? "*" : "");
	table_text(table, text_at(member, "rack"));
	table_text(table, state_of(member));
	table_text(table, strcmp(duty, "in_service") == 0 ? "in-service" : duty);
	table_number(table, number_at(member, "block_count"));
	table_size(table, used);
	table_size(table, size);
	table_cell(table, "%.0f%%", size ? 100 * (double)used / (double)size : 0);
	add_remark(table, member);
}

static enum exit_code nodes(struct call *call)
{
	json_t *status = ask_members(call), *member;
	if (call->json) {
		print_json(json_incref(members_of(status)));
	} else {
		struct table *table =
			table_new("NODE,RACK,STATE,DUTY,>BLOCKS,>USED,>SIZE,>FULL,REMARK");
		size_t i;
		json_array_foreach (members_of(status), i, member)
			add_node(table, member);
		table_print(table);
	}
	json_decref(status);
	return EXIT_OK;
}

static void add_copy(struct table *table, const json_t *copy)
{
	bool held = strcmp(text_at(copy, "code"), replica_code_name(REPLICA_OK)) == 0;
	table_text(table, text_at(copy, "node"));
	table_text(table, text_at(copy, "rack"));
	table_text(table, text_at(copy, "node_state"));
	table_cell(table, "%s%s%s", text_at(copy, held ? "state" : "code"),
		   is_true_at(copy, "damaged") ? ",damaged" : "",
		   is_true_at(copy, "leaving") ? ",leaving" : "");
}

static enum exit_code locate(struct call *call)
{
	if (flag_is_set(call, "explain") == (call->argument_count > 0))
		die(REPLICA_INVALID, "locate takes either a block's ID or --explain");
	if (flag_is_set(call, "explain"))
		return explain_placement(call);
	struct replica_block block = block_named(call, call->arguments[0]);
	struct replica_result result;
	json_t *status = ask_members(call), *copy;
	replica_stat(call->replica, &block, &result);
	die_if_failed(&result);
	json_t *answer = block_json(&block, &result), *copies = json_object_get(answer, "copies");
	size_t i;
	json_array_foreach (copies, i, copy) {
		const json_t *member = member_named(status, text_at(copy, "node"));
		json_object_update_new(copy, json_pack("{ss ss}", "rack", text_at(member, "rack"),
						       "node_state", state_of(member)));
	}
	if (call->json) {
		print_json(json_incref(answer));
	} else {
		struct table *table = table_new("NODE,RACK,STATE,COPY");
		json_array_foreach (copies, i, copy)
			add_copy(table, copy);
		table_print(table);
	}
	json_decref(answer);
	json_decref(status);
	return EXIT_OK;
}

COMMAND(nodes) = {
	.name = "nodes",
	.group = GROUP_CLUSTER,
	.summary = "list the nodes, with their state and use of space",
	.details = "STATE is what this node (*) sees. DUTY is what an admin has asked for.",
	.run = nodes,
};

COMMAND(locate) = {
	.name = "locate",
	.group = GROUP_CLUSTER,
	.arguments = "ID|--explain",
	.max_arguments = 1,
	.summary = "show the nodes and racks that hold a block",
	.flags = {POOL_FLAG, {"gen", "N", "accept no generation below this"}, EXPLAIN_FLAGS},
	.run = locate,
};

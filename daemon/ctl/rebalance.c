/* replicactl rebalance: shows the plan, starts it, and repeats it while that helps. */
#include <stdlib.h>

#include "ctl/members.h"
#include "ctl/output.h"
#include "ctl/progress.h"
#include "ctl/session.h"
#include "ctl/table.h"

enum {
	DEFAULT_THRESHOLD_PERCENT = 5,
	IDLE_POLLS = 3,
	/* A block moves at most once a round, so a round can fall short of its plan. */
	ROUNDS_MAX = 8,
};

static json_t *order(const struct call *call, uint64_t threshold_percent, bool dry_run)
{
	json_t *plan = ask(call, "rebalance",
			   json_pack("{sI sb}", "threshold_percent", (json_int_t)threshold_percent,
				     "dry_run", dry_run));
	json_t *nodes = sorted_by_name(json_object_get(plan, "nodes"));
	json_decref(plan);
	return nodes;
}

static json_int_t change_of(const json_t *node)
{
	return json_integer_value(json_object_get(node, "change_bytes"));
}

static uint64_t bytes_to_move(const json_t *plan)
{
	uint64_t bytes = 0;
	for (size_t i = 0; i < json_array_size(plan); i++)
		bytes += MAX(change_of(json_array_get(plan, i)), 0);
	return bytes;
}

static void print_plan(const json_t *plan)
{
	struct table *table = table_new("NODE,>USED,>FULL,>CHANGE,>THEN");
	for (size_t i = 0; i < json_array_size(plan); i++) {
		const json_t *node = json_array_get(plan, i);
		double used = real_at(node, "used_bytes");
		double size = MAX(real_at(node, "capacity_bytes"), 1);
		json_int_t change = change_of(node);
		table_text(table, text_at(node, "name"));
		table_size(table, number_at(node, "used_bytes"));
		table_cell(table, "%.1f%%", 100 * used / size);
		table_cell(table, "%c%s", change < 0 ? '-' : '+', size_text(llabs(change)).text);
		table_cell(table, "%.1f%%", 100 * (used + (double)change) / size);
	}
	table_print(table);
}

static void wait_for_round(const struct call *call, uint64_t total)
{
	for (unsigned idle_polls = 0; idle_polls < IDLE_POLLS;) {
		sleep_ns(CLUSTER_POLL_NS);
		json_t *status = ask(call, "status", NULL);
		uint64_t moving = number_at(json_object_get(status, "cluster"), "moving_bytes");
		json_decref(status);
		idle_polls = moving ? 0 : idle_polls + 1;
		if (moving)
			progress_update(total - MIN(total, moving), total);
	}
}

/* Returns how many bytes are still out of place. */
static uint64_t move_until_even(const struct call *call, uint64_t threshold_percent, uint64_t total)
{
	uint64_t left = total, before = UINT64_MAX;
	progress_begin("rebalancing", NULL);
	for (unsigned round = 0; round < ROUNDS_MAX && left && left < before; round++) {
		json_decref(order(call, threshold_percent, false));
		wait_for_round(call, total);
		json_t *plan = order(call, threshold_percent, true);
		before = left;
		left = bytes_to_move(plan);
		json_decref(plan);
	}
	progress_clear();
	return left;
}

static enum exit_code stop_rebalancing(const struct call *call)
{
	json_decref(order(call, 0, false));
	if (call->json)
		print_json(json_pack("{sb}", "stopped", true));
	else
		say("rebalancing stops after the blocks that are under way");
	return EXIT_OK;
}

static enum exit_code rebalance(struct call *call)
{
	uint64_t threshold = flag_number(call, "threshold", DEFAULT_THRESHOLD_PERCENT);
	bool dry_run = flag_is_set(call, "dry-run");
	if (threshold < 1 || threshold > 100)
		die(REPLICA_INVALID, "--threshold is from 1 to 100");
	if (flag_is_set(call, "cancel") && dry_run)
		die(REPLICA_INVALID, "give --dry-run or --cancel, not both");
	if (flag_is_set(call, "cancel"))
		return stop_rebalancing(call);
	json_t *plan = order(call, threshold, true);
	uint64_t total = bytes_to_move(plan);
	if (!call->json)
		print_plan(plan);
	flush_output();
	uint64_t left = dry_run ? total : move_until_even(call, threshold, total);
	if (call->json)
		print_json(json_pack("{sO sI sI sb}", "nodes", plan, "planned_bytes",
				     (json_int_t)total, "left_bytes", (json_int_t)left, "dry_run",
				     dry_run));
	else if (!left)
		say("every node in service is within %u%% of the mean", (unsigned)threshold);
	else if (dry_run)
		say("%s would move; nothing was changed", size_text(total).text);
	else
		say("%s could not move: it is caller-owned, in blocks too large to even out, or "
		    "needed on its rack",
		    size_text(left).text);
	json_decref(plan);
	return dry_run || !left ? EXIT_OK : EXIT_FAILED;
}

COMMAND(rebalance) = {
	.name = "rebalance",
	.group = GROUP_CLUSTER,
	.summary = "move managed blocks from the fullest nodes to the emptiest",
	.details = "It gives way to clients. If this command is interrupted, the nodes finish the\n"
		   "round that they are in, unless it is cancelled.",
	.flags = {{"dry-run", NULL, "show what would move, and move nothing"},
		  {"threshold", "PERCENT", "how far from the mean a node may be (default: 5)"},
		  {"cancel", NULL, "stop a rebalance"}},
	.run = rebalance,
};

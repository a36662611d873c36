/* replicactl ok-to-stop: whether the cluster can do without some nodes for now. */
#include <inttypes.h>
#include <string.h>

#include "ctl/members.h"
#include "ctl/output.h"
#include "ctl/progress.h"

struct risk {
	uint64_t min_replicas;
	uint64_t last_copies, too_few;
	json_t *example;
};

static void weigh_block(void *context, const json_t *block)
{
	struct risk *risk = context;
	uint64_t remaining = number_at(block, "remaining"), wanted = number_at(block, "wanted");
	/* An open block's copies differ in length from moment to moment. */
	if (is_true_at(block, "being_written") && !is_true_at(block, "sealed") && wanted > 1)
		return;
	if (remaining >= MIN(risk->min_replicas, MAX(wanted, 2) - 1))
		return;
	risk->last_copies += !remaining;
	risk->too_few += remaining > 0;
	if (!risk->example || (!remaining && risk->last_copies == 1)) {
		json_decref(risk->example);
		risk->example = json_deep_copy(block);
	}
}

static void check_blocks(const struct call *call, const json_t *status, const json_t *member,
			 json_t *names, json_t *reasons)
{
	struct risk risk = {.min_replicas = number_at(status, "min_replicas")};
	struct census census = {.stopping = names,
				.visit = weigh_block,
				.context = &risk,
				.expected_copies = number_at(member, "block_count")};
	progress_begin(text_at(member, "name"), "blocks");
	take_census(call, member, &census);
	progress_clear();
	if (!risk.example)
		return;
	uint64_t count = risk.last_copies ? risk.last_copies : risk.too_few;
	json_array_append_new(
		reasons, json_sprintf("%" PRIu64 " block%s on %s would have %s, such as %s in "
				      "pool %s",
				      count, plural(count), text_at(member, "name"),
				      risk.last_copies ? "no copy left" : "too few copies left",
				      text_at(risk.example, "id"), text_at(risk.example, "pool")));
	json_decref(risk.example);
}

static bool is_among(const json_t *member, const json_t *names)
{
	for (size_t i = 0; i < json_array_size(names); i++)
		if (json_equal(json_array_get(names, i), json_object_get(member, "name")))
			return true;
	return false;
}

json_t *reasons_not_to_stop(const struct call *call, const json_t *status, json_t *names)
{
	json_t *reasons = json_array(), *member;
	uint64_t writable = 0, needed = number_at(status, "min_replicas");
	bool any_running = false;
	size_t i;
	json_array_foreach (members_of(status), i, member) {
		if (!is_true_at(member, "alive"))
			continue;
		if (is_among(member, names)) {
			any_running = true;
			check_blocks(call, status, member, names, reasons);
		} else {
			writable += is_true_at(member, "disks_usable") &&
				    strcmp(text_at(member, "duty"), "draining") != 0;
		}
	}
	if (any_running && writable < needed)
		json_array_append_new(reasons, json_sprintf("a write needs %" PRIu64
							    " nodes, and %" PRIu64 " would be left",
							    needed, writable));
	return reasons;
}

static enum exit_code ok_to_stop(struct call *call)
{
	json_t *status = ask_members(call), *names = json_array(), *reason;
	for (int i = 0; i < call->argument_count; i++)
		json_array_append(
			names, json_object_get(member_named(status, call->arguments[i]), "name"));
	if (!call->argument_count)
		json_array_append(names, json_object_get(status, "node"));
	json_t *reasons = reasons_not_to_stop(call, status, names);
	bool ok = json_array_size(reasons) == 0;
	size_t i;
	if (call->json) {
		print_json(json_pack("{sb sO sO}", "ok", ok, "nodes", names, "reasons", reasons));
	} else {
		if (ok)
			say("yes: every block stays readable, and writes go on");
		json_array_foreach (reasons, i, reason)
			say("no: %s", json_string_value(reason));
	}
	json_decref(reasons);
	json_decref(names);
	json_decref(status);
	return ok ? EXIT_OK : EXIT_FAILED;
}

COMMAND(ok_to_stop) = {
	.name = "ok-to-stop",
	.group = GROUP_CLUSTER,
	.arguments = "[NODE...]",
	.max_arguments = REPLICA_NODES_MAX,
	.summary = "ask whether nodes can stop now without putting a block at risk",
	.details = "Without NODE, this node. It exits 0 for yes and 1 for no, and stops nothing.",
	.run = ok_to_stop,
};

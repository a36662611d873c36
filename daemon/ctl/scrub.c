/* replicactl scrub: has nodes read and check every byte now. */
#include <inttypes.h>

#include "ctl/members.h"
#include "ctl/output.h"
#include "ctl/progress.h"
#include "ctl/session.h"
#include "ctl/table.h"

/* Brings each report up to date. Returns whether any scrub is still running. */
static bool ask_each(const struct call *call, json_t *reports, bool start)
{
	uint64_t checked = 0, total = 0;
	bool running = false;
	size_t i;
	json_t *report;
	json_array_foreach (reports, i, report) {
		json_object_update_new(
			report,
			ask(call, "scrub",
			    json_pack("{ss sb}", "node", text_at(report, "node"), "start", start)));
		running |= is_true_at(report, "running");
		checked += number_at(report, "checked_bytes");
		total += number_at(report, "total_bytes");
	}
	progress_update(checked, total);
	return running;
}

static json_t *chosen_nodes(const struct call *call)
{
	json_t *status = ask_members(call), *reports = json_array(), *member;
	for (int i = 0; i < call->argument_count; i++)
		json_array_append_new(
			reports,
			json_pack("{ss}", "node",
				  text_at(member_named(status, call->arguments[i]), "name")));
	size_t i;
	json_array_foreach (call->argument_count ? NULL : members_of(status), i, member) {
		if (is_true_at(member, "alive"))
			json_array_append_new(reports,
					      json_pack("{ss}", "node", text_at(member, "name")));
		else
			warn("%s is down, and is not scrubbed", text_at(member, "name"));
	}
	json_decref(status);
	return reports;
}

static void print_reports(const json_t *reports)
{
	struct table *table = table_new("NODE,STATE,>CHECKED,>DAMAGED BLOCKS");
	for (size_t i = 0; i < json_array_size(reports); i++) {
		const json_t *report = json_array_get(reports, i);
		table_text(table, text_at(report, "node"));
		table_text(table, is_true_at(report, "running") ? "running" : "done");
		table_size(table, number_at(report, "checked_bytes"));
		table_number(table, number_at(report, "damaged_blocks"));
	}
	table_print(table);
}

static enum exit_code scrub(struct call *call)
{
	json_t *reports = chosen_nodes(call);
	progress_begin("scrubbing", NULL);
	bool running = ask_each(call, reports, true);
	json_t *at_start = json_deep_copy(reports);
	while (running && !flag_is_set(call, "no-wait")) {
		sleep_ns(CLUSTER_POLL_NS);
		running = ask_each(call, reports, false);
	}
	progress_clear();
	uint64_t damaged = 0;
	for (size_t i = 0; i < json_array_size(reports); i++) {
		json_t *report = json_array_get(reports, i);
		uint64_t found = number_at(report, "damaged_blocks");
		found -= MIN(found, number_at(json_array_get(at_start, i), "damaged_blocks"));
		json_object_set_new(report, "damaged_blocks", json_integer((json_int_t)found));
		damaged += found;
	}
	json_decref(at_start);
	if (call->json) {
		print_json(json_incref(reports));
	} else {
		print_reports(reports);
		if (damaged)
			say("damaged copies are mended from peers; `replicactl fsck` shows the "
			    "rest");
	}
	json_decref(reports);
	return damaged ? EXIT_FAILED : EXIT_OK;
}

COMMAND(scrub) = {
	.name = "scrub",
	.group = GROUP_CLUSTER,
	.arguments = "[NODE...]",
	.max_arguments = ANY_NUMBER,
	.summary = "read and check every stored byte now",
	.details =
		"Without NODE, on every node. The scrub goes on if this command is interrupted.\n"
		"It exits 1 if it found damage, even if that has been mended.",
	.flags = {{"no-wait", NULL, "start it, and return"}},
	.run = scrub,
};

/* replicactl status: the cluster in one screen. */
#include <inttypes.h>
#include <string.h>

#include "ctl/health.h"
#include "ctl/output.h"
#include "ctl/session.h"
#include "ctl/table.h"

enum { NODE_ROWS_MAX = 10, WARNINGS_OF_A_KIND_MAX = 3 };
#define POLL_NS (25 * MILLISECOND)

static void print_totals(const json_t *status)
{
	uint64_t used = 0, free = 0, copies = 0;
	size_t index;
	json_t *member;
	json_array_foreach (json_object_get(status, "members"), index, member) {
		if (!is_true_at(member, "alive"))
			continue;
		used += number_at(member, "used_bytes");
		free += number_at(member, "free_bytes");
		copies += number_at(member, "block_count");
	}
	const json_t *cluster = json_object_get(status, "cluster");
	const json_t *transport = status_part(status, "counters", "transport");
	uint64_t uptime_s = number_at(json_object_get(status, "host"), "uptime_s");
	say("  nodes    %" PRIu64 " of %" PRIu64 " up; a write makes %" PRIu64
	    " copies, and needs %" PRIu64,
	    number_at(cluster, "nodes_up"), number_at(cluster, "node_count"),
	    number_at(status, "replicas"), number_at(status, "min_replicas"));
	say("  space    %s used by %" PRIu64 " cop%s, %s free", size_text(used).text, copies,
	    copies == 1 ? "y" : "ies", size_text(free).text);
	say("  daemon   %s, up %s; multicast has saved %s", text_at(status, "version"),
	    uptime_s < 60 ? "less than a minute" : duration_text(uptime_s * SECOND).text,
	    size_text(number_at(transport, "multicast_saved_bytes")).text);
}

static const char *state_of(const json_t *member)
{
	if (!is_true_at(member, "alive"))
		return "DOWN";
	return strcmp(text_at(member, "duty"), "in_service") ? text_at(member, "duty") : "up";
}

/* A large cluster shows only the nodes that are not simply up. */
static void print_nodes(const json_t *status)
{
	const json_t *members = json_object_get(status, "members");
	bool all = json_array_size(members) <= NODE_ROWS_MAX;
	struct table *table = table_new("NODE,STATE,PATH,>COPIES,>USED,>FREE");
	size_t index, rows = 0;
	json_t *member;
	json_array_foreach (members, index, member) {
		const char *name = text_at(member, "name");
		bool self = is_true_at(member, "self");
		if (rows == NODE_ROWS_MAX || (!all && !self && !strcmp(state_of(member), "up")))
			continue;
		rows++;
		table_text(table, name);
		table_text(table, state_of(member));
		const json_t *peer =
			element_named(status_part(status, "transport", "peers"), "name", name);
		table_text(table, self ? "this node" : text_at(peer, "path"));
		table_number(table, number_at(member, "block_count"));
		table_size(table, number_at(member, "used_bytes"));
		table_size(table, number_at(member, "free_bytes"));
	}
	table_print(table);
	if (!all)
		say("and %zu more: see `replicactl nodes`", json_array_size(members) - rows);
}

static void print_warnings(const json_t *warnings)
{
	json_t *seen = json_object(), *warning;
	size_t index, hidden = 0;
	json_array_foreach (warnings, index, warning) {
		const char *kind = text_at(warning, "kind");
		uint64_t earlier = number_at(seen, kind);
		json_object_set_new(seen, kind, unsigned_json(earlier + 1));
		if (earlier < WARNINGS_OF_A_KIND_MAX)
			print_warning(warning);
		else
			hidden++;
	}
	if (hidden)
		say("and %zu more like these: see `replicactl status --json`", hidden);
	json_decref(seen);
}

static void print_status(const json_t *status, const json_t *warnings)
{
	print_headline(status, warnings);
	print_totals(status);
	putchar('\n');
	print_nodes(status);
	if (json_array_size(warnings))
		putchar('\n');
	print_warnings(warnings);
}

/* While it waits, a daemon that is absent may be one that is still starting. */
static json_t *wait_for_health(const struct call *call, uint64_t wait_ns)
{
	for (uint64_t began_ns = clock_ns();; sleep_ns(POLL_NS)) {
		struct replica_result result;
		json_t *status = try_to_ask(call, "status", NULL, &result);
		bool last = clock_ns() - began_ns >= wait_ns;
		if (last || (result.code != REPLICA_NO_DAEMON && result.code != REPLICA_TIMEOUT))
			die_if_failed(&result);
		if (last || is_healthy(status))
			return status;
		json_decref(status);
	}
}

static enum exit_code show_status(struct call *call)
{
	json_t *status = wait_for_health(call, flag_duration_ns(call, "wait", 0));
	json_t *warnings = warnings_of(status);
	bool healthy = is_healthy(status);
	json_object_set_new(status, "healthy", json_boolean(healthy));
	json_object_set_new(status, "warnings", warnings);
	if (call->json)
		print_json(json_incref(status));
	else
		print_status(status, warnings);
	json_decref(status);
	return healthy ? EXIT_OK : EXIT_FAILED;
}

COMMAND(status) = {
	.name = "status",
	.group = GROUP_WATCHING,
	.summary = "show the cluster's health, and what to do about each warning",
	.details = "It exits with 0 when every node is up and no block lacks a replica.",
	.flags = {{"wait", "SECONDS", "wait this long for the daemon, and for health"}},
	.run = show_status,
};

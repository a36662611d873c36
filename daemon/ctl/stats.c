/* replicactl stats: paths, disks, latencies and counters since the daemon started. */

#include "ctl/figures.h"
#include "ctl/health.h"
#include "ctl/output.h"
#include "ctl/session.h"
#include "ctl/table.h"

static void print_counters(json_t *modules, bool zeros_too)
{
	struct table *table = table_new("COUNTER,>VALUE");
	const char *module, *name;
	json_t *counters, *value;
	json_object_foreach (modules, module, counters) {
		json_object_foreach (counters, name, value) {
			if (!json_integer_value(value) && !zeros_too)
				continue;
			table_cell(table, "%s.%s", module, name);
			table_number(table, json_integer_value(value));
		}
	}
	table_print(table);
}

static enum exit_code stats(struct call *call)
{
	json_t *status = ask(call, "status", NULL);
	double uptime_s = real_at(json_object_get(status, "host"), "uptime_s");
	json_t *figures = figures_of(status, NULL, MAX(uptime_s, 1));
	json_t *counters = json_object_get(status, "counters");
	json_object_set(counters, "host", status_part(status, "host", "counters"));
	json_object_set(figures, "counters", counters);
	if (call->json) {
		print_json(json_incref(figures));
	} else {
		print_figures(figures);
		putchar('\n');
		print_counters(counters, flag_is_set(call, "all"));
	}
	json_decref(figures);
	json_decref(status);
	return EXIT_OK;
}

COMMAND(stats) = {
	.name = "stats",
	.group = GROUP_WATCHING,
	.summary = "show each peer's path and rate, the disks, latencies and counters",
	.details = "The peers' figures are of this moment; the rest are since the daemon started.",
	.flags = {{"all", NULL, "show the counters that are 0 too"}},
	.run = stats,
};

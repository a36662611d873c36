#include "ctl/explain.h"

#include <string.h>

#include "ctl/output.h"
#include "ctl/session.h"
#include "ctl/table.h"

static const char *verdict(const json_t *answer, const json_t *node)
{
	if (!is_true_at(node, "feasible"))
		return "cannot meet the deadline";
	if (*text_at(answer, "refusal"))
		return "usable";
	if (is_true_at(node, "chosen"))
		return strcmp(text_at(node, "name"), text_at(answer, "node")) == 0
			       ? "CHOSEN: the first copy is local"
			       : "CHOSEN";
	if (is_true_at(node, "maintenance"))
		return "in maintenance";
	if (is_true_at(node, "asks_more"))
		return number_at(node, "lag_ns") ? "asks more: it has kept writes waiting"
						 : "asks more";
	return is_true_at(node, "rack_taken") ? "its rack has a copy"
					      : "lost the draw by free space";
}

static void print_candidates(const json_t *answer)
{
	struct table *table =
		table_new("NODE,RACK,>RATE,>BACKLOG,>ROUND TRIP,>LAG,>FREE,>ASK,VERDICT");
	size_t i;
	const json_t *node;
	json_array_foreach (json_object_get(answer, "candidates"), i, node) {
		table_text(table, text_at(node, "name"));
		table_text(table, text_at(node, "rack"));
		if (number_at(node, "bytes_per_s"))
			table_rate(table, (double)number_at(node, "bytes_per_s"));
		else
			table_text(table, "unmeasured");
		table_size(table, number_at(node, "backlog_bytes"));
		table_duration(table, number_at(node, "round_trip_ns"));
		table_duration(table, number_at(node, "lag_ns"));
		table_size(table, number_at(node, "free_bytes"));
		table_duration(table, (uint64_t)(real_at(node, "ask_s") * SECOND));
		table_text(table, verdict(answer, node));
	}
	table_print(table);
	json_array_foreach (json_object_get(answer, "unusable"), i, node)
		say("%s is left out: %s", text_at(node, "name"), text_at(node, "why"));
}

json_t *ask_placement(const struct call *call, uint64_t bytes)
{
	return ask(call, "explain",
		   json_pack("{ss sI sI}", "pool", flag_text(call, "pool", REPLICA_DEFAULT_POOL),
			     "bytes", (json_int_t)MIN(bytes, INT64_MAX), "deadline_ns",
			     (json_int_t)MIN(flag_duration_ns(call, "deadline", 0), INT64_MAX)));
}

enum exit_code explain_placement(struct call *call)
{
	json_t *answer = ask_placement(call, flag_size(call, "size", 0));
	bool refused = *text_at(answer, "refusal");
	if (call->json) {
		print_json(answer);
	} else {
		print_candidates(answer);
		if (refused)
			say("The write would be refused: %s", text_at(answer, "refusal"));
		json_decref(answer);
	}
	return refused ? EXIT_FAILED : EXIT_OK;
}

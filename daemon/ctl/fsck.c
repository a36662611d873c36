/* replicactl fsck: counts the copies of every block. */
#include <inttypes.h>

#include "ctl/members.h"
#include "ctl/output.h"
#include "ctl/progress.h"

/* Under --json the problems are gathered, so they have a bound; the counts have none. */
enum { LISTED_MAX = 10000 };

enum verdict { UNREADABLE, DAMAGED, LACKING, SURPLUS, UNSEALED, BEING_WRITTEN, WHOLE, VERDICTS };

static const char *const verdict_names[] = {"unreadable", "damaged",       "lacking", "surplus",
					    "unsealed",   "being_written", "whole"};

struct check {
	bool json;
	uint64_t blocks, bytes, verdicts[VERDICTS];
	json_t *problems;
};

static enum verdict verdict_of(const json_t *block)
{
	uint64_t intact = number_at(block, "intact"), wanted = number_at(block, "wanted");
	if (is_true_at(block, "being_written") && !is_true_at(block, "sealed"))
		return BEING_WRITTEN;
	if (number_at(block, "damaged"))
		return intact ? DAMAGED : UNREADABLE;
	if (intact < wanted)
		return LACKING;
	if (intact > wanted && is_true_at(block, "managed"))
		return SURPLUS;
	return is_true_at(block, "sealed") ? WHOLE : UNSEALED;
}

static void report_problem(struct check *check, const json_t *block, enum verdict verdict)
{
	if (!check->json)
		say("%s %s %s: %" PRIu64 " of %" PRIu64 " copies intact%s", text_at(block, "id"),
		    text_at(block, "pool"), verdict_names[verdict], number_at(block, "intact"),
		    number_at(block, "wanted"),
		    is_true_at(block, "managed") ? "" : " (caller-owned)");
	else if (json_array_size(check->problems) < LISTED_MAX)
		json_array_append_new(check->problems,
				      json_pack("{ss ss ss sb sI sI}", "id", text_at(block, "id"),
						"pool", text_at(block, "pool"), "problem",
						verdict_names[verdict], "managed",
						is_true_at(block, "managed"), "intact",
						(json_int_t)number_at(block, "intact"), "wanted",
						(json_int_t)number_at(block, "wanted")));
}

static void check_block(void *context, const json_t *block)
{
	struct check *check = context;
	if (!is_true_at(block, "first"))
		return;
	enum verdict verdict = verdict_of(block);
	check->blocks++;
	check->bytes += number_at(block, "length");
	check->verdicts[verdict]++;
	if (verdict <= UNSEALED)
		report_problem(check, block, verdict);
}

static void summarise(const struct check *check, json_t *absent, bool sound)
{
	json_t *summary = json_pack("{sb sI sI sO sO}", "sound", sound, "blocks",
				    (json_int_t)check->blocks, "bytes", (json_int_t)check->bytes,
				    "absent_nodes", absent, "problems", check->problems);
	if (!check->json)
		printf("%" PRIu64 " block%s, %s", check->blocks, plural(check->blocks),
		       size_text(check->bytes).text);
	for (size_t i = 0; i < VERDICTS; i++) {
		json_object_set_new(summary, verdict_names[i],
				    json_integer((json_int_t)check->verdicts[i]));
		if (!check->json && check->verdicts[i])
			printf(", %" PRIu64 " %s", check->verdicts[i],
			       i == BEING_WRITTEN ? "being written" : verdict_names[i]);
	}
	if (check->json)
		print_json(json_incref(summary));
	else
		putchar('\n');
	json_decref(summary);
}

static enum exit_code fsck(struct call *call)
{
	json_t *status = ask_members(call), *absent = json_array(), *member;
	struct check check = {.json = call->json, .problems = json_array()};
	size_t i;
	json_array_foreach (members_of(status), i, member) {
		if (is_true_at(member, "alive"))
			continue;
		json_array_append(absent, json_object_get(member, "name"));
		if (!call->json)
			warn("%s is down; a block with no copy elsewhere is not counted",
			     text_at(member, "name"));
	}
	progress_begin("checking", "copies");
	struct census census = {.visit = check_block, .context = &check};
	take_full_census(call, status, &census);
	check.blocks += census.whole;
	check.bytes += census.whole_bytes;
	check.verdicts[WHOLE] += census.whole;
	progress_clear();

	bool sound =
		!check.verdicts[UNREADABLE] && !check.verdicts[DAMAGED] && !check.verdicts[LACKING];
	summarise(&check, absent, sound);
	json_decref(check.problems);
	json_decref(absent);
	json_decref(status);
	if (check.verdicts[UNREADABLE])
		return EXIT_DAMAGED;
	return sound ? EXIT_OK : EXIT_FAILED;
}

COMMAND(fsck) = {
	.name = "fsck",
	.group = GROUP_CLUSTER,
	.summary = "count the copies of every block, and list those with a problem",
	.details = "It compares the nodes' indexes and reads no block: that is what scrub does.\n"
		   "Managed blocks with a problem are queued for healing. It exits 0 if every\n"
		   "block has all its copies.",
	.run = fsck,
};

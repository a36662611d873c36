/* replicactl drain and maintenance: taking a node out of service, for good or for a while. */
#include <inttypes.h>
#include <string.h>

#include "ctl/members.h"
#include "ctl/output.h"
#include "ctl/progress.h"
#include "ctl/session.h"

/* The cluster counts as idle only after a draining node has looked again for late writes. */
enum { IDLE_POLLS = 6 };

static void set_duty(const struct call *call, const char *node, const char *duty, uint64_t for_s)
{
	json_decref(ask(
		call, "duty",
		json_pack("{ss ss sI}", "node", node, "duty", duty, "for_s", (json_int_t)for_s)));
}

static enum exit_code confirm(const struct call *call, const char *node, const char *duty,
			      const char *state)
{
	if (call->json)
		print_json(json_pack("{ss ss}", "node", node, "duty", duty));
	else
		say("%s is %s", node, state);
	return EXIT_OK;
}

static enum exit_code return_to_service(const struct call *call, const json_t *member,
					const char *former_duty)
{
	const char *node = text_at(member, "name"), *duty = text_at(member, "duty");
	if (strcmp(duty, former_duty) != 0 && strcmp(duty, "in_service") != 0)
		die(REPLICA_CONFLICT, "the duty of %s is %s, not %s", node, duty, former_duty);
	set_duty(call, node, "in_service", 0);
	return confirm(call, node, "in_service", "in service");
}

/* maintenance */

static enum exit_code begin_maintenance(const struct call *call, const json_t *status,
					const char *node)
{
	uint64_t duration_ns = flag_duration_ns(call, "for", 0);
	if (!flag_is_set(call, "for"))
		die(REPLICA_INVALID, "maintenance needs --for DURATION, or --end");
	json_t *names = json_pack("[s]", node), *member;
	size_t i;
	/* The others in maintenance may stop at any moment. */
	json_array_foreach (members_of(status), i, member)
		if (is_true_at(member, "alive") && !strcmp(text_at(member, "duty"), "maintenance"))
			json_array_append(names, json_object_get(member, "name"));
	json_t *reasons = reasons_not_to_stop(call, status, names);
	if (json_array_size(reasons))
		die(REPLICA_CONFLICT, "%s cannot be spared now: %s", node,
		    json_string_value(json_array_get(reasons, 0)));
	json_decref(reasons);
	json_decref(names);
	set_duty(call, node, "maintenance", howmany(duration_ns, SECOND));
	char state[96];
	snprintf(state, sizeof state, "in maintenance for %s, and may be stopped",
		 duration_text(duration_ns).text);
	return confirm(call, node, "maintenance", state);
}

static enum exit_code maintenance(struct call *call)
{
	if (flag_is_set(call, "end") && flag_is_set(call, "for"))
		die(REPLICA_INVALID, "give --for or --end, not both");
	json_t *status = ask_members(call);
	const json_t *member = member_named(status, call->argument_count ? call->arguments[0]
									 : text_at(status, "node"));
	enum exit_code code = flag_is_set(call, "end")
				      ? return_to_service(call, member, "maintenance")
				      : begin_maintenance(call, status, text_at(member, "name"));
	json_decref(status);
	return code;
}

/* drain */

/* Returns the last status. */
static json_t *wait_until_moved(const struct call *call, const char *node)
{
	uint64_t total = 0;
	progress_begin("draining", NULL);
	for (unsigned idle_polls = 0;;) {
		json_t *status = ask_members(call);
		const json_t *member = member_named(status, node);
		const json_t *cluster = json_object_get(status, "cluster");
		if (strcmp(text_at(member, "duty"), "draining") != 0)
			die(REPLICA_CANCELLED, "the drain of %s was cancelled", node);
		uint64_t left = is_true_at(member, "alive") ? number_at(member, "used_bytes")
							    : number_at(cluster, "healing_bytes");
		total = MAX(total, left);
		progress_update(total - left, total);
		bool busy =
			is_true_at(cluster, "searching") || is_true_at(member, "catching_up") ||
			number_at(cluster, "healing_blocks") > number_at(cluster, "stuck_blocks");
		idle_polls = busy ? 0 : idle_polls + 1;
		if (idle_polls == IDLE_POLLS) {
			progress_clear();
			return status;
		}
		json_decref(status);
		sleep_ns(CLUSTER_POLL_NS);
	}
}

struct remains {
	uint64_t managed, owned;
};

static void count_lacking(void *context, const json_t *block)
{
	struct remains *remains = context;
	if (is_true_at(block, "first") && number_at(block, "intact") < number_at(block, "wanted"))
		++*(is_true_at(block, "managed") ? &remains->managed : &remains->owned);
}

/* What a live node still holds; for a dead one, the blocks that the others have too few of. */
static struct remains find_remains(const struct call *call, const json_t *status,
				   const json_t *drained)
{
	struct remains remains = {0};
	struct census census = {.context = &remains};
	progress_begin("checking", "copies");
	if (is_true_at(drained, "alive")) {
		take_census(call, drained, &census);
		remains = (struct remains){census.managed, census.caller_owned};
	} else {
		census.visit = count_lacking;
		take_full_census(call, status, &census);
	}
	progress_clear();
	return remains;
}

static enum exit_code finish_drain(const struct call *call, const char *node)
{
	json_t *status = wait_until_moved(call, node);
	const json_t *member = member_named(status, node);
	struct remains left = find_remains(call, status, member);
	bool drained = !left.managed && !left.owned, alive = is_true_at(member, "alive");
	json_decref(status);
	if (call->json) {
		print_json(json_pack("{ss ss sb sI sI}", "node", node, "duty", "draining",
				     "drained", drained, "managed_left", (json_int_t)left.managed,
				     "caller_owned_left", (json_int_t)left.owned));
		return drained ? EXIT_OK : EXIT_FAILED;
	}
	if (drained)
		say("%s is drained: remove it from [peers] on every node, and reload", node);
	if (drained && !alive)
		warn("%s is down, so a block whose only copy it held could not be seen", node);
	if (left.managed)
		say("%s is not drained: %" PRIu64 " managed block%s cannot move yet, for lack of "
		    "room or of a replica; see `replicactl status`",
		    node, left.managed, plural(left.managed));
	if (left.owned)
		say("%s is not drained: %" PRIu64
		    " caller-owned block%s must be moved by the owner",
		    node, left.owned, plural(left.owned));
	return drained ? EXIT_OK : EXIT_FAILED;
}

static enum exit_code drain(struct call *call)
{
	json_t *status = ask_members(call);
	const char *node = call->arguments[0];
	const json_t *member = member_named(status, node);
	enum exit_code code;
	if (flag_is_set(call, "cancel")) {
		code = return_to_service(call, member, "draining");
	} else {
		set_duty(call, node, "draining", 0);
		code = flag_is_set(call, "no-wait") ? confirm(call, node, "draining", "draining")
						    : finish_drain(call, node);
	}
	json_decref(status);
	return code;
}

COMMAND(drain) = {
	.name = "drain",
	.group = GROUP_CLUSTER,
	.arguments = "NODE",
	.min_arguments = 1,
	.max_arguments = 1,
	.summary = "move a node's blocks to the others, so that it can be removed",
	.details = "A copy goes only when enough others are verified. The drain goes on if this\n"
		   "command is interrupted; run it again to watch. If NODE is down, its blocks\n"
		   "are rebuilt at once. It exits 0 when nothing depends on NODE.",
	.flags = {{"no-wait", NULL, "start it, and return"},
		  {"cancel", NULL, "put the node back in service"}},
	.run = drain,
};

COMMAND(maintenance) = {
	.name = "maintenance",
	.group = GROUP_CLUSTER,
	.arguments = "[NODE]",
	.max_arguments = 1,
	.summary = "let a node be away for a while without being rebuilt",
	.details = "Without NODE, this node. New writes avoid it where they can. It is refused\n"
		   "when ok-to-stop would say no.",
	.flags = {{"for", "DURATION", "how long, such as 30m or 2h"},
		  {"end", NULL, "put the node back in service now"}},
	.run = maintenance,
};

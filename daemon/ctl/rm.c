/* replicactl rm: many deletes in flight, so that they share their syncs. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "ctl/output.h"
#include "ctl/progress.h"

enum { DELETES_IN_FLIGHT = 256 };

struct removal {
	struct call *call;
	uint64_t begun, removed, failed;
	enum exit_code code;
};

static void deleted(void *context, const struct replica_result *result)
{
	struct removal *removal = context;
	if (result->code == REPLICA_NO_DAEMON)
		die_if_failed(result);
	if (result->code) {
		removal->code = complain(result->code, "%s", result->message);
		removal->failed++;
	} else {
		removal->removed++;
	}
}

static void wait_for_at_most(struct removal *removal, uint64_t in_flight, uint64_t total)
{
	while (removal->begun - removal->removed - removal->failed > in_flight) {
		replica_wait(removal->call->replica, -1);
		progress_update(removal->removed + removal->failed, total);
	}
}

/* The first word of each line, so that what `ls` prints will do. */
static void read_ids(json_t *ids)
{
	char *line = NULL;
	size_t capacity = 0;
	while (getline(&line, &capacity, stdin) >= 0) {
		const char *word = line + strspn(line, " \t");
		size_t length = strcspn(word, " \t\r\n");
		if (length)
			json_array_append_new(ids, json_stringn_nocheck(word, length));
	}
	if (ferror(stdin))
		die(REPLICA_SYSTEM, "cannot read standard input: %s", strerror(errno));
	free(line);
}

static enum exit_code rm(struct call *call)
{
	json_t *ids = json_array(), *id;
	for (int i = 0; i < call->argument_count; i++)
		if (!strcmp(call->arguments[i], "-"))
			read_ids(ids);
		else
			json_array_append_new(ids, json_string_nocheck(call->arguments[i]));

	/* A malformed ID stops the command before anything has been deleted. */
	size_t index;
	json_array_foreach (ids, index, id)
		block_named(call, json_string_value(id));

	struct removal removal = {.call = call};
	progress_begin("rm", "blocks");
	json_array_foreach (ids, index, id) {
		struct replica_block block = block_named(call, json_string_value(id));
		if (!replica_delete_async(call->replica, &block, deleted, &removal))
			die(REPLICA_SYSTEM, "out of memory");
		removal.begun++;
		wait_for_at_most(&removal, DELETES_IN_FLIGHT, json_array_size(ids));
	}
	wait_for_at_most(&removal, 0, json_array_size(ids));
	json_decref(ids);

	if (call->json)
		print_json(json_pack("{sI sI}", "removed", (json_int_t)removal.removed, "failed",
				     (json_int_t)removal.failed));
	return removal.code;
}

COMMAND(rm) = {
	.name = "rm",
	.group = GROUP_BLOCKS,
	.arguments = "ID...|-",
	.min_arguments = 1,
	.max_arguments = ANY_NUMBER,
	.summary = "delete blocks from every node, for good",
	.details = "With -, the IDs are the first words of the lines of standard input.",
	.flags = {POOL_FLAG, {"gen", "N", "delete this generation and all below it"}},
	.run = rm,
};

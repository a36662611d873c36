/* The commands that make one call about one block: stat, copy, drop and truncate. */
#include <inttypes.h>

#include "ctl/copies.h"
#include "ctl/output.h"

static void print_block(const struct replica_block *block, const struct replica_result *result)
{
	char id[REPLICA_ID_TEXT_BYTES], attributes[LINE_BYTES];
	say("block       %s", replica_id_format(&block->id, id));
	say("pool        %s", block->pool ? block->pool : REPLICA_DEFAULT_POOL);
	say("generation  %" PRIu64, result->generation);
	say("length      %" PRIu64 " (%s)", result->length, size_text(result->length).text);
	say("state       %s", replica_state_name(result->state));
	if (result->attributes_length)
		say("attributes  %s",
		    text_make_safe(attributes, sizeof(attributes), result->attributes,
				   result->attributes_length));
	putchar('\n');
	print_copies(result);
}

static enum exit_code stat_block(struct call *call)
{
	struct replica_block block = block_named(call, call->arguments[0]);
	struct replica_result result;
	replica_stat(call->replica, &block, &result);
	die_if_failed(&result);
	if (!call->json) {
		print_block(&block, &result);
		return EXIT_OK;
	}
	json_t *answer = block_json(&block, &result);
	json_object_set_new(answer, "attributes",
			    text_json(result.attributes, result.attributes_length));
	print_json(answer);
	return EXIT_OK;
}

/* The block of a command that cannot do without `flag`. */
static struct replica_block block_needing(const struct call *call, const char *flag)
{
	if (!flag_is_set(call, flag))
		die(REPLICA_INVALID, "%s needs --%s", call->command->name, flag);
	return block_named(call, call->arguments[0]);
}

static enum exit_code report(const struct call *call, const struct replica_block *block,
			     const struct replica_result *result)
{
	die_if_failed(result);
	warn_of_failed_copies(result);
	if (call->json)
		print_json(block_json(block, result));
	return EXIT_OK;
}

static enum exit_code copy_block(struct call *call)
{
	struct replica_block block = block_needing(call, "nodes");
	struct replica_result result;
	replica_copy(call->replica, &block, &result);
	return report(call, &block, &result);
}

static enum exit_code drop_block(struct call *call)
{
	struct replica_block block = block_needing(call, "nodes");
	struct replica_result result;
	replica_drop(call->replica, &block, &result);
	return report(call, &block, &result);
}

static enum exit_code truncate_block(struct call *call)
{
	struct replica_block block = block_needing(call, "gen");
	uint64_t length;
	if (!parse_size(call->arguments[1], &length))
		die(REPLICA_INVALID, "\"%s\" is not a length", call->arguments[1]);
	struct replica_result result;
	replica_truncate(call->replica, &block, length, &result);
	return report(call, &block, &result);
}

COMMAND(stat) = {
	.name = "stat",
	.group = GROUP_BLOCKS,
	.arguments = "ID",
	.min_arguments = 1,
	.max_arguments = 1,
	.summary = "show a block, and its copy on each node",
	.flags = {POOL_FLAG,
		  {"gen", "N", "accept no generation below this"},
		  {"nodes", "A,B,C", "ask these nodes"}},
	.run = stat_block,
};

COMMAND(copy) = {
	.name = "copy",
	.group = GROUP_BLOCKS,
	.arguments = "ID --nodes A,B,C",
	.min_arguments = 1,
	.max_arguments = 1,
	.summary = "have nodes fetch a copy of a caller-owned block",
	.flags = {POOL_FLAG,
		  {"gen", "N", "accept no generation below this"},
		  {"nodes", "A,B,C", "the nodes that get a copy"}},
	.run = copy_block,
};

COMMAND(drop) = {
	.name = "drop",
	.group = GROUP_BLOCKS,
	.arguments = "ID --nodes A,B,C",
	.min_arguments = 1,
	.max_arguments = 1,
	.summary = "remove some nodes' copies of a caller-owned block",
	.flags = {POOL_FLAG,
		  {"gen", "N", "leave generations above this"},
		  {"nodes", "A,B,C", "the nodes that lose their copy"}},
	.run = drop_block,
};

COMMAND(truncate) = {
	.name = "truncate",
	.group = GROUP_BLOCKS,
	.arguments = "ID LENGTH --gen N",
	.min_arguments = 2,
	.max_arguments = 2,
	.summary = "cut a caller-owned block, and seal it under a new generation",
	.flags = {POOL_FLAG,
		  {"gen", "N", "the new generation"},
		  {"nodes", "A,B,C", "the nodes that hold it"}},
	.run = truncate_block,
};

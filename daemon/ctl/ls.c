/* replicactl ls: prints each page as it comes, so memory does not grow with the pool. */
#include <inttypes.h>

#include "ctl/output.h"

static void print_entry(const struct replica_entry *entry, bool json, bool first)
{
	char id[REPLICA_ID_TEXT_BYTES];
	replica_id_format(&entry->id, id);
	if (!json) {
		printf("%s %12" PRIu64 " %4" PRIu64 " %-8s %u\n", id, entry->length,
		       entry->generation, replica_state_name(entry->state), entry->copies);
		return;
	}
	putchar(first ? '[' : ',');
	print_json(json_pack("{ss sI so ss si}", "id", id, "length", (json_int_t)entry->length,
			     "generation", unsigned_json(entry->generation), "state",
			     replica_state_name(entry->state), "copies", (int)entry->copies));
}

static enum exit_code ls(struct call *call)
{
	static struct replica_entry entries[REPLICA_LIST_MAX];
	struct replica_list request = {.pool = block_named(call, NULL).pool,
				       .local = flag_is_set(call, "local")};
	struct replica_result result;
	struct replica_id after;
	unsigned absent_nodes = 0;
	uint64_t listed = 0;
	do {
		replica_list(call->replica, &request, entries, COUNT_OF(entries), &result);
		die_if_failed(&result);
		for (size_t i = 0; i < result.page.count; i++)
			print_entry(&entries[i], call->json, listed++ == 0);
		flush_output();
		absent_nodes = MAX(absent_nodes, result.page.absent_nodes);
		after = result.page.next;
		request.after = &after;
	} while (result.page.more);

	if (call->json)
		puts(listed ? "]" : "[]");
	if (absent_nodes)
		warn("%u node%s did not answer; a block with no copy elsewhere is not listed",
		     absent_nodes, plural(absent_nodes));
	return EXIT_OK;
}

COMMAND(ls) = {
	.name = "ls",
	.group = GROUP_BLOCKS,
	.summary = "list the blocks of a pool",
	.details = "One block a line, in order of ID: ID, length, generation, state and copies.",
	.flags = {POOL_FLAG, {"local", NULL, "only the copies on this node"}},
	.run = ls,
};

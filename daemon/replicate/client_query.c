/* A client's calls of one question and one answer. */
#include <string.h>

#include "base/memory.h"
#include "cluster/members.h"
#include "replicate/blocks.h"
#include "replicate/client_state.h"
#include "store/store.h"

struct client_query {
	struct client_call call;
	enum operation operation;
	struct job *job; /* NULL once it has ended */
};

static void release(struct client_call *call)
{
	struct client_query *query = CONTAINER_OF(call, struct client_query, call);
	if (query->job)
		query->job->cancel(query->job);
}

static void note_end(struct client_query *query, enum replica_code code)
{
	query->job = NULL;
	client_note_latency(query->call.client, query->operation, query->call.started_ns, code);
}

static void block_answered(void *context, const struct outcome *outcome)
{
	struct client_query *query = context;
	note_end(query, outcome->error.code);
	client_call_end(&query->call, outcome);
}

static bool serve_block(struct client *client, const struct client_header *header,
			struct message message, enum operation operation, typeof(block_stat) *start)
{
	struct client_block block;
	struct error error;
	if (!codec_decode(client_block_layout, message, &block))
		return false;
	struct block_request request = {.key = block.key, .generation = block.generation};
	if (!client_resolve(client, &block, &request.nodes, false, &error))
		return client_answer(client, header->call, &error);
	struct client_query *query = client_call_new(client, header, sizeof *query, release);
	query->operation = operation;
	query->job = start(client->core, &request, block_answered, query);
	return true;
}

bool serve_stat(struct client *client, const struct client_header *header, struct message message)
{
	return serve_block(client, header, message, OPERATION_STAT, block_stat);
}

bool serve_delete(struct client *client, const struct client_header *header, struct message message)
{
	return serve_block(client, header, message, OPERATION_DELETE, block_delete);
}

bool serve_copy(struct client *client, const struct client_header *header, struct message message)
{
	return serve_block(client, header, message, OPERATION_COPY, block_copy);
}

bool serve_drop(struct client *client, const struct client_header *header, struct message message)
{
	return serve_block(client, header, message, OPERATION_DROP, block_drop);
}

static void send_page(struct client_call *call, const struct list_page *page)
{
	struct client_page reply = {
		.page = {.count = page->count,
			 .more = page->more,
			 .absent_nodes = page->absent_nodes},
		.entries = must_resize(NULL, page->count, sizeof *reply.entries),
	};
	memcpy(reply.page.next.bytes, page->next, sizeof page->next);
	for (size_t i = 0; i < page->count; i++) {
		const struct list_entry *entry = &page->entries[i];
		reply.entries[i] = (struct replica_entry){.generation = entry->generation,
							  .length = entry->length,
							  .state = (enum replica_state)entry->state,
							  .copies = entry->copies};
		memcpy(reply.entries[i].id.bytes, entry->id, sizeof entry->id);
	}
	client_reply(call->client, (struct client_message){CLIENT_PAGE, call->id,
							   client_page_layout, .fields = &reply});
	free(reply.entries);
}

static void list_answered(void *context, const struct list_page *page)
{
	struct client_query *query = context;
	note_end(query, page->error.code);
	if (!page->error.code)
		send_page(&query->call, page);
	client_answer(query->call.client, query->call.id, &page->error);
	client_call_free(&query->call);
}

bool serve_list(struct client *client, const struct client_header *header, struct message message)
{
	struct client_list list;
	struct error error;
	if (!codec_decode(client_list_layout, message, &list))
		return false;
	if (!client_may_use(client, list.after.pool, &error))
		return client_answer(client, header->call, &error);
	struct list_request request = {.after = list.after,
				       .from_start = list.from_start,
				       .local = list.local,
				       .limit = list.limit};
	struct client_query *query = client_call_new(client, header, sizeof *query, release);
	query->operation = OPERATION_LIST;
	query->job = block_list(client->core, &request, list_answered, query);
	return true;
}

static struct replica_usage measure_usage(const struct core *core, const char *pool)
{
	struct store_load load = store_load(core->store);
	struct replica_usage usage = {
		.node = {load.capacity_bytes, load.used_bytes, load.free_bytes, load.block_count},
		.pool_bytes = store_pool_bytes(core->store, pool),
		.working_disks = load.working_disks,
		.disks = core->settings->disk_count,
		.nodes_up = 1,
		.nodes = members_count(core->members),
	};
	memcpy(usage.cluster_name, core->settings->cluster, NAME_BYTES);
	memcpy(usage.node_name, core->settings->name, NAME_BYTES);
	usage.cluster = usage.node;
	for (size_t i = 0; i < usage.nodes; i++) {
		const struct member *member = members_at(core->members, i);
		if (!member->alive || member->id == core->settings->self)
			continue;
		usage.nodes_up++;
		usage.cluster.capacity_bytes += member->capacity_bytes;
		usage.cluster.used_bytes += member->used_bytes;
		usage.cluster.free_bytes += member->free_bytes;
		usage.cluster.copies += member->block_count;
	}
	return usage;
}

bool serve_usage(struct client *client, const struct client_header *header, struct message message)
{
	char pool[NAME_BYTES];
	struct error error;
	if (!codec_decode(client_name_layout, message, pool))
		return false;
	if (!client_may_use(client, pool, &error))
		return client_answer(client, header->call, &error);
	struct replica_usage usage = measure_usage(client->core, pool);
	client_reply(client, (struct client_message){CLIENT_SPACE, header->call,
						     client_usage_layout, .fields = &usage});
	return client_answer(client, header->call, NULL);
}

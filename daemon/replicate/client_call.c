/* What all calls share: their table, the checks on a block's name, and the last reply. */
#include <assert.h>
#include <string.h>

#include "base/memory.h"
#include "cluster/members.h"
#include "replicate/client_state.h"

static_assert((int)COPY_OPEN == REPLICA_STATE_OPEN && (int)COPY_SEALED == REPLICA_STATE_SEALED,
	      "a copy's state goes to clients as it is");

void *client_call_new(struct client *client, const struct client_header *header, size_t bytes,
		      void (*release)(struct client_call *call))
{
	struct client_call *call = must_alloc(bytes);
	call->client = client;
	call->id = header->call;
	call->started_ns = client->core->now_ns;
	call->type = header->type;
	call->release = release;
	client->used_slots += client_slots(call->type);
	HASH_ADD(hh, client->calls, id, sizeof call->id, call);
	return call;
}

struct client_call *client_call_find(struct client *client, uint64_t id)
{
	struct client_call *call;
	HASH_FIND(hh, client->calls, &id, sizeof id, call);
	return call;
}

void client_call_free(struct client_call *call)
{
	call->release(call);
	call->client->used_slots -= client_slots(call->type);
	HASH_DELETE(hh, call->client->calls, call);
	free(call);
}

static void copy_text(char *to, size_t capacity, const char *text)
{
	*(char *)mempcpy(to, text, strnlen(text, capacity - 1)) = '\0';
}

static void set_error(struct replica_result *result, const struct error *error)
{
	result->code = error->code;
	if (error->code)
		copy_text(result->message, ERROR_TEXT_BYTES, error->text);
}

struct replica_result client_result_of(const struct error *error)
{
	struct replica_result result = {0};
	if (error)
		set_error(&result, error);
	return result;
}

void client_reply_outcome(struct client *client, enum client_reply type, uint64_t call,
			  const struct outcome *outcome)
{
	struct replica_result result = {0};
	set_error(&result, &outcome->error);
	memcpy(result.id.bytes, outcome->key.id, sizeof result.id.bytes);
	result.generation = outcome->generation;
	result.length = outcome->length;
	result.state = (enum replica_state)outcome->state;
	result.attributes_length = outcome->attributes.length;
	memcpy(result.attributes, outcome->attributes.bytes, result.attributes_length);
	result.copy_count = outcome->node_count;
	for (size_t i = 0; i < outcome->node_count; i++) {
		const struct node_outcome *node = &outcome->nodes[i];
		struct replica_copy *copy = &result.copies[i];
		copy_text(copy->node, sizeof copy->node,
			  members_name(client->core->members, node->node));
		copy->code = node->code;
		copy->state = (enum replica_state)node->info.state;
		copy->generation = node->info.generation;
		copy->length = node->info.length;
		copy->damaged = node->info.damaged;
		copy->leaving = node->info.leaving;
	}
	client_reply(client,
		     (struct client_message){type, call, client_result_layout, .fields = &result});
}

void client_call_end(struct client_call *call, const struct outcome *outcome)
{
	client_reply_outcome(call->client, CLIENT_END, call->id, outcome);
	client_call_free(call);
}

bool client_answer(struct client *client, uint64_t call, const struct error *error)
{
	struct replica_result result = client_result_of(error);
	if (result.code == REPLICA_DENIED)
		COUNT_CLIENT(client, denied_requests);
	if (result.code == REPLICA_LIMIT)
		COUNT_CLIENT(client, limited_requests);
	client_reply(client, (struct client_message){CLIENT_END, call, client_result_layout,
						     .fields = &result});
	return true;
}

bool client_may_use(struct client *client, const char *pool, struct error *error)
{
	return share_permits(client->core, pool, &client->identity, error);
}

/* The configuration keeps nodes' names in lower case. */
static const struct member *find_member(const struct core *core, const char name[NAME_BYTES])
{
	char lower[NAME_BYTES];
	for (size_t i = 0; i < NAME_BYTES; i++)
		lower[i] = name[i] >= 'A' && name[i] <= 'Z' ? name[i] - 'A' + 'a' : name[i];
	const struct member *member = members_find(core->members, node_id_of(lower));
	return member && strcmp(member->name, lower) == 0 ? member : NULL;
}

bool client_resolve(struct client *client, const struct client_block *block, struct node_set *nodes,
		    bool is_hint, struct error *error)
{
	if (!client_may_use(client, block->key.pool, error))
		return false;
	for (size_t i = 0; i < block->node_count; i++) {
		const struct member *member = find_member(client->core, block->nodes[i]);
		if ((member && node_set_add(nodes, member->id)) || is_hint)
			continue;
		if (member)
			return fail(error, REPLICA_INVALID, "node %s is named twice", member->name);
		return fail(error, REPLICA_INVALID, "cluster %s has no node named %s",
			    client->core->settings->cluster, block->nodes[i]);
	}
	return true;
}

#include "hdfs/rig/stub.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <utlist.h>

#include "base/memory.h"
#include "base/units.h"

enum { STREAM_STEP_BYTES = 1000 /* no multiple of a chunk */ };

struct replica_writer {
	struct replica *replica;
	struct replica_block block;
	bool committed;
	char nodes[sizeof((struct node_list){0}).text];
};

static struct stub_call *add_call(struct replica *replica, const char *name,
				  const struct replica_block *block, replica_done *done,
				  void *context)
{
	struct stub_call *call = NEW(struct stub_call);
	*call = (struct stub_call){
		.name = name, .number = ++replica->call_count, .done = done, .context = context};
	if (block) {
		call->generation = block->generation;
		snprintf(call->nodes, sizeof call->nodes, "%s", block->nodes ?: "");
	}
	DL_APPEND(replica->calls, call);
	return call;
}

static void carry_out_read(struct replica *replica, struct stub_call *call,
			   struct replica_result *result)
{
	const uint8_t *bytes = evbuffer_pullup(replica->block, -1);
	uint64_t start = MIN(call->offset, evbuffer_get_length(replica->block));
	uint64_t length = MIN(call->length, evbuffer_get_length(replica->block) - start);
	if (call->buffer && length)
		memcpy(call->buffer, bytes + start, length);
	for (uint64_t at = 0; call->sink && at < length; at += STREAM_STEP_BYTES)
		call->sink(call->context, result, bytes + start + at,
			   MIN(STREAM_STEP_BYTES, length - at));
	result->read_bytes = length;
}

static void carry_out(struct replica *replica, struct stub_call *call,
		      struct replica_result *result)
{
	if (call->data)
		evbuffer_add(replica->block, call->data, call->length);
	if (strcmp(call->name, "read") == 0)
		carry_out_read(replica, call, result);
	if (strcmp(call->name, "list") == 0 && replica->listed) {
		memcpy(call->buffer, replica->listed, sizeof *replica->listed);
		result->page.count = 1;
	}
	result->length = evbuffer_get_length(replica->block);
	result->attributes_length = replica->attributes.length;
	memcpy(result->attributes, replica->attributes.bytes, replica->attributes.length);
	result->usage = (struct replica_usage){"test", "n1", .working_disks = 1, .disks = 1};
}

void stub_answer(struct replica *replica, enum replica_code code, const enum replica_code *each)
{
	struct stub_call *call = replica->calls;
	DL_DELETE(replica->calls, call);
	struct replica_result result = {.code = call->cancelled ? REPLICA_CANCELLED : code,
					.message = "the stub says no",
					.state = replica->state};
	if (!result.code)
		carry_out(replica, call, &result);
	if (!*call->nodes && replica->holders)
		snprintf(call->nodes, sizeof call->nodes, "%s", replica->holders);
	char *rest = call->nodes;
	for (char *name; (name = strsep(&rest, ",")) && *name; result.copy_count++) {
		struct replica_copy *copy = &result.copies[result.copy_count];
		snprintf(copy->node, sizeof copy->node, "%.*s", REPLICA_NAME_MAX, name);
		copy->code = each ? each[result.copy_count] : REPLICA_OK;
		copy->generation = call->generation;
		if (copy->code == REPLICA_STALE) { /* replicad shows it by its generation alone */
			copy->code = REPLICA_OK;
			copy->generation--;
		}
		copy->state = copy->code ? REPLICA_STATE_ABSENT : REPLICA_STATE_SEALED;
		copy->length = result.length;
	}
	if (call->done)
		call->done(call->context, &result);
	free(call);
}

struct replica *replica_open(const char *socket_path UNUSED)
{
	struct replica *replica = NEW(struct replica);
	replica->block = evbuffer_new();
	replica->state = REPLICA_STATE_SEALED;
	replica->fd = eventfd(0, 0);
	return replica;
}

void replica_close(struct replica *replica)
{
	while (replica->calls)
		stub_answer(replica, REPLICA_CANCELLED, NULL);
	evbuffer_free(replica->block);
	close(replica->fd);
	free(replica);
}

int replica_fd(struct replica *replica)
{
	return replica->fd;
}

#define IGNORED(name, ...) \
	void replica_##name(__VA_ARGS__) \
	{ \
	}

IGNORED(process, struct replica *replica UNUSED)
IGNORED(cork, struct replica *replica UNUSED)
IGNORED(uncork, struct replica *replica UNUSED)
IGNORED(set_timeout, struct replica *replica UNUSED, unsigned timeout_ms UNUSED)
IGNORED(resume, struct replica *replica UNUSED, replica_call number UNUSED)

const char *replica_code_name(enum replica_code code UNUSED)
{
	return "failed";
}

void replica_cancel(struct replica *replica, replica_call number)
{
	for (struct stub_call *each = replica->calls; each; each = each->next)
		each->cancelled |= each->number == number;
}

struct replica_writer *replica_writer_open_async(struct replica *replica,
						 const struct replica_write *request,
						 replica_done *done, void *context)
{
	struct replica_writer *writer = NEW(struct replica_writer);
	*writer = (struct replica_writer){.replica = replica, .block = request->block};
	snprintf(writer->nodes, sizeof writer->nodes, "%s", request->block.nodes);
	writer->block.nodes = writer->nodes;
	if (request->attributes_length) {
		replica->attributes.length = request->attributes_length;
		memcpy(replica->attributes.bytes, request->attributes, request->attributes_length);
	}
	add_call(replica, request->reopen ? "reopen" : "open", &writer->block, done, context)
		->length = request->reopen_length;
	return writer;
}

void replica_writer_close(struct replica_writer *writer)
{
	for (struct stub_call *call = writer->replica->calls; call; call = call->next)
		call->cancelled |= call->writer == writer;
	free(writer);
}

static struct stub_call *add_write(struct replica_writer *writer, const char *name,
				   replica_done *done, void *context)
{
	assert(!writer->committed);
	writer->committed = strcmp(name, "commit") == 0;
	struct stub_call *call = add_call(writer->replica, name, &writer->block, done, context);
	call->writer = writer;
	return call;
}

replica_call replica_append_async(struct replica_writer *writer, const void *data, size_t length,
				  replica_done *done, void *context)
{
	struct stub_call *call = add_write(writer, "append", done, context);
	call->data = data;
	call->length = length;
	return call->number;
}

#define BARRIER(name) \
	replica_call replica_##name##_async(struct replica_writer *writer, replica_done *done, \
					    void *context) \
	{ \
		return add_write(writer, #name, done, context)->number; \
	}

BARRIER(flush)
BARRIER(sync)
BARRIER(commit)
BARRIER(abort)

#define BLOCK_CALL(name) \
	replica_call replica_##name##_async(struct replica *replica, \
					    const struct replica_block *block, replica_done *done, \
					    void *context) \
	{ \
		return add_call(replica, #name, block, done, context)->number; \
	}

BLOCK_CALL(stat)
BLOCK_CALL(delete)
BLOCK_CALL(copy)
BLOCK_CALL(drop)

replica_call replica_read_async(struct replica *replica, const struct replica_read *request,
				void *buffer, replica_done *done, void *context)
{
	struct stub_call *call = add_call(replica, "read", &request->block, done, context);
	call->offset = request->offset;
	call->length = request->length;
	call->buffer = buffer;
	return call->number;
}

replica_call replica_stream_async(struct replica *replica, const struct replica_read *request,
				  replica_sink *sink, replica_done *done, void *context)
{
	replica_read_async(replica, request, NULL, done, context);
	replica->calls->prev->sink = sink;
	return replica->call_count;
}

replica_call replica_list_async(struct replica *replica, const struct replica_list *request UNUSED,
				struct replica_entry *entries, size_t capacity UNUSED,
				replica_done *done, void *context)
{
	add_call(replica, "list", NULL, done, context)->buffer = entries;
	return replica->call_count;
}

replica_call replica_usage_async(struct replica *replica, const char *pool UNUSED,
				 replica_done *done, void *context)
{
	return add_call(replica, "usage", NULL, done, context)->number;
}

replica_call replica_subscribe_async(struct replica *replica,
				     const struct replica_subscription *request UNUSED,
				     replica_listener *listener, replica_done *done, void *context)
{
	replica->listener = listener;
	replica->listener_context = context;
	return add_call(replica, "subscribe", NULL, done, context)->number;
}

/* The blocking form of each call: start the asynchronous one, and wait for its callback. */
#include <stdio.h>

#include "libreplica/handle.h"

struct waiter {
	struct replica *replica;       /* NULL once a callback has closed it */
	struct replica_result *result; /* may be NULL */
	char **json;                   /* may be NULL */
	bool ended;
	enum replica_code code;
};

static void wake(void *context, const struct replica_result *result)
{
	struct waiter *waiter = context;
	waiter->ended = true;
	waiter->code = result->code;
	if (result->code && waiter->replica)
		memcpy(waiter->replica->error, result->message, sizeof result->message);
	if (waiter->result) {
		*waiter->result = *result;
		waiter->result->json = NULL;
	}
	if (waiter->json && !result->code) { /* taken over from the call, which would free it */
		*waiter->json = (char *)result->json;
		((struct replica_result *)result)->json = NULL;
	}
}

static void refuse(struct waiter *waiter, enum replica_code code, const char *message)
{
	struct replica_result result = {.code = code};
	snprintf(result.message, sizeof result.message, "%s", message);
	wake(waiter, &result);
}

static bool may_block(struct waiter *waiter)
{
	if (!waiter->replica)
		refuse(waiter, REPLICA_INVALID, "the handle or the writer is NULL");
	else if (waiter->replica->in_turn)
		refuse(waiter, REPLICA_INVALID, "a callback cannot make a blocking call");
	return !waiter->ended;
}

static enum replica_code wait_for(struct waiter *waiter, replica_call call)
{
	if (!call)
		refuse(waiter, REPLICA_SYSTEM, "out of memory");
	while (!waiter->ended)
		if (!loop_wait(waiter->replica, NEVER, call))
			waiter->replica = NULL;
	return waiter->code;
}

#define BLOCK_ON(waiter, call) (may_block(&(waiter)) ? wait_for(&(waiter), (call)) : (waiter).code)

struct replica_writer *replica_writer_open(struct replica *replica,
					   const struct replica_write *request,
					   struct replica_result *result)
{
	struct waiter waiter = {replica, .result = result};
	replica_call call;
	if (!may_block(&waiter))
		return NULL;
	struct replica_writer *writer = writer_open(replica, request, wake, &waiter, &call);
	bool opened = wait_for(&waiter, call) == REPLICA_OK;
	if (!opened && waiter.replica)
		replica_writer_close(writer);
	return opened && waiter.replica ? writer : NULL;
}

enum replica_code replica_stream(struct replica *replica, const struct replica_read *request,
				 replica_sink *sink, void *context, struct replica_result *result)
{
	struct waiter waiter = {replica, .result = result};
	struct read_state state = {.sink = sink, .sink_context = context};
	return BLOCK_ON(waiter, reader_start(replica, request, state, wake, &waiter));
}

enum replica_code replica_subscribe(struct replica *replica,
				    const struct replica_subscription *request,
				    replica_listener *listener, void *context,
				    struct replica_result *result)
{
	struct waiter waiter = {replica, .result = result};
	struct subscriber subscriber = {.listener = listener, .context = context};
	return BLOCK_ON(waiter, subscription_start(replica, request, subscriber, wake, &waiter));
}

enum replica_code replica_admin(struct replica *replica, const char *command, const char *arguments,
				char **json, struct replica_result *result)
{
	struct waiter waiter = {replica, result, .json = json};
	if (json)
		*json = NULL;
	return BLOCK_ON(waiter, replica_admin_async(replica, command, arguments, wake, &waiter));
}

enum replica_code replica_put(struct replica *replica, const struct replica_write *request,
			      const void *data, size_t length, struct replica_result *result)
{
	struct waiter waiter = {replica, .result = result};
	return BLOCK_ON(waiter, replica_put_async(replica, request, data, length, wake, &waiter));
}

enum replica_code replica_append(struct replica_writer *writer, const void *data, size_t length,
				 struct replica_result *result)
{
	struct waiter waiter = {writer_handle(writer), .result = result};
	return BLOCK_ON(waiter, replica_append_async(writer, data, length, wake, &waiter));
}

enum replica_code replica_flush(struct replica_writer *writer, struct replica_result *result)
{
	struct waiter waiter = {writer_handle(writer), .result = result};
	return BLOCK_ON(waiter, replica_flush_async(writer, wake, &waiter));
}

enum replica_code replica_sync(struct replica_writer *writer, struct replica_result *result)
{
	struct waiter waiter = {writer_handle(writer), .result = result};
	return BLOCK_ON(waiter, replica_sync_async(writer, wake, &waiter));
}

enum replica_code replica_commit(struct replica_writer *writer, struct replica_result *result)
{
	struct waiter waiter = {writer_handle(writer), .result = result};
	return BLOCK_ON(waiter, replica_commit_async(writer, wake, &waiter));
}

enum replica_code replica_abort(struct replica_writer *writer, struct replica_result *result)
{
	struct waiter waiter = {writer_handle(writer), .result = result};
	return BLOCK_ON(waiter, replica_abort_async(writer, wake, &waiter));
}

enum replica_code replica_truncate(struct replica *replica, const struct replica_block *block,
				   uint64_t length, struct replica_result *result)
{
	struct waiter waiter = {replica, .result = result};
	return BLOCK_ON(waiter, replica_truncate_async(replica, block, length, wake, &waiter));
}

enum replica_code replica_read(struct replica *replica, const struct replica_read *request,
			       void *buffer, struct replica_result *result)
{
	struct waiter waiter = {replica, .result = result};
	return BLOCK_ON(waiter, replica_read_async(replica, request, buffer, wake, &waiter));
}

enum replica_code replica_stat(struct replica *replica, const struct replica_block *block,
			       struct replica_result *result)
{
	struct waiter waiter = {replica, .result = result};
	return BLOCK_ON(waiter, replica_stat_async(replica, block, wake, &waiter));
}

enum replica_code replica_delete(struct replica *replica, const struct replica_block *block,
				 struct replica_result *result)
{
	struct waiter waiter = {replica, .result = result};
	return BLOCK_ON(waiter, replica_delete_async(replica, block, wake, &waiter));
}

enum replica_code replica_copy(struct replica *replica, const struct replica_block *block,
			       struct replica_result *result)
{
	struct waiter waiter = {replica, .result = result};
	return BLOCK_ON(waiter, replica_copy_async(replica, block, wake, &waiter));
}

enum replica_code replica_drop(struct replica *replica, const struct replica_block *block,
			       struct replica_result *result)
{
	struct waiter waiter = {replica, .result = result};
	return BLOCK_ON(waiter, replica_drop_async(replica, block, wake, &waiter));
}

enum replica_code replica_list(struct replica *replica, const struct replica_list *request,
			       struct replica_entry *entries, size_t capacity,
			       struct replica_result *result)
{
	struct waiter waiter = {replica, .result = result};
	return BLOCK_ON(waiter,
			replica_list_async(replica, request, entries, capacity, wake, &waiter));
}

enum replica_code replica_usage(struct replica *replica, const char *pool,
				struct replica_result *result)
{
	struct waiter waiter = {replica, .result = result};
	return BLOCK_ON(waiter, replica_usage_async(replica, pool, wake, &waiter));
}

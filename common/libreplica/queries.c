/* Calls of one request and one answer. */
#include "libreplica/handle.h"

static replica_call ask_about_block(struct call *call, enum client_request type,
				    const struct replica_block *given)
{
	struct client_block block;
	struct error error;
	if (!call)
		return 0;
	if (!take_block(given, &block, &error))
		return call_refuse(call, &error);
	call->result.id = given->id;
	return call_submit(call, (struct client_message){type, .layout = client_block_layout,
							 .fields = &block});
}

replica_call replica_stat_async(struct replica *replica, const struct replica_block *block,
				replica_done *done, void *context)
{
	return ask_about_block(call_new(replica, "stat", NULL, done, context), CLIENT_STAT, block);
}

replica_call replica_delete_async(struct replica *replica, const struct replica_block *block,
				  replica_done *done, void *context)
{
	return ask_about_block(call_new(replica, "delete", NULL, done, context), CLIENT_DELETE,
			       block);
}

replica_call replica_copy_async(struct replica *replica, const struct replica_block *block,
				replica_done *done, void *context)
{
	return ask_about_block(call_new(replica, "copy", NULL, done, context), CLIENT_COPY, block);
}

replica_call replica_drop_async(struct replica *replica, const struct replica_block *block,
				replica_done *done, void *context)
{
	return ask_about_block(call_new(replica, "drop", NULL, done, context), CLIENT_DROP, block);
}

static bool list_receive(struct call *call, enum client_reply type, struct message message)
{
	if (type != CLIENT_PAGE || !codec_decode(client_page_layout, message, &call->page))
		return false;
	call->result.page = call->page.page;
	return true;
}

replica_call replica_list_async(struct replica *replica, const struct replica_list *request,
				struct replica_entry *entries, size_t capacity, replica_done *done,
				void *context)
{
	static const struct call_kind kind = {.receive = list_receive};
	struct call *call = call_new(replica, "list", &kind, done, context);
	struct client_list list = {.limit = MIN(capacity, REPLICA_LIST_MAX)};
	struct error error;
	if (!call)
		return 0;
	if (!require(request, "the request is NULL", &error) ||
	    !require(entries && capacity, "there is no room for entries", &error) ||
	    !take_pool(request->pool, list.after.pool, &error))
		return call_refuse(call, &error);
	list.local = request->local;
	list.from_start = !request->after;
	if (request->after)
		memcpy(list.after.id, request->after->bytes, sizeof list.after.id);
	call->page = (struct client_page){.entries = entries, .capacity = list.limit};
	return call_submit(call, (struct client_message){CLIENT_LIST, .layout = client_list_layout,
							 .fields = &list});
}

static bool usage_receive(struct call *call, enum client_reply type, struct message message)
{
	return type == CLIENT_SPACE &&
	       codec_decode(client_usage_layout, message, &call->result.usage);
}

replica_call replica_usage_async(struct replica *replica, const char *pool, replica_done *done,
				 void *context)
{
	static const struct call_kind kind = {.receive = usage_receive};
	struct call *call = call_new(replica, "usage", &kind, done, context);
	char name[NAME_BYTES];
	struct error error;
	if (!call)
		return 0;
	if (!take_pool(pool, name, &error))
		return call_refuse(call, &error);
	return call_submit(call, (struct client_message){CLIENT_USAGE, .layout = client_name_layout,
							 .fields = name});
}

static bool admin_receive(struct call *call, enum client_reply type, struct message message)
{
	if (type != CLIENT_ANSWER || call->result.json)
		return false;
	call->result.json = strndup((const char *)message.payload.data, message.payload.length);
	if (!call->result.json)
		call_fail(call, &(struct error){REPLICA_SYSTEM, "out of memory"});
	return true;
}

static void admin_ending(struct call *call)
{
	if (!call->result.code && !call->result.json)
		call_set_error(call,
			       &(struct error){REPLICA_NO_DAEMON, "the daemon gave no answer"});
}

replica_call replica_admin_async(struct replica *replica, const char *command,
				 const char *arguments, replica_done *done, void *context)
{
	static const struct call_kind kind = {admin_receive, admin_ending};
	struct call *call = call_new(replica, "admin", &kind, done, context);
	struct slice json = slice_view(arguments, arguments ? strlen(arguments) : 0);
	struct error error;
	if (!call)
		return 0;
	if (!require(command && name_is_valid(command), "that is not the name of a command",
		     &error))
		return call_refuse(call, &error);
	call->name = memcpy(call->command, command, strlen(command) + 1);
	if (json.length > REPLICA_ADMIN_MAX) {
		fail(&error, REPLICA_LIMIT, "%zu bytes of arguments are past the limit of %d",
		     json.length, REPLICA_ADMIN_MAX);
		return call_refuse(call, &error);
	}
	return call_submit(call, (struct client_message){CLIENT_ADMIN, 0, client_name_layout,
							 command, .payload = json});
}

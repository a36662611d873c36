#include "replicate/client_admin.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "replicate/client_state.h"

enum { COMMANDS_MAX = 64, SECTIONS_MAX = 16, UNANSWERED_MAX = 1024 };

struct admin_command {
	const char *name;
	enum admin_access access;
	admin_handler *handler;
	void *context;
};

struct admin_section {
	const char *name;
	status_section *describe;
	void *context;
};

/* The client's side of a command, which ends when the client leaves. */
struct admin_request {
	struct client_call call;
	struct admin_call *work;
};

/* The handler's side, which ends when it answers. */
struct admin_call {
	LIST_ENTRY(admin_call) link;
	struct admin *admin;
	struct admin_request *request; /* NULL once abandoned */
	struct credentials credentials;
	struct share_identity identity;
	uint32_t groups[];
};

struct admin {
	struct admin_command commands[COMMANDS_MAX];
	struct admin_section sections[SECTIONS_MAX];
	size_t command_count, section_count, unanswered_count;
	LIST_HEAD(, admin_call) unanswered;
};

struct admin *admin_new(void)
{
	return NEW(struct admin);
}

void admin_free(struct admin *admin)
{
	struct admin_call *call, *next;
	LIST_FOREACH_SAFE (call, &admin->unanswered, link, next)
		free(call);
	free(admin);
}

static const struct admin_command *find_command(const struct admin *admin, const char *name)
{
	for (size_t i = 0; i < admin->command_count; i++)
		if (strcmp(admin->commands[i].name, name) == 0)
			return &admin->commands[i];
	return NULL;
}

void admin_serve(struct core *core, const char *command, enum admin_access access,
		 admin_handler *handler, void *context)
{
	struct admin *admin = core->clients->admin;
	assert(admin->command_count < COMMANDS_MAX && !find_command(admin, command));
	admin->commands[admin->command_count++] =
		(struct admin_command){command, access, handler, context};
}

void admin_add_status(struct core *core, const char *name, status_section *describe, void *context)
{
	struct admin *admin = core->clients->admin;
	assert(admin->section_count < SECTIONS_MAX);
	admin->sections[admin->section_count++] = (struct admin_section){name, describe, context};
}

json_t *admin_status(const struct core *core)
{
	const struct admin *admin = core->clients->admin;
	json_t *status = describe_node(core);
	for (size_t i = 0; i < admin->section_count; i++) {
		const struct admin_section *section = &admin->sections[i];
		json_object_set_new(status, section->name,
				    section->describe(core, section->context));
	}
	return status;
}

static void serve_status(struct core *core, struct admin_call *call, json_t *arguments UNUSED,
			 void *context UNUSED)
{
	admin_reply(call, admin_status(core));
}

void admin_serve_status(struct core *core)
{
	admin_serve(core, "status", ADMIN_ANYONE, serve_status, NULL);
}

static void finish(struct admin_call *call, const struct error *error)
{
	if (call->request) {
		client_answer(call->request->call.client, call->request->call.id, error);
		client_call_free(&call->request->call);
	}
	call->admin->unanswered_count--;
	LIST_REMOVE(call, link);
	free(call);
}

void admin_reply(struct admin_call *call, json_t *answer)
{
	char *text = answer ? json_dumps(answer, JSON_COMPACT | JSON_ENCODE_ANY) : strdup("{}");
	size_t length = text ? strlen(text) : 0;
	json_decref(answer);
	if (!text || length > CLIENT_REPLY_MAX) {
		admin_refuse(call, REPLICA_LIMIT, "the answer is too large to send");
	} else {
		if (call->request)
			client_reply(call->request->call.client,
				     (struct client_message){CLIENT_ANSWER, call->request->call.id,
							     client_empty_layout,
							     .payload = slice_view(text, length)});
		finish(call, NULL);
	}
	free(text);
}

void admin_refuse(struct admin_call *call, enum replica_code code, const char *format, ...)
{
	struct error error = {.code = code};
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(error.text, sizeof error.text, format, arguments);
	va_end(arguments);
	finish(call, &error);
}

bool admin_unpack(struct admin_call *call, json_t *arguments, const char *format, ...)
{
	json_error_t error;
	va_list places;
	va_start(places, format);
	bool unpacked = json_vunpack_ex(arguments, &error, 0, format, places) == 0;
	va_end(places);
	if (!unpacked)
		admin_refuse(call, REPLICA_INVALID, "bad arguments: %s", error.text);
	return unpacked;
}

const struct credentials *admin_caller(const struct admin_call *call)
{
	return &call->credentials;
}

const struct share_identity *admin_identity(const struct admin_call *call)
{
	return &call->identity;
}

bool admin_is_abandoned(const struct admin_call *call)
{
	return !call->request;
}

static void abandon(struct client_call *call)
{
	CONTAINER_OF(call, struct admin_request, call)->work->request = NULL;
}

static struct admin_call *begin(struct client *client, const struct client_header *header)
{
	size_t group_bytes = client->identity.group_count * sizeof(uint32_t);
	struct admin_call *call = must_alloc(sizeof *call + group_bytes);
	call->admin = client->core->clients->admin;
	call->credentials = client->credentials;
	call->identity = client->identity;
	call->credentials.groups = call->identity.groups =
		memcpy(call->groups, client->identity.groups, group_bytes);
	call->request = client_call_new(client, header, sizeof *call->request, abandon);
	call->request->work = call;
	call->admin->unanswered_count++;
	LIST_INSERT_HEAD(&call->admin->unanswered, call, link);
	return call;
}

static bool may_run(const struct client *client, const struct admin_command *command,
		    struct error *error)
{
	if (command->access == ADMIN_PRIVILEGED && !client->credentials.privileged)
		return fail(error, REPLICA_DENIED,
			    "this needs root or the daemon's user, and the caller's user ID is %u",
			    client->credentials.uid);
	return client->core->clients->admin->unanswered_count < UNANSWERED_MAX ||
	       fail(error, REPLICA_LIMIT, "%d administrative commands are under way already",
		    UNANSWERED_MAX);
}

static json_t *parse_arguments(struct slice text, struct error *error)
{
	json_error_t why;
	if (!text.length)
		return json_object();
	json_t *arguments = json_loadb((const char *)text.data, text.length, 0, &why);
	if (json_is_object(arguments))
		return arguments;
	fail(error, REPLICA_INVALID, "the arguments are not a JSON object: %s",
	     arguments ? "they are an array" : why.text);
	json_decref(arguments);
	return NULL;
}

bool serve_admin(struct client *client, const struct client_header *header, struct message message)
{
	char name[NAME_BYTES];
	struct error error;
	if (!codec_decode(client_name_layout, message, name))
		return false;
	const struct admin_command *command = find_command(client->core->clients->admin, name);
	if (!command)
		fail(&error, REPLICA_INVALID, "this daemon has no command named %s", name);
	json_t *arguments = command && may_run(client, command, &error)
				    ? parse_arguments(message.payload, &error)
				    : NULL;
	if (!arguments)
		return client_answer(client, header->call, &error);
	command->handler(client->core, begin(client, header), arguments, command->context);
	json_decref(arguments);
	return true;
}

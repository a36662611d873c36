/* Connections, from accept to close. */
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "replicate/client_state.h"

struct clients *clients_new(struct core *core)
{
	static const char *const operations[OPERATION_COUNT] = {
		"flush", "sync", "commit", "read", "stat", "delete", "copy", "drop", "list"};
	struct clients *clients = core->clients = NEW(struct clients);
	TAILQ_INIT(&clients->dirty);
	clients->counters = (typeof(clients->counters)){CLIENT_COUNTERS(COUNTER_VALUE)};
	for (size_t i = 0; i < OPERATION_COUNT; i++)
		clients->latencies[i].operation = operations[i];
	clients->admin = admin_new();
	admin_serve_status(core);
	return clients;
}

void client_touch(struct client *client)
{
	if (!client->dirty)
		TAILQ_INSERT_TAIL(&client->core->clients->dirty, client, dirty_link);
	client->dirty = true;
}

struct client *client_accept(struct core *core, struct client_link *link,
			     const struct credentials *credentials)
{
	size_t group_count = credentials->group_count;
	struct client *client = must_alloc(sizeof *client + (group_count + 1) * sizeof(uint32_t));
	uint32_t *groups = (uint32_t *)(client + 1);
	if (group_count)
		memcpy(groups, credentials->groups, group_count * sizeof *groups);
	groups[group_count] = credentials->gid;
	client->core = core;
	client->link = link;
	client->credentials = *credentials;
	client->credentials.groups = groups;
	client->identity = (struct share_identity){
		.user = credentials->uid, .groups = groups, .group_count = group_count + 1};
	STAILQ_INIT(&client->output.bulk);
	TAILQ_INIT(&client->hungry_readers);
	LIST_INSERT_HEAD(&core->clients->all, client, sibling);
	COUNT_CLIENT(client, connections);
	if (++core->clients->count > core->settings->max_clients) {
		COUNT_CLIENT(client, refused_connections);
		client_expel(client, REPLICA_LIMIT, "%s already has its max_clients of %u",
			     core->settings->name, core->settings->max_clients);
	}
	return client;
}

void client_hung_up(struct client *client)
{
	if (client->closing)
		return;
	client->closing = true;
	client->core->clients->count--;
	client_unsubscribe(client);
	struct client_call *call, *next;
	HASH_ITER (hh, client->calls, call, next) {
		COUNT_CLIENT(client, cancelled_calls);
		client_call_free(call);
	}
	client_touch(client);
}

void client_expel(struct client *client, enum replica_code code, const char *format, ...)
{
	struct error error = {.code = code};
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(error.text, sizeof error.text, format, arguments);
	va_end(arguments);
	log_line(client->core->log, LOG_LEVEL_WARNING, (struct log_fields){0},
		 "disconnecting the client with process ID %u and user ID %u: %s",
		 client->credentials.pid, client->credentials.uid, error.text);
	client_reply(client, (struct client_message){CLIENT_GOODBYE, 0, client_error_layout,
						     .fields = &error});
	client_hung_up(client);
}

void client_writable(struct client *client)
{
	client->output.blocked = false;
	client_touch(client);
}

static void client_free(struct client *client)
{
	client->core->clients->sharing_count -= client->input.ring.bytes != NULL;
	client_output_free(client);
	client_input_free(&client->input);
	timer_stop(client->core, &client->timer);
	LIST_REMOVE(client, sibling);
	client->link->close(client->link);
	free(client);
}

static void use_room(struct timer *timer)
{
	struct client *client = CONTAINER_OF(timer, struct client, timer);
	client_readers_feed(client);
	client_input_resume(client);
}

static void attend(struct client *client)
{
	do {
		client_send_events(client);
		client_output_send(client);
	} while (!client->output.blocked && client_has_events(client));
	client->dirty = false;
	if (client->closing)
		client_free(client);
	else if (client->paused || !TAILQ_EMPTY(&client->hungry_readers))
		timer_ensure(client->core, &client->timer, 0, use_room);
}

void clients_poll(struct core *core)
{
	struct clients *clients = core->clients;
	struct client *client;
	client_writers_poll(core);
	LIST_FOREACH (client, &clients->subscribers, subscription.link)
		if (!client->output.blocked && client_has_events(client))
			client_touch(client);
	while ((client = TAILQ_FIRST(&clients->dirty))) {
		TAILQ_REMOVE(&clients->dirty, client, dirty_link);
		attend(client);
	}
}

void clients_free(struct core *core)
{
	struct client *client;
	LIST_FOREACH (client, &core->clients->all, sibling)
		client_hung_up(client);
	clients_poll(core);
	admin_free(core->clients->admin);
	free(core->clients);
	core->clients = NULL;
}

void client_note_latency(struct client *client, enum operation operation, uint64_t started_ns,
			 enum replica_code code)
{
	struct operation_latency *latency = &client->core->clients->latencies[operation];
	histogram_add(&latency->histogram, client->core->now_ns - started_ns);
	latency->count++;
	latency->failures += code != REPLICA_OK;
}

struct clients_load clients_load(const struct core *core)
{
	const struct clients *clients = core->clients;
	return (struct clients_load){clients->count, clients->open_blocks, clients->latencies,
				     OPERATION_COUNT};
}

struct counter_list clients_counters(const struct core *core)
{
	return COUNTER_LIST(core->clients->counters);
}

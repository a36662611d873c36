/* Subscriptions. A subscriber is only a position in the node's events, so a slow one costs nothing.
 */
#include <assert.h>
#include <string.h>

#include "replicate/client_state.h"
#include "replicate/events.h"

static_assert((int)EVENT_DISK_FAILED == REPLICA_EVENT_DISK_FAILED &&
		      (int)EVENT_RESERVATION_LOST == REPLICA_EVENT_RESERVATION_LOST,
	      "an event's kind goes to clients as it is");

void client_unsubscribe(struct client *client)
{
	if (client->subscription.active)
		LIST_REMOVE(client, subscription.link);
	client->subscription.active = false;
}

bool serve_subscribe(struct client *client, const struct client_header *header,
		     struct message message)
{
	struct client_subscription *subscription = &client->subscription;
	const struct events *events = client->core->events;
	struct client_subscribe request = {0};
	struct error error;
	if (!codec_decode(client_subscribe_layout, message, &request))
		return false;
	if (request.pool[0] && !client_may_use(client, request.pool, &error))
		return client_answer(client, header->call, &error);
	client_unsubscribe(client);
	subscription->call = header->call;
	subscription->next = request.start == START_AT_NUMBER ? request.number
			     : request.start == START_OLDEST  ? events_oldest(events)
							      : events_next(events);
	memcpy(subscription->pool, request.pool, NAME_BYTES);
	subscription->active = request.start != START_NEVER;
	if (subscription->active)
		LIST_INSERT_HEAD(&client->core->clients->subscribers, client, subscription.link);
	client_reply(client,
		     (struct client_message){CLIENT_SUBSCRIBED, header->call, client_number_layout,
					     .fields = &subscription->next});
	return client_answer(client, header->call, NULL);
}

bool client_has_events(const struct client *client)
{
	return client->subscription.active &&
	       client->subscription.next != events_next(client->core->events);
}

static bool is_for(struct client *client, const struct event *event)
{
	const char *pool = event->key.pool, *wanted = client->subscription.pool;
	return !pool[0] ||
	       ((!wanted[0] || strcmp(pool, wanted) == 0) && client_may_use(client, pool, NULL));
}

static void send_event(struct client *client, const struct event *event)
{
	struct replica_event reply = {.kind = (enum replica_event_kind)event->kind,
				      .number = event->number,
				      .time_s = event->wall_s,
				      .generation = event->generation,
				      .length = event->length,
				      .state = (enum replica_state)event->state};
	memcpy(reply.pool, event->key.pool, sizeof reply.pool);
	memcpy(reply.id.bytes, event->key.id, sizeof reply.id.bytes);
	memcpy(reply.subject, event->subject, sizeof reply.subject);
	client_reply(client, (struct client_message){CLIENT_EVENT, client->subscription.call,
						     client_event_layout, .fields = &reply});
}

void client_send_events(struct client *client)
{
	struct core *core = client->core;
	uint64_t *next = &client->subscription.next;
	while (client_has_events(client) && !client_output_is_full(client)) {
		const struct event *event = events_at(core->events, (*next)++);
		if (!event) {
			COUNT_CLIENT(client, event_gaps);
			*next = events_oldest(core->events);
			send_event(client,
				   &(struct event){.kind = (enum event_kind)REPLICA_EVENT_MISSED,
						   .number = *next - 1,
						   .wall_s = core->wall_s});
		} else if (is_for(client, event)) {
			send_event(client, event);
		}
	}
}

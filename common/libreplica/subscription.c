/* The handle's one subscription, which is renewed on each connection from where it had got to. */
#include "libreplica/handle.h"

#define RETRY_NS (200 * MILLISECOND)

static bool subscribe_receive(struct call *call, enum client_reply type, struct message message)
{
	return type == CLIENT_SUBSCRIBED &&
	       codec_decode(client_number_layout, message, &call->subscriber.request.number);
}

static void subscribe_ending(struct call *call)
{
	struct subscription *subscription = &call->replica->subscription;
	subscription->pending_calls--;
	subscription->retry_ns = clock_ns() + RETRY_NS;
	/* After a failure the daemon may have either subscription, so the old one is renewed. */
	subscription->established = call->result.code ? 0 : call->id;
	if (call->result.code || call->id < subscription->ended_by)
		return;
	subscription->subscriber = call->subscriber;
	subscription->subscriber.request.start = START_AT_NUMBER;
}

static replica_call subscribe(struct call *call, const struct subscriber *subscriber)
{
	static const struct call_kind kind = {subscribe_receive, subscribe_ending};
	struct subscription *subscription = &call->replica->subscription;
	call->kind = &kind;
	call->subscriber = *subscriber;
	subscription->pending_calls++;
	if (!subscriber->listener) {
		subscription->subscriber.listener = NULL;
		subscription->ended_by = call->id;
	}
	return call_submit(call, (struct client_message){CLIENT_SUBSCRIBE,
							 .layout = client_subscribe_layout,
							 .fields = &subscriber->request});
}

replica_call subscription_start(struct replica *replica, const struct replica_subscription *request,
				struct subscriber subscriber, replica_done *done, void *context)
{
	struct call *call = call_new(replica, "subscribe", NULL, done, context);
	struct error error;
	if (!call)
		return 0;
	if (request && request->pool && !take_pool(request->pool, subscriber.request.pool, &error))
		return call_refuse(call, &error);
	if (subscriber.listener)
		subscriber.request.start = request && request->history ? START_OLDEST : START_NOW;
	return subscribe(call, &subscriber);
}

replica_call replica_subscribe_async(struct replica *replica,
				     const struct replica_subscription *request,
				     replica_listener *listener, replica_done *done, void *context)
{
	struct subscriber subscriber = {.listener = listener, .context = context};
	return subscription_start(replica, request, subscriber, done, context);
}

uint64_t subscription_due_ns(const struct replica *replica)
{
	const struct subscription *subscription = &replica->subscription;
	bool lapsed = subscription->subscriber.listener && !subscription->established &&
		      !subscription->pending_calls;
	return lapsed ? subscription->retry_ns : NEVER;
}

void subscription_renew(struct replica *replica)
{
	struct call *call = call_new(replica, "subscribe", NULL, NULL, NULL);
	replica->subscription.retry_ns = clock_ns() + RETRY_NS;
	if (call)
		subscribe(call, &replica->subscription.subscriber);
}

bool subscription_receive(struct replica *replica, replica_call call, struct message message)
{
	struct subscriber *subscriber = &replica->subscription.subscriber;
	struct replica_event event;
	if (!codec_decode(client_event_layout, message, &event))
		return false;
	if (call != replica->subscription.established || !subscriber->listener)
		return true;
	subscriber->request.number = event.number + 1;
	replica->callbacks++;
	subscriber->listener(subscriber->context, &event);
	return true;
}

#include "hdfs/session.h"

#include <assert.h>
#include <unistd.h>

#include "base/memory.h"

enum { IDLE_S = 8 * 60 }; /* how long a stock DataNode waits for a reader */

static void release_state(struct session *session)
{
	if (session->activity->release)
		session->activity->release(session->state);
	free(session->state);
}

void session_hold(struct session *session)
{
	session->holds++;
}

void session_release(struct session *session)
{
	if (--session->holds)
		return;
	release_state(session);
	message_free(session->request);
	free(session);
}

void session_begin(struct session *session, const struct activity *activity, void *state)
{
	assert(!session->call);
	release_state(session);
	session->activity = activity;
	session->state = state;
	if (activity->input)
		link_resume(session->link);
}

static void end(struct session *session)
{
	if (session->ended)
		return;
	session->ended = true;
	if (session->call)
		replica_cancel(session->gateway->replica, session->call);
	if (session->activity->stop)
		session->activity->stop(session);
}

void session_finish(struct session *session)
{
	end(session);
	link_finish(session->link);
}

void session_close(struct session *session)
{
	end(session);
	link_free(session->link);
	session->link = NULL;
	LIST_REMOVE(session, entry);
	session->gateway->session_count--;
	session_release(session);
}

void session_resume_input(struct session *session)
{
	link_resume(session->link);
}

void session_await(struct session *session, replica_call call, session_step *next)
{
	assert(!session->call);
	session->call = must_call(call);
	session->next_step = next;
	session_hold(session);
}

void session_resume(void *context, const struct replica_result *result)
{
	struct session *session = context;
	session->call = 0;
	if (!session->ended)
		session->next_step(session, result);
	session_release(session);
}

void session_stat(struct session *session, struct replica_block block, session_step *next)
{
	session_await(
		session,
		replica_stat_async(session->gateway->replica, &block, session_resume, session),
		next);
}

static void on_input(void *context)
{
	struct session *session = context;
	if (session->activity->input)
		session->activity->input(session);
	else if (link_input(session->link).length)
		link_pause(session->link);
}

static void on_drained(void *context)
{
	struct session *session = context;
	if (session->activity->drained)
		session->activity->drained(session);
}

static void on_closed(void *context, int error UNUSED)
{
	session_close(context);
}

void session_accept(struct gateway *gateway, int fd, const struct activity *first)
{
	static const struct link_events events = {on_input, on_drained, on_closed};
	if (gateway->session_count >= gateway->options->max_connections) {
		gateway->counters.connections_refused.value++;
		LOG(gateway, WARNING, "refused a client: max_connections is %u",
		    gateway->options->max_connections);
		close(fd);
		return;
	}
	struct session *session = NEW(struct session);
	session->gateway = gateway;
	session->link = link_new(gateway->base, fd, IDLE_S, &events, session);
	session->holds = 1;
	session->activity = first;
	LIST_INSERT_HEAD(&gateway->sessions, session, entry);
	gateway->session_count++;
}

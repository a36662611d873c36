/* A client's connection, on either port. It outlives its socket until its calls have come back. */
#pragma once

#include "hdfs/frames.h"
#include "hdfs/gateway.h"
#include "hdfs/link.h"

struct session;

/* What the session is doing at present. Any member may be NULL. */
struct activity {
	void (*input)(struct session *session); /* NULL: input waits for the next activity */
	void (*drained)(struct session *session);
	void (*stop)(struct session *session); /* the session ends: cancel what is under way */
	void (*release)(void *state);          /* before `state` is freed */
};

typedef void session_step(struct session *session, const struct replica_result *result);

struct session {
	struct gateway *gateway;
	struct link *link;
	LIST_ENTRY(session) entry;
	unsigned holds;
	bool ended; /* nothing more is read or sent */

	const struct activity *activity;
	void *state;   /* the activity's, from malloc() */
	void *request; /* the message that started it */

	replica_call call; /* for activities that make one at a time */
	session_step *next_step;
};

/* Takes `fd`. */
void session_accept(struct gateway *gateway, int fd, const struct activity *first);
/* Moves on to another activity, whose state it takes. The last must have no call under way. */
void session_begin(struct session *session, const struct activity *activity, void *state);
void session_finish(struct session *session); /* after what was written has gone out */
void session_close(struct session *session);
void session_resume_input(struct session *session);

void session_hold(struct session *session);
void session_release(struct session *session);

/*
 * For a call made with session_resume() as its callback and the session as its context. `next`
 * follows, unless the session ends first, which cancels the call.
 */
void session_await(struct session *session, replica_call call, session_step *next);
void session_resume(void *context, const struct replica_result *result);
void session_stat(struct session *session, struct replica_block block, session_step *next);

/*
 * Inside a handle. A public call only queues its work. connection_push() does all the sending,
 * and callbacks run only from a turn (loop.c), so neither ever meets the other half done.
 */
#pragma once

#define HASH_NONFATAL_OOM 1

#include <bsd/sys/queue.h>
#include <uthash.h>

#include "wire/client.h"

struct bytes {
	uint8_t *data;
	size_t start, end, capacity;
};

struct call;
TAILQ_HEAD(call_queue, call);
TAILQ_HEAD(writer_queue, replica_writer);

struct call_kind {
	/* A reply other than the end. False if it breaks the protocol. */
	bool (*receive)(struct call *call, enum client_reply type, struct message message);
	/* The call is about to end with its result, which this may still change. */
	void (*ending)(struct call *call);
};

struct read_state {
	uint8_t *buffer;
	replica_sink *sink;
	void *sink_context;
	struct replica_id id;
	struct client_found found;
	uint64_t offset, most_bytes, window_bytes, owed_credit_bytes;
	bool is_found, may_pause;
};

/* One of a writer's calls. It has bytes, a barrier, both (a put) or neither (the open). */
struct step {
	struct replica_writer *writer;
	const uint8_t *data;
	size_t unsent_bytes;
	bool has_barrier;
	enum client_barrier barrier;
	uint64_t end_bytes; /* appended through this writer, with these */
};

struct subscriber {
	struct client_subscribe request;
	replica_listener *listener;
	void *context;
};

struct call {
	UT_hash_handle hh;
	TAILQ_ENTRY(call) link;
	struct call_queue *queue; /* the one that `link` is in, if any */
	struct replica *replica;
	const struct call_kind *kind;
	const char *name;
	replica_call id;
	replica_done *done;
	void *context;

	enum client_request type; /* 0: it sends no request of its own */
	struct bytes request;     /* encoded, until it is sent */
	bool on_wire, ended, paused;
	uint64_t timeout_ns, deadline_ns;

	union {
		struct read_state read;
		struct step step;
		struct client_page page;
		char command[NAME_BYTES];
		struct subscriber subscriber;
	};
	struct replica_result result;
};

struct subscription {
	struct subscriber subscriber;
	replica_call established; /* the call whose events flow on this connection, or 0 */
	replica_call ended_by;    /* calls before this one set no listener */
	unsigned pending_calls;
	uint64_t retry_ns;
};

struct sharing {
	replica_call asking;
	bool offered; /* the daemon does that once, even if the memory could not be mapped */
	uint8_t *memory;
	struct ring requests, replies;
	uint64_t socket_bytes; /* of payloads, since it last asked for memory */
};

struct replica {
	char *path;
	char error[sizeof((struct replica_result *)0)->message];
	uint64_t timeout_ns;

	int socket;
	struct bytes input, output;
	struct sharing sharing;
	bool welcomed;
	bool full;          /* the socket took less than it was given */
	bool hung_up;       /* nothing more is sent; replies may be left to read */
	struct error fault; /* why the connection must go */
	uint64_t heard_ns, connect_ns;

	struct call *calls; /* by ID, until they end */
	replica_call last_call;
	struct call_queue waiting, ended;
	unsigned used_slots;
	uint64_t expiry_ns; /* no call's deadline is earlier */

	LIST_HEAD(, replica_writer) writers;
	struct writer_queue fresh_writers, busy_writers; /* those with something to send */
	struct subscription subscription;

	unsigned corks;
	bool in_turn, closing;
	uint64_t callbacks;
	int interrupt_fd, epoll_fd, timer_fd;
	uint64_t armed_ns;
	uint32_t watched_events;
};

/* connection.c */

uint64_t clock_ns(void);
bool bytes_add_message(struct bytes *bytes, const struct client_message *message);
/* Gathers a message. The payload is not referred to afterwards. */
void connection_send(struct replica *replica, const struct client_message *message);
void connection_send_encoded(struct replica *replica, struct bytes *message); /* frees it */
void connection_push(struct replica *replica);
bool connection_receive(struct replica *replica); /* true: there may be more */
void connection_drop(struct replica *replica);

/* sharing.c */

void sharing_ask_if_worthwhile(struct replica *replica);
/* recv(), which also maps the memory if its descriptor comes. */
ssize_t sharing_receive(struct replica *replica, void *place, size_t length);
void sharing_end(struct replica *replica);

/* call.c */

struct call *call_new(struct replica *replica, const char *name, const struct call_kind *kind,
		      replica_done *done, void *context);
struct call *call_find(struct replica *replica, replica_call id);
void call_move(struct call *call, struct call_queue *queue); /* NULL: out of its queue */
void call_prepare(struct call *call, struct client_message request);
/* These two return what the public call returns. */
replica_call call_submit(struct call *call, struct client_message request);
replica_call call_refuse(struct call *call, const struct error *error);
void call_transmit(struct call *call);
void call_progress(struct call *call);
void call_set_error(struct call *call, const struct error *error);
void call_fail(struct call *call, const struct error *error);
void call_end(struct call *call);
bool call_receive(struct call *call, enum client_reply type, struct message message);

void calls_admit(struct replica *replica);
void calls_fail(struct replica *replica, bool on_wire, const struct error *error);
void calls_expire(struct replica *replica, uint64_t now_ns);
void calls_run_callbacks(struct replica *replica);

/* loop.c */

/* Ends every public call that may have left something to do. */
void loop_kick(struct replica *replica);
void loop_watch_socket(struct replica *replica, bool watch);

/* Sleeps until there is something to do, and does it. False if a callback closed the handle. */
bool loop_wait(struct replica *replica, uint64_t until_ns, replica_call interruptible);

/* arguments.c */

bool take_pool(const char *given, char pool[NAME_BYTES], struct error *error);
bool take_block(const struct replica_block *given, struct client_block *block, struct error *error);
bool take_write(const struct replica_write *given, struct client_open *open, struct error *error);

static inline bool require(bool condition, const char *otherwise, struct error *error)
{
	if (!condition)
		fail(error, REPLICA_INVALID, "%s", otherwise);
	return condition;
}

/* writer.c */

struct replica_writer *writer_open(struct replica *replica, const struct replica_write *request,
				   replica_done *done, void *context, replica_call *id);
struct replica *writer_handle(const struct replica_writer *writer);
bool writers_have_work(const struct replica *replica);
void writers_send_next(struct replica *replica);
void writers_free(struct replica *replica);

/* reader.c */

replica_call reader_start(struct replica *replica, const struct replica_read *request,
			  struct read_state state, replica_done *done, void *context);

/* subscription.c */

replica_call subscription_start(struct replica *replica, const struct replica_subscription *request,
				struct subscriber subscriber, replica_done *done, void *context);
uint64_t subscription_due_ns(const struct replica *replica);
void subscription_renew(struct replica *replica);
bool subscription_receive(struct replica *replica, replica_call call, struct message message);

/* What the client*.c files share. */
#pragma once

#include <bsd/sys/queue.h>
#include <jansson.h>
#include <uthash.h>

#include "replicate/clients.h"
#include "replicate/outcome.h"
#include "replicate/timer.h"
#include "share/share.h"
#include "wire/client.h"

#define CLIENT_COUNTERS(X) \
	X(connections, "Clients that connected") \
	X(refused_connections, "Clients turned away at max_clients") \
	X(protocol_errors, "Clients disconnected for breaking the protocol") \
	X(requests, "Messages from clients") \
	X(denied_requests, "Requests that the client's user may not make") \
	X(limited_requests, "Requests refused at a limit, such as max_open_blocks") \
	X(cancelled_calls, "Calls that their client cancelled, timed out or left behind") \
	X(input_pauses, "Times that a client was not read from, as it was not taking its replies") \
	X(shared_memory_bytes, "Bytes of blocks that went through shared memory, not the socket") \
	X(event_gaps, "Times that a subscriber was told it had missed events")

#define COUNT_CLIENT(client, name) ((client)->core->clients->counters.name.value++)

enum operation {
	OPERATION_FLUSH, /* the first three as in enum client_barrier */
	OPERATION_SYNC,
	OPERATION_COMMIT,
	OPERATION_READ,
	OPERATION_STAT,
	OPERATION_DELETE,
	OPERATION_COPY,
	OPERATION_DROP,
	OPERATION_LIST,
	OPERATION_COUNT,
};

enum { STAGING_BYTES = 64 * 1024 };

/* The start of each kind of call's own struct. */
struct client_call {
	UT_hash_handle hh;
	struct client *client;
	uint64_t id, started_ns;
	enum client_request type;
	void (*release)(struct client_call *call); /* stops the work; the call is then freed */
};

struct client_input {
	uint8_t header[CLIENT_HEADER_BYTES];
	size_t header_bytes;
	struct slice body;               /* of the message that has partly come */
	size_t body_bytes, wanted_bytes; /* the latter: from the socket */
	struct ring ring;
	struct slice held; /* received, and left until the client takes its replies */
};

/* Replies go ahead of reads' bytes, so that a write's answer never waits behind a large read. */
struct client_output {
	uint8_t *replies;
	size_t start, end, capacity;
	STAILQ_HEAD(, bulk_message) bulk;
	size_t bulk_count, bulk_sent_bytes; /* the latter: of the first */
	bool blocked;
	struct ring ring;
};

struct client_subscription {
	LIST_ENTRY(client) link;
	bool active;
	uint64_t call, next;
	char pool[NAME_BYTES];
};

struct client {
	struct core *core;
	struct client_link *link;
	struct credentials credentials;
	struct share_identity identity;
	LIST_ENTRY(client) sibling;
	TAILQ_ENTRY(client) dirty_link;
	bool dirty, greeted, paused, closing;
	struct timer timer; /* for work that sending has made room for */

	struct client_input input;
	struct client_output output;
	struct client_call *calls;
	unsigned used_slots;
	struct client_subscription subscription;

	TAILQ_HEAD(, client_reader) hungry_readers;
	uint64_t read_bytes; /* granted to its reads, and not yet sent */
};

struct clients {
	LIST_HEAD(, client) all, subscribers;
	TAILQ_HEAD(, client) dirty; /* those with something to send, or to close */
	unsigned count, sharing_count, open_blocks;

	LIST_HEAD(, client_writer) changed_writers;
	uint64_t lent_write_bytes, lent_read_bytes;
	unsigned hungry_writers;

	struct admin *admin;
	struct {
		CLIENT_COUNTERS(COUNTER_FIELD)
	} counters;
	struct operation_latency latencies[OPERATION_COUNT];
	uint8_t staging[STAGING_BYTES];
};

/* Each takes one message. False: it is malformed, and the client is disconnected. */
typedef bool request_handler(struct client *client, const struct client_header *header,
			     struct message message);

/* clients.c */

void client_touch(struct client *client); /* clients_poll() will attend to it */
void client_expel(struct client *client, enum replica_code code, const char *format, ...)
	PRINTF_LIKE(3);
void client_note_latency(struct client *client, enum operation operation, uint64_t started_ns,
			 enum replica_code code);

/* client_input.c */

void client_input_resume(struct client *client);
void client_input_free(struct client_input *input);

/* client_output.c */

void client_reply(struct client *client, struct client_message message);
/* Keeps its order with a read's bytes. The payload is held, and counted off read_bytes once sent.
 */
void client_reply_in_bulk(struct client *client, struct client_message message);
bool client_output_is_full(const struct client *client);
void client_output_send(struct client *client);
void client_output_free(struct client *client);

/* client_call.c */

void *client_call_new(struct client *client, const struct client_header *header, size_t bytes,
		      void (*release)(struct client_call *call));
struct client_call *client_call_find(struct client *client, uint64_t id);
void client_call_free(struct client_call *call);
/* Replies, and frees the call. */
void client_call_end(struct client_call *call, const struct outcome *outcome);
void client_reply_outcome(struct client *client, enum client_reply type, uint64_t call,
			  const struct outcome *outcome);
struct replica_result client_result_of(const struct error *error); /* NULL is success */
/* Ends a request that has no call. Returns true, for `return client_answer(...)` in a handler. */
bool client_answer(struct client *client, uint64_t call, const struct error *error);
bool client_may_use(struct client *client, const char *pool, struct error *error);
/* Checks the pool, and turns the names into nodes. A hint's unknown names are passed over. */
bool client_resolve(struct client *client, const struct client_block *block, struct node_set *nodes,
		    bool is_hint, struct error *error);

/* client_write.c */

request_handler serve_open, serve_append, serve_barrier;
void client_writers_poll(struct core *core);

/* client_read.c */

request_handler serve_read, serve_grant;
void client_read_bytes_sent(struct client *client, uint64_t bytes);
void client_readers_feed(struct client *client);

/* client_query.c */

request_handler serve_stat, serve_delete, serve_copy, serve_drop, serve_list, serve_usage;

/* client_events.c */

request_handler serve_subscribe;
void client_unsubscribe(struct client *client);
bool client_has_events(const struct client *client);
void client_send_events(struct client *client);

/* client_admin.c and client_status.c */

request_handler serve_admin;
struct admin *admin_new(void);
void admin_free(struct admin *admin);
void admin_serve_status(struct core *core);
json_t *describe_node(const struct core *core);

/*
 * libreplica: the client library of replicad. See libreplica(3).
 *
 * A handle belongs to one thread at a time and starts none. Every operation has a blocking form,
 * which returns its code and fills `result` (may be NULL), and an _async form. The two can be
 * mixed. Request structs and their strings are copied by the call; zero is every field's default.
 */
#ifndef REPLICA_H
#define REPLICA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

#define REPLICA_DEFAULT_SOCKET "/run/replicad/replicad.sock"
#define REPLICA_DEFAULT_POOL "default"
#define REPLICA_DEFAULT_TIMEOUT_MS 30000

#define REPLICA_ID_BYTES 16
#define REPLICA_ID_TEXT_BYTES 33
#define REPLICA_NAME_MAX 63 /* bytes in the name of a pool, a node or a cluster */
#define REPLICA_NODES_MAX 16
#define REPLICA_ATTRIBUTES_MAX 256
#define REPLICA_BLOCK_MAX (UINT64_C(4) << 30)
#define REPLICA_LIST_MAX 1024   /* entries in a page */
#define REPLICA_ADMIN_MAX 65536 /* bytes in the arguments of an administrative command */
#define REPLICA_END UINT64_MAX  /* as a length: as far as the block goes */

/* The numbers are part of the protocol: new codes go at the end. */
enum replica_code {
	REPLICA_OK,
	REPLICA_INVALID,     /* a malformed request or a bad argument */
	REPLICA_NOT_FOUND,   /* no such block */
	REPLICA_DELETED,     /* that generation is buried */
	REPLICA_FENCED,      /* a higher generation exists */
	REPLICA_CONFLICT,    /* other bytes under the same generation */
	REPLICA_UNSEALED,    /* the block was never committed, and the read did not ask for that */
	REPLICA_STALE,       /* only generations below the one asked for were found */
	REPLICA_DAMAGED,     /* a checksum failed and no good copy was in reach */
	REPLICA_NO_SPACE,    /* the disks are full */
	REPLICA_DISK_FAILED, /* a disk failed or stalled */
	REPLICA_UNREACHABLE, /* too few nodes answered */
	REPLICA_NO_DAEMON,   /* the local daemon is absent or went away */
	REPLICA_TIMEOUT,
	REPLICA_CANCELLED,
	REPLICA_LIMIT, /* past a stated limit */
	REPLICA_DENIED,
	REPLICA_SYSTEM,   /* a system call or an allocation failed */
	REPLICA_QUOTA,    /* the pool's quota, or the reservation, is used up */
	REPLICA_DEADLINE, /* the write cannot meet its deadline */
};

enum replica_state {
	REPLICA_STATE_ABSENT,
	REPLICA_STATE_OPEN,     /* being written */
	REPLICA_STATE_UNSEALED, /* its writer left without committing */
	REPLICA_STATE_SEALED,
};

struct replica;
struct replica_writer;

struct replica_id {
	uint8_t bytes[REPLICA_ID_BYTES];
};

/* Requests. */

struct replica_block {
	const char *pool; /* NULL: REPLICA_DEFAULT_POOL */
	struct replica_id id;
	/*
	 * To write: 0 makes a managed block, whose ID the daemon mints; any other, a caller-owned
	 * one. To read, stat or copy: the least that will do. To delete or drop: the highest that
	 * goes, 0 being whichever there is.
	 */
	uint64_t generation;
	/* "n1,n2,n3" or NULL: the nodes to write, stat, copy to or drop from; to read, a hint. */
	const char *nodes;
};

struct replica_write {
	struct replica_block block;
	const void *attributes;
	size_t attributes_length;
	/* Keeps `reopen_length` bytes (or REPLICA_END), and the attributes unless some are given.
	 */
	bool reopen;
	uint64_t reopen_length;
	uint64_t expected_length; /* for placement and quotas, if known */
	uint64_t deadline_ms;     /* from now; a write that cannot make it is refused at once */
	uint64_t reservation;     /* the booking to spend */
	uint32_t patience_ms;     /* how much longer than usual to wait for a silent replica */
};

struct replica_read {
	struct replica_block block;
	uint64_t offset;
	uint64_t length; /* cut at the block's end; an offset past the end is refused */
	bool local;      /* ask no peer */
	bool unsealed;   /* an open or unsealed block will do */
	/* Of a streamed read: the most that the sink gets after it asks for a pause (4 MiB). */
	uint32_t window_bytes;
};

struct replica_list {
	const char *pool;
	const struct replica_id *after; /* NULL: from the start */
	bool local;                     /* this node's copies only */
};

/* Results. */

struct replica_copy {
	char node[REPLICA_NAME_MAX + 1];
	enum replica_code code;
	enum replica_state state;
	uint64_t generation, length;
	bool damaged, leaving;
};

struct replica_entry {
	struct replica_id id;
	uint64_t generation, length;
	enum replica_state state;
	unsigned copies;
};

/* A page may be short, even empty, and still have more after it: go on from `next`. */
struct replica_page {
	size_t count;
	bool more;
	struct replica_id next;
	unsigned absent_nodes; /* blocks that only they hold are missing */
};

struct replica_space {
	uint64_t capacity_bytes, used_bytes, free_bytes, copies;
};

struct replica_usage {
	char cluster_name[REPLICA_NAME_MAX + 1], node_name[REPLICA_NAME_MAX + 1];
	struct replica_space node, cluster; /* the cluster's: summed over the nodes that are up */
	uint64_t pool_bytes;                /* on this node */
	unsigned working_disks, disks, nodes_up, nodes;
};

struct replica_result {
	enum replica_code code;
	char message[576]; /* after a failure: the call, what failed and on which node */

	/* The block, as far as it is known. After a barrier, `length` is what that covers. */
	struct replica_id id;
	uint64_t generation, length;
	enum replica_state state;
	size_t copy_count; /* from opens, barriers, stat, delete, copy and drop */
	struct replica_copy copies[REPLICA_NODES_MAX];
	size_t attributes_length; /* from stat */
	uint8_t attributes[REPLICA_ATTRIBUTES_MAX];

	uint64_t read_bytes;
	struct replica_page page;
	struct replica_usage usage;
	const char *json; /* from replica_admin_async(), until the callback returns */
};

/* The numbers are part of the protocol. Ignore kinds that you do not know. */
enum replica_event_kind {
	REPLICA_EVENT_STORED, /* a copy is sealed and synced on this node, or was left unsealed */
	REPLICA_EVENT_DELETED,
	REPLICA_EVENT_DROPPED,
	REPLICA_EVENT_DAMAGED,
	REPLICA_EVENT_DISK_FAILED,
	REPLICA_EVENT_NODE_DOWN,
	REPLICA_EVENT_NODE_UP,
	REPLICA_EVENT_OPENED, /* a caller-owned block is being written on this node */
	REPLICA_EVENT_RESERVATION_LOST,
	/* Events were lost here, to a slow reader or a restart: list the blocks to catch up. */
	REPLICA_EVENT_MISSED = 255,
};

struct replica_event {
	enum replica_event_kind kind;
	uint64_t number, time_s;
	char pool[REPLICA_NAME_MAX + 1]; /* empty if it is not about a block */
	struct replica_id id;
	uint64_t generation, length;
	enum replica_state state;
	char subject[128]; /* the disk, the node or the reservation */
};

struct replica_subscription {
	const char *pool; /* NULL: every pool that the caller may use */
	bool history;     /* start with the oldest event that the daemon still has */
};

/*
 * Callbacks. They come only from replica_process(), replica_wait(), replica_close() and blocking
 * calls. They may call anything that does not block.
 */

/* Names an asynchronous call. 0: memory ran out or the handle is closing; no callback follows. */
typedef uint64_t replica_call;

/* Comes exactly once for each call, for a bad argument too. It may be NULL. */
typedef void replica_done(void *context, const struct replica_result *result);

enum replica_flow { REPLICA_CONTINUE, REPLICA_PAUSE, REPLICA_STOP };

/*
 * Gets a read's verified bytes in order. `block` has the copy's generation, length and state, and
 * in `read_bytes` how many came before. A pause lasts until replica_resume(); a stop cancels.
 */
typedef enum replica_flow replica_sink(void *context, const struct replica_result *block,
				       const void *data, size_t length);
typedef void replica_listener(void *context, const struct replica_event *event);

/* The handle. */

/*
 * Connects at the first call, and again at the next after the daemon has gone away. A NULL path
 * is $REPLICAD_SOCKET, or else the default. Returns NULL, with errno, if resources run out.
 */
struct replica *replica_open(const char *socket_path);
/* Ends pending calls as cancelled, with their callbacks, and frees the handle and its writers. */
void replica_close(struct replica *replica);
/* The message of the last blocking call that failed. */
const char *replica_error(const struct replica *replica);
/* Calls started from now on fail after that long without progress. 0: never. */
void replica_set_timeout(struct replica *replica, unsigned timeout_ms);
/* Cancels the present, or else the next, blocking call. Safe in signal handlers and threads. */
void replica_interrupt(struct replica *replica);

/* Watch this for reading, and call replica_process(). It never changes. -1, with errno: failed. */
int replica_fd(struct replica *replica);
/* Sends, receives, notices time-outs and runs callbacks. Never blocks. */
void replica_process(struct replica *replica);
/* For programs with no loop of their own: false if no callback ran in time (-1: no limit). */
bool replica_wait(struct replica *replica, int timeout_ms);
/* Holds back the calls that follow, to send them together. Calls from callbacks always are. */
void replica_cork(struct replica *replica);
void replica_uncork(struct replica *replica);
/*
 * Its callback still comes, later; its buffer is free at once. What it changed may stay changed.
 * A writer's call takes the writer with it. Does nothing if the call has ended.
 */
void replica_cancel(struct replica *replica, replica_call number);

/*
 * Writing. The library borrows `data` until the call ends. A writer's calls need not wait for each
 * other, not even for the open: they take effect, and end, in order. After one fails, all do.
 */

enum replica_code replica_put(struct replica *replica, const struct replica_write *request,
			      const void *data, size_t length, struct replica_result *result);
replica_call replica_put_async(struct replica *replica, const struct replica_write *request,
			       const void *data, size_t length, replica_done *done, void *context);

/* The result has the ID, the nodes, and the length that appends start at. NULL if it fails. */
struct replica_writer *replica_writer_open(struct replica *replica,
					   const struct replica_write *request,
					   struct replica_result *result);
/* NULL, with no callback, only where another call would return 0. */
struct replica_writer *replica_writer_open_async(struct replica *replica,
						 const struct replica_write *request,
						 replica_done *done, void *context);
/*
 * Needed once for every writer, after a commit too. Pending calls end as cancelled, and their
 * buffers are free at once. Before a commit or an abort, this is a writer that vanishes.
 */
void replica_writer_close(struct replica_writer *writer);

/* Ends when the daemon has taken the bytes, which promises nothing yet. */
enum replica_code replica_append(struct replica_writer *writer, const void *data, size_t length,
				 struct replica_result *result);
replica_call replica_append_async(struct replica_writer *writer, const void *data, size_t length,
				  replica_done *done, void *context);
/* All that was appended is readable on every replica. */
enum replica_code replica_flush(struct replica_writer *writer, struct replica_result *result);
replica_call replica_flush_async(struct replica_writer *writer, replica_done *done, void *context);
/* It is durable too. */
enum replica_code replica_sync(struct replica_writer *writer, struct replica_result *result);
replica_call replica_sync_async(struct replica_writer *writer, replica_done *done, void *context);
/* It is durable, and the block is sealed. */
enum replica_code replica_commit(struct replica_writer *writer, struct replica_result *result);
replica_call replica_commit_async(struct replica_writer *writer, replica_done *done, void *context);
/* Gives the write up, and removes what it wrote. */
enum replica_code replica_abort(struct replica_writer *writer, struct replica_result *result);
replica_call replica_abort_async(struct replica_writer *writer, replica_done *done, void *context);

/* Reopens a caller-owned block at `length` (or REPLICA_END) under a higher generation; commits. */
enum replica_code replica_truncate(struct replica *replica, const struct replica_block *block,
				   uint64_t length, struct replica_result *result);
replica_call replica_truncate_async(struct replica *replica, const struct replica_block *block,
				    uint64_t length, replica_done *done, void *context);

/* Reading. The result has `read_bytes`, and the generation, length and state of the copy. */

/* `buffer` has room for request->length bytes. */
enum replica_code replica_read(struct replica *replica, const struct replica_read *request,
			       void *buffer, struct replica_result *result);
replica_call replica_read_async(struct replica *replica, const struct replica_read *request,
				void *buffer, replica_done *done, void *context);
/* The blocking form takes a pause as REPLICA_CONTINUE. A paused read does not time out. */
enum replica_code replica_stream(struct replica *replica, const struct replica_read *request,
				 replica_sink *sink, void *context, struct replica_result *result);
replica_call replica_stream_async(struct replica *replica, const struct replica_read *request,
				  replica_sink *sink, replica_done *done, void *context);
void replica_resume(struct replica *replica, replica_call number);

/* Blocks. */

enum replica_code replica_stat(struct replica *replica, const struct replica_block *block,
			       struct replica_result *result);
replica_call replica_stat_async(struct replica *replica, const struct replica_block *block,
				replica_done *done, void *context);
enum replica_code replica_delete(struct replica *replica, const struct replica_block *block,
				 struct replica_result *result);
replica_call replica_delete_async(struct replica *replica, const struct replica_block *block,
				  replica_done *done, void *context);
/* Caller-owned blocks only: the nodes fetch a copy, or remove theirs and leave no tombstone. */
enum replica_code replica_copy(struct replica *replica, const struct replica_block *block,
			       struct replica_result *result);
replica_call replica_copy_async(struct replica *replica, const struct replica_block *block,
				replica_done *done, void *context);
enum replica_code replica_drop(struct replica *replica, const struct replica_block *block,
			       struct replica_result *result);
replica_call replica_drop_async(struct replica *replica, const struct replica_block *block,
				replica_done *done, void *context);
/* Fills up to `capacity` entries, in order of ID, and the result's `page`. */
enum replica_code replica_list(struct replica *replica, const struct replica_list *request,
			       struct replica_entry *entries, size_t capacity,
			       struct replica_result *result);
replica_call replica_list_async(struct replica *replica, const struct replica_list *request,
				struct replica_entry *entries, size_t capacity, replica_done *done,
				void *context);

/* The node. */

/* Fills the result's `usage`. Also the cheapest way to see that the daemon is there. */
enum replica_code replica_usage(struct replica *replica, const char *pool,
				struct replica_result *result);
replica_call replica_usage_async(struct replica *replica, const char *pool, replica_done *done,
				 void *context);

/*
 * This node's events, from when the call ends. A handle has one subscription, which a new one
 * replaces and a NULL listener ends. Once it has succeeded, it outlives restarts of the daemon.
 */
enum replica_code replica_subscribe(struct replica *replica,
				    const struct replica_subscription *request,
				    replica_listener *listener, void *context,
				    struct replica_result *result);
replica_call replica_subscribe_async(struct replica *replica,
				     const struct replica_subscription *request,
				     replica_listener *listener, replica_done *done, void *context);

/* `arguments` is a JSON object, or NULL. On success `*json` is the answer, for free(). */
enum replica_code replica_admin(struct replica *replica, const char *command, const char *arguments,
				char **json, struct replica_result *result);
replica_call replica_admin_async(struct replica *replica, const char *command,
				 const char *arguments, replica_done *done, void *context);

/* Text. */

const char *replica_version(void);
const char *replica_code_name(enum replica_code code);          /* "not_found" */
const char *replica_state_name(enum replica_state state);       /* "sealed" */
const char *replica_event_name(enum replica_event_kind kind);   /* "disk_failed" */
bool replica_id_parse(const char *text, struct replica_id *id); /* 32 hex digits */
char *replica_id_format(const struct replica_id *id, char text[REPLICA_ID_TEXT_BYTES]);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif

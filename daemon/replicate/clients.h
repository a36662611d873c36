/* Clients of the Unix socket: their requests become operations, and the results replies. */
#pragma once

#include <sys/uio.h>

#include "base/counter.h"
#include "base/histogram.h"
#include "core.h"

struct client;

struct clients *clients_new(struct core *core);
void clients_poll(struct core *core); /* last in each turn: sends the replies that gathered */
/* Closes every link that is left. It releases writes and reads, so it precedes replicate_free(). */
void clients_free(struct core *core);

/* Who is at the other end, from SO_PEERCRED and SO_PEERGROUPS. */
struct credentials {
	uint32_t pid, uid, gid;
	const uint32_t *groups; /* the supplementary ones */
	size_t group_count;
	bool privileged; /* root, or the daemon's user */
};

/* One connection, inside the host's own struct. The core frames, queues and batches. */
struct client_link {
	/*
	 * Never blocks, and returns how many bytes went. After fewer than all, the host calls
	 * client_writable() once there is room. A broken connection takes everything.
	 */
	size_t (*write)(struct client_link *link, const struct iovec *parts, size_t count);
	/* Stops or resumes reading, which starts out on. A hang-up may go unnoticed meanwhile. */
	void (*pause)(struct client_link *link, bool paused);
	/* The last call, once for every link, and only from clients_poll() or clients_free(). */
	void (*close)(struct client_link *link);
	/*
	 * Maps zeroed memory that lasts until close(), and sends its descriptor with the next
	 * write. Returns NULL if that fails. It succeeds at most once for a link.
	 */
	uint8_t *(*share)(struct client_link *link, size_t bytes);
};

/* The host's calls. */

/* Copies `credentials`. A client past max_clients is told so, and closed, in this turn. */
struct client *client_accept(struct core *core, struct client_link *link,
			     const struct credentials *credentials);
/* Where to readv() to; returns the number of parts. client_received() follows, if bytes came. */
size_t client_input(struct client *client, struct iovec parts[2]);
void client_received(struct client *client, size_t bytes);
void client_writable(struct client *client);
/* End of file, or a read error. The link's close() follows in this turn. */
void client_hung_up(struct client *client);

/* Figures. */

struct operation_latency {
	const char *operation;
	struct histogram histogram;
	uint64_t count, failures;
};

struct clients_load {
	unsigned clients, open_blocks;
	const struct operation_latency *latencies;
	size_t latency_count;
};

struct clients_load clients_load(const struct core *core);
struct counter_list clients_counters(const struct core *core);

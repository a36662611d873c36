/* A client of a simulated node: one write, read or other operation on a block. */
#pragma once

#include "replicate/blocks.h"
#include "replicate/read.h"
#include "replicate/write.h"
#include "sim/model/fleet.h"

/* Lives inside its owner, zeroed or used before. The machine must be ready when it starts. */
struct call {
	/* Optional. They come from within the core, so they may not stop a machine. */
	void (*reached)(struct call *call, enum write_barrier barrier);
	void (*ended)(struct call *call);

	struct outcome outcome; /* the latest; REPLICA_NO_DAEMON if the machine stopped */
	uint64_t started_ns, ended_ns;

	bool done, opened;
	unsigned barriers_waiting;
	uint64_t offset, drained_bytes; /* of the next append; taken from the queue */

	struct block_info copy; /* that a read found */
	uint8_t *bytes;         /* that it delivered */
	size_t length;

	struct machine *machine;
	LIST_ENTRY(call) link;
	struct write *write;
	struct read *read;
	struct job *job;
};

typedef struct job *block_operation(struct core *core, const struct block_request *request,
				    block_done *done, void *context);

void call_write(struct call *call, struct machine *machine, const struct write_request *request);
/* After a reopen at the end, wait until the call is `opened`. Both do nothing once it is done. */
void call_append(struct call *call, uint64_t pattern, size_t length);
void call_barrier(struct call *call, enum write_barrier barrier);
void call_read(struct call *call, struct machine *machine, const struct read_request *request);
void call_block(struct call *call, struct machine *machine, block_operation *operation,
		const struct block_request *request);

/* Runs the world until it is done or, for a write, open with every barrier reached. */
enum replica_code call_wait(struct call *call);
/* Frees what it holds. If it is not done, this is a client that vanishes. */
void call_end(struct call *call);
void calls_abandon(struct machine *machine);

/* A pattern is an endless run of bytes, the same at each offset however it is cut. */
void pattern_fill(uint64_t pattern, uint64_t offset, uint8_t *bytes, size_t length);
bool pattern_matches(uint64_t pattern, uint64_t offset, const uint8_t *bytes, size_t length);

/* Whole operations, which fail the test if they fail. */

struct write_request managed_write(void); /* in the pool "default" */
struct write_request owned_write(uint64_t number, uint64_t generation, struct node_set nodes);
struct block_key must_write(struct machine *machine, struct write_request request, uint64_t pattern,
			    size_t length);
void must_read(struct machine *machine, const struct block_key *key, uint64_t pattern,
	       size_t length);
void must_delete(struct machine *machine, const struct block_key *key);

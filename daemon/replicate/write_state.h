/* What the files of a write share: write.c, write_queue.c, write_prepare.c and channel.c. */
#pragma once

#include <bsd/sys/queue.h>
#include <uthash.h>

#include "replicate/survey.h"
#include "replicate/timer.h"
#include "replicate/write.h"

/* Bytes or a mark, waiting to be sent. */
struct queued {
	STAILQ_ENTRY(queued) link;
	enum write_mark mark; /* MARK_NONE for bytes */
	struct span span;
};

/* A barrier that the client waits for. */
struct awaited {
	STAILQ_ENTRY(awaited) link;
	enum write_barrier kind;
	uint64_t number, length;
};

struct write_replica {
	node_id node;
	enum replica_code lost; /* REPLICA_OK while it takes part */
	uint64_t reached;       /* the latest barrier that it has answered */
};

struct write {
	uint64_t number;
	UT_hash_handle hh;
	struct core *core;
	const struct write_events *events; /* NULL after the last event, or the release */
	void *context;
	struct timer timer;
	struct share_flow *flow;

	struct write_opening opening;
	uint64_t length; /* where the next append starts; REOPEN_AT_END until that is known */
	uint64_t start_length;
	struct write_replica replicas[REPLICA_NODES_MAX]; /* as in opening.replicas */
	size_t needed;
	uint64_t patience_ns;
	struct error reasons; /* why each lost replica was */
	struct error error;

	struct preparation *preparation; /* of a caller-owned block */
	bool ready;                      /* the replicas are settled, and steps may go */
	/* A retry compares its bytes with those that are stored, and sends only what follows. */
	uint64_t compared_length;
	bool already_sealed;

	struct channel *channel;
	LIST_ENTRY(write) on_channel;
	STAILQ_HEAD(, queued) queue;
	uint64_t queued_bytes, drained_bytes, orphan_bytes;
	STAILQ_HEAD(, awaited) awaited;
	uint64_t barriers, barriers_passed, barriers_answered;

	bool told_opened;
	bool flushed; /* what it wrote stays, even if its writer vanishes */
	bool ending;  /* the client has asked for a commit or an abort */
	bool committing;
	bool opening_sent, end_sent;
	bool finished, released;
};

/* write.c */
void write_wake(struct write *write);
void write_fail(struct write *write, const struct error *error);
void write_lose_replica(struct write *write, node_id node, const struct error *why);
struct node_set write_live_replicas(const struct write *write);
/* The replicas are settled: leaves out those that cannot be used, and starts sending. */
void write_begin(struct write *write);
void writes_start(struct core *core);
bool write_is_minting(const struct core *core, const struct block_key *key);
void writes_free(struct core *core);

/* write_queue.c */
void write_queue_bytes(struct write *write, const struct span *span);
void write_queue_mark(struct write *write, enum write_mark mark);
void write_queue_clear(struct write *write);
bool write_has_step(const struct write *write);
/* False if `room` is too little. The step's span is held. */
bool write_take_step(struct write *write, size_t room, struct write_step *step);
/* Takes `stored` off the front of the queued bytes; false if they differ from it. */
bool write_queue_compare(struct write *write, const struct span *stored);
/* Takes the barriers off the front, where there is nothing to send them to. */
void write_queue_pass_barriers(struct write *write);

/* write_prepare.c */
void write_prepare(struct write *write, const struct write_request *request);
/* Lets a retry compare what has been appended since the last call. */
void write_compare_more(struct write *write);
void write_prepare_free(struct write *write);

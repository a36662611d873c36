/* The messages of writes, reads and the other operations on blocks. See replicad-peers(7). */
#pragma once

#include "wire/codec.h"

/* What a write sends on its stream. */

/* A barrier is answered; a close, which says that the writer vanished, is not. */
enum write_mark { MARK_NONE, MARK_FLUSH, MARK_SYNC, MARK_COMMIT, MARK_ABORT, MARK_CLOSE };

/* Names one writer's content of a block. */
struct lineage {
	uint64_t generation;
	uint32_t origin;
};

struct write_opening {
	struct block_key key;
	struct lineage lineage;
	struct node_set replicas;
	struct attributes attributes;
	uint64_t kept_length;
	struct lineage base; /* the copy whose bytes are kept */
};

/* Its parts apply in this order. */
struct write_step {
	uint64_t write;
	bool opens, appends;
	struct write_opening opening;
	struct span span;
	enum write_mark mark; /* a write's barriers are numbered from 1 */
};

/* PEER_WRITE_PROGRESS is a notice of these, one after another. */
struct write_progress {
	uint64_t write, barrier;
	struct error error;
};

codec_layout write_step_layout, write_progress_layout;

/* PEER_STAT, PEER_PREPARE, PEER_BURY and PEER_DROP. */
struct block_query {
	struct block_key key;
	uint64_t generation;
	bool wants_attributes;
	bool fences; /* of PEER_PREPARE: raise the fence durably first */
};

/* The answer to those, and to PEER_PULL. */
struct block_report {
	struct block_info info;
	bool has_attributes;
	struct attributes attributes;
};

codec_layout block_query_layout, block_report_layout;

/* PEER_READ. The answer is a span from `offset`, perhaps shorter than asked. */
struct range_query {
	struct block_key key;
	struct lineage lineage;
	uint64_t offset;
	uint32_t length;
	uint8_t copies_left; /* of the block, if the read is for healing; else 0 */
};

codec_layout range_query_layout, span_layout;

/* PEER_PULL. */
struct pull_order {
	struct block_key key;
	uint64_t least_generation;
	struct node_set hint, replicas;
	/* With a generation: make `length` bytes of `base` the start of this unsealed lineage. */
	struct lineage target, base;
	uint64_t length;
};

codec_layout pull_order_layout;

/* PEER_LIST. */
struct list_query {
	struct block_key after;
	bool from_start;
	uint32_t limit;
};

struct listed_block {
	uint8_t id[REPLICA_ID_BYTES];
	enum copy_state state;
	uint64_t generation, length, buried;
};

struct list_report {
	bool more;
	uint32_t count;
	struct listed_block blocks[REPLICA_LIST_MAX];
};

codec_layout list_query_layout, list_report_layout;

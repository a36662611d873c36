/* A stand-in for libreplica that holds one block, and ends each call when and how it is told to. */
#pragma once

#include <event2/buffer.h>

#include "base/slice.h"
#include "hdfs/names.h"

struct stub_call {
	struct stub_call *next, *prev;
	const char *name; /* "flush" for replica_flush_async() */
	uint64_t generation;
	char nodes[sizeof((struct node_list){0}).text];
	uint64_t offset, length;

	replica_call number;
	struct replica_writer *writer;
	const void *data;
	void *buffer;
	replica_sink *sink;
	replica_done *done;
	void *context;
	bool cancelled;
};

struct replica {
	struct stub_call *calls; /* oldest first */
	struct evbuffer *block;
	struct attributes attributes;
	enum replica_state state;
	struct replica_entry *listed; /* what a listing gives; may be NULL */
	const char *holders;          /* for a call that names no nodes; may be NULL */
	replica_listener *listener;
	void *listener_context;

	replica_call call_count;
	int fd;
};

/* Ends the oldest call with `code`. `each` is a code for each of its nodes, or NULL for success. */
void stub_answer(struct replica *replica, enum replica_code code, const enum replica_code *each);

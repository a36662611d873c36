/* A DataNode in front of the local replicad: what its parts share. */
#pragma once

#include <bsd/sys/queue.h>

#include "base/counter.h"
#include "hdfs/names.h"
#include "hdfs/options.h"
#include "hdfs/tokens.h"
#include "host/log.h"

#define GATEWAY_COUNTERS(X) \
	X(blocks_written, "blocks that clients closed through this gateway") \
	X(blocks_read, "reads that were served in full") \
	X(blocks_recovered, "blocks recovered or truncated for the NameNode") \
	X(connections_refused, "connections turned away at max_connections") \
	X(requests_refused, "requests that were malformed, unsupported or failed") \
	X(tokens_refused, "requests without a valid block access token") \
	X(packets_damaged, "packets that failed their checksums") \
	X(pipelines_broken, "writes that lost a node") \
	X(commands_failed, "commands of the NameNode that were not carried out") \
	X(bad_blocks_reported, "damaged copies that could not be mended") \
	X(namenode_failures, "failed calls and connections to a NameNode") \
	X(reports_late, "blocks acknowledged before the NameNode had heard of them") \
	X(reports_overflowed, "times that changes were dropped in favour of a full report") \
	X(daemon_failures, "heartbeats left out because replicad was not serving")

struct gateway_counters {
	GATEWAY_COUNTERS(COUNTER_FIELD)
};

struct gateway {
	const struct options *options;
	struct event_base *base;
	struct log *log;
	struct gateway_counters counters;
	uint64_t started_ns;
	bool stopping;

	struct replica *replica;
	struct event *replica_ready, *tick;
	bool subscribed, polling, daemon_serves;
	struct replica_usage usage; /* as of the last tick; it has the cluster's and node's names */
	struct uuid_text uuid;

	char pool[NAME_BYTES]; /* empty until a NameNode has named it */
	bool registered;       /* with some NameNode, at some time: `keyring` is in force */
	struct keyring keyring;
	struct namenode *namenodes[NAMENODES_MAX];
	struct namenode *active; /* the only one whose commands count; may be NULL */
	struct namenode *last_active;
	uint64_t active_transaction;
	struct chores *chores;

	struct listener *data_listener, *rpc_listener;
	LIST_HEAD(, session) sessions;
	LIST_HEAD(, move) moves;
	LIST_HEAD(, report_wait) report_waits;
	unsigned session_count, transfer_count, recovery_count;
};

/* It borrows `options`. Nothing happens before gateway_start(). */
struct gateway *gateway_new(const struct options *options, struct event_base *base,
			    struct log *log);
bool gateway_start(struct gateway *gateway, struct error *error);
/* To be called after each turn of the loop: sends that turn's calls to replicad in one go. */
void gateway_flush(struct gateway *gateway);
void gateway_log_counters(const struct gateway *gateway);
void gateway_free(struct gateway *gateway);

/* Asks replicad for its state, and then sends each NameNode a heartbeat or connects to it. */
void gateway_tick(struct gateway *gateway);
/* Queues the change for every NameNode. */
void gateway_report(struct gateway *gateway, Pb__Change__Kind kind,
		    const struct replica_entry *copy, const char *replaced_uuid);
void gateway_report_all(struct gateway *gateway);

struct replica_block gateway_block(const struct gateway *gateway, uint64_t block_id, uint64_t stamp,
				   const char *nodes);
/* The copy on this node, if its stamp is at least that. */
struct replica_block gateway_local_block(const struct gateway *gateway, const Pb__PoolBlock *block);
/* False, with the cause, for a block that this gateway does not serve. */
bool gateway_serves(const struct gateway *gateway, const Pb__PoolBlock *block, struct error *error);
/* Adds the node's name, or says why it cannot take part. */
bool gateway_add_node(const struct gateway *gateway, struct node_list *list, const Pb__NodeId *node,
		      struct error *error);

/* Calls on the writer need not wait for the open, and report its failure. */
struct replica_writer *gateway_open_writer(struct gateway *gateway, struct replica_write request);

/* libreplica refuses to start a call only when memory has run out, which aborts here. */
replica_call must_call(replica_call call);

#define LOG(gateway, level, ...) \
	log_line((gateway)->log, LOG_LEVEL_##level, (struct log_fields){0}, __VA_ARGS__)

/* The data transfer protocol: a connection carries one operation after another. */
#pragma once

#include "hdfs/session.h"

extern const struct activity op_dispatcher;

/* Each starts with `session->request` parsed, its block one of ours, and its token checked. */
void write_start(struct session *session);
void read_start(struct session *session);
void copy_start(struct session *session);
void digest_start(struct session *session);
void transfer_start(struct session *session);
void replace_start(struct session *session);

/* True while a stock DataNode brings this node into the block's pipeline: its copy is partial. */
bool write_is_catching_up(const struct gateway *gateway, uint64_t block_id);

/* Takes over a stock DataNode's write of a block that replicad can copy to `nodes` itself. */
void move_in_place_of_write(struct session *session, const struct node_list *nodes);
/* The node that gives up its copy, if the balancer is moving that block here; else NULL. */
const char *move_replaced_uuid(const struct gateway *gateway, uint64_t block_id);

void op_reply(struct session *session, Pb__Status status);
void op_log_refusal(struct session *session, const char *cause);
/* Logs it, tells the client, and ends the session. It blames `bad_node`, or else this node. */
void op_refuse(struct session *session, Pb__Status status, const Pb__NodeId *bad_node,
	       const char *cause);
/* If the call failed, refuses the operation and returns true. */
bool op_failed(struct session *session, const struct replica_result *result);

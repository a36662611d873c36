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

/* The node that gives up its copy, if the balancer is moving that block here; else NULL. */
const char *move_replaced_uuid(const struct gateway *gateway, uint64_t block_id);

void op_reply(struct session *session, Pb__Status status);
void op_log_refusal(struct session *session, const char *cause);
/* Logs it, tells the client, and ends the session. It blames `bad_node`, or else this node. */
void op_refuse(struct session *session, Pb__Status status, const Pb__NodeId *bad_node,
	       const char *cause);
/* If the call failed, refuses the operation and returns true. */
bool op_failed(struct session *session, const struct replica_result *result);

/* The gateway's dealings with one NameNode: handshake, registration, heartbeats and commands. */
#pragma once

#include "base/text.h"
#include "hdfs/gateway.h"
#include "hdfs/rpc_client.h"

struct namenode {
	struct gateway *gateway;
	struct endpoint endpoint;
	struct short_text name;
	struct rpc_client *rpc;         /* NULL while there is no connection */
	Pb__Registration *registration; /* NULL until it has accepted this node */
	bool calling;                   /* the handshake or a heartbeat is under way */
	struct reports *reports;
};

struct namenode *namenode_new(struct gateway *gateway, struct endpoint endpoint);
void namenode_free(struct namenode *namenode);
/* Connects, registers or sends a heartbeat: whichever is due. */
void namenode_tick(struct namenode *namenode);
/* Shakes hands over `fd`, which it takes and which may still be connecting. */
void namenode_attach(struct namenode *namenode, int fd);

void namenode_obey(struct namenode *namenode, const Pb__Command *command);
/* A call whose answer does not matter. False if this node is not registered at present. */
bool namenode_tell(struct namenode *namenode, const char *method, const ProtobufCMessage *request);
void namenode_complain(struct namenode *namenode, const struct error *error);

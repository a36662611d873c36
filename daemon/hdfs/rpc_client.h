/* A connection to a NameNode, for the calls of its DataNode protocol. */
#pragma once

#include "base/error.h"
#include "hdfs/frames.h"
#include "settings.h"

struct event_base;
struct rpc_client;

/* `reply` is borrowed; NULL if the NameNode threw, and then `error` says what. */
typedef void rpc_done(void *context, const void *reply, const struct error *error);
/* The calls under way get no callback. The owner must free the client, and may do so here. */
typedef void rpc_lost(void *context, const struct error *error);

/* Takes `fd`, which may still be connecting. Every callback gets `context`. */
struct rpc_client *rpc_client_new(struct event_base *base, int fd, const char *user, rpc_lost *lost,
				  void *context);
void rpc_client_free(struct rpc_client *client); /* not from an rpc_done */
void rpc_client_call(struct rpc_client *client, const char *name, const ProtobufCMessage *request,
		     const ProtobufCMessageDescriptor *reply_type, rpc_done *done);

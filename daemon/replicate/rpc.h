/*
 * Requests and replies between nodes. A node reaches itself the same way, so callers have no
 * local case. No callback comes from within the call that asked.
 */
#pragma once

#include "core.h"
#include "host/net.h"
#include "wire/codec.h"
#include "wire/peer.h"

struct rpc_call;

/* Where a reply goes. It may be copied and kept; one whose session has ended goes nowhere. */
struct rpc_caller {
	node_id node;
	uint64_t session, call;
	enum lane lane;
};

/* Decode `body` with codec_decode(). Every call is answered once; a notice needs no answer. */
typedef void rpc_handler(struct core *core, const struct rpc_caller *caller, struct message body);
/* `error` is the handler's, or says that the node is unreachable; NULL is success. */
typedef void rpc_answered(void *context, node_id node, struct message body,
			  const struct error *error);

void rpc_serve(struct core *core, enum peer_request request, rpc_handler *handler);

/*
 * Goes on the control lane, and its reply comes on `reply_lane`. It has no time limit, but fails
 * as soon as the node is not alive. `layout` may be NULL for an empty body.
 */
struct rpc_call *rpc_call(struct core *core, node_id node, enum peer_request request,
			  codec_layout *layout, const void *fields, enum lane reply_lane,
			  rpc_answered *answered, void *context);
void rpc_cancel(struct rpc_call *call); /* only before its answer */
void rpc_notify(struct core *core, node_id node, enum peer_request request, codec_layout *layout,
		const void *fields);

void rpc_reply(struct core *core, const struct rpc_caller *caller, codec_layout *layout,
	       const void *fields);
/* For a reply that takes another way to rpc_receive(). Held; empty if its session has ended. */
struct message rpc_encode_reply(struct core *core, const struct rpc_caller *caller,
				codec_layout *layout, const void *fields);
void rpc_refuse(struct core *core, const struct rpc_caller *caller, const struct error *error);
/* Decodes a request, or refuses it as malformed. */
bool rpc_decode(struct core *core, const struct rpc_caller *caller, codec_layout *layout,
		struct message body, void *fields);

/* Why a call to that node would fail now, if it would. */
bool rpc_can_reach(const struct core *core, node_id node, struct error *error);

struct rpc *rpc_new(struct core *core);
void rpc_receive(struct core *core, node_id peer, struct message message);
void rpc_session_ended(struct core *core, node_id peer);
void rpc_member_lost(struct core *core, node_id peer);
void rpc_free(struct core *core);

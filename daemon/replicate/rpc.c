#include "replicate/rpc.h"

#include <assert.h>
#include <bsd/sys/queue.h>
#include <uthash.h>

#include "base/memory.h"
#include "cluster/members.h"
#include "replicate/timer.h"
#include "rmp/rmp.h"

/* A node whose disks hang still sends heartbeats; its calls are given up after this. */
#define STALLED_DISK_PATIENCE_NS (2 * SECOND)

struct rpc_call {
	uint64_t number;
	struct rpc *rpc;
	node_id node;
	uint64_t session, sent_ns;
	rpc_answered *answered;
	void *context;
	UT_hash_handle hh;
};

struct session {
	node_id node;
	uint64_t number; /* of those that have ended */
	UT_hash_handle hh;
};

struct letter {
	STAILQ_ENTRY(letter) link;
	struct message message;
};

struct rpc {
	struct core *core;
	rpc_handler *handlers[PEER_REQUEST_LIMIT];
	struct rpc_call *calls; /* by number, oldest first */
	uint64_t last_call;
	struct session *sessions;
	STAILQ_HEAD(, letter) loopback;
	struct timer loopback_timer, review_timer;
};

struct rpc *rpc_new(struct core *core)
{
	struct rpc *rpc = NEW(struct rpc);
	rpc->core = core;
	STAILQ_INIT(&rpc->loopback);
	return rpc;
}

void rpc_serve(struct core *core, enum peer_request request, rpc_handler *handler)
{
	assert(request < PEER_REQUEST_LIMIT);
	core->rpc->handlers[request] = handler;
}

static struct session *find_session(const struct rpc *rpc, node_id node)
{
	struct session *session;
	HASH_FIND(hh, rpc->sessions, &node, sizeof node, session);
	return session;
}

static uint64_t session_number(const struct rpc *rpc, node_id node)
{
	const struct session *session = find_session(rpc, node);
	return session ? session->number : 0;
}

static struct rpc_call *find_call(const struct rpc *rpc, uint64_t number)
{
	struct rpc_call *call;
	HASH_FIND(hh, rpc->calls, &number, sizeof number, call);
	return call;
}

/* Sending. */

static bool take_letter(struct rpc *rpc, struct message *message)
{
	struct letter *letter = STAILQ_FIRST(&rpc->loopback);
	if (!letter)
		return false;
	STAILQ_REMOVE_HEAD(&rpc->loopback, link);
	*message = letter->message;
	free(letter);
	return true;
}

static void deliver_loopback(struct timer *timer)
{
	struct rpc *rpc = CONTAINER_OF(timer, struct rpc, loopback_timer);
	for (struct message message; take_letter(rpc, &message); message_release(&message))
		rpc_receive(rpc->core, rpc->core->settings->self, message);
}

static void post(struct core *core, node_id node, enum lane lane, const struct envelope *envelope)
{
	struct message message = codec_encode(envelope_layout, envelope);
	if (node != core->settings->self) {
		rmp_send(core->rmp, node, lane, message);
		message_release(&message);
		return;
	}
	struct letter *letter = NEW(struct letter);
	letter->message = message;
	STAILQ_INSERT_TAIL(&core->rpc->loopback, letter, link);
	timer_ensure(core, &core->rpc->loopback_timer, 0, deliver_loopback);
}

void rpc_notify(struct core *core, node_id node, enum peer_request request, codec_layout *layout,
		const void *fields)
{
	post(core, node, LANE_CONTROL,
	     &(struct envelope){ENVELOPE_NOTICE, request, .layout = layout, .fields = fields});
}

static bool awaits_reply(const struct core *core, const struct rpc_caller *caller)
{
	return caller->call && caller->session == session_number(core->rpc, caller->node);
}

static void answer(struct core *core, const struct rpc_caller *caller, struct envelope *reply)
{
	reply->kind = ENVELOPE_REPLY;
	reply->call = caller->call;
	if (awaits_reply(core, caller))
		post(core, caller->node, caller->lane, reply);
}

void rpc_reply(struct core *core, const struct rpc_caller *caller, codec_layout *layout,
	       const void *fields)
{
	answer(core, caller, &(struct envelope){.layout = layout, .fields = fields});
}

struct message rpc_encode_reply(struct core *core, const struct rpc_caller *caller,
				codec_layout *layout, const void *fields)
{
	struct envelope reply = {ENVELOPE_REPLY, .call = caller->call, .layout = layout,
				 .fields = fields};
	return awaits_reply(core, caller) ? codec_encode(envelope_layout, &reply)
					  : (struct message){0};
}

void rpc_refuse(struct core *core, const struct rpc_caller *caller, const struct error *error)
{
	assert(error->code != REPLICA_OK);
	answer(core, caller, &(struct envelope){.error = *error});
}

bool rpc_decode(struct core *core, const struct rpc_caller *caller, codec_layout *layout,
		struct message body, void *fields)
{
	if (codec_decode(layout, body, fields))
		return true;
	rpc_refuse(core, caller, &(struct error){REPLICA_INVALID, "malformed request from a peer"});
	return false;
}

/* Calls that cannot be answered. */

bool rpc_can_reach(const struct core *core, node_id node, struct error *error)
{
	if (node == core->settings->self)
		return true;
	const struct member *member = members_find(core->members, node);
	if (!member)
		return fail(error, REPLICA_UNREACHABLE, "not a member of the cluster");
	return member->alive ||
	       fail(error, REPLICA_UNREACHABLE, "unreachable (%s)", member->absence);
}

static bool has_hope(const struct rpc_call *call, struct error *error)
{
	struct core *core = call->rpc->core;
	if (!rpc_can_reach(core, call->node, error))
		return false;
	if (call->session != session_number(call->rpc, call->node))
		return fail(error, REPLICA_UNREACHABLE, "unreachable (the connection was lost)");
	const struct member *member = members_find(core->members, call->node);
	if (member && !member->disks_usable &&
	    core->now_ns - call->sent_ns >= STALLED_DISK_PATIENCE_NS)
		return fail(error, REPLICA_DISK_FAILED, "its disks have failed or stalled");
	return true;
}

void rpc_cancel(struct rpc_call *call)
{
	HASH_DEL(call->rpc->calls, call);
	free(call);
}

static void end_call(struct rpc_call *call, struct message body, const struct error *error)
{
	struct rpc_call ended = *call;
	rpc_cancel(call);
	ended.answered(ended.context, ended.node, body, error);
}

static void review_calls(struct timer *timer)
{
	struct rpc *rpc = CONTAINER_OF(timer, struct rpc, review_timer);
	/* By number, since any answer may cancel any other call. */
	size_t count = 0;
	uint64_t *numbers = must_resize(NULL, HASH_COUNT(rpc->calls), sizeof *numbers);
	for (struct rpc_call *call = rpc->calls; call; call = call->hh.next)
		numbers[count++] = call->number;
	for (size_t i = 0; i < count; i++) {
		struct error error;
		struct rpc_call *call = find_call(rpc, numbers[i]);
		if (call && !has_hope(call, &error))
			end_call(call, (struct message){0}, &error);
	}
	free(numbers);
	if (rpc->calls)
		timer_ensure(rpc->core, timer, STALLED_DISK_PATIENCE_NS / 4, review_calls);
}

static void review_now(struct core *core)
{
	timer_start(core, &core->rpc->review_timer, 0, review_calls);
}

void rpc_session_ended(struct core *core, node_id peer)
{
	struct session *session = find_session(core->rpc, peer);
	if (!session) {
		session = NEW(struct session);
		session->node = peer;
		HASH_ADD(hh, core->rpc->sessions, node, sizeof peer, session);
	}
	session->number++;
	review_now(core);
}

void rpc_member_lost(struct core *core, node_id peer UNUSED)
{
	review_now(core);
}

struct rpc_call *rpc_call(struct core *core, node_id node, enum peer_request request,
			  codec_layout *layout, const void *fields, enum lane reply_lane,
			  rpc_answered *answered, void *context)
{
	struct rpc *rpc = core->rpc;
	struct rpc_call *call = NEW(struct rpc_call);
	*call = (struct rpc_call){++rpc->last_call, rpc,      node,    session_number(rpc, node),
				  core->now_ns,     answered, context, {0}};
	HASH_ADD(hh, rpc->calls, number, sizeof call->number, call);

	struct error unreachable;
	if (!rpc_can_reach(core, node, &unreachable)) {
		call->session = UINT64_MAX; /* it fails even if the node is back by the review */
		review_now(core);
		return call;
	}
	post(core, node, LANE_CONTROL,
	     &(struct envelope){ENVELOPE_CALL, request, call->number, reply_lane == LANE_BULK,
				.layout = layout, .fields = fields});
	timer_ensure(core, &rpc->review_timer, STALLED_DISK_PATIENCE_NS / 4, review_calls);
	return call;
}

/* Receiving. */

void rpc_receive(struct core *core, node_id peer, struct message message)
{
	struct rpc *rpc = core->rpc;
	struct envelope envelope = {0};
	struct codec codec = codec_decoder(message);
	envelope_layout(&codec, &envelope);
	if (codec.failed) {
		rmp_disconnect(core->rmp, peer, "it sent a malformed message");
		return;
	}
	struct message body = {
		slice_part(message.head, codec.position, message.head.length - codec.position),
		message.payload};

	if (envelope.kind == ENVELOPE_REPLY) {
		struct rpc_call *call = find_call(rpc, envelope.call);
		if (call && call->node == peer)
			end_call(call, body, envelope.error.code ? &envelope.error : NULL);
		return;
	}
	struct rpc_caller caller = {peer, session_number(rpc, peer), envelope.call,
				    envelope.bulk_reply ? LANE_BULK : LANE_CONTROL};
	if (envelope.request < PEER_REQUEST_LIMIT && rpc->handlers[envelope.request])
		rpc->handlers[envelope.request](core, &caller, body);
	else
		rpc_refuse(core, &caller,
			   &(struct error){REPLICA_INVALID, "its version lacks that request"});
}

void rpc_free(struct core *core)
{
	struct rpc *rpc = core->rpc;
	for (struct message message; take_letter(rpc, &message);)
		message_release(&message);
	FREE_HASH_TABLE(rpc->calls);
	FREE_HASH_TABLE(rpc->sessions);
	timer_stop(core, &rpc->loopback_timer);
	timer_stop(core, &rpc->review_timer);
	free(rpc);
}

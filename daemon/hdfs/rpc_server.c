#include "hdfs/rpc_server.h"

#include <string.h>

#include "base/memory.h"
#include "hdfs/ops.h"
#include "io/loop.h"

#define IO_EXCEPTION "java.io.IOException"
/* Readers tell these two from other failures. */
#define NO_REPLICA_EXCEPTION "org.apache.hadoop.hdfs.server.datanode.ReplicaNotFoundException"
#define TRY_AGAIN_EXCEPTION "org.apache.hadoop.ipc.RetriableException"

struct caller {
	int32_t call_id; /* of the one call that is being served */
	uint64_t block_id;
};

static void send_reply(struct session *session, Pb__ReplyHeader *header,
		       const ProtobufCMessage *body)
{
	struct caller *caller = session->state;
	header->call_id = caller->call_id;
	put_rpc(link_output(session->link),
		(const ProtobufCMessage *[]){&header->base, body, NULL});
	link_send(session->link);
	link_resume(session->link);
}

static void answer(struct session *session, const ProtobufCMessage *body)
{
	Pb__ReplyHeader header = PB__REPLY_HEADER__INIT;
	send_reply(session, &header, body);
}

static void throw(struct session * session, const char *exception, const char *text)
{
	Pb__ReplyHeader header = PB__REPLY_HEADER__INIT;
	header.outcome = PB__REPLY_HEADER__OUTCOME__ERROR;
	header.exception = (char *)exception;
	header.text = (char *)text;
	header.has_cause = true;
	header.cause = PB__REPLY_HEADER__CAUSE__APPLICATION;
	session->gateway->counters.requests_refused.value++;
	send_reply(session, &header, NULL);
}

static void hang_up(struct session *session)
{
	session->gateway->counters.requests_refused.value++;
	LOG(session->gateway, WARNING, "refused a client: the RPC port speaks Hadoop RPC 9");
	session_finish(session);
}

static void on_copy_found(struct session *session, const struct replica_result *result)
{
	Pb__LengthReply reply = PB__LENGTH_REPLY__INIT;
	reply.length = result->length;
	if (result->code)
		throw(session,
		      result->code == REPLICA_NOT_FOUND ? NO_REPLICA_EXCEPTION : IO_EXCEPTION,
		      result->message);
	else
		answer(session, &reply.base);
}

/* A copy whose writer has gone may lack flushed bytes that others have, as after a restart. */
static void on_local_copy_found(struct session *session, const struct replica_result *result)
{
	struct gateway *gateway = session->gateway;
	struct caller *caller = session->state;
	if (result->code || result->state != REPLICA_STATE_UNSEALED) {
		on_copy_found(session, result);
		return;
	}
	session_stat(session, gateway_block(gateway, caller->block_id, result->generation, NULL),
		     on_copy_found);
}

static void tell_length(struct session *session, const void *request)
{
	struct gateway *gateway = session->gateway;
	const Pb__LengthQuery *query = request;
	struct error error;
	if (!gateway_serves(gateway, query->block, &error)) {
		throw(session, gateway->registered ? IO_EXCEPTION : TRY_AGAIN_EXCEPTION,
		      error.text);
		return;
	}
	struct caller *caller = session->state;
	caller->block_id = query->block->id;
	if (write_is_catching_up(gateway, caller->block_id))
		throw(session, IO_EXCEPTION, "this DataNode is still being sent its copy");
	else
		session_stat(session, gateway_local_block(gateway, query->block),
			     on_local_copy_found);
}

static void tell_about(struct session *session, const void *request UNUSED)
{
	Pb__AboutReply__About about = PB__ABOUT_REPLY__ABOUT__INIT;
	about.version = "replicad-hdfs " REPLICAD_VERSION;
	about.configuration = "none";
	about.uptime_s = (monotonic_ns() - session->gateway->started_ns) / SECOND;
	Pb__AboutReply reply = PB__ABOUT_REPLY__INIT;
	reply.about = &about;
	answer(session, &reply.base);
}

static void trigger_report(struct session *session, const void *request)
{
	const Pb__ReportQuery *query = request;
	if (!query->changes_only)
		gateway_report_all(session->gateway);
	answer(session, &((Pb__Empty)PB__EMPTY__INIT).base);
}

static const struct {
	const char *name;
	const ProtobufCMessageDescriptor *type;
	void (*serve)(struct session *session, const void *request);
} methods[] = {
	{"getReplicaVisibleLength", &pb__length_query__descriptor, tell_length},
	{"getDatanodeInfo", &pb__empty__descriptor, tell_about},
	{"triggerBlockReport", &pb__report_query__descriptor, trigger_report},
};

static void serve_method(struct session *session, const char *name, struct slice parts)
{
	for (size_t i = 0; i < COUNT_OF(methods); i++) {
		if (strcmp(name, methods[i].name) != 0)
			continue;
		void *request = take_message(&parts, methods[i].type);
		if (request)
			methods[i].serve(session, request);
		else
			hang_up(session);
		message_free(request);
		return;
	}
	struct error error;
	fail(&error, REPLICA_INVALID, "replicad-hdfs does not support %s", name);
	throw(session, IO_EXCEPTION, error.text);
}

static void serve(struct session *session, struct slice parts)
{
	struct caller *caller = session->state;
	Pb__CallHeader *header = take_message(&parts, &pb__call_header__descriptor);
	if (!header) {
		hang_up(session);
		return;
	}
	caller->call_id = header->call_id;
	message_free(header);

	/* Readers always offer SASL. An immediate end to it means: go on without. */
	if (caller->call_id == CALL_SASL)
		answer(session, &((Pb__SaslStep)PB__SASL_STEP__INIT).base);
	if (caller->call_id < 0)
		return;
	Pb__Method *method = take_message(&parts, &pb__method__descriptor);
	if (method)
		serve_method(session, method->name, parts);
	else
		hang_up(session);
	message_free(method);
}

static void take_calls(struct session *session)
{
	while (!session->ended) {
		if (session->call || evbuffer_get_length(link_output(session->link))) {
			link_pause(session->link);
			return;
		}
		struct slice input = link_input(session->link), parts;
		enum frame frame = take_rpc(&input, REQUEST_BYTES_MAX, &parts);
		link_keep(session->link, input);
		if (frame == FRAME_PARTIAL)
			return;
		if (frame == FRAME_WHOLE)
			serve(session, parts);
		else
			hang_up(session);
	}
}

static void take_preamble(struct session *session)
{
	static const struct activity serving = {.input = take_calls,
						.drained = session_resume_input};
	struct slice input = link_input(session->link);
	enum frame frame = take_rpc_preamble(&input);
	link_keep(session->link, input);
	if (frame == FRAME_WHOLE)
		session_begin(session, &serving, NEW(struct caller));
	else if (frame == FRAME_BAD)
		hang_up(session);
}

const struct activity rpc_greeter = {.input = take_preamble};

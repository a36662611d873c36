#include "hdfs/ops.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "io/address.h"

enum { SASL_STATUS_ERROR = 2 };

struct op {
	enum op_code code;
	Pb__Access access;
	const ProtobufCMessageDescriptor *type;
	void (*start)(struct session *session);
};

static const struct op ops[] = {
	{OP_WRITE, PB__ACCESS__WRITE, &pb__write_op__descriptor, write_start},
	{OP_READ, PB__ACCESS__READ, &pb__read_op__descriptor, read_start},
	{OP_COPY, PB__ACCESS__COPY, &pb__copy_op__descriptor, copy_start},
	{OP_DIGEST, PB__ACCESS__READ, &pb__digest_op__descriptor, digest_start},
	{OP_TRANSFER, PB__ACCESS__COPY, &pb__transfer_op__descriptor, transfer_start},
	{OP_REPLACE, PB__ACCESS__REPLACE, &pb__replace_op__descriptor, replace_start},
};

/* Every operation's first field is its subject, or a client's name with that. */
static const Pb__Subject *subject_of(const ProtobufCMessage *request)
{
	const ProtobufCMessage *first =
		*(const ProtobufCMessage *const *)((const char *)request +
						   request->descriptor->fields[0].offset);
	if (first->descriptor == &pb__client_subject__descriptor)
		return ((const Pb__ClientSubject *)first)->subject;
	return (const Pb__Subject *)first;
}

void op_reply(struct session *session, Pb__Status status)
{
	Pb__OpReply reply = PB__OP_REPLY__INIT;
	reply.status = status;
	reply.bad_node = ""; /* the Go client waits for at least five bytes */
	put_delimited(link_output(session->link), &reply.base);
	link_send(session->link);
}

void op_log_refusal(struct session *session, const char *cause)
{
	struct gateway *gateway = session->gateway;
	gateway->counters.requests_refused.value++;
	if (!session->request) {
		LOG(gateway, WARNING, "refused a client: %s", cause);
		return;
	}
	const Pb__PoolBlock *block = subject_of(session->request)->block;
	LOG(gateway, WARNING, "blk_%" PRId64 "_%" PRIu64 ": %s", (int64_t)block->id, block->stamp,
	    cause);
}

void op_refuse(struct session *session, Pb__Status status, const Pb__NodeId *bad_node,
	       const char *cause)
{
	char address[128];
	Pb__OpReply reply = PB__OP_REPLY__INIT;
	reply.status = status;
	reply.text = (char *)cause;
	/* With no name, a client blames the head of its pipeline, which may be a stock DataNode. */
	struct endpoint self = session->gateway->options->listen;
	snprintf(address, sizeof address, "%s:%u",
		 bad_node ? bad_node->address : address_text(self.address).text,
		 bad_node ? bad_node->data_port : self.port);
	reply.bad_node = address;
	put_delimited(link_output(session->link), &reply.base);
	op_log_refusal(session, cause);
	session_finish(session);
}

bool op_failed(struct session *session, const struct replica_result *result)
{
	if (result->code)
		op_refuse(session, PB__STATUS__ERROR, NULL, result->message);
	return result->code;
}

static void refuse_sasl(struct session *session)
{
	Pb__SaslRefusal refusal = PB__SASL_REFUSAL__INIT;
	refusal.status = SASL_STATUS_ERROR;
	refusal.text = "replicad-hdfs does not support SASL: unset dfs.data.transfer.protection "
		       "and dfs.encrypt.data.transfer";
	put_delimited(link_output(session->link), &refusal.base);
	op_log_refusal(session, refusal.text);
	session_finish(session);
}

static uint64_t wall_ms(void)
{
	struct timespec now;
	clock_gettime(CLOCK_REALTIME, &now);
	return (now.tv_sec * SECOND + now.tv_nsec) / MILLISECOND;
}

static void start(struct session *session, const struct op *op, struct slice body)
{
	struct gateway *gateway = session->gateway;
	session->request = message_parse(op->type, body);
	if (!session->request) {
		op_refuse(session, PB__STATUS__ERROR, NULL, "the request is malformed");
		return;
	}
	const Pb__Subject *subject = subject_of(session->request);
	struct error error;
	if (!gateway_serves(gateway, subject->block, &error)) {
		op_refuse(session, PB__STATUS__ERROR, NULL, error.text);
	} else if (!keyring_admits(&gateway->keyring, subject, op->access, wall_ms(), &error)) {
		gateway->counters.tokens_refused.value++;
		op_refuse(session, PB__STATUS__BAD_TOKEN, NULL, error.text);
	} else {
		op->start(session);
	}
}

static void dispatch(struct session *session)
{
	message_free(session->request);
	session->request = NULL;
	/* A client that sends requests and reads no replies gets no further. */
	if (evbuffer_get_length(link_output(session->link))) {
		link_pause(session->link);
		return;
	}

	struct slice input = link_input(session->link), body;
	enum op_code code;
	enum frame frame = take_op(&input, &code, &body);
	link_keep(session->link, input);
	if (frame == FRAME_PARTIAL)
		return;
	if (frame == FRAME_BAD) {
		op_refuse(session, PB__STATUS__ERROR, NULL,
			  "this port speaks version 28 of HDFS's data transfer protocol");
		return;
	}
	for (size_t i = 0; i < COUNT_OF(ops); i++)
		if (ops[i].code == code) {
			start(session, &ops[i], body);
			return;
		}
	if (code == OP_SASL)
		refuse_sasl(session);
	else
		op_refuse(session, PB__STATUS__UNSUPPORTED, NULL,
			  code == OP_STRIPE_DIGEST
				  ? "replicad-hdfs does not support erasure coding"
				  : "replicad-hdfs does not support that operation");
}

const struct activity op_dispatcher = {.input = dispatch, .drained = session_resume_input};

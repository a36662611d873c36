#include "hdfs/rpc_client.h"

#include <bsd/sys/queue.h>
#include <string.h>
#include <sys/random.h>

#include "base/memory.h"
#include "hdfs/link.h"

#define PROTOCOL "org.apache.hadoop.hdfs.server.protocol.DatanodeProtocol"
#define REPLY_BYTES_MAX (64 * MIB)

/* A NameNode answers nobody while it digests a large report or collects garbage. */
enum { IDLE_S = 90, CLIENT_ID_BYTES = 16, PROTOCOL_VERSION = 1 };

struct call {
	TAILQ_ENTRY(call) entry;
	uint32_t id;
	const char *method;
	const ProtobufCMessageDescriptor *reply_type;
	rpc_done *done;
};

struct rpc_client {
	struct link *link;
	rpc_lost *lost;
	void *context;
	uint8_t id[CLIENT_ID_BYTES];
	uint32_t call_count;
	TAILQ_HEAD(, call) calls;
};

static void send_call(struct rpc_client *client, int32_t call_id, const ProtobufCMessage *first,
		      const ProtobufCMessage *second)
{
	Pb__CallHeader header = PB__CALL_HEADER__INIT;
	header.has_encoding = header.has_operation = true;
	header.encoding = PB__CALL_HEADER__ENCODING__PROTOBUF;
	header.call_id = call_id;
	header.client_id = (ProtobufCBinaryData){sizeof client->id, client->id};
	put_rpc(link_output(client->link),
		(const ProtobufCMessage *[]){&header.base, first, second, NULL});
}

void rpc_client_call(struct rpc_client *client, const char *name, const ProtobufCMessage *request,
		     const ProtobufCMessageDescriptor *reply_type, rpc_done *done)
{
	struct call *call = NEW(struct call);
	*call = (struct call){.id = client->call_count++ & INT32_MAX,
			      .method = name,
			      .reply_type = reply_type,
			      .done = done};
	TAILQ_INSERT_TAIL(&client->calls, call, entry);

	Pb__Method method = PB__METHOD__INIT;
	method.name = (char *)name;
	method.protocol = PROTOCOL;
	method.version = PROTOCOL_VERSION;
	send_call(client, call->id, &method.base, request);
	link_send(client->link);
}

/* The exception's short name and its first line, without the stack. */
static bool explain(struct error *error, const char *what, const Pb__ReplyHeader *header)
{
	const char *exception = header->exception ?: "", *text = header->text ?: "";
	const char *dot = strrchr(exception, '.');
	if (strstr(text, "SIMPLE authentication is not enabled"))
		return fail(error, REPLICA_DENIED,
			    "it demands Kerberos, which replicad-hdfs does not support");
	return fail(error, REPLICA_DENIED, "it refused %s: %s: %.*s", what,
		    dot ? dot + 1 : exception, (int)strcspn(text, "\n"), text);
}

static bool deliver(struct rpc_client *client, const Pb__ReplyHeader *header, struct slice parts,
		    struct error *error)
{
	if (header->outcome == PB__REPLY_HEADER__OUTCOME__FATAL)
		return explain(error, "the connection", header);
	struct call *call;
	TAILQ_FOREACH (call, &client->calls, entry)
		if (call->id == header->call_id)
			break;
	if (!call)
		return fail(error, REPLICA_INVALID, "it answered a call that was not made");

	void *reply = NULL;
	if (header->outcome != PB__REPLY_HEADER__OUTCOME__SUCCESS)
		explain(error, call->method, header);
	else if (!(reply = take_message(&parts, call->reply_type)))
		return fail(error, REPLICA_INVALID, "its answer to %s is malformed", call->method);
	TAILQ_REMOVE(&client->calls, call, entry);
	call->done(client->context, reply, reply ? NULL : error);
	message_free(reply);
	free(call);
	return true;
}

static void on_input(void *context)
{
	struct rpc_client *client = context;
	struct error error;
	for (bool sound = true; sound;) {
		struct slice input = link_input(client->link), parts;
		enum frame frame = take_rpc(&input, REPLY_BYTES_MAX, &parts);
		if (frame == FRAME_PARTIAL)
			return;
		link_keep(client->link, input);
		Pb__ReplyHeader *header =
			frame == FRAME_WHOLE ? take_message(&parts, &pb__reply_header__descriptor)
					     : NULL;
		sound = header ? deliver(client, header, parts, &error)
			       : fail(&error, REPLICA_INVALID,
				      "it does not speak Hadoop RPC: is that its RPC port?");
		message_free(header);
	}
	client->lost(client->context, &error);
}

static void on_closed(void *context, int cause)
{
	struct rpc_client *client = context;
	struct error error;
	fail(&error, REPLICA_UNREACHABLE, "%s",
	     cause ? strerror(cause) : "it closed the connection");
	client->lost(client->context, &error);
}

struct rpc_client *rpc_client_new(struct event_base *base, int fd, const char *user_name,
				  rpc_lost *lost, void *context)
{
	static const struct link_events events = {.input = on_input, .closed = on_closed};
	struct rpc_client *client = NEW(struct rpc_client);
	client->link = link_new(base, fd, IDLE_S, &events, client);
	client->lost = lost;
	client->context = context;
	TAILQ_INIT(&client->calls);
	if (getrandom(client->id, sizeof client->id, 0) != sizeof client->id)
		abort();

	Pb__Greeting__User user = PB__GREETING__USER__INIT;
	user.name = (char *)user_name;
	Pb__Greeting greeting = PB__GREETING__INIT;
	greeting.user = &user;
	greeting.protocol = PROTOCOL;
	put_rpc_preamble(link_output(client->link));
	send_call(client, CALL_GREETING, &greeting.base, NULL);
	return client;
}

void rpc_client_free(struct rpc_client *client)
{
	struct call *call, *next;
	TAILQ_FOREACH_SAFE (call, &client->calls, entry, next)
		free(call);
	link_free(client->link);
	free(client);
}

#include "hdfs/gateway.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "hdfs/chores.h"
#include "hdfs/namenode.h"
#include "hdfs/ops.h"
#include "hdfs/reports.h"
#include "hdfs/rpc_server.h"
#include "io/listener.h"

/* Only a backstop: clients and NameNodes give up sooner, but a copy shows no progress. */
enum { REPLICA_TIMEOUT_MS = 10 * 60 * 1000 };

/* A client never takes back a node that it was told had failed, and itself waits for 60 s. */
enum { PATIENCE_MS = 30 * 1000 };

struct replica_writer *gateway_open_writer(struct gateway *gateway, struct replica_write request)
{
	request.patience_ms = PATIENCE_MS;
	struct replica_writer *writer =
		replica_writer_open_async(gateway->replica, &request, NULL, NULL);
	if (!writer)
		abort();
	return writer;
}

replica_call must_call(replica_call call)
{
	if (!call)
		abort();
	return call;
}

struct replica_block gateway_block(const struct gateway *gateway, uint64_t block_id, uint64_t stamp,
				   const char *nodes)
{
	return (struct replica_block){gateway->pool, replica_id_of(block_id), stamp, nodes};
}

struct replica_block gateway_local_block(const struct gateway *gateway, const Pb__PoolBlock *block)
{
	return gateway_block(gateway, block->id, block->stamp, gateway->usage.node_name);
}

bool gateway_serves(const struct gateway *gateway, const Pb__PoolBlock *block, struct error *error)
{
	if (!gateway->registered)
		return fail(error, REPLICA_UNREACHABLE,
			    "this DataNode has not registered with a NameNode yet");
	if (strcmp(block->pool, gateway->pool) != 0)
		return fail(error, REPLICA_INVALID, "this DataNode serves block pool %s, not %s",
			    gateway->pool, block->pool);
	if (block_is_striped(block->id))
		return fail(error, REPLICA_INVALID,
			    "replicad-hdfs does not support erasure coding: use the policy "
			    "REPLICATION");
	return true;
}

bool gateway_add_node(const struct gateway *gateway, struct node_list *list, const Pb__NodeId *node,
		      struct error *error)
{
	const char *name = node_name_of(gateway->usage.cluster_name, node);
	if (!name)
		return fail(error, REPLICA_INVALID,
			    "the DataNode at %s is not a gateway of replicad cluster %s",
			    node->address, gateway->usage.cluster_name);
	if (!node_list_add(list, name))
		return fail(error, REPLICA_LIMIT,
			    "a block can have at most %d nodes, all different", REPLICA_NODES_MAX);
	return true;
}

void gateway_report(struct gateway *gateway, Pb__Change__Kind kind,
		    const struct replica_entry *copy, const char *replaced_uuid)
{
	for (size_t i = 0; i < gateway->options->namenode_count; i++)
		reports_note(gateway->namenodes[i]->reports, kind, copy, replaced_uuid);
}

void gateway_report_all(struct gateway *gateway)
{
	for (size_t i = 0; i < gateway->options->namenode_count; i++)
		reports_want_full(gateway->namenodes[i]->reports);
}

static void on_block_event(struct gateway *gateway, const struct replica_event *event,
			   uint64_t block_id)
{
	struct replica_entry copy = {event->id, event->generation, event->length, event->state, 1};
	switch (event->kind) {
	case REPLICA_EVENT_OPENED:
		gateway_report(gateway, PB__CHANGE__KIND__RECEIVING, &copy, NULL);
		break;
	case REPLICA_EVENT_STORED:
		/* An unsealed copy is about to get a new stamp: its old one would pass for stale.
		 */
		if (event->state == REPLICA_STATE_SEALED)
			gateway_report(gateway, PB__CHANGE__KIND__RECEIVED, &copy,
				       move_replaced_uuid(gateway, block_id));
		break;
	case REPLICA_EVENT_DELETED:
	case REPLICA_EVENT_DROPPED:
		gateway_report(gateway, PB__CHANGE__KIND__DELETED, &copy, NULL);
		break;
	case REPLICA_EVENT_DAMAGED:
		chores_mend(gateway->chores, block_id);
		break;
	default:
		break;
	}
}

static void on_event(void *context, const struct replica_event *event)
{
	struct gateway *gateway = context;
	uint64_t block_id;
	if (gateway->stopping)
		return;
	if (event->kind == REPLICA_EVENT_MISSED || event->kind == REPLICA_EVENT_DISK_FAILED) {
		for (size_t i = 0; i < gateway->options->namenode_count; i++)
			reports_start_over(gateway->namenodes[i]->reports);
	} else if (*event->pool && strcmp(event->pool, gateway->pool) == 0 &&
		   block_id_of(&event->id, &block_id)) {
		on_block_event(gateway, event, block_id);
	}
}

/* Without heartbeats, the NameNode steers clients away and in the end replaces the copies. */
static void miss_heartbeat(struct gateway *gateway, const char *cause)
{
	gateway->counters.daemon_failures.value++;
	gateway->daemon_serves = false;
	LOG(gateway, WARNING, "sending no heartbeats while replicad is not serving: %s", cause);
}

static void on_usage(void *context, const struct replica_result *result)
{
	struct gateway *gateway = context;
	gateway->polling = false;
	if (gateway->stopping)
		return;
	const struct replica_usage *usage = &result->usage;
	struct uuid_text uuid = uuid_of(usage->cluster_name, usage->node_name);
	if (result->code) {
		miss_heartbeat(gateway, result->message);
	} else if (!usage->working_disks) {
		miss_heartbeat(gateway, "it has no working disk");
	} else if (*gateway->uuid.text && strcmp(uuid.text, gateway->uuid.text) != 0) {
		miss_heartbeat(gateway, "it came back under another name; restart replicad-hdfs");
	} else {
		if (!gateway->daemon_serves)
			LOG(gateway, INFO, "serving node %s of replicad cluster %s",
			    usage->node_name, usage->cluster_name);
		gateway->daemon_serves = true;
		gateway->usage = *usage;
		gateway->uuid = uuid;
		for (size_t i = 0; i < gateway->options->namenode_count; i++)
			namenode_tick(gateway->namenodes[i]);
	}
}

static void on_subscribed(void *context, const struct replica_result *result)
{
	struct gateway *gateway = context;
	gateway->polling = false;
	if (gateway->stopping)
		return;
	gateway->subscribed = !result->code;
	if (gateway->subscribed)
		gateway_tick(gateway);
	else
		miss_heartbeat(gateway, result->message);
}

void gateway_tick(struct gateway *gateway)
{
	if (gateway->polling)
		return;
	gateway->polling = true;
	if (gateway->subscribed)
		must_call(replica_usage_async(gateway->replica,
					      *gateway->pool ? gateway->pool : NULL, on_usage,
					      gateway));
	else
		must_call(replica_subscribe_async(gateway->replica,
						  &(struct replica_subscription){0}, on_event,
						  on_subscribed, gateway));
}

static void on_tick(int fd UNUSED, short what UNUSED, void *context)
{
	struct gateway *gateway = context;
	event_add_ns(gateway->tick, gateway->options->heartbeat_ns);
	gateway_tick(gateway);
}

static void on_replica_ready(int fd UNUSED, short what UNUSED, void *context)
{
	struct gateway *gateway = context;
	replica_process(gateway->replica);
}

struct gateway *gateway_new(const struct options *options, struct event_base *base, struct log *log)
{
	struct gateway *gateway = NEW(struct gateway);
	gateway->options = options;
	gateway->base = base;
	gateway->log = log;
	gateway->counters = (struct gateway_counters){GATEWAY_COUNTERS(COUNTER_VALUE)};
	gateway->started_ns = monotonic_ns();
	gateway->replica = replica_open(*options->socket ? options->socket : NULL);
	if (!gateway->replica || replica_fd(gateway->replica) < 0)
		abort();
	replica_set_timeout(gateway->replica, REPLICA_TIMEOUT_MS);
	gateway->replica_ready = event_new(base, replica_fd(gateway->replica), EV_READ | EV_PERSIST,
					   on_replica_ready, gateway);
	event_add(gateway->replica_ready, NULL);
	gateway->tick = evtimer_new(base, on_tick, gateway);
	gateway->chores = chores_new(gateway);
	for (size_t i = 0; i < options->namenode_count; i++)
		gateway->namenodes[i] = namenode_new(gateway, options->namenodes[i]);
	return gateway;
}

static void accept_data(void *gateway, int fd, const struct sockaddr *from UNUSED)
{
	session_accept(gateway, fd, &op_dispatcher);
}

static void accept_rpc(void *gateway, int fd, const struct sockaddr *from UNUSED)
{
	session_accept(gateway, fd, &rpc_greeter);
}

static struct listener *listen_at(struct gateway *gateway, uint16_t port,
				  listener_accepted *accepted, struct error *error)
{
	struct endpoint endpoint = {.address = gateway->options->listen.address, .port = port};
	int fd = listen_on_tcp(endpoint, error);
	return fd < 0 ? NULL : listener_new(gateway->base, fd, gateway->log, accepted, gateway);
}

bool gateway_start(struct gateway *gateway, struct error *error)
{
	const struct options *options = gateway->options;
	gateway->data_listener = listen_at(gateway, options->listen.port, accept_data, error);
	if (gateway->data_listener)
		gateway->rpc_listener = listen_at(gateway, options->rpc_port, accept_rpc, error);
	if (gateway->rpc_listener)
		event_add_ns(gateway->tick, 0);
	return gateway->rpc_listener;
}

void gateway_flush(struct gateway *gateway)
{
	replica_uncork(gateway->replica);
	replica_cork(gateway->replica);
}

void gateway_log_counters(const struct gateway *gateway)
{
	struct counter_list list = COUNTER_LIST(gateway->counters);
	char line[1024];
	size_t length = 0;
	for (size_t i = 0; i < list.count && length < sizeof line; i++)
		length += snprintf(line + length, sizeof line - length, " %s=%" PRIu64,
				   list.counters[i].name, list.counters[i].value);
	LOG(gateway, INFO, "counters:%s", line);
}

void gateway_free(struct gateway *gateway)
{
	gateway->stopping = true;
	if (gateway->data_listener)
		listener_free(gateway->data_listener);
	if (gateway->rpc_listener)
		listener_free(gateway->rpc_listener);
	while (!LIST_EMPTY(&gateway->sessions))
		session_close(LIST_FIRST(&gateway->sessions));
	event_free(gateway->replica_ready);
	event_free(gateway->tick);
	replica_close(gateway->replica);
	for (size_t i = 0; i < gateway->options->namenode_count; i++)
		namenode_free(gateway->namenodes[i]);
	chores_free(gateway->chores);
	explicit_bzero(&gateway->keyring, sizeof gateway->keyring);
	free(gateway);
}

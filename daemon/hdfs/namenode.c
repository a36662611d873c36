#include "hdfs/namenode.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "hdfs/chores.h"
#include "hdfs/recovery.h"
#include "hdfs/reports.h"
#include "io/address.h"

enum { DATANODE_LAYOUT = -57 /* every DataNode's since Hadoop 2.8 */ };

static struct log_fields about(const struct namenode *namenode)
{
	return (struct log_fields){.peer = namenode->name.text};
}

void namenode_complain(struct namenode *namenode, const struct error *error)
{
	namenode->gateway->counters.namenode_failures.value++;
	log_line(namenode->gateway->log, LOG_LEVEL_WARNING, about(namenode), "NameNode %s: %s",
		 namenode->name.text, error->text);
}

static void unregister(struct namenode *namenode)
{
	message_free(namenode->registration);
	namenode->registration = NULL;
	if (namenode->gateway->active == namenode)
		namenode->gateway->active = NULL;
}

static void on_lost(void *context, const struct error *error)
{
	struct namenode *namenode = context;
	namenode_complain(namenode, error);
	rpc_client_free(namenode->rpc);
	namenode->rpc = NULL;
	namenode->calling = false;
	unregister(namenode);
	reports_cut_off(namenode->reports);
}

/* The handshake. */

static void on_registered(void *context, const void *message, const struct error *error)
{
	struct namenode *namenode = context;
	struct gateway *gateway = namenode->gateway;
	const Pb__Register *reply = message;
	namenode->calling = false;
	if (!reply) {
		namenode_complain(namenode, error);
		return;
	}
	keyring_add(&gateway->keyring, reply->registration->keys);
	gateway->registered = true;
	namenode->registration = message_clone(&reply->registration->base);
	log_line(gateway->log, LOG_LEVEL_INFO, about(namenode),
		 "registered with NameNode %s for block pool %s%s", namenode->name.text,
		 gateway->pool, gateway->keyring.enforced ? ", with block access tokens" : "");
	reports_want_full(namenode->reports);
}

static void send_registration(struct namenode *namenode, const Pb__VersionReply__Facts *facts)
{
	struct gateway *gateway = namenode->gateway;
	const struct options *options = gateway->options;
	struct short_text address = address_text(options->listen.address);
	Pb__NodeId node = PB__NODE_ID__INIT;
	node.address = address.text;
	node.host_name = (char *)options->host_name;
	node.uuid = gateway->uuid.text;
	node.data_port = options->listen.port;
	node.rpc_port = options->rpc_port;

	Pb__Namespace name_space = *facts->name_space;
	name_space.layout = DATANODE_LAYOUT;
	Pb__Key no_key = PB__KEY__INIT;
	Pb__Keys no_keys = PB__KEYS__INIT;
	no_keys.current = &no_key;
	Pb__Registration registration = PB__REGISTRATION__INIT;
	registration.node = &node;
	registration.name_space = &name_space;
	registration.keys = &no_keys;
	registration.version = facts->version; /* it refuses versions that it takes for too old */

	Pb__Register request = PB__REGISTER__INIT;
	request.registration = &registration;
	rpc_client_call(namenode->rpc, "registerDatanode", &request.base, &pb__register__descriptor,
			on_registered);
}

static bool adopt_pool(struct gateway *gateway, const char *pool, struct error *error)
{
	if (!name_is_valid(pool))
		return fail(error, REPLICA_INVALID,
			    "block pool '%s' is no name for a replicad pool", pool);
	if (*gateway->pool && strcmp(gateway->pool, pool) != 0)
		return fail(error, REPLICA_CONFLICT,
			    "it has block pool %s, but this gateway serves %s: list the NameNodes "
			    "of one nameservice only, and restart after formatting them",
			    pool, gateway->pool);
	snprintf(gateway->pool, sizeof gateway->pool, "%s", pool);
	return true;
}

static void on_version(void *context, const void *message, const struct error *error)
{
	struct namenode *namenode = context;
	const Pb__VersionReply *reply = message;
	struct error mismatch;
	if (reply && adopt_pool(namenode->gateway, reply->facts->pool, &mismatch)) {
		send_registration(namenode, reply->facts);
		return;
	}
	namenode->calling = false;
	namenode_complain(namenode, reply ? &mismatch : error);
}

static void shake_hands(struct namenode *namenode)
{
	namenode->calling = true;
	rpc_client_call(namenode->rpc, "versionRequest", &((Pb__Empty)PB__EMPTY__INIT).base,
			&pb__version_reply__descriptor, on_version);
}

void namenode_attach(struct namenode *namenode, int fd)
{
	struct gateway *gateway = namenode->gateway;
	namenode->rpc =
		rpc_client_new(gateway->base, fd, gateway->options->user, on_lost, namenode);
	shake_hands(namenode);
}

/* The NameNode sends clients to the address that this connection comes from. */
static void connect_to(struct namenode *namenode)
{
	struct sockaddr_in from = endpoint_to_socket(
		(struct endpoint){.address = namenode->gateway->options->listen.address});
	struct sockaddr_in to = endpoint_to_socket(namenode->endpoint);
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd >= 0 && bind(fd, &from, sizeof from) == 0 &&
	    (connect(fd, &to, sizeof to) == 0 || errno == EINPROGRESS)) {
		namenode_attach(namenode, fd);
		return;
	}
	struct error error;
	fail(&error, REPLICA_UNREACHABLE, "%s", strerror(errno));
	namenode_complain(namenode, &error);
	if (fd >= 0)
		close(fd);
}

/* Commands. */

static void obey_active(struct gateway *gateway, const Pb__Command *command)
{
	if (command->kind == PB__COMMAND__KIND__BLOCKS && command->blocks) {
		chores_obey(gateway->chores, command->blocks);
	} else if (command->kind == PB__COMMAND__KIND__RECOVER && command->recover) {
		for (size_t i = 0; i < command->recover->n_recoveries; i++)
			recovery_start(gateway, command->recover->recoveries[i]);
	} else if (command->kind == PB__COMMAND__KIND__CACHE ||
		   command->kind == PB__COMMAND__KIND__REBUILD_STRIPES) {
		gateway->counters.commands_failed.value++;
		LOG(gateway, WARNING, "refused a command: replicad-hdfs does not support %s",
		    command->kind == PB__COMMAND__KIND__CACHE ? "caching" : "erasure coding");
	}
}

void namenode_obey(struct namenode *namenode, const Pb__Command *command)
{
	struct gateway *gateway = namenode->gateway;
	if (command->kind == PB__COMMAND__KIND__REGISTER) {
		unregister(namenode);
		gateway_tick(gateway);
	} else if (command->kind == PB__COMMAND__KIND__KEYS && command->new_keys) {
		keyring_add(&gateway->keyring, command->new_keys->keys);
	} else if (gateway->active == namenode) {
		obey_active(gateway, command);
	}
}

/* Heartbeats. */

/* Of two that claim to be active, the one that has been replaced has the older transaction. */
static void note_role(struct namenode *namenode, const Pb__HeartbeatReply__Role *role)
{
	struct gateway *gateway = namenode->gateway;
	if (role->state != PB__HEARTBEAT_REPLY__ROLE__STATE__ACTIVE) {
		if (gateway->active == namenode)
			gateway->active = NULL;
		return;
	}
	if (gateway->last_active != namenode && gateway->last_active &&
	    role->transaction <= gateway->active_transaction)
		return;
	if (gateway->active != namenode)
		log_line(gateway->log, LOG_LEVEL_INFO, about(namenode), "NameNode %s is active",
			 namenode->name.text);
	gateway->active = gateway->last_active = namenode;
	gateway->active_transaction = role->transaction;
}

static void on_heartbeat(void *context, const void *message, const struct error *error)
{
	struct namenode *namenode = context;
	const Pb__HeartbeatReply *reply = message;
	namenode->calling = false;
	if (!reply) {
		namenode_complain(namenode, error);
		unregister(namenode);
		return;
	}
	note_role(namenode, reply->role);
	for (size_t i = 0; i < reply->n_commands; i++)
		namenode_obey(namenode, reply->commands[i]);
	reports_after_heartbeat(namenode->reports, reply->lease);
}

static void send_heartbeat(struct namenode *namenode)
{
	struct gateway *gateway = namenode->gateway;
	const struct replica_usage *usage = &gateway->usage;
	Pb__Storage storage = PB__STORAGE__INIT;
	storage.id = gateway->uuid.text;
	Pb__Space space = PB__SPACE__INIT;
	space.storage_id = storage.id;
	space.storage = &storage;
	space.has_capacity = space.has_remaining = space.has_other_used = true;
	space.has_used = space.has_pool_used = true;
	space.capacity = usage->node.capacity_bytes;
	space.remaining = usage->node.free_bytes;
	space.used = space.pool_used = usage->pool_bytes;
	space.other_used = space.capacity - MIN(space.capacity, space.remaining + space.used);

	Pb__Heartbeat heartbeat = PB__HEARTBEAT__INIT;
	heartbeat.registration = namenode->registration;
	heartbeat.n_spaces = 1;
	heartbeat.spaces = (Pb__Space *[]){&space};
	heartbeat.has_transfers = heartbeat.has_connections = true;
	heartbeat.has_failed_disks = heartbeat.has_wants_lease = true;
	heartbeat.transfers = gateway->transfer_count;
	heartbeat.connections = gateway->session_count;
	heartbeat.failed_disks = usage->disks - usage->working_disks;
	heartbeat.wants_lease = reports_need_lease(namenode->reports);
	namenode->calling = true;
	rpc_client_call(namenode->rpc, "sendHeartbeat", &heartbeat.base,
			&pb__heartbeat_reply__descriptor, on_heartbeat);
}

void namenode_tick(struct namenode *namenode)
{
	if (namenode->calling)
		return;
	if (!namenode->rpc)
		connect_to(namenode);
	else if (!namenode->registration)
		shake_hands(namenode);
	else
		send_heartbeat(namenode);
}

static void on_told(void *context, const void *reply, const struct error *error)
{
	if (!reply)
		namenode_complain(context, error);
}

bool namenode_tell(struct namenode *namenode, const char *method, const ProtobufCMessage *request)
{
	if (namenode->registration)
		rpc_client_call(namenode->rpc, method, request, &pb__empty__descriptor, on_told);
	return namenode->registration;
}

struct namenode *namenode_new(struct gateway *gateway, struct endpoint endpoint)
{
	struct namenode *namenode = NEW(struct namenode);
	namenode->gateway = gateway;
	namenode->endpoint = endpoint;
	namenode->name = endpoint_text(endpoint);
	namenode->reports = reports_new(namenode);
	return namenode;
}

void namenode_free(struct namenode *namenode)
{
	if (namenode->rpc)
		rpc_client_free(namenode->rpc);
	unregister(namenode);
	reports_free(namenode->reports);
	free(namenode);
}

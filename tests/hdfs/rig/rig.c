#include "hdfs/rig/rig.h"

#include <assert.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/memory.h"
#include "hdfs/namenode.h"

__attribute__((format(printf, 4, 0))) static void
keep_warning(struct log *log, enum log_level level, struct log_fields fields UNUSED,
	     const char *format, va_list arguments)
{
	struct rig *rig = CONTAINER_OF(log, struct rig, log);
	if (level == LOG_LEVEL_WARNING)
		vsnprintf(rig->last_warning, sizeof rig->last_warning, format, arguments);
}

struct rig *rig_new(size_t namenodes)
{
	signal(SIGPIPE, SIG_IGN);
	struct rig *rig = NEW(struct rig);
	rig->options = (struct options){.max_connections = 1, .full_report_ns = 3600 * SECOND};
	rig->log.write = keep_warning;
	rig->options.namenode_count = namenodes;
	rig->gateway = gateway_new(&rig->options, event_base_new(), &rig->log);
	rig->replica = rig->gateway->replica;

	/* The first tick must not make it open connections of its own. */
	rig->options.namenode_count = 0;
	gateway_tick(rig->gateway);
	rig_settle(rig);
	rig->options.namenode_count = namenodes;
	return rig;
}

void rig_free(struct rig *rig)
{
	struct event_base *base = rig->gateway->base;
	gateway_free(rig->gateway);
	event_base_free(base);
	for (size_t i = 0; i < rig->peer_count; i++) {
		close(rig->peers[i].fd);
		evbuffer_free(rig->peers[i].output);
		evbuffer_free(rig->peers[i].input);
	}
	free(rig);
}

static int add_peer(struct rig *rig)
{
	int fds[2];
	int failed = socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds);
	assert(!failed && rig->peer_count < RIG_PEERS_MAX);
	rig->peers[rig->peer_count++] =
		(struct far_end){.fd = fds[0], .output = evbuffer_new(), .input = evbuffer_new()};
	return fds[1];
}

struct far_end *rig_add_client(struct rig *rig, const struct activity *first)
{
	rig->gateway->registered = true;
	snprintf(rig->gateway->pool, sizeof rig->gateway->pool, RIG_POOL);
	session_accept(rig->gateway, add_peer(rig), first);
	return &rig->peers[rig->peer_count - 1];
}

struct far_end *rig_add_namenode(struct rig *rig)
{
	struct namenode *namenode = rig->gateway->namenodes[rig->peer_count];
	namenode_attach(namenode, add_peer(rig));
	rig_turn(rig);
	return &rig->peers[rig->peer_count - 1];
}

static bool exchange(struct far_end *peer)
{
	bool sent = evbuffer_get_length(peer->output) && evbuffer_write(peer->output, peer->fd) > 0;
	int received = evbuffer_read(peer->input, peer->fd, -1);
	peer->closed |= received == 0 || (received < 0 && errno != EAGAIN);
	return sent || received > 0;
}

void rig_turn(struct rig *rig)
{
	for (bool moved = true; moved;) {
		event_base_loop(rig->gateway->base, EVLOOP_NONBLOCK);
		moved = false;
		for (size_t i = 0; i < rig->peer_count; i++)
			moved |= exchange(&rig->peers[i]);
	}
}

void rig_settle(struct rig *rig)
{
	for (rig_turn(rig); rig->replica->calls; rig_turn(rig))
		stub_answer(rig->replica, REPLICA_OK, NULL);
}

static void answer_call(struct rig *rig, bool failing, uint8_t how)
{
	enum replica_code each[REPLICA_NODES_MAX] = {REPLICA_OK};
	if (failing)
		each[how % 3] = how & 4 ? REPLICA_NOT_FOUND : REPLICA_UNREACHABLE;
	stub_answer(rig->replica, failing && how & 8 ? REPLICA_DAMAGED : REPLICA_OK, each);
}

void rig_feed(struct rig *rig, struct far_end *peer, struct slice input)
{
	uint64_t manner, failing_call;
	if (!take_big_endian(&input, 1, &manner) || !take_big_endian(&input, 1, &failing_call))
		return;
	size_t piece_bytes = (size_t)8 << (2 * (manner >> 5));
	bool prompt = manner & 16;
	struct slice piece;
	while (input.length && take_bytes(&input, MIN(piece_bytes, input.length), &piece)) {
		evbuffer_add(peer->output, piece.data, piece.length);
		/* A gateway that has lost its NameNode would dial it at the next tick. */
		for (rig_turn(rig); rig->replica->calls && !peer->closed; rig_turn(rig)) {
			answer_call(rig, rig->replica->calls->number == failing_call, manner);
			if (!prompt)
				break;
		}
	}
}

struct slice far_end_unread(const struct far_end *peer)
{
	size_t length = evbuffer_get_length(peer->input);
	struct slice all = slice_view(evbuffer_pullup(peer->input, -1), length);
	return slice_part(all, peer->taken_bytes, length - peer->taken_bytes);
}

void far_end_keep(struct far_end *peer, struct slice rest)
{
	peer->taken_bytes = evbuffer_get_length(peer->input) - rest.length;
}

Pb__Node *test_node(struct test_node *storage, const char *cluster, const char *name)
{
	*storage =
		(struct test_node){PB__NODE__INIT, PB__NODE_ID__INIT, uuid_of(cluster, name), ""};
	snprintf(storage->address, sizeof storage->address, "10.77.0.%c", name[1]);
	storage->id.address = storage->id.host_name = storage->address;
	storage->id.uuid = storage->uuid.text;
	storage->id.data_port = 9866;
	storage->node.id = &storage->id;
	return &storage->node;
}

Pb__PoolBlock test_block(uint64_t id, uint64_t stamp)
{
	Pb__PoolBlock block = PB__POOL_BLOCK__INIT;
	block.pool = RIG_POOL;
	block.id = id;
	block.stamp = stamp;
	return block;
}

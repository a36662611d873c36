#include "node.h"

#include <stdio.h>

#include "base/memory.h"
#include "cluster/cluster.h"
#include "replicate/clients.h"
#include "replicate/events.h"
#include "replicate/path_test.h"
#include "replicate/replicate.h"
#include "replicate/rpc.h"
#include "replicate/timer.h"
#include "rmp/rmp.h"
#include "share/share.h"
#include "store/store.h"

struct node {
	struct core core;
	struct node_host *host;
};

/* The transport's events. */

static void peer_up(void *context, node_id peer)
{
	cluster_peer_up(context, peer);
}

static void peer_down(void *context, node_id peer, const char *why)
{
	rpc_session_ended(context, peer);
	cluster_peer_down(context, peer, why);
	replicate_session_ended(context, peer);
}

static void peer_message(void *context, node_id peer, struct message message)
{
	rpc_receive(context, peer, message);
}

static size_t write_gossip(void *context, uint8_t *gossip)
{
	return cluster_write_gossip(context, gossip, RMP_GOSSIP_MAX);
}

static void take_gossip(void *context, node_id peer, struct slice gossip)
{
	cluster_gossip(context, peer, gossip);
}

static void stream_message(void *context, node_id sender, uint64_t stream_id,
			   struct message message)
{
	if (!share_take_heal(context, sender, stream_id, message))
		replicate_stream_message(context, sender, stream_id, message);
}

static void stream_ended(void *context, node_id sender, uint64_t stream_id)
{
	share_stream_ended(context, stream_id);
	replicate_stream_ended(context, sender, stream_id);
}

static struct rmp_sink sink(void *context)
{
	struct core *core = context;
	struct store_load load = store_load(core->store);
	return (struct rmp_sink){load.buffered_bytes, load.written_bytes};
}

/* The store's events. */

static void store_ready(void *context, const struct error *error)
{
	static const struct rmp_events events = {
		.peer_up = peer_up,
		.peer_down = peer_down,
		.message = peer_message,
		.write_gossip = write_gossip,
		.gossip = take_gossip,
		.stream_message = stream_message,
		.stream_ended = stream_ended,
		.sink = sink,
	};
	struct core *core = context;
	struct node_host *host = CONTAINER_OF(core, struct node, core)->host;
	if (!error) {
		core->rmp =
			rmp_new(core->settings, host->net, core->log, &events, core, core->now_ns);
		core->clients = clients_new(core);
		core->replicate = replicate_new(core);
		core->cluster = cluster_new(core);
		core->share = share_new(core);
		core->path_tests = path_tests_new(core);
	}
	host->ready(host, error);
}

static void block_damaged(void *context, const struct block_key *key)
{
	struct core *core = context;
	struct block_info copy = store_lookup(core->store, key);
	events_post_copy(core, EVENT_DAMAGED, key, &copy);
	if (core->cluster)
		cluster_block_damaged(core, key);
}

static void disk_failed(void *context, const char *path, const struct error *error UNUSED)
{
	struct core *core = context;
	struct event event = {.kind = EVENT_DISK_FAILED};
	snprintf(event.subject, sizeof event.subject, "%s", path);
	events_post(core, &event);
	if (core->cluster)
		cluster_disk_failed(core);
}

/* The host's calls. */

struct core *node_new(const struct settings *settings, struct node_host *host, uint64_t now_ns,
		      uint64_t wall_s)
{
	static const struct store_events events = {
		.ready = store_ready, .damaged = block_damaged, .disk_failed = disk_failed};
	struct node *node = NEW(struct node);
	struct core *core = &node->core;
	node->host = host;
	core->settings = settings;
	core->log = host->log;
	node_set_time(core, now_ns, wall_s);
	host->net->entropy(host->net, &core->random, sizeof core->random);
	core->timers = timers_new();
	core->rpc = rpc_new(core);
	core->events = events_new(&core->random);
	core->store = store_new(settings, host->disks, core->log, &events, core,
				random_next(&core->random));
	return core;
}

static bool is_running(const struct core *core)
{
	return core->rmp != NULL;
}

void node_reconfigure(struct core *core, const struct settings *settings)
{
	core->settings = settings;
	store_reconfigure(core->store, settings);
	if (!is_running(core))
		return;
	cluster_reconfigure(core);
	share_reconfigure(core);
	rmp_reconfigure(core->rmp, settings);
}

void node_set_time(struct core *core, uint64_t now_ns, uint64_t wall_s)
{
	core->now_ns = now_ns;
	core->wall_s = wall_s;
}

uint64_t node_poll(struct core *core)
{
	if (!is_running(core)) {
		uint64_t wake_ns = store_poll(core->store, core->now_ns, core->wall_s);
		if (!is_running(core))
			return wake_ns;
	}
	/* Frames leave before the local write is submitted: the replicas have further to go. */
	uint64_t wake_ns;
	do {
		timers_run(core);
		replicate_poll(core);
		wake_ns = rmp_poll(core->rmp, core->now_ns);
		uint64_t store_wake_ns = store_poll(core->store, core->now_ns, core->wall_s);
		wake_ns = MIN(wake_ns, store_wake_ns);
		clients_poll(core);
	} while (timers_next_ns(core) <= core->now_ns);
	return MIN(wake_ns, timers_next_ns(core));
}

uint64_t node_doze_ns(const struct core *core)
{
	return is_running(core) ? rmp_doze_ns(core->rmp) : 0;
}

void node_visit_counters(const struct core *core, counters_visitor *visit, void *context)
{
	visit(context, "clients", clients_counters(core));
	visit(context, "replicate", replicate_counters(core));
	visit(context, "transport", rmp_counters(core->rmp));
	visit(context, "store", store_counters(core->store));
	visit(context, "cluster", cluster_counters(core));
	visit(context, "share", share_counters(core));
}

void node_begin_stop(struct core *core)
{
	if (is_running(core))
		replicate_begin_stop(core);
}

bool node_is_idle(const struct core *core)
{
	return !is_running(core) ||
	       (replicate_is_idle(core) && !store_load(core->store).buffered_bytes);
}

void node_free(struct core *core)
{
	if (is_running(core)) {
		clients_free(core);
		replicate_free_writes(core);
		cluster_free(core);
		share_free(core);
		path_tests_free(core);
		replicate_free(core);
		rmp_free(core->rmp);
	}
	rpc_free(core);
	store_free(core->store);
	events_free(core->events);
	timers_free(core->timers);
	free(CONTAINER_OF(core, struct node, core));
}

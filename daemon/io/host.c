#include "io/host.h"

#include "io/client_socket.h"
#include "io/disk.h"
#include "io/links.h"
#include "io/udp.h"
#include "rmp/rmp.h"

static struct host *host_of(struct net *net)
{
	return CONTAINER_OF(net, struct host, net);
}

static int send_burst(struct net *net, struct endpoint to, const struct iovec *parts,
		      size_t part_count, size_t datagram_bytes)
{
	return udp_send_burst(host_of(net)->udp, to, parts, part_count, datagram_bytes);
}

static int join(struct net *net, uint32_t group)
{
	return udp_join(host_of(net)->udp, group);
}

static void leave(struct net *net, uint32_t group)
{
	udp_leave(host_of(net)->udp, group);
}

static struct net_facts facts(struct net *net)
{
	return udp_facts(host_of(net)->udp);
}

static void link_send(struct net *net, node_id peer, enum lane lane, struct message message)
{
	if (host_of(net)->links)
		links_send(host_of(net)->links, peer, lane, message);
}

static size_t link_backlog(struct net *net, node_id peer, enum lane lane)
{
	return host_of(net)->links ? links_backlog(host_of(net)->links, peer, lane) : 0;
}

static void link_reset(struct net *net, node_id peer, const char *why)
{
	if (host_of(net)->links)
		links_reset(host_of(net)->links, peer, why);
}

static void entropy(UNUSED struct net *net, void *bytes, size_t length)
{
	random_bytes(bytes, length);
}

static struct core *awake_core(struct host *host)
{
	node_set_time(host->core, monotonic_ns(), time(NULL));
	return host->core;
}

void host_wake(void *host)
{
	awake_core(host);
}

static void link_up(void *host, node_id peer, const uint8_t secret[LINK_SECRET_BYTES])
{
	struct core *core = awake_core(host);
	rmp_link_up(core->rmp, peer, secret, core->now_ns);
}

static void link_down(void *host, node_id peer, const char *why)
{
	struct core *core = awake_core(host);
	rmp_link_down(core->rmp, peer, why, core->now_ns);
}

static void link_message(void *host, node_id peer, enum lane lane, struct message message)
{
	struct core *core = awake_core(host);
	rmp_link_message(core->rmp, peer, lane, message, core->now_ns);
}

static void receive_burst(void *context, struct slice burst, size_t datagram_bytes,
			  uint64_t arrived_ns)
{
	struct host *host = context;
	if (!host->links)
		return;
	struct core *core = awake_core(host);
	rmp_datagrams(core->rmp, burst, datagram_bytes, arrived_ns, core->now_ns);
}

static void recovery_ended(struct node_host *node_host, const struct error *error)
{
	struct host *host = CONTAINER_OF(node_host, struct host, node_host);
	host->recovered = true;
	if (error)
		host->recovery_error = *error;
}

bool host_open(struct host *host, struct error *error)
{
	const struct settings *settings = &host->config->settings;
	struct udp_options options = {.self = config_own_endpoint(host->config),
				      .multicast_port = settings->multicast_port,
				      .receive_buffer_bytes = UDP_RECEIVE_BUFFER_BYTES,
				      .receive = receive_burst,
				      .context = host};
	/* The disks come first: their locks give the best message if the node already runs. */
	host->disks = disks_open(host->base, settings, host_wake, host, error);
	if (!host->disks)
		return false;
	host->udp = udp_open(host->base, &options, host->log, error);
	if (!host->udp)
		return false;
	host->clients = client_socket_open(host->base, host->config->socket, host->log, host_wake,
					   host, error);
	if (!host->clients)
		return false;

	host->net = (struct net){.send_burst = send_burst,
				 .join = join,
				 .leave = leave,
				 .facts = facts,
				 .link_send = link_send,
				 .link_backlog = link_backlog,
				 .link_reset = link_reset,
				 .entropy = entropy};
	host->node_host = (struct node_host){
		.net = &host->net, .disks = host->disks, .log = host->log, .ready = recovery_ended};
	host->core = node_new(settings, &host->node_host, monotonic_ns(), time(NULL));
	return true;
}

bool host_serve(struct host *host, struct error *error)
{
	static const struct link_events events = {link_up, link_down, link_message};
	host->links = links_open(host->base, host->config, host->log, &events, host, error);
	if (host->links)
		client_socket_serve(host->clients, host->core);
	return host->links;
}

bool host_reconfigure(struct host *host, struct config *config, struct error *error)
{
	if (!disks_reload(host->disks, &config->settings, error))
		return false;
	/* The core hears that a removed peer is down while it still knows the peer. */
	links_reconfigure(host->links, config);
	node_reconfigure(awake_core(host), &config->settings);
	config_free(host->config);
	host->config = config;
	return true;
}

uint64_t host_turn(struct host *host)
{
	udp_collect(host->udp);
	struct core *core = awake_core(host);
	uint64_t wake_ns = node_poll(core);
	uint64_t doze_ns = node_doze_ns(core);
	udp_doze(host->udp, doze_ns > 0);
	if (doze_ns)
		wake_ns = MIN(wake_ns, core->now_ns + doze_ns);
	return host->links && links_flush(host->links) ? 0 : wake_ns;
}

void host_begin_stop(struct host *host)
{
	client_socket_shut(host->clients);
	node_begin_stop(awake_core(host));
}

void host_close(struct host *host)
{
	if (host->core)
		node_free(host->core);
	if (host->links)
		links_close(host->links);
	if (host->clients)
		client_socket_close(host->clients);
	if (host->udp)
		udp_close(host->udp);
	if (host->disks)
		disks_close(host->disks);
}

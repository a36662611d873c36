/* The sockets' lifetime, their groups, and what they know about the interface. */
#include <errno.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "io/udp_state.h"

#define TRAFFIC_SPAN_NS (10 * MILLISECOND)
#define TRAFFIC_MEMORY_NS (30 * MILLISECOND)

bool udp_set_option(int socket, int level, int name, int value)
{
	return setsockopt(socket, level, name, &value, sizeof value) == 0;
}

void udp_ask_for_buffer(int socket, int forced_name, int name, uint32_t bytes)
{
	if (!udp_set_option(socket, SOL_SOCKET, forced_name, (int)bytes))
		udp_set_option(socket, SOL_SOCKET, name, (int)bytes);
}

static bool set_membership(const struct udp_group *group, const struct udp_listener *listener,
			   int option)
{
	struct ip_mreqn request = {.imr_multiaddr = {htonl(group->address)},
				   .imr_ifindex = (int)group->interface_index};
	return setsockopt(listener->socket, IPPROTO_IP, option, &request, sizeof request) == 0;
}

static int enter_group(struct udp *udp, struct udp_group *group)
{
	/* Without an index, the kernel would pick some other interface. */
	group->interface_index = interface_now(udp->interface).index;
	if (!group->interface_index)
		return 0;
	LIST_FOREACH (group->listener, &udp->multicast, link) {
		if (set_membership(group, group->listener, IP_ADD_MEMBERSHIP))
			return 0;
	}
	struct endpoint any = {INADDR_ANY, udp->options.multicast_port};
	struct udp_listener *listener = udp_listen(udp, any, true);
	if (listener && set_membership(group, listener, IP_ADD_MEMBERSHIP)) {
		LIST_INSERT_HEAD(&udp->multicast, listener, link);
		group->listener = listener;
		return 0;
	}
	int cause = errno;
	udp_stop_listening(listener);
	log_line(udp->log, LOG_LEVEL_WARNING, (struct log_fields){0},
		 "cannot join a multicast group on port %u: %s", any.port, strerror(cause));
	return -cause;
}

static void exit_group(struct udp_group *group)
{
	if (group->listener)
		set_membership(group, group->listener, IP_DROP_MEMBERSHIP);
	group->listener = NULL;
}

static struct udp_group *find_group(const struct udp *udp, uint32_t address)
{
	struct udp_group *group;
	HASH_FIND(hh, udp->groups, &address, sizeof address, group);
	return group;
}

int udp_join(struct udp *udp, uint32_t address)
{
	struct udp_group *group = find_group(udp, address);
	if (!group) {
		struct udp_group entered = {.address = address};
		int result = enter_group(udp, &entered);
		if (result < 0)
			return result;
		group = NEW(struct udp_group);
		*group = entered;
		HASH_ADD(hh, udp->groups, address, sizeof address, group);
	}
	group->users++;
	return 0;
}

void udp_leave(struct udp *udp, uint32_t address)
{
	struct udp_group *group = find_group(udp, address);
	if (!group || --group->users)
		return;
	exit_group(group);
	HASH_DEL(udp->groups, group);
	free(group);
}

static void on_interface_changed(void *context, struct interface before)
{
	struct udp *udp = context;
	struct interface now = interface_now(udp->interface);
	udp->counters.interface_changes.value++;
	log_line(udp->log, now.up ? LOG_LEVEL_INFO : LOG_LEVEL_WARNING, (struct log_fields){0},
		 "the interface that holds this node's address is %s",
		 now.up      ? "up"
		 : now.index ? "down"
			     : "gone");
	if (now.index == before.index)
		return;
	udp->other.at_ns = 0;
	udp_aim_data_socket(udp);
	for (struct udp_group *group = udp->groups; group; group = group->hh.next) {
		exit_group(group);
		enter_group(udp, group);
	}
}

struct udp *udp_open(struct event_base *base, const struct udp_options *options, struct log *log,
		     struct error *error)
{
	struct udp *udp = NEW(struct udp);
	*udp = (struct udp){.base = base,
			    .options = *options,
			    .log = log,
			    .counters = {UDP_COUNTERS(COUNTER_VALUE)},
			    .data_socket = -1};
	udp->interface =
		interface_watch_new(base, options->self.address, on_interface_changed, udp, error);
	if (udp->interface) {
		udp->unicast = udp_listen(udp, options->self, false);
		if (udp->unicast && udp_open_data_socket(udp))
			return udp;
		fail(error, REPLICA_SYSTEM, "cannot use UDP port %u on this node's address: %s",
		     options->self.port, strerror(errno));
	}
	udp_close(udp);
	return NULL;
}

void udp_close(struct udp *udp)
{
	if (!udp)
		return;
	FREE_HASH_TABLE(udp->groups);
	struct udp_listener *listener, *next;
	LIST_FOREACH_SAFE (listener, &udp->multicast, link, next)
		udp_stop_listening(listener);
	udp_stop_listening(udp->unicast);
	if (udp->data_socket >= 0)
		close(udp->data_socket);
	interface_watch_free(udp->interface);
	free(udp->buffers);
	free(udp);
}

/* Our bytes are counted a little before or after the interface's, so a sample may be negative. */
static void average_in(double *rate, uint64_t all_bytes, uint64_t our_bytes, uint64_t span_ns)
{
	double sample = ((double)all_bytes - (double)our_bytes) * SECOND / (double)span_ns;
	*rate += (sample - *rate) * fmin((double)span_ns / TRAFFIC_MEMORY_NS, 1);
}

void udp_measure_other_traffic(struct udp *udp, uint64_t now_ns)
{
	struct interface_traffic all, before = udp->other.all;
	uint64_t span_ns = now_ns - udp->other.at_ns;
	if (span_ns < TRAFFIC_SPAN_NS)
		return;
	bool first = !udp->other.at_ns;
	udp->other.at_ns = now_ns;
	if (!interface_read_traffic(udp->interface, &all))
		return;
	if (!first && all.in_bytes >= before.in_bytes && all.out_bytes >= before.out_bytes) {
		average_in(&udp->other.in_rate, all.in_bytes - before.in_bytes,
			   udp->other.ours.in_bytes, span_ns);
		average_in(&udp->other.out_rate, all.out_bytes - before.out_bytes,
			   udp->other.ours.out_bytes, span_ns);
	}
	udp->other.all = all;
	udp->other.ours = (struct interface_traffic){0};
}

struct net_facts udp_facts(const struct udp *udp)
{
	return (struct net_facts){
		.mtu = interface_now(udp->interface).mtu,
		.receive_buffer_bytes = udp->granted_buffer_bytes,
		.clock_ns = monotonic_ns(),
		.departure = udp->timing.latest,
		.other_in_bytes_per_s = (uint64_t)fmax(udp->other.in_rate, 0),
		.other_out_bytes_per_s = (uint64_t)fmax(udp->other.out_rate, 0),
	};
}

struct counter_list udp_counters(const struct udp *udp)
{
	return COUNTER_LIST(udp->counters);
}

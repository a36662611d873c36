#include "io/interface.h"

#include <errno.h>
#include <event2/event.h>
#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/memory.h"

struct interface_watch {
	uint32_t address;
	struct interface interface;
	int news_socket, query_socket;
	struct event *news;
	void (*changed)(void *context, struct interface before);
	void *context;
};

static uint32_t address_in(const struct sockaddr *address)
{
	return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr);
}

/* Loopback answers for its whole subnet. */
static bool holds(const struct ifaddrs *entry, uint32_t address)
{
	if (!entry->ifa_addr || entry->ifa_addr->sa_family != AF_INET)
		return false;
	uint32_t mask =
		entry->ifa_flags & IFF_LOOPBACK ? address_in(entry->ifa_netmask) : UINT32_MAX;
	return ((address_in(entry->ifa_addr) ^ address) & mask) == 0;
}

static struct interface look_up(const struct interface_watch *watch)
{
	struct ifaddrs *entries;
	if (getifaddrs(&entries) < 0)
		return watch->interface;
	struct interface found = {.mtu = watch->interface.mtu};
	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
		struct ifreq request = {0};
		snprintf(request.ifr_name, sizeof request.ifr_name, "%s", entry->ifa_name);
		if (holds(entry, watch->address) &&
		    ioctl(watch->query_socket, SIOCGIFMTU, &request) == 0)
			found = (struct interface){if_nametoindex(entry->ifa_name),
						   entry->ifa_flags & IFF_UP,
						   (uint32_t)request.ifr_mtu};
	}
	freeifaddrs(entries);
	return found;
}

/* Any news is only a cue to look again, so none can be missed or misread. */
static void on_news(evutil_socket_t socket, short what UNUSED, void *context)
{
	struct interface_watch *watch = context;
	char ignored;
	while (recv(socket, &ignored, sizeof ignored, 0) >= 0 || errno == ENOBUFS)
		;
	struct interface before = watch->interface;
	watch->interface = look_up(watch);
	if (before.index != watch->interface.index || before.up != watch->interface.up)
		watch->changed(watch->context, before);
}

struct interface_watch *interface_watch_new(struct event_base *base, uint32_t address,
					    void (*changed)(void *context, struct interface before),
					    void *context, struct error *error)
{
	int type = SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC;
	struct interface_watch *watch = NEW(struct interface_watch);
	*watch = (struct interface_watch){.address = address,
					  .news_socket = socket(AF_NETLINK, type, NETLINK_ROUTE),
					  .query_socket = socket(AF_NETLINK, type, NETLINK_ROUTE),
					  .changed = changed,
					  .context = context};
	struct sockaddr_nl topics = {.nl_family = AF_NETLINK,
				     .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR};
	if (watch->news_socket < 0 || watch->query_socket < 0 ||
	    bind(watch->news_socket, (struct sockaddr *)&topics, sizeof topics) < 0) {
		fail(error, REPLICA_SYSTEM, "cannot watch the network interfaces by netlink: %s",
		     strerror(errno));
		interface_watch_free(watch);
		return NULL;
	}
	watch->news = event_new(base, watch->news_socket, EV_READ | EV_PERSIST, on_news, watch);
	event_add(watch->news, NULL);
	watch->interface = look_up(watch);
	return watch;
}

void interface_watch_free(struct interface_watch *watch)
{
	if (!watch)
		return;
	if (watch->news)
		event_free(watch->news);
	close(watch->news_socket);
	close(watch->query_socket);
	free(watch);
}

struct interface interface_now(const struct interface_watch *watch)
{
	return watch->interface;
}

bool interface_read_traffic(const struct interface_watch *watch, struct interface_traffic *traffic)
{
	struct {
		struct nlmsghdr header;
		struct if_stats_msg body;
	} query = {{.nlmsg_len = sizeof query,
		    .nlmsg_type = RTM_GETSTATS,
		    .nlmsg_flags = NLM_F_REQUEST},
		   {.ifindex = watch->interface.index,
		    .filter_mask = IFLA_STATS_FILTER_BIT(IFLA_STATS_LINK_64)}};
	/* The start of the answer: the first four of rtnl_link_stats64. */
	struct __attribute__((packed)) {
		struct nlmsghdr header;
		struct if_stats_msg body;
		struct rtattr attribute;
		uint64_t in_packets, out_packets, in_bytes, out_bytes;
	} answer;
	if (send(watch->query_socket, &query, sizeof query, 0) < 0 ||
	    recv(watch->query_socket, &answer, sizeof answer, 0) != sizeof answer ||
	    answer.header.nlmsg_type != RTM_NEWSTATS ||
	    answer.attribute.rta_type != IFLA_STATS_LINK_64)
		return false;
	*traffic = (struct interface_traffic){answer.in_bytes, answer.out_bytes};
	return true;
}

/* The network interface that holds the node's address, followed as it goes down or is recreated. */
#pragma once

#include "base/error.h"

struct event_base;
struct interface_watch;

struct interface {
	unsigned index; /* 0 while no interface holds the address */
	bool up;
	uint32_t mtu;
};

struct interface_traffic {
	uint64_t in_bytes, out_bytes;
};

/* `changed` is called from the event loop. NULL on failure. */
struct interface_watch *interface_watch_new(struct event_base *base, uint32_t address,
					    void (*changed)(void *context, struct interface before),
					    void *context, struct error *error);
void interface_watch_free(struct interface_watch *watch);
struct interface interface_now(const struct interface_watch *watch);
bool interface_read_traffic(const struct interface_watch *watch, struct interface_traffic *traffic);

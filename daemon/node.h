/*
 * A whole node without its I/O: what the daemon and the simulator both run.
 *
 * The host calls node_set_time() when it wakes, feeds in what happened (rmp/rmp.h, host/disk.h,
 * replicate/clients.h), and calls node_poll() before it sleeps. Work gathers until that call,
 * which is what batches frames, disk writes and replies.
 */
#pragma once

#include "base/counter.h"
#include "base/error.h"
#include "core.h"
#include "host/net.h"

struct disks;

struct node_host {
	struct net *net;
	struct disks *disks;
	struct log *log;
	/* Recovery has ended. The host starts its links and takes clients only after success. */
	void (*ready)(struct node_host *host, const struct error *error);
};

struct core *node_new(const struct settings *settings, struct node_host *host, uint64_t now_ns,
		      uint64_t wall_s);
void node_reconfigure(struct core *core, const struct settings *settings);
void node_set_time(struct core *core, uint64_t now_ns, uint64_t wall_s);
uint64_t node_poll(struct core *core); /* returns when to wake at the latest */
/* After a poll: how long the host may leave datagrams unread; 0 if it must wake for each. */
uint64_t node_doze_ns(const struct core *core);

/* Calls `visit` with each module's counters. Only once the node is ready. */
typedef void counters_visitor(void *context, const char *module, struct counter_list counters);
void node_visit_counters(const struct core *core, counters_visitor *visit, void *context);

/* Refuses new writes. The node is idle when those in flight, its peers' too, have ended. */
void node_begin_stop(struct core *core);
bool node_is_idle(const struct core *core);
void node_free(struct core *core);

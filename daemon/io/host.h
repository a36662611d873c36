/* The real host: the core, joined to its sockets, disks and clock. */
#pragma once

#include <time.h>

#include "io/config.h"
#include "io/loop.h"
#include "node.h"

/* The daemon fills in the first four fields and leaves the rest zero. */
struct host {
	struct event_base *base;
	struct log *log;
	struct config *config;
	uint64_t started_ns;

	struct core *core;
	struct udp *udp;
	struct disks *disks;
	struct links *links; /* NULL until the host serves */
	struct client_socket *clients;

	bool recovered;
	struct error recovery_error;
	uint64_t reload_count;
	struct error reload_error; /* of the last reload */

	struct net net;
	struct node_host node_host;
};

/* Begins recovery. host_close() is due even if it fails. */
bool host_open(struct host *host, struct error *error);
/* After recovery: starts the links and takes clients. */
bool host_serve(struct host *host, struct error *error);
/* On success the host has `config`, and has freed the old one. On failure nothing has changed. */
bool host_reconfigure(struct host *host, struct config *config, struct error *error);
uint64_t host_turn(struct host *host); /* as loop_turn */
void host_wake(void *host);            /* gives the core the time */
void host_begin_stop(struct host *host);
void host_close(struct host *host);

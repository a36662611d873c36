/* The gateway's configuration file. */
#pragma once

#include <limits.h>
#include <netdb.h>

#include "base/error.h"
#include "settings.h"

enum { NAMENODES_MAX = 8, USER_BYTES = 256 };

struct options {
	struct endpoint listen;
	uint16_t rpc_port;
	char host_name[NI_MAXHOST];
	struct endpoint namenodes[NAMENODES_MAX];
	size_t namenode_count;
	char socket[PATH_MAX]; /* empty: libreplica's default */
	char user[USER_BYTES];
	uint64_t heartbeat_ns, full_report_ns;
	unsigned max_connections;
};

bool options_read(const char *path, struct options *options, struct error *error);

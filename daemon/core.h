/* One node's core: what its modules share. node.c builds it and routes the events. */
#pragma once

#include "base/random.h"
#include "host/log.h"
#include "settings.h"

struct core {
	const struct settings *settings;
	struct log *log;
	struct random random;
	uint64_t now_ns; /* monotonic, as the host last gave it */
	uint64_t wall_s; /* may jump: no contract rests on it */

	struct timers *timers;
	struct store *store;
	struct rmp *rmp;
	struct rpc *rpc;
	struct events *events;
	struct members *members;
	struct share *share;
	struct replicate *replicate;
	struct cluster *cluster;
	struct clients *clients;
	struct path_tests *path_tests;
};

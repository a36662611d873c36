/*
 * The configuration, checked and resolved. The core borrows it until it is given the next one.
 */
#pragma once

#include "base/block.h"

enum { PEERS_MAX = 1024, DISKS_MAX = 64, POOLS_MAX = 256 };

/* IPv4, in host byte order. */
struct endpoint {
	uint32_t address;
	uint16_t port;
};

struct peer_settings {
	node_id id;
	char name[NAME_BYTES], rack[NAME_BYTES];
	struct endpoint endpoint; /* for both TCP and unicast UDP */
};

struct disk_settings {
	char *path;
	uint64_t size_bytes; /* 0: the file system, less 5% */
};

struct pool_settings {
	char name[NAME_BYTES];
	char parent[NAME_BYTES]; /* a configured pool, with no cycle; empty at the top */
	unsigned weight;
	bool restricted;             /* to `users` and `groups` */
	uint64_t quota_bytes;        /* 0: none */
	uint64_t urgent_bytes_per_s; /* UINT64_MAX: not set */
	uint32_t *users, *groups;
	size_t user_count, group_count;
};

struct settings {
	char cluster[NAME_BYTES];
	unsigned replicas, min_replicas;
	uint32_t multicast_base, multicast_count; /* the range of group addresses */
	uint16_t multicast_port;
	uint64_t rebuild_after_ns;

	char name[NAME_BYTES];
	node_id self;
	unsigned max_clients, max_open_blocks;
	uint64_t buffer_bytes; /* received and not yet on disk */
	uint64_t scrub_period_ns;

	struct disk_settings *disks;
	size_t disk_count;
	struct peer_settings *peers; /* this node too */
	size_t peer_count;
	struct pool_settings *pools;
	size_t pool_count;
};

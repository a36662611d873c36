/* The cluster's nodes as this one sees them, itself included. */
#pragma once

#include "settings.h"
#include "wire/cluster.h"

struct member {
	node_id id;
	char name[NAME_BYTES], rack[NAME_BYTES];
	bool alive;        /* it has a session, and was heard within the last 500 ms */
	bool disks_usable; /* it has a working disk, and none is stalled */
	bool busy;         /* with clients' work */
	char absence[160]; /* why it is not alive */
	enum member_duty duty;
	uint64_t capacity_bytes, used_bytes, free_bytes, buffered_bytes, block_count;
	uint64_t booked_bytes;       /* the part of the free space that is reserved */
	uint64_t probed_bytes_per_s; /* its link; or 0 */
};

struct members;

/* Pointers last until the next reconfiguration. */
size_t members_count(const struct members *members);
const struct member *members_at(const struct members *members, size_t index);
const struct member *members_find(const struct members *members, node_id id); /* or NULL */
const char *members_name(const struct members *members, node_id id);          /* never NULL */

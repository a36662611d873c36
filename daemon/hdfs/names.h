/*
 * HDFS's names in replicad's terms. A block pool is a pool of the same name, a generation stamp is
 * a generation, and a DataNode's UUID spells out its cluster and node: so the gateway stores
 * nothing, and needs no list of the others.
 */
#pragma once

#include "base/block.h"
#include "hdfs/hadoop.pb-c.h"

enum { UUID_BYTES = 2 * NAME_BYTES + 16 };

struct uuid_text {
	char text[UUID_BYTES];
};

/* Node names, and the same joined by commas for libreplica. */
struct node_list {
	size_t count;
	char names[REPLICA_NODES_MAX][NAME_BYTES];
	char text[REPLICA_NODES_MAX * NAME_BYTES];
};

struct replica_id replica_id_of(uint64_t block_id);
bool block_id_of(const struct replica_id *id, uint64_t *block_id); /* false: not from HDFS */
bool block_is_striped(uint64_t block_id);

/* Also the ID of the node's one storage. */
struct uuid_text uuid_of(const char *cluster, const char *node);
/* A part of the UUID; NULL for a stock DataNode, or a gateway of another cluster. */
const char *node_name_of(const char *cluster, const Pb__NodeId *node);

bool node_list_add(struct node_list *list, const char *name); /* false if present or full */
/* NULL if the result does not speak of that node. */
const struct replica_copy *copy_on(const struct replica_result *result, const char *node);

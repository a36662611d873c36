/* Membership and healing, as node.c and replication see them. */
#pragma once

#include <jansson.h>

#include "base/counter.h"
#include "base/slice.h"
#include "core.h"

/* Called once the store is ready. It also sets core->members. */
struct cluster *cluster_new(struct core *core);
void cluster_reconfigure(struct core *core);
void cluster_free(struct core *core);

void cluster_peer_up(struct core *core, node_id id);
void cluster_peer_down(struct core *core, node_id id, const char *why);
size_t cluster_write_gossip(struct core *core, uint8_t *gossip, size_t capacity);
void cluster_gossip(struct core *core, node_id id, struct slice bytes);

/* A managed block was committed by this node on `holders` only, out of `replicas`. */
void cluster_write_degraded(struct core *core, const struct block_key *key,
			    const struct node_set *replicas, const struct node_set *holders);
/* A caller-owned block is rewritten, which `replicas` know. No other may serve it unawares. */
void cluster_generation_opened(struct core *core, const struct block_key *key, uint64_t generation,
			       const struct node_set *replicas);
void cluster_block_damaged(struct core *core, const struct block_key *key);
void cluster_disk_failed(struct core *core);

struct counter_list cluster_counters(const struct core *core);
/* Clients have used some node lately. */
bool cluster_is_busy(const struct core *core);
/* Every node is up, and no block is known to lack a replica. */
bool cluster_is_healthy(const struct core *core);
json_t *cluster_describe(const struct core *core);

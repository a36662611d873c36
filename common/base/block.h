/* The names of blocks and nodes, and what a node knows about a block. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "libreplica/replica.h"

enum {
	NAME_BYTES = REPLICA_NAME_MAX + 1,
	ID_TEXT_BYTES = 2 * REPLICA_ID_BYTES + 1,
	MANAGED_GENERATION = 1,
};

/* The CRC32C of a node's name. The configuration refuses names that collide or give 0. */
typedef uint32_t node_id;

struct node_set {
	uint8_t count;
	node_id nodes[REPLICA_NODES_MAX];
};

/* `pool` is padded with zeros, so that keys hash and compare as bytes. */
struct block_key {
	char pool[NAME_BYTES];
	uint8_t id[REPLICA_ID_BYTES];
};

struct attributes {
	uint16_t length;
	uint8_t bytes[REPLICA_ATTRIBUTES_MAX];
};

enum copy_state { COPY_ABSENT, COPY_OPEN, COPY_UNSEALED, COPY_SEALED };

/* One node's knowledge of one block. Generations start at 1, so 0 is "none". */
struct block_info {
	uint64_t fence;  /* no write below this generation is accepted */
	uint64_t buried; /* this generation and all below it are deleted */

	/* The node's copy. */
	enum copy_state state;
	uint64_t generation;
	uint32_t origin; /* tells rival writers of a generation apart; 0 if managed */
	uint64_t length; /* while open: the flushed length */
	struct node_set replicas;
	bool leaving, damaged;
};

/* Letters, digits and . _ - : in 1 to REPLICA_NAME_MAX bytes. */
bool name_is_valid(const char *name);
node_id node_id_of(const char *name);

bool node_set_has(const struct node_set *set, node_id node);
bool node_set_add(struct node_set *set, node_id node); /* false if present or full */
void node_set_remove(struct node_set *set, node_id node);
bool node_set_equal(const struct node_set *a, const struct node_set *b); /* in any order */

struct block_key block_key_of(const char *pool, const uint8_t id[REPLICA_ID_BYTES]);
int block_key_compare(const struct block_key *a, const struct block_key *b);

/* Minted IDs start with four reserved bytes, so every node can tell the kind from the ID alone. */
void block_id_mint(uint8_t id[REPLICA_ID_BYTES], uint64_t series, uint32_t number);
bool block_is_managed(const struct block_key *key);

struct id_text {
	char text[ID_TEXT_BYTES];
};

struct id_text block_id_text(const uint8_t id[REPLICA_ID_BYTES]);

/* Many managed blocks of one size, for tests of healing. Block `i` holds pattern `i`. */
#pragma once

#include "sim/model/call.h"

enum { STOCK_MAX = 20000 };

struct stock {
	struct fleet *fleet;
	size_t block_bytes, count;
	struct block_key keys[STOCK_MAX];
};

/* It owns the fleet. */
struct stock *stock_new(struct fleet *fleet, size_t block_bytes);
void stock_free(struct stock *stock);
/* Writes on `writer` or, if that is NULL, on each running machine in turn. `nodes` may be NULL. */
void stock_add(struct stock *stock, struct machine *writer, const struct node_set *nodes,
	       size_t count);

/* Machines by the number in their name. */
struct machine *node(const struct stock *stock, size_t number);
struct node_set set_of(const struct stock *stock, size_t a, size_t b, size_t c);

size_t stock_held_by(const struct stock *stock, const struct machine *machine);
struct node_set holders_of(struct fleet *fleet, const struct block_key *key); /* running ones */
/* Whether each block is on exactly that many running machines, which all record just those. */
bool stock_is_whole(const struct stock *stock, size_t copies);
/* Runs until it is, then reads every copy. */
void stock_wait_whole(const struct stock *stock, size_t copies, uint64_t limit_ns);

uint64_t fleet_counter(struct fleet *fleet, const char *name); /* of "cluster", summed */

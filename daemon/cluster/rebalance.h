/* Evens out how full the nodes are: each one above the mean gives blocks to those below it. */
#pragma once

#include "cluster/state.h"

void rebalance_start(struct core *core);
void rebalance_free(struct core *core);

/*
 * What each member, by its index, is to give (positive) or take (negative). All zero if every
 * node in service is within the threshold of the mean. The caller frees it.
 */
double *rebalance_plan(const struct core *core, unsigned threshold_percent);
/* Has every live member start on its part of that plan or, with 0, stop. */
void rebalance_order_all(struct core *core, unsigned threshold_percent);
uint64_t rebalance_unqueued_bytes(const struct core *core);

/* Multicast groups: which one serves a set of receivers, and which ones this node is in. */
#pragma once

#include "rmp/state.h"

uint32_t group_address(const struct settings *settings, const struct node_set *receivers);

bool group_join(struct rmp *rmp, uint32_t address);
/* The node stays in the group for a while, so that its next stream need not wait for the switch. */
void group_release(struct rmp *rmp, uint32_t address);
void groups_leave_idle(struct rmp *rmp);
void groups_leave_all(struct rmp *rmp);
size_t groups_count(const struct rmp *rmp);

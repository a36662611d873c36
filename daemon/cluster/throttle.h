/* Healing runs flat out on an idle cluster, and takes a small part of each link under load. */
#pragma once

#include "cluster/state.h"

void throttle_start(struct core *core);
void throttle_free(struct core *core);

/* Whether clients have used this node lately. */
bool throttle_sees_clients(struct core *core);
/* Whether they have used any node lately. */
bool throttle_is_on(const struct core *core);
/* How long healing is to wait before it starts on more. */
uint64_t throttle_debt_ns(const struct core *core);
/* Healing has fetched or read that much here. Returns how long it is to pause. */
uint64_t throttle_pause_ns(struct core *core, size_t bytes, unsigned copies_left);

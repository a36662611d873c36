/*
 * Healing runs flat out on an idle cluster. Under load it bids against writes for the links (see
 * share/heal_stream.h). Reads and disks hold no auction, so for their sake it also has a ceiling.
 */
#pragma once

#include "cluster/state.h"

void throttle_start(struct core *core);
void throttle_free(struct core *core);

/* Whether clients have used this node lately. */
bool throttle_sees_clients(struct core *core);
/* How long healing is to wait before it starts on more. */
uint64_t throttle_debt_ns(const struct core *core);
/* Healing has fetched or read that much here. Returns how long it is to pause. */
uint64_t throttle_fetch_ns(struct core *core, size_t bytes, unsigned copies_left);
uint64_t throttle_verify_ns(struct core *core, size_t bytes);

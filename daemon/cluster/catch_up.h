/*
 * Each node follows the changes of every peer's store. That is how it learns of the tombstones,
 * the generations and the copies that it missed, at a cost that follows their number.
 */
#pragma once

#include "cluster/state.h"

void catch_up_start(struct core *core);
void catch_up_free(struct core *core);

void catch_up_load(struct peer *peer);
void catch_up_liveness_changed(struct peer *peer);
void catch_up_peer_removed(struct peer *peer);
/* This node has lost data, so it reads everything again. */
void catch_up_check_epoch(struct core *core);
/* What the peer told from `cursor` on could not be acted on without it. */
void catch_up_read_again(struct peer *peer, uint64_t cursor);
bool catch_up_is_behind(const struct core *core);

/* The other side: feed.c. */
void feed_start(struct core *core);
void feed_note_relabel(struct core *core, const struct node_set *former,
		       const struct node_set *replicas);

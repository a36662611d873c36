/* What each node remembers of the members: their identities, and the duties that admins set. */
#pragma once

#include "cluster/state.h"
#include "store/store.h"

void roster_start(struct core *core);
void roster_load(struct peer *peer);
void roster_list_changed(struct core *core);
void roster_peer_removed(struct peer *peer);
void roster_stop(struct peer *peer);

/* Both follow each gossip. The second fetches the peer's roster if it has news. */
void roster_check_identity(struct peer *peer);
void roster_compare(struct peer *peer);

enum member_duty roster_duty(const struct peer *peer); /* now */
/* `done` comes when it is synced here; it reaches the others with the next heartbeats. */
void roster_set_duty(struct peer *peer, enum member_duty duty, uint64_t until_wall_s,
		     store_done *done, void *context);

/* A tombstone is about to go, so former members may no longer come back with their blocks. */
void roster_bar_former_members(struct core *core);

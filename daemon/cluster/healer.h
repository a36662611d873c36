/*
 * The blocks that may need work. Each gets a roll call, one step towards its plan, and a roll call
 * again, until nothing is left to do. Any node may heal any block, and several may do so at once.
 */
#pragma once

#include "cluster/plan.h"

/* Each cause may fill more of the queue than the one before, so it never waits for that one. */
enum heal_cause { HEAL_UPKEEP, HEAL_CATCH_UP, HEAL_REBUILD, HEAL_ACCIDENT };

struct heal_request {
	struct block_key key;
	enum heal_cause cause;
	uint64_t length;
	bool last_copy; /* it goes before all others */
	bool doubtful;  /* it may well be fine: it waits a little, and is not counted as lacking */
	struct plan_wishes wishes;
	node_id source;  /* the peer whose changes showed it, if any, */
	uint64_t cursor; /* and from where they must be read again if this node restarts */
};

void healer_start(struct core *core);
void healer_free(struct core *core);

size_t healer_room(const struct core *core, enum heal_cause cause);
bool healer_add(struct core *core, const struct heal_request *request); /* false: no room */
/* The members have changed, so what failed may now work. */
void healer_wake(struct core *core);

uint64_t healer_oldest_cursor(const struct core *core, node_id source); /* or UINT64_MAX */
void healer_rewind(struct core *core, node_id source);

struct healer_figures {
	uint64_t blocks, bytes; /* known to need work */
	uint64_t stuck_blocks;
	uint64_t moving_bytes;
	struct block_key failed_key;
	struct error failure; /* the latest of a stuck block */
};

const struct healer_figures *healer_figures(const struct core *core);

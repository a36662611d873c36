/*
 * Makes, changes, moves or releases a booking, as its writer's node: the two-phase commit's
 * coordinator. It reads the candidates' calendars, holds the earliest common slot on all its nodes,
 * syncs its decision, and then tells them. What a node does not acknowledge is repeated later.
 */
#pragma once

#include "share/state.h"

enum proposal_kind { PROPOSE_NEW, PROPOSE_CHANGE, PROPOSE_MOVE, PROPOSE_RELEASE, PROPOSE_REPEAT };

/* In a change, whatever is 0 stays as it is. */
struct proposal {
	enum proposal_kind kind;
	uint64_t id;
	char pool[NAME_BYTES];
	uint32_t user;
	uint64_t bytes, bytes_per_s, duration_s;
	uint64_t earliest_s, deadline_s; /* Unix time */
};

/* Has the booking or an error. It never comes from within negotiate(), where it may be NULL. */
typedef void negotiated(struct core *core, void *context, const struct booking *booking,
			const struct error *error);

void negotiate(struct core *core, const struct proposal *proposal, negotiated *done, void *context);

/* Goes through one segment's live records, checks them, and may move them to the head. */
#pragma once

#include "store/internal.h"

enum tour_phase {
	TOUR_NONE,
	TOUR_WAITING, /* for the disk */
	TOUR_WALKING,
	TOUR_MOVED,
	TOUR_MARKED,
	TOUR_DONE,
};

struct tour {
	struct volume *volume;
	enum tour_phase phase, next_phase;
	uint32_t segment;
	bool moves;
	struct slice table, rest;
	size_t step_table_bytes; /* of `rest`, for which the window is read */
	struct slice window;
	uint32_t window_offset;
	struct transfer transfer;
	struct waiter waiter;
};

void tour_start(struct tour *tour, struct volume *volume, uint32_t segment, bool moves);
/* Does a bounded amount of work, unless it is waiting. */
void tour_step(struct tour *tour);
double tour_progress(const struct tour *tour);
void tour_end(struct tour *tour); /* one that moves is ended only when it is done */

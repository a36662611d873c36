/*
 * The bookings that involve this node, and its side of the two-phase commit.
 *
 * A hold lives in memory only and expires by itself, so no crash can leak one. A decision that
 * finds no hold is checked against the calendar afresh, so none can overbook.
 */
#pragma once

#include "replicate/timer.h"
#include "share/quota.h"
#include "store/store.h"

struct reservation {
	struct core *core;
	LIST_ENTRY(reservation) link;
	struct booking booking;
	uint64_t expires_ns; /* of a hold; 0 once it is confirmed */

	/* The rest is used on the writer's node only. */
	struct hold hold;
	uint64_t spending_bytes; /* by the writes under way */
	double credit_bytes;     /* how far its writes are behind its rate */
	uint64_t credited_ns;
	bool counted;               /* scratch of the send queues */
	bool negotiating;           /* changes take turns */
	bool unannounced;           /* it has changed since it was last recorded and sent */
	struct node_set uninformed; /* the nodes that did not acknowledge it then */
	bool rejected, lost;        /* a node would not have it; no other was found */
	uint64_t whole_ns;          /* when all its nodes were last usable */
};

struct reservations {
	LIST_HEAD(, reservation) all;
	struct timer upkeep_timer;
};

void calendar_open(struct core *core);
void calendar_reconfigure(struct core *core);
void calendar_close(struct core *core);

struct reservation *calendar_find(struct core *core, uint64_t id); /* a confirmed one, or NULL */
/* Confirms a booking in place of its hold or its earlier form; `done` comes once that is synced. */
struct reservation *calendar_record(struct core *core, const struct booking *booking,
				    store_done *done, void *context);
void calendar_erase(struct reservation *reservation);

/* Whether `node`, whose calendar that is, has room for the booking from `now_s` on. */
bool calendar_fits(const struct calendar *calendar, node_id node, const char *name,
		   const struct booking *booking, uint64_t now_s, struct error *error);

struct usage {
	uint64_t in_bytes_per_s, out_bytes_per_s;
	uint64_t bytes; /* space is set aside from the time of booking */
};

/* What is booked on `node` at that time, apart from the booking `except`. */
struct usage calendar_usage(const struct calendar *calendar, node_id node, uint64_t at_s,
			    uint64_t except);

static inline uint64_t booking_unspent(const struct booking *booking)
{
	return booking->bytes - booking->spent_bytes;
}

/* The nodes that sell room and bandwidth, as this node sees them, and what each one asks. */
#pragma once

#include <uthash.h>

#include "cluster/members.h"
#include "core.h"
#include "share/lag.h"
#include "wire/share.h"

/* A load as a peer last told it. */
struct report {
	struct load load;
	uint64_t void_ns;
};

struct seller {
	UT_hash_handle hh;
	node_id id;
	const struct member *member; /* NULL once it has left the configuration */
	unsigned rack;
	double ring_position;
	double ticket;          /* its lot in the draw among equal asks */
	uint64_t pending_bytes; /* what this node's writes have yet to send it */
	uint64_t passed_bytes;  /* placed elsewhere since it was last chosen */
	size_t open_writes;     /* of this node's */
	struct lag lag;

	struct load demand;    /* this node's on it, at the last tally */
	struct report quote;   /* that of all other nodes on it */
	struct report inbound; /* its own on this node */
	bool told_demand, told_quote;
};

/* The ring is the same on every node, and spreads each rack evenly around it. */
struct market {
	struct seller *sellers; /* by ID; they last as long as the market */
	struct seller **ring;
	size_t ring_count, self_index;
	unsigned rack_count;

	uint64_t drawn_ns, placed_bytes; /* when the tickets were first used, and for how much */
};

/* What one more write would meet on a node. */
struct ask {
	bool measured;
	double bytes_per_s;
	uint64_t backlog_bytes, round_trip_ns, lag_ns;
	double fullness; /* 0 to 1 */
};

struct market *market_of(struct core *core);
void market_configure(struct core *core); /* lays the ring */
void market_free(struct market *market);
struct seller *market_seller(struct market *market, node_id id); /* or NULL */

static inline struct seller *market_ahead(const struct market *market, size_t steps)
{
	return market->ring[(market->self_index + steps) % market->ring_count];
}

static inline uint64_t unbooked_bytes(const struct member *member)
{
	return member->free_bytes - MIN(member->free_bytes, member->booked_bytes);
}

/* Why the node can take no copy of that size; NULL if it can. */
const char *seller_obstacle(const struct seller *seller, uint64_t bytes);
double seller_bytes_per_s(const struct core *core, const struct seller *seller);
const struct load *report_load(const struct core *core, const struct report *report); /* or none */
struct ask seller_ask(const struct core *core, const struct seller *seller);
/* The seconds that a write would take there at that rate, marked up for fullness. */
double seller_price(const struct seller *seller, const struct ask *ask, uint64_t bytes,
		    double bytes_per_s);

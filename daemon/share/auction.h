/* The buyers' side: what a write or a heal bids, and whether a node can meet a deadline. */
#pragma once

#include "share/state.h"

/* Scales parts of a link to weights, so that even a small part stays above the least. */
#define WHOLE_LINK_WEIGHT 4.0

/* What a write asks of its nodes. */
struct tender {
	uint64_t bytes;       /* 0 if unknown */
	uint64_t deadline_ns; /* from now; 0 if there is none */
	bool urgent;          /* paid for, so it passes the writes that are not */
};

bool auction_is_feasible(struct core *core, const struct seller *seller,
			 const struct tender *tender);
/* Returns false, with the reason why that node cannot make it. */
bool auction_refuse(struct core *core, const struct seller *seller, const struct tender *tender,
		    struct error *error);

uint64_t auction_left_ns(const struct share_flow *flow);
/* Also takes urgency from a write that can no longer make it, so that it sinks no other. */
void auction_renew_bid(struct share_flow *flow);
/* The weight that a stream adds to its claim for its highest bid. */
double auction_weight(double bid);

struct heal_bid {
	double weight;
	uint64_t least_bytes_per_s;
};

/* The claim of a stream that carries to `target` a block with that many copies left. */
struct heal_bid auction_heal_bid(struct core *core, const struct seller *target,
				 unsigned copies_left);

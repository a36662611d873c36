/*
 * While large, urgent or pooled writes or heals wait, each sender tells its receivers what it has
 * for them, and each receiver quotes the total to the nodes that send to it or may. Bids and the
 * streams' claims are renewed at the same beat. Otherwise nothing runs and nothing is sent.
 */
#pragma once

#include "share/market.h"

#define TALLY_PERIOD_NS (20 * MILLISECOND)
/* A stream counts as active this long after it was last busy. */
#define LINGER_NS (3 * TALLY_PERIOD_NS)
/* Less than this on a link is gone before anyone could hear of it. */
#define NOTABLE_BYTES (256 * KIB)

struct share_flow;

void tally_serve(struct core *core);
void tally_wake(struct core *core);
/* A write with a deadline or a reservation has come: counts it at once, and tells others soon. */
void tally_hurry(struct share_flow *flow);

/* All that waits to go through that node's link: inwards, or outwards if it is this node. */
struct load tally_load(const struct core *core, const struct seller *seller);

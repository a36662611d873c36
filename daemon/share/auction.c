#include "share/auction.h"

#include <math.h>

#include "base/text.h"
#include "rmp/rmp.h"
#include "share/load.h"
#include "share/queue.h"
#include "share/tally.h"

/* Bids are per second of slack, and stop rising at about the time that news of them takes. */
#define LEAST_SLACK_S 0.02
/* A write with this much slack weighs as much as an ordinary one. */
#define ORDINARY_SLACK_S 10.0
#define WEIGHT_MAX 5e5
/* A first measurement is rough. */
#define BELATED_MARGIN 1.5
/* What is left of a link however much of it is reserved. */
#define UNRESERVED_FRACTION 0.1

/* What healing keeps of a link however high the deadlines bid. */
#define LEAST_HEAL_FRACTION 0.02

static double unreserved(double bytes_per_s, const struct load *load)
{
	return MAX(bytes_per_s - (double)load->reserved_bytes_per_s,
		   bytes_per_s * UNRESERVED_FRACTION);
}

bool auction_is_feasible(struct core *core, const struct seller *seller,
			 const struct tender *tender)
{
	if (!tender->deadline_ns)
		return true;
	struct ask ask = seller_ask(core, seller);
	if (ask.round_trip_ns >= tender->deadline_ns)
		return false;
	struct load load = tally_load(core, seller);
	double bytes_per_s = unreserved(ask.bytes_per_s, &load);
	uint64_t left_ns = tender->deadline_ns - ask.round_trip_ns;
	if (tender->urgent)
		return load_admits(&load, bytes_per_s, tender->bytes, left_ns);
	return (double)(ask.backlog_bytes + tender->bytes) <=
	       bytes_per_s * (double)left_ns / SECOND;
}

bool auction_refuse(struct core *core, const struct seller *seller, const struct tender *tender,
		    struct error *error)
{
	struct ask ask = seller_ask(core, seller);
	fail(error, REPLICA_DEADLINE,
	     "%s cannot be stored within its deadline of %s: %s carries %s and has %s waiting",
	     size_text(tender->bytes).text, duration_text(tender->deadline_ns).text,
	     seller->member->name,
	     ask.measured ? rate_text(ask.bytes_per_s).text : "an unknown rate",
	     size_text(ask.backlog_bytes).text);
	if (ask.round_trip_ns)
		fail(error, error->code, "%s, %s away", error->text,
		     duration_text(ask.round_trip_ns).text);
	if (!tender->urgent)
		fail(error, error->code,
		     "%s; the pool's budget for urgent writes does not cover it", error->text);
	return false;
}

uint64_t auction_left_ns(const struct share_flow *flow)
{
	return flow->due_ns - MIN(flow->due_ns, flow->core->now_ns);
}

/* What it would get with its links to itself. */
static double path_bytes_per_s(const struct share_flow *flow)
{
	double bytes_per_s = INFINITY;
	for (size_t i = 0; i < flow->seller_count; i++)
		bytes_per_s = MIN(bytes_per_s, seller_bytes_per_s(flow->core, flow->sellers[i]));
	return bytes_per_s;
}

static double slack_s(const struct share_flow *flow, double bytes_per_s)
{
	return (double)auction_left_ns(flow) / SECOND - (double)flow->pending_bytes / bytes_per_s;
}

/* A node's first writes are what measures its link, so their verdict comes a moment late. */
static void judge_belatedly(struct share_flow *flow)
{
	struct core *core = flow->core;
	struct error error;
	flow->unjudged = share_link_bytes_per_s(core) == 0;
	if (flow->unjudged ||
	    slack_s(flow, BELATED_MARGIN * path_bytes_per_s(flow)) >= -LEAST_SLACK_S)
		return;
	core->share->counters.deadlines_refused.value++;
	fail(&error, REPLICA_DEADLINE,
	     "the write cannot meet its deadline: %s is left to send at %s",
	     size_text(flow->pending_bytes).text, rate_text(path_bytes_per_s(flow)).text);
	flow_refuse(flow, &error);
}

void auction_renew_bid(struct share_flow *flow)
{
	if (flow->unjudged && !flow->refused)
		judge_belatedly(flow);
	if (!flow->urgent)
		return;
	double bytes_per_s = path_bytes_per_s(flow);
	flow->bid = (1 + 1 / flow->feasible_sets) /
		    (MAX(slack_s(flow, bytes_per_s), 0) + LEAST_SLACK_S);
	/* Delta-CC's figures dip for a moment now and then, which is no reason to give up. */
	flow->best_bytes_per_s = flow->unjudged ? 0 : MAX(flow->best_bytes_per_s, bytes_per_s);
	flow->urgent = auction_left_ns(flow) > 0 &&
		       slack_s(flow, MAX(flow->best_bytes_per_s, bytes_per_s)) > -LEAST_SLACK_S;
	queue_refile(flow);
}

double auction_weight(double bid)
{
	double ratio = bid * ORDINARY_SLACK_S;
	return MIN(ratio * ratio, WEIGHT_MAX);
}

/*
 * Healing as a whole bids 1 / copies^3 of what all ordinary writes on a link weigh together, so
 * that its part does not depend on how many streams either side has there.
 */
struct heal_bid auction_heal_bid(struct core *core, const struct seller *target,
				 unsigned copies_left)
{
	const struct seller *ends[] = {market_ahead(market_of(core), 0), target};
	double writes = 1, heals = 1, bytes_per_s = (double)share_link_bytes_per_s(core);
	for (size_t i = 0; i < COUNT_OF(ends); i++) {
		struct load load = tally_load(core, ends[i]);
		writes = MAX(writes, load_streams(&load, core->share->accounts.others.key));
		heals = MAX(heals, load_streams(&load, HEALING_POOL));
		bytes_per_s = MIN(bytes_per_s, seller_bytes_per_s(core, ends[i]));
	}
	if (core->settings->pool_count)
		writes = WHOLE_LINK_WEIGHT;
	double copies = copies_left;
	return (struct heal_bid){writes / heals / (copies * copies * copies),
				 (uint64_t)(LEAST_HEAL_FRACTION * bytes_per_s / heals)};
}

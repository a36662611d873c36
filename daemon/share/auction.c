#include "share/auction.h"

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

/* What a heal wins of a link that ordinary writes also want. A node both fetches and serves. */
#define HEAL_FRACTION 0.1
#define LAST_COPY_FRACTION 0.3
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
	return fail(error, REPLICA_DEADLINE,
		    "%s cannot be stored within its deadline of %s: %s carries %s, has %s waiting "
		    "and is %s away%s",
		    size_text(tender->bytes).text, duration_text(tender->deadline_ns).text,
		    seller->member->name,
		    ask.measured ? rate_text(ask.bytes_per_s).text : "an unknown rate",
		    size_text(ask.backlog_bytes).text, duration_text(ask.round_trip_ns).text,
		    tender->urgent ? ""
				   : "; the pool's budget for urgent writes does not cover it");
}

uint64_t auction_left_ns(const struct share_flow *flow)
{
	return flow->due_ns - MIN(flow->due_ns, flow->core->now_ns);
}

/* How long the rest would take with its links to itself. */
static double service_s(const struct share_flow *flow)
{
	double seconds = 0;
	for (size_t i = 0; i < flow->seller_count; i++)
		seconds = MAX(seconds, (double)flow->pending_bytes /
					       seller_bytes_per_s(flow->core, flow->sellers[i]));
	return seconds;
}

/* A node's first writes are what measures its link, so their verdict comes a moment late. */
static void judge_belatedly(struct share_flow *flow)
{
	struct core *core = flow->core;
	struct error error;
	flow->unjudged = share_link_bytes_per_s(core) == 0;
	if (flow->unjudged ||
	    service_s(flow) <=
		    BELATED_MARGIN * (double)auction_left_ns(flow) / SECOND + LEAST_SLACK_S)
		return;
	core->share->counters.deadlines_refused.value++;
	fail(&error, REPLICA_DEADLINE,
	     "the write cannot meet its deadline: %s is left to send at %s",
	     size_text(flow->pending_bytes).text,
	     rate_text((double)flow->pending_bytes / service_s(flow)).text);
	flow_refuse(flow, &error);
}

void auction_renew_bid(struct share_flow *flow)
{
	if (flow->unjudged && !flow->refused)
		judge_belatedly(flow);
	if (!flow->urgent)
		return;
	double slack_s = (double)auction_left_ns(flow) / SECOND - service_s(flow);
	flow->bid = (1 + 1 / flow->feasible_sets) / (MAX(slack_s, 0) + LEAST_SLACK_S);
	flow->urgent = auction_left_ns(flow) > 0 && slack_s > -LEAST_SLACK_S;
	queue_refile(flow);
}

double auction_weight(double bid)
{
	double ratio = bid * ORDINARY_SLACK_S;
	return MIN(ratio * ratio, WEIGHT_MAX);
}

double share_heal_fraction(struct core *core, unsigned copies_left)
{
	struct load inbound = tally_inbound(core);
	/* A last copy outbids deadlines; nothing outbids a reservation. */
	bool last = copies_left <= 1;
	double promised = (double)inbound.reserved_bytes_per_s +
			  (last ? 0 : load_urgent_bytes_per_s(&inbound));
	double left = 1 - promised / seller_bytes_per_s(core, market_ahead(market_of(core), 0));
	return MAX(MIN(last ? LAST_COPY_FRACTION : HEAL_FRACTION, left), LEAST_HEAL_FRACTION);
}

#include "share/tally.h"

#include "share/auction.h"
#include "share/errand.h"
#include "share/load.h"
#include "share/placement.h"
#include "share/queue.h"

#define HURRIED_PERIOD_NS (2 * MILLISECOND)
/* A report that is not renewed for this long is void. */
#define REPORT_LIFE_NS (10 * TALLY_PERIOD_NS)

static const struct load no_load;

static bool is_notable(const struct load *load)
{
	return load->pending_bytes >= NOTABLE_BYTES || load->pool_count ||
	       load->reserved_bytes_per_s || load_urgent_bytes_per_s(load) > 0;
}

struct load tally_load(const struct core *core, const struct seller *seller)
{
	struct load load = seller->demand;
	load.pending_bytes = seller->pending_bytes;
	load_add(&load, report_load(core, &seller->quote));
	return load;
}

/* What other nodes have for this one. */
static struct load tally_inbound(struct core *core)
{
	struct load sum = {0};
	struct market *market = market_of(core);
	for (size_t step = 1; step < market->ring_count; step++)
		load_add(&sum, report_load(core, &market_ahead(market, step)->inbound));
	return sum;
}

static void count_flow(struct share_flow *flow)
{
	auction_renew_bid(flow);
	for (size_t i = 0; flow->urgent && i < flow->seller_count; i++)
		load_add_due(&flow->sellers[i]->demand, auction_left_ns(flow), flow->pending_bytes);
}

static void count_demand(struct core *core, struct market *market)
{
	struct share *share = core->share;
	for (struct seller *seller = market->sellers; seller; seller = seller->hh.next)
		seller->demand = (struct load){.pending_bytes = seller->pending_bytes};
	struct share_flow *flow;
	uint64_t span_ns = MIN(core->now_ns - share->tallied_ns, 2 * TALLY_PERIOD_NS);
	share->tallied_ns = core->now_ns;
	LIST_FOREACH (flow, &share->flows, among_all)
		count_flow(flow);
	queues_count(core, span_ns);
	heal_streams_count(core);
}

/* Sends a load while it is notable, and once more when it stops being so. */
static bool tell(struct core *core, node_id peer, enum share_request request,
		 const struct load *load, bool *told)
{
	bool notable = is_notable(load);
	if (notable || *told)
		share_notify(core, peer, request, load_layout, notable ? load : &no_load);
	*told = notable;
	return notable;
}

static void tally(struct timer *timer)
{
	struct share *share = CONTAINER_OF(timer, struct share, tally_timer);
	struct core *core = share->core;
	struct market *market = market_of(core);
	count_demand(core, market);
	queues_claim(core);
	heal_streams_claim(core);

	struct load inbound = tally_inbound(core);
	bool again = is_notable(&market_ahead(market, 0)->demand);
	for (size_t step = 1; step < market->ring_count; step++) {
		struct seller *peer = market_ahead(market, step);
		again |= tell(core, peer->id, SHARE_DEMAND, &peer->demand, &peer->told_demand);

		const struct load *its_part = report_load(core, &peer->inbound);
		struct load quote = {0};
		if (its_part == &peer->inbound.load ||
		    market->ring_count - step <= placement_reach(core)) {
			quote = inbound;
			load_subtract(&quote, its_part);
		}
		again |= tell(core, peer->id, SHARE_QUOTE, &quote, &peer->told_quote);
	}
	if (again)
		tally_wake(core);
}

static void tally_after(struct core *core, uint64_t period_ns)
{
	struct share *share = core->share;
	uint64_t due_ns = MAX(share->tallied_ns + period_ns, core->now_ns);
	if (!share->tally_timer.fire || due_ns < share->tally_timer.due_ns)
		timer_start(core, &share->tally_timer, due_ns - core->now_ns, tally);
}

void tally_wake(struct core *core)
{
	tally_after(core, TALLY_PERIOD_NS);
}

void tally_hurry(struct share_flow *flow)
{
	count_flow(flow);
	tally_after(flow->core, HURRIED_PERIOD_NS);
}

static void receive(struct core *core, struct report *report, struct message body)
{
	bool decoded = share_decode(core, load_layout, body, &report->load);
	report->void_ns = decoded ? core->now_ns + REPORT_LIFE_NS : 0;
}

static void serve_demand(struct core *core, const struct rpc_caller *caller, struct message body)
{
	struct seller *sender = market_seller(market_of(core), caller->node);
	if (!sender)
		return;
	uint64_t before_bytes = report_load(core, &sender->inbound)->pending_bytes;
	receive(core, &sender->inbound, body);
	/* Others should hear of a new load before they place more here. */
	bool risen = sender->inbound.load.pending_bytes > 2 * before_bytes + 4 * NOTABLE_BYTES;
	tally_after(core, risen ? HURRIED_PERIOD_NS : TALLY_PERIOD_NS);
}

static void serve_quote(struct core *core, const struct rpc_caller *caller, struct message body)
{
	struct seller *seller = market_seller(market_of(core), caller->node);
	if (seller)
		receive(core, &seller->quote, body);
}

void tally_serve(struct core *core)
{
	share_serve(core, SHARE_DEMAND, serve_demand);
	share_serve(core, SHARE_QUOTE, serve_quote);
}

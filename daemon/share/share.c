/* A write's life in the scheduler, from admission to settlement. */
#include "base/memory.h"
#include "replicate/write.h"
#include "share/commands.h"
#include "share/errand.h"
#include "share/placement.h"
#include "share/queue.h"
#include "share/reservations.h"
#include "share/tally.h"

/* A deadline further off than this is as good as this one. */
#define DEADLINE_MAX_NS (365 * 24 * 3600 * SECOND)

struct share *share_new(struct core *core)
{
	struct share *share = core->share = NEW(struct share);
	*share = (struct share){.core = core, .counters = {SHARE_COUNTERS(COUNTER_VALUE)}};
	market_configure(core);
	accounts_configure(&share->accounts, core->settings);
	tally_serve(core);
	quota_serve(core);
	gauge_open(core);
	calendar_open(core);
	commands_serve(core);
	return share;
}

void share_members_changed(struct core *core)
{
	if (core->share)
		market_configure(core);
}

void share_reconfigure(struct core *core)
{
	accounts_configure(&core->share->accounts, core->settings);
	quota_reconfigure(core);
	calendar_reconfigure(core);
}

void share_free(struct core *core)
{
	struct share *share = core->share;
	/* A hold may be waiting on a poll, which is an errand too: holds let go of polls first. */
	quota_stop(core);
	calendar_close(core);
	gauge_close(core);
	heal_streams_free(core);
	struct errand *errand, *next;
	LIST_FOREACH_SAFE (errand, &share->errands, link, next)
		errand_free(errand);
	timer_stop(core, &share->tally_timer);
	accounts_free(&share->accounts);
	market_free(&share->market);
	free(share);
	core->share = NULL;
}

struct counter_list share_counters(const struct core *core)
{
	return COUNTER_LIST(core->share->counters);
}

static void set_pending(struct share_flow *flow, uint64_t bytes)
{
	for (size_t i = 0; i < flow->seller_count; i++)
		flow->sellers[i]->pending_bytes += bytes - flow->pending_bytes;
	flow->pending_bytes = bytes;
}

void flow_recount(struct share_flow *flow)
{
	set_pending(flow, flow_bytes(flow) - MIN(flow_bytes(flow), flow->sent_bytes));
	if (flow->sellers[0]->pending_bytes >= NOTABLE_BYTES)
		tally_wake(flow->core);
}

void flow_refuse(struct share_flow *flow, const struct error *error)
{
	flow->refused = true;
	flow->urgent = false;
	/* Its write offers it again if the replicas must be told. */
	share_offer(flow, NULL, 0);
	write_refuse(flow->owner, error);
}

static void space_decided(struct hold *hold, const struct error *error)
{
	struct share_flow *flow = CONTAINER_OF(hold, struct share_flow, hold);
	if (error) {
		flow_refuse(flow, error);
		return;
	}
	queue_refile(flow);
	write_resume(flow->owner);
}

static uint64_t disk_bytes(const struct share_flow *flow, uint64_t written_bytes)
{
	return (flow->kept_bytes + written_bytes) * flow->copies;
}

void share_keep(struct share_flow *flow, uint64_t kept_bytes)
{
	hold_set(&flow->hold, flow->hold.bytes + (kept_bytes - flow->kept_bytes) * flow->copies);
	flow->kept_bytes = kept_bytes;
}

/* A reservation has its own hold, which covers the writes that spend it. */
static void hold_space(struct share_flow *flow)
{
	if (!flow->reservation && !flow->refused &&
	    !hold_raise(&flow->hold, disk_bytes(flow, flow_bytes(flow))))
		queue_refile(flow);
}

void flow_lose_reservation(struct share_flow *flow)
{
	flow->reservation = NULL;
	hold_set(&flow->hold, disk_bytes(flow, flow_bytes(flow)));
	queue_refile(flow);
}

/* Neither named nodes nor growth may take an ordinary write into space that is reserved. */
static bool spares_bookings(const struct share_flow *flow, uint64_t more_bytes, struct error *error)
{
	for (size_t i = !flow->stored_here; !flow->reservation && i < flow->seller_count; i++) {
		const struct seller *seller = flow->sellers[i];
		const struct member *member = seller->member;
		if (member && member->alive && member->booked_bytes &&
		    unbooked_bytes(member) < seller->pending_bytes + more_bytes)
			return fail(error, REPLICA_NO_SPACE,
				    "%s is full, but for %s that is reserved", member->name,
				    size_text(member->booked_bytes).text);
	}
	return true;
}

static void list_sellers(struct share_flow *flow, const struct node_set *nodes)
{
	struct market *market = market_of(flow->core);
	flow->sellers[flow->seller_count++] = market_ahead(market, 0);
	flow->stored_here = node_set_has(nodes, flow->sellers[0]->id);
	for (size_t i = 0; i < nodes->count; i++) {
		struct seller *seller = market_seller(market, nodes->nodes[i]);
		if (seller && seller->member && seller != flow->sellers[0])
			flow->sellers[flow->seller_count++] = seller;
	}
}

static bool place(struct share_flow *flow, const struct tender *tender, struct node_set *nodes,
		  struct error *error)
{
	struct core *core = flow->core;
	flow->copies = nodes->count;
	flow->feasible_sets = 1;
	if (nodes->count == 0) {
		struct placement placement;
		if (!placement_plan(core, tender, &placement, error))
			return false;
		placement_take(core, &placement);
		*nodes = placement.nodes;
		flow->copies = quota_copies(core);
		flow->feasible_sets = placement.feasible_sets;
	}
	list_sellers(flow, nodes);
	for (size_t i = 0; i < flow->seller_count; i++)
		if (!auction_is_feasible(core, flow->sellers[i], tender))
			return auction_refuse(core, flow->sellers[i], tender, error);
	return spares_bookings(flow, tender->bytes, error);
}

static bool admit(struct share_flow *flow, const char *pool, const struct share_terms *terms,
		  struct node_set *nodes, struct error *error)
{
	struct core *core = flow->core;
	struct tender tender = {flow->expected_bytes, MIN(terms->deadline_ns, DEADLINE_MAX_NS),
				false};
	if (tender.deadline_ns)
		flow->due_ns = core->now_ns + tender.deadline_ns;
	if (terms->reservation) {
		flow->reservation =
			reservation_admit(core, terms->reservation, pool, &tender, nodes, error);
		if (!flow->reservation)
			return false;
		tender.deadline_ns = 0; /* it was judged against the reserved rate */
	}
	if (tender.deadline_ns) {
		tender.urgent = flow->urgent = account_pay(core, flow->account, tender.bytes);
		flow->paid_bytes = tender.urgent ? tender.bytes : 0;
		flow->unjudged = share_link_bytes_per_s(core) == 0;
		core->share->counters.urgency_unpaid.value += !tender.urgent;
	}
	return place(flow, &tender, nodes, error);
}

struct share_flow *share_admit(struct core *core, const char *pool, const struct share_terms *terms,
			       struct node_set *nodes, void *owner, struct error *error)
{
	struct share *share = core->share;
	struct share_flow *flow = NEW(struct share_flow);
	flow->core = core;
	flow->owner = owner;
	flow->account = account_of(core, pool);
	flow->expected_bytes = MIN(terms->expected_bytes, REPLICA_BLOCK_MAX);
	if (!admit(flow, pool, terms, nodes, error)) {
		share->counters.deadlines_refused.value += error->code == REPLICA_DEADLINE;
		share->counters.placements_refused.value +=
			error->code == REPLICA_UNREACHABLE || error->code == REPLICA_NO_SPACE;
		account_refund(flow->account, flow->paid_bytes);
		free(flow);
		return NULL;
	}
	LIST_INSERT_HEAD(&share->flows, flow, among_all);
	flow->account->open_writes++;
	for (size_t i = 0; i < flow->seller_count; i++)
		flow->sellers[i]->open_writes++;
	hold_open(core, &flow->hold, flow->account, space_decided);
	hold_space(flow);
	flow_recount(flow);
	if (flow->reservation)
		flow->reservation->spending_bytes += flow->expected_bytes;
	if (flow->urgent || flow->reservation)
		tally_hurry(flow);
	return flow;
}

static void pay_for_growth(struct share_flow *flow, uint64_t bytes)
{
	if (account_pay(flow->core, flow->account, bytes)) {
		flow->paid_bytes += bytes;
		return;
	}
	flow->core->share->counters.urgency_unpaid.value++;
	flow->urgent = false;
	queue_refile(flow);
}

bool share_grow(struct share_flow *flow, uint64_t bytes, struct error *error)
{
	uint64_t unexpected_bytes =
		MAX(flow->grown_bytes + bytes, flow_bytes(flow)) - flow_bytes(flow);
	if (flow->reservation) {
		if (!reservation_covers(flow->reservation, unexpected_bytes, error))
			return false;
		flow->reservation->spending_bytes += unexpected_bytes;
	}
	if (unexpected_bytes && !spares_bookings(flow, unexpected_bytes, error))
		return false;
	flow->grown_bytes += bytes;
	if (unexpected_bytes == 0)
		return true;
	if (flow->urgent)
		pay_for_growth(flow, unexpected_bytes);
	hold_space(flow);
	flow_recount(flow);
	return true;
}

void share_committed(struct share_flow *flow, node_id node)
{
	size_t awaited = 0, last = 0;
	for (size_t i = !flow->stored_here; i < flow->seller_count; i++) {
		flow->committed |= (uint32_t)(flow->sellers[i]->id == node) << i;
		if (!(flow->committed >> i & 1)) {
			awaited++;
			last = i;
		}
	}
	if (awaited != 1 || last == 0 || flow->lag_wait.lag)
		return;
	uint64_t now_ns = flow->core->now_ns;
	lag_begin(&flow->sellers[last]->lag, &flow->lag_wait, now_ns - flow->sent_ns, now_ns);
}

void share_settle(struct share_flow *flow, bool stored)
{
	struct share *share = flow->core->share;
	uint64_t stored_bytes = stored ? flow->grown_bytes : 0;
	share_offer(flow, NULL, 0);
	set_pending(flow, 0);
	lag_end(&flow->lag_wait, flow->core->now_ns);
	if (flow->reservation) {
		flow->reservation->spending_bytes -= flow_bytes(flow);
		reservation_spend(flow->reservation, stored_bytes);
	}
	/* Even a write that failed may have left an unsealed copy. */
	hold_spend(&flow->hold, disk_bytes(flow, flow->grown_bytes));
	hold_close(&flow->hold);
	account_refund(flow->account, flow->paid_bytes - MIN(flow->paid_bytes, stored_bytes));
	if (stored && flow->due_ns) {
		bool met = flow->core->now_ns <= flow->due_ns;
		share->counters.deadlines_met.value += met;
		share->counters.deadlines_missed.value += !met;
	}
	flow->account->open_writes--;
	for (size_t i = 0; i < flow->seller_count; i++)
		flow->sellers[i]->open_writes--;
	LIST_REMOVE(flow, among_all);
	free(flow);
}

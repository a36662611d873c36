#include "share/gauge.h"

#include "rmp/rmp.h"
#include "share/errand.h"
#include "share/state.h"

#define NOTE "share/link"
#define FILLER_BYTES (32 * KIB)
/* TCP's slow start and any token bucket's burst are over before the timing begins. */
#define WARM_UP_NS (4 * MILLISECOND)
#define TIMED_NS (18 * MILLISECOND)
#define TIMED_MAX_NS (500 * MILLISECOND)
/* What is asked for ahead, besides the round trip. More would overflow a switch's queue. */
#define AHEAD_NS (2 * MILLISECOND)
#define PROBE_LIFE_NS SECOND
#define AGREEMENT 0.8

#define COMPANY_POLL_NS (10 * MILLISECOND)
#define COMPANY_PATIENCE_NS SECOND
/* Neighbours take turns, so that each has the others' links to itself. */
#define TURN_NS (30 * MILLISECOND)
#define REVIEW_GAP_MAX_NS (300 * SECOND)

enum { PROBED_PEERS = 3, TURNS = 8, CROWDED_MAX = 4, CALLS_MAX = 256, TIMED_ANSWERS = 32 };

static uint64_t delta_cc_bytes_per_s(const struct core *core)
{
	return rmp_path(core->rmp, core->settings->self).capacity_bytes_per_s;
}

uint64_t share_link_bytes_per_s(const struct core *core)
{
	if (!core->share)
		return 0;
	const struct gauge *gauge = &core->share->gauge;
	uint64_t learnt = delta_cc_bytes_per_s(core), probed = gauge->probed_bytes_per_s;
	/* Both err on the low side. But if Delta-CC has since found much less, the link changed. */
	if (learnt != gauge->outdated_bytes_per_s && (double)learnt < AGREEMENT * (double)probed)
		return learnt;
	return MAX(learnt, probed) ?: gauge->remembered_bytes_per_s;
}

uint64_t share_probed_bytes_per_s(const struct core *core)
{
	if (!core->share)
		return 0;
	return core->share->gauge.probed_bytes_per_s ?: core->share->gauge.remembered_bytes_per_s;
}

uint64_t gauge_intake_bytes_per_s(const struct core *core)
{
	uint64_t link = share_link_bytes_per_s(core);
	struct rmp_path own = rmp_path(core->rmp, core->settings->self);
	bool disks_are_the_limit = own.share_bytes_per_s != own.capacity_bytes_per_s;
	return disks_are_the_limit ? MIN(link, own.share_bytes_per_s) : link;
}

void gauge_remember(struct core *core)
{
	uint64_t now = share_link_bytes_per_s(core);
	uint64_t before = core->share->gauge.remembered_bytes_per_s;
	if (share_is_measuring(core) || MAX(now, before) - MIN(now, before) <= before / 10)
		return;
	core->share->gauge.remembered_bytes_per_s = now;
	struct message record = codec_encode(byte_count_layout, &now);
	store_set_note(core->store, NOTE, record.head, NULL, NULL);
	message_release(&record);
}

/* The download. */

struct probe {
	struct errand errand;
	uint64_t started_ns, patience_ns, ahead_ns, bytes;
	uint64_t timed_from_ns, timed_bytes;
	size_t least_calls;
	bool stopped;
};

static void review(struct timer *timer);

/* Answers that a pause held up would flatter the timed part, and a token bucket the whole. */
static void conclude(struct probe *probe)
{
	struct core *core = probe->errand.core;
	struct gauge *gauge = &core->share->gauge;
	/* Several peers' answers arrive interleaved, so some had nearly come when timing began. */
	uint64_t early_bytes = MIN((probe->least_calls - 1) * FILLER_BYTES, probe->timed_bytes / 2);
	uint64_t rate = MIN((probe->timed_bytes - early_bytes) * SECOND /
				    (core->now_ns - probe->timed_from_ns),
			    probe->bytes * SECOND / (core->now_ns - probe->started_ns));
	/* A busy CPU or peer only ever lowers a probe, so the best counts. */
	if (share_link_bytes_per_s(core) >= gauge->probed_bytes_per_s)
		rate = MAX(rate, gauge->probed_bytes_per_s);
	gauge->probed_bytes_per_s = rate;
	gauge->outdated_bytes_per_s = delta_cc_bytes_per_s(core);
	gauge->had_turn |= gauge->served_ns < probe->started_ns || ++gauge->crowded == CROWDED_MAX;
	gauge->settled |= gauge->had_turn;
	if (!gauge->had_turn)
		timer_start(core, &gauge->timer, random_below(&core->random, TURNS * TURN_NS),
			    review);
	gauge_remember(core);
}

static void stop_probing(struct probe *probe)
{
	struct core *core = probe->errand.core;
	probe->stopped = true;
	core->share->gauge.probing = false;
	core->share->gauge.probed_ns = core->now_ns;
}

static void end_probe(struct errand *errand)
{
	if (!((struct probe *)errand)->stopped)
		stop_probing((struct probe *)errand);
	errand_free(errand);
}

static errand_answer note_filler;

static void ask_for_filler(struct errand *errand, node_id peer)
{
	errand_ask_in_bulk(errand, peer,
			   (struct question){SHARE_FILLER, NULL, NULL, note_filler, end_probe});
}

/* The calls under way follow the rate so far, and the peers that answer most get them. */
static void ask_for_more(struct probe *probe, node_id peer)
{
	struct errand *errand = &probe->errand;
	uint64_t span_ns = MAX(errand->core->now_ns - probe->started_ns, probe->ahead_ns);
	size_t wanted =
		probe->least_calls + probe->bytes / FILLER_BYTES * probe->ahead_ns / span_ns;
	/* The call that is being answered still counts as unanswered. */
	for (int i = 0; i < 2 && errand->unanswered <= MIN(wanted, CALLS_MAX); i++)
		ask_for_filler(errand, peer);
}

static void note_filler(struct errand *errand, node_id node, struct message body UNUSED,
			const struct error *error)
{
	struct probe *probe = (struct probe *)errand;
	uint64_t now_ns = errand->core->now_ns;
	if (error || probe->stopped)
		return;
	probe->bytes += FILLER_BYTES;
	if (!probe->timed_from_ns && now_ns >= probe->started_ns + WARM_UP_NS)
		probe->timed_from_ns = now_ns;
	uint64_t timed_ns = probe->timed_from_ns ? now_ns - probe->timed_from_ns : 0;
	probe->timed_bytes += timed_ns ? FILLER_BYTES : 0;
	bool enough = probe->timed_bytes >= TIMED_ANSWERS * FILLER_BYTES;
	if (timed_ns < (enough ? TIMED_NS : probe->patience_ns)) {
		ask_for_more(probe, node);
		return;
	}
	stop_probing(probe);
	if (enough || timed_ns >= TIMED_MAX_NS)
		conclude(probe);
}

/* The nearest that are alive. */
static struct node_set probed_peers(struct core *core)
{
	struct market *market = market_of(core);
	struct node_set peers = {0};
	for (size_t step = 1; step < market->ring_count && peers.count < PROBED_PEERS; step++)
		if (market_ahead(market, step)->member->alive)
			node_set_add(&peers, market_ahead(market, step)->id);
	return peers;
}

static void start_probe(struct core *core, uint64_t patience_ns)
{
	struct node_set peers = probed_peers(core);
	if (core->share->gauge.probing || peers.count == 0)
		return;
	struct probe *probe = errand_new(core, sizeof *probe);
	uint64_t round_trip_ns = NEVER;
	for (size_t i = 0; i < peers.count; i++) {
		round_trip_ns =
			MIN(round_trip_ns, rmp_path(core->rmp, peers.nodes[i]).round_trip_ns);
		ask_for_filler(&probe->errand, peers.nodes[i]);
	}
	probe->started_ns = core->now_ns;
	probe->patience_ns = patience_ns;
	probe->ahead_ns = AHEAD_NS + round_trip_ns;
	probe->least_calls = MAX(peers.count, 2);
	core->share->gauge.probing = true;
	core->share->counters.link_probes.value++;
}

enum measuring gauge_probe(struct core *core, bool falls_short)
{
	struct gauge *gauge = &core->share->gauge;
	/* A link too slow for a brief probe is as slow as was thought, and the booking needs it. */
	if (falls_short && (!gauge->probed_ns || core->now_ns >= gauge->probed_ns + PROBE_LIFE_NS))
		start_probe(core, share_link_bytes_per_s(core) ? TIMED_NS : TIMED_MAX_NS);
	if (share_is_measuring(core))
		return MEASURING_FIRST;
	return falls_short && gauge->probing ? MEASURING_AGAIN : NOT_MEASURING;
}

bool share_is_measuring(struct core *core)
{
	return core->share && !core->share->gauge.settled && !delta_cc_bytes_per_s(core) &&
	       probed_peers(core).count;
}

static void serve_filler(struct core *core, const struct rpc_caller *caller,
			 struct message body UNUSED)
{
	core->share->gauge.served_ns = core->now_ns;
	struct slice filler = slice_new(FILLER_BYTES);
	memset(filler.data, 0, filler.length);
	rpc_reply(core, caller, filler_layout, &filler);
	slice_release(&filler);
}

/* Measuring unasked. */

/* Others shun a node whose figure is low, so no load would ever correct it. */
static bool is_in_doubt(struct core *core)
{
	struct market *market = market_of(core);
	double probed = (double)core->share->gauge.probed_bytes_per_s, best = 0;
	for (size_t step = 1; step < market->ring_count; step++)
		best = MAX(best, (double)market_ahead(market, step)->member->probed_bytes_per_s);
	return !delta_cc_bytes_per_s(core) &&
	       (!core->share->gauge.had_turn || probed < AGREEMENT * best);
}

static uint64_t turn_of(struct core *core)
{
	return market_of(core)->self_index % TURNS;
}

static void review(struct timer *timer)
{
	struct core *core = CONTAINER_OF(timer, struct share, gauge.timer)->core;
	struct gauge *gauge = &core->share->gauge;
	uint64_t quiet_ns = gauge->served_ns + TURN_NS + turn_of(core) * MILLISECOND;
	if (is_in_doubt(core) && (gauge->probing || core->now_ns < quiet_ns)) {
		/* On a slow link, a neighbour overruns its turn. */
		timer_start(core, timer, gauge->probing ? TURN_NS : quiet_ns - core->now_ns,
			    review);
		return;
	}
	/* Beside a load it would measure what is left over, and so would Delta-CC. */
	if (is_in_doubt(core) && !(gauge->settled && rmp_is_loaded(core->rmp)))
		start_probe(core, TIMED_MAX_NS);
	timer_start(core, timer, gauge->review_gap_ns, review);
	if (gauge->settled || delta_cc_bytes_per_s(core))
		gauge->review_gap_ns = MIN(4 * gauge->review_gap_ns, REVIEW_GAP_MAX_NS);
}

/* One peer alone may be slower than this node. */
static void await_company(struct timer *timer)
{
	struct core *core = CONTAINER_OF(timer, struct share, gauge.timer)->core;
	struct gauge *gauge = &core->share->gauge;
	struct market *market = market_of(core);
	size_t company = probed_peers(core).count;
	if (company == 0)
		gauge->company_since_ns = core->now_ns;
	if (company == 0 || (company < MIN(PROBED_PEERS, market->ring_count - 1) &&
			     core->now_ns < gauge->company_since_ns + COMPANY_PATIENCE_NS)) {
		timer_start(core, timer, market->ring_count > 1 ? COMPANY_POLL_NS : SECOND,
			    await_company);
		return;
	}
	timer_start(core, timer, turn_of(core) * TURN_NS, review);
}

void gauge_open(struct core *core)
{
	struct gauge *gauge = &core->share->gauge;
	struct message record = {.head = store_note(core->store, NOTE)};
	if (record.head.length)
		share_decode(core, byte_count_layout, record, &gauge->remembered_bytes_per_s);
	gauge->settled = gauge->remembered_bytes_per_s != 0;
	share_serve(core, SHARE_FILLER, serve_filler);
	gauge->company_since_ns = core->now_ns;
	gauge->review_gap_ns = TURNS * TURN_NS;
	timer_start(core, &gauge->timer, COMPANY_POLL_NS, await_company);
}

void gauge_close(struct core *core)
{
	timer_stop(core, &core->share->gauge.timer);
}

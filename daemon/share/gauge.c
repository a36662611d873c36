#include "share/gauge.h"

#include "rmp/rmp.h"
#include "share/errand.h"
#include "share/state.h"

#define NOTE "share/link"
#define FILLER_BYTES (128 * KIB)
/* TCP's slow start and any token bucket's burst are over before the timing begins. */
#define WARM_UP_NS (50 * MILLISECOND)
#define TIMED_NS (150 * MILLISECOND)

#define PROBE_LIFE_NS (10 * SECOND)

enum { PROBED_PEERS = 3, CALLS_PER_PEER = 3 };

struct probe {
	struct errand errand;
	uint64_t started_ns;
	uint64_t first_ns, last_ns,
		bytes; /* the answers that are timed, and those after the first */
};

uint64_t gauge_bytes_per_s(const struct core *core)
{
	uint64_t measured = rmp_path(core->rmp, core->settings->self).capacity_bytes_per_s;
	const struct gauge *gauge = &core->share->gauge;
	/* Both err on the low side. But a probe far above Delta-CC's figure is of a link that has
	 * changed. */
	if (gauge->probed_bytes_per_s > measured &&
	    (!measured || gauge->probed_bytes_per_s < 2 * measured))
		return gauge->probed_bytes_per_s;
	return measured ? measured : gauge->remembered_bytes_per_s;
}

void gauge_remember(struct core *core)
{
	uint64_t now = gauge_bytes_per_s(core), before = core->share->gauge.remembered_bytes_per_s;
	if (MAX(now, before) - MIN(now, before) <= before / 10)
		return;
	core->share->gauge.remembered_bytes_per_s = now;
	struct message record = codec_encode(byte_count_layout, &now);
	store_set_note(core->store, NOTE, record.head, NULL, NULL);
	message_release(&record);
}

static void end_probe(struct errand *errand)
{
	struct probe *probe = (struct probe *)errand;
	struct gauge *gauge = &errand->core->share->gauge;
	if (probe->last_ns > probe->first_ns) {
		gauge->probed_bytes_per_s =
			probe->bytes * SECOND / (probe->last_ns - probe->first_ns);
		gauge->probed_ns = errand->core->now_ns;
	}
	gauge->probing = false;
	errand_free(errand);
}

static errand_answer note_filler;

static void ask_for_filler(struct errand *errand, node_id peer)
{
	errand_ask_in_bulk(errand, peer,
			   (struct question){SHARE_FILLER, NULL, NULL, note_filler, end_probe});
}

static void note_filler(struct errand *errand, node_id node, struct message body,
			const struct error *error)
{
	struct probe *probe = (struct probe *)errand;
	uint64_t now_ns = errand->core->now_ns;
	if (error)
		return;
	if (probe->bytes && now_ns > probe->first_ns + TIMED_NS)
		return;
	if (probe->first_ns && now_ns > probe->first_ns)
		probe->bytes += body.head.length;
	else if (now_ns >= probe->started_ns + WARM_UP_NS)
		probe->first_ns = now_ns;
	probe->last_ns = probe->first_ns ? now_ns : 0;
	ask_for_filler(errand, node);
}

bool gauge_probe(struct core *core)
{
	struct market *market = market_of(core);
	struct gauge *gauge = &core->share->gauge;
	if (gauge->probing || (gauge->probed_ns && core->now_ns < gauge->probed_ns + PROBE_LIFE_NS))
		return gauge->probing;
	struct probe *probe = errand_new(core, sizeof *probe);
	probe->started_ns = core->now_ns;
	gauge->probing = true;
	for (size_t step = 1, peers = 0; step < market->ring_count && peers < PROBED_PEERS;
	     step++) {
		const struct member *peer = market_ahead(market, step)->member;
		peers += peer->alive;
		for (size_t i = 0; peer->alive && i < CALLS_PER_PEER; i++)
			ask_for_filler(&probe->errand, peer->id);
	}
	if (probe->errand.unanswered == 0)
		end_probe(&probe->errand);
	return gauge->probing;
}

static void serve_filler(struct core *core, const struct rpc_caller *caller,
			 struct message body UNUSED)
{
	struct slice filler = slice_new(FILLER_BYTES);
	memset(filler.data, 0, filler.length);
	rpc_reply(core, caller, filler_layout, &filler);
	slice_release(&filler);
}

void gauge_open(struct core *core)
{
	struct message record = {.head = store_note(core->store, NOTE)};
	if (record.head.length)
		share_decode(core, byte_count_layout, record,
			     &core->share->gauge.remembered_bytes_per_s);
	share_serve(core, SHARE_FILLER, serve_filler);
}

#include "share/placement.h"

#include <math.h>
#include <string.h>

#include "base/checksum.h"
#include "share/share.h"

/* Asks this close to the lowest count as equal, and free space decides among them. */
#define EQUAL_PRICE_RATIO 1.25
#define EQUAL_PRICE_S 0.001
/* A third rack is worth a node that asks up to this many times the lowest. */
#define RACK_PRICE_RATIO 4.0
/* A write of unknown length is priced as a stream of this much. */
#define UNKNOWN_BYTES (4 * MIB)
/* Writes that arrive together share one draw, and so one stream's frames, up to this much. */
#define DRAW_BYTES MIB

static uint64_t priced_bytes(const struct placement *placement)
{
	return placement->bytes ? placement->bytes : UNKNOWN_BYTES;
}

static void consider(struct core *core, struct placement *placement, struct seller *seller)
{
	placement->candidates[placement->candidate_count++] = (struct candidate){
		.seller = seller,
		.ask = seller_ask(core, seller, priced_bytes(placement)),
	};
}

static size_t in_rack(const struct placement *placement, unsigned rack, bool only_chosen)
{
	size_t count = 0;
	for (size_t i = 0; i < placement->candidate_count; i++)
		count += placement->candidates[i].seller->rack == rack &&
			 (placement->candidates[i].chosen || !only_chosen);
	return count;
}

/* The circle is the next usable nodes; it reaches further only for the racks that it lacks. */
static void gather_circle(struct core *core, struct market *market, struct placement *placement)
{
	size_t circle = 1 + MAX(CIRCLE_PEERS, core->settings->replicas + 1);
	size_t racks_wanted = MIN(market->rack_count, core->settings->replicas), racks = 0;
	for (size_t step = 0; step < market->ring_count; step++) {
		bool complete = placement->candidate_count >= circle;
		if (complete &&
		    (racks >= racks_wanted || placement->candidate_count == CANDIDATES_MAX))
			return;
		struct seller *seller = market_ahead(market, step);
		if (seller_obstacle(seller, placement->bytes))
			continue;
		bool new_rack = in_rack(placement, seller->rack, false) == 0;
		racks += new_rack;
		if (new_rack || !complete)
			consider(core, placement, seller);
	}
}

/* Exponential lots divided by free space: the lowest wins in proportion to that space. */
static double lot(double fraction, const struct member *member)
{
	return -log(1 - fraction) / (double)member->free_bytes;
}

static void draw_tickets(struct core *core, struct market *market, struct placement *placement)
{
	bool spent = market->placed_bytes >= DRAW_BYTES ||
		     (market->placed_bytes && market->drawn_ns != core->now_ns);
	if (spent)
		market->placed_bytes = 0;
	for (size_t i = 0; i < placement->candidate_count; i++) {
		struct seller *seller = placement->candidates[i].seller;
		if (spent || seller->ticket == 0)
			seller->ticket = lot(random_fraction(&core->random), seller->member);
	}
}

static bool within(const struct candidate *candidate, double lowest, double ratio)
{
	return candidate->ask.price <= lowest * ratio + EQUAL_PRICE_S;
}

/* A set of candidates, one bit each. */
typedef uint32_t field;

static size_t first_in(field set)
{
	return (size_t)__builtin_ctz(set);
}

static double lowest_price(const struct placement *placement, field among)
{
	double lowest = INFINITY;
	for (field rest = among; rest; rest &= rest - 1)
		lowest = MIN(lowest, placement->candidates[first_in(rest)].ask.price);
	return lowest;
}

/* Those still in the running for the next copy. A second rack is taken at any price. */
static field contenders(const struct placement *placement)
{
	field open = 0, in_service = 0, new_rack = 0, affordable = 0;
	bool one_rack = false;
	for (size_t i = 0; i < placement->candidate_count; i++) {
		const struct candidate *candidate = &placement->candidates[i];
		size_t neighbours = in_rack(placement, candidate->seller->rack, true);
		one_rack |= neighbours == placement->nodes.count;
		if (candidate->chosen)
			continue;
		open |= (field)1 << i;
		in_service |= (field)(candidate->seller->member->duty == DUTY_IN_SERVICE) << i;
		new_rack |= (field)(neighbours == 0) << i;
	}
	if (one_rack && new_rack)
		open = new_rack;
	if (open & in_service)
		open &= in_service;
	double lowest = lowest_price(placement, open);
	for (field rest = open & new_rack; rest; rest &= rest - 1)
		if (within(&placement->candidates[first_in(rest)], lowest, RACK_PRICE_RATIO))
			affordable |= (field)1 << first_in(rest);
	return affordable ? affordable : open;
}

static struct candidate *cheapest(struct placement *placement)
{
	field among = contenders(placement);
	double lowest = lowest_price(placement, among);
	struct candidate *best = NULL;
	for (field rest = among; rest; rest &= rest - 1) {
		struct candidate *candidate = &placement->candidates[first_in(rest)];
		if (within(candidate, lowest, EQUAL_PRICE_RATIO) &&
		    (!best || candidate->seller->ticket < best->seller->ticket))
			best = candidate;
	}
	return best;
}

static void choose(struct placement *placement, struct candidate *candidate)
{
	candidate->chosen = true;
	node_set_add(&placement->nodes, candidate->seller->id);
}

static bool refuse(struct core *core, const struct placement *placement, struct error *error)
{
	struct market *market = market_of(core);
	size_t full = 0;
	fail(error, REPLICA_UNREACHABLE, "a write needs %u nodes, and %u of %zu can take it",
	     core->settings->min_replicas, placement->nodes.count, market->ring_count);
	for (size_t step = 0; step < market->ring_count; step++) {
		const struct seller *seller = market_ahead(market, step);
		const char *obstacle = seller_obstacle(seller, placement->bytes);
		if (!obstacle)
			continue;
		full += strcmp(obstacle, "full") == 0;
		fail(error, error->code, "%s; %s: %s", error->text, seller->member->name, obstacle);
	}
	if (placement->nodes.count + full >= core->settings->min_replicas)
		error->code = REPLICA_NO_SPACE;
	return false;
}

bool placement_plan(struct core *core, uint64_t bytes, struct placement *placement,
		    struct error *error)
{
	struct market *market = market_of(core);
	placement->bytes = bytes;
	placement->candidate_count = placement->nodes.count = 0;
	gather_circle(core, market, placement);
	draw_tickets(core, market, placement);
	if (placement->candidate_count &&
	    placement->candidates[0].seller == market_ahead(market, 0))
		choose(placement, &placement->candidates[0]);
	while (placement->nodes.count < MIN(core->settings->replicas, placement->candidate_count))
		choose(placement, cheapest(placement));
	return placement->nodes.count >= core->settings->min_replicas ||
	       refuse(core, placement, error);
}

void placement_take(struct core *core, const struct placement *placement)
{
	struct market *market = market_of(core);
	market->drawn_ns = core->now_ns;
	market->placed_bytes += priced_bytes(placement);
}

/* Spares. The choice rests on the key and the members alone, so that holders agree on it. */

static bool holds_rack(struct market *market, const struct node_set *holders, unsigned rack)
{
	for (size_t i = 0; i < holders->count; i++) {
		const struct seller *holder = market_seller(market, holders->nodes[i]);
		if (holder && holder->member && holder->rack == rack)
			return true;
	}
	return false;
}

node_id share_spare(struct core *core, const struct block_key *key, const struct node_set *holders)
{
	struct market *market = market_of(core);
	uint64_t block_hash = crc32c(0, key, sizeof *key);
	node_id best = 0;
	unsigned best_rank = 0;
	double best_lot = 0;
	for (size_t i = 0; i < market->ring_count; i++) {
		const struct seller *seller = market->ring[i];
		if (node_set_has(holders, seller->id) || seller_obstacle(seller, 0))
			continue;
		unsigned rank = 1 + 2 * (seller->member->duty == DUTY_IN_SERVICE) +
				!holds_rack(market, holders, seller->rack);
		struct random random = {block_hash << 32 | seller->id};
		double drawn = lot(random_fraction(&random), seller->member);
		if (rank > best_rank || (rank == best_rank && drawn < best_lot)) {
			best = seller->id;
			best_rank = rank;
			best_lot = drawn;
		}
	}
	return best;
}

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
#define UNMEASURED_RATIO 4.0
/* A write of unknown length is priced as a stream of this much. */
#define UNKNOWN_BYTES (4 * MIB)
/* Writes that arrive together share one draw, and so one stream's frames, up to this much. */
#define DRAW_BYTES MIB

static uint64_t priced_bytes(const struct placement *placement)
{
	return placement->tender.bytes ? placement->tender.bytes : UNKNOWN_BYTES;
}

static struct candidate *consider(struct core *core, struct placement *placement,
				  struct seller *seller)
{
	struct candidate *candidate = &placement->candidates[placement->candidate_count++];
	*candidate = (struct candidate){
		.seller = seller,
		.ask = seller_ask(core, seller),
		.feasible = auction_is_feasible(core, seller, &placement->tender),
	};
	return candidate;
}

static size_t circle_peers(const struct core *core)
{
	return MAX(CIRCLE_PEERS, core->settings->replicas + 1);
}

size_t placement_reach(const struct core *core)
{
	return 2 * circle_peers(core);
}

size_t placement_in_rack(const struct placement *placement, unsigned rack, bool only_chosen)
{
	size_t count = 0;
	for (size_t i = 0; i < placement->candidate_count; i++)
		count += placement->candidates[i].seller->rack == rack &&
			 (placement->candidates[i].chosen || !only_chosen);
	return count;
}

static bool is_slow(const struct candidate *candidate, double own_bytes_per_s)
{
	return candidate->ask.lag_ns || candidate->ask.bytes_per_s < own_bytes_per_s / 2;
}

/*
 * The circle is the next usable nodes. It reaches further only for the racks that it lacks, or a
 * little further for a deadline that too few of them can meet, or past a slow node, which would
 * leave its writers less choice than if it were absent.
 */
static void gather_circle(struct core *core, struct market *market, struct placement *placement)
{
	size_t replicas = core->settings->replicas, racks = 0, feasible = 0, slow = 0;
	double own_bytes_per_s = (double)share_link_bytes_per_s(core);
	for (size_t step = 0; step < market->ring_count; step++) {
		size_t count = placement->candidate_count;
		bool complete = count > placement_reach(core) ||
				(feasible >= replicas && count > circle_peers(core) + slow);
		if (count == CANDIDATES_MAX ||
		    (complete && racks >= MIN(market->rack_count, replicas)))
			return;
		struct seller *seller = market_ahead(market, step);
		if (seller_obstacle(seller, placement->tender.bytes))
			continue;
		bool new_rack = placement_in_rack(placement, seller->rack, false) == 0;
		racks += new_rack;
		if (complete && !new_rack)
			continue;
		const struct candidate *candidate = consider(core, placement, seller);
		feasible += candidate->feasible;
		slow += is_slow(candidate, own_bytes_per_s);
	}
}

/*
 * A slow node's queue looks short only until several senders pick it at once, and then holds them
 * all up. So under half of the best rate, an ask is marked up in proportion. A node that was never
 * the limit is probably faster than those that were.
 */
static void set_prices(struct placement *placement)
{
	double fastest = 0, best = 0, rates[CANDIDATES_MAX];
	for (size_t i = 0; i < placement->candidate_count; i++)
		if (placement->candidates[i].ask.measured)
			fastest = MAX(fastest, placement->candidates[i].ask.bytes_per_s);
	for (size_t i = 0; i < placement->candidate_count; i++) {
		const struct ask *ask = &placement->candidates[i].ask;
		rates[i] = ask->measured || fastest == 0 ? ask->bytes_per_s
							 : UNMEASURED_RATIO * fastest;
		best = i ? MAX(best, rates[i]) : 0;
	}
	for (size_t i = 0; i < placement->candidate_count; i++) {
		struct candidate *candidate = &placement->candidates[i];
		candidate->price = seller_price(candidate->seller, &candidate->ask,
						priced_bytes(placement), rates[i]) *
				   MAX(1, best / 2 / rates[i]);
	}
}

/* Exponential lots divided by free space: the lowest wins in proportion to that space. */
static double lot(double fraction, const struct member *member)
{
	return -log(1 - fraction) / (double)(unbooked_bytes(member) + 1);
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
	return candidate->price <= lowest * ratio + EQUAL_PRICE_S;
}

bool placement_is_dearer(const struct placement *placement, const struct candidate *candidate)
{
	double dearest = 0;
	for (size_t i = 1; i < placement->candidate_count; i++)
		if (placement->candidates[i].chosen)
			dearest = MAX(dearest, placement->candidates[i].price);
	return !within(candidate, dearest, EQUAL_PRICE_RATIO);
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
		lowest = MIN(lowest, placement->candidates[first_in(rest)].price);
	return lowest;
}

/* Those still in the running for the next copy. A second rack is taken at any price. */
static field contenders(const struct placement *placement)
{
	field open = 0, feasible = 0, in_service = 0, new_rack = 0, affordable = 0;
	bool one_rack = false;
	for (size_t i = 0; i < placement->candidate_count; i++) {
		const struct candidate *candidate = &placement->candidates[i];
		size_t neighbours = placement_in_rack(placement, candidate->seller->rack, true);
		one_rack |= neighbours == placement->nodes.count;
		if (candidate->chosen)
			continue;
		open |= (field)1 << i;
		feasible |= (field)candidate->feasible << i;
		in_service |= (field)(candidate->seller->member->duty == DUTY_IN_SERVICE) << i;
		new_rack |= (field)(neighbours == 0) << i;
	}
	if (one_rack && new_rack)
		open = new_rack;
	if (open & feasible)
		open &= feasible;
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

bool placement_refuse(struct core *core, const struct placement *placement, const char *what,
		      unsigned needed, struct error *error)
{
	struct market *market = market_of(core);
	size_t full = 0;
	fail(error, REPLICA_UNREACHABLE, "%s needs %u nodes, and %zu of %zu can take it", what,
	     needed, placement->candidate_count, market->ring_count);
	for (size_t step = 0; step < market->ring_count; step++) {
		const struct seller *seller = market_ahead(market, step);
		const char *obstacle = seller_obstacle(seller, placement->tender.bytes);
		if (!obstacle)
			continue;
		full += strncmp(obstacle, "full", strlen("full")) == 0;
		fail(error, error->code, "%s; %s: %s", error->text, seller->member->name, obstacle);
	}
	if (placement->candidate_count + full >= needed)
		error->code = REPLICA_NO_SPACE;
	return false;
}

void placement_gather(struct core *core, const struct tender *tender, struct placement *placement)
{
	struct market *market = market_of(core);
	placement->tender = *tender;
	placement->candidate_count = 0;
	gather_circle(core, market, placement);
	set_prices(placement);
	draw_tickets(core, market, placement);
}

/* The ways to pick the other copies from the feasible peers; at least 1. */
static double count_feasible_sets(const struct placement *placement)
{
	double peers = 0, sets = 1;
	for (size_t i = 1; i < placement->candidate_count; i++)
		peers += placement->candidates[i].feasible;
	for (int picked = 1; picked < placement->nodes.count; picked++)
		sets *= (peers + 1 - picked) / picked;
	return MAX(sets, 1);
}

void placement_choose(struct core *core, struct placement *placement)
{
	placement->nodes = (struct node_set){0};
	for (size_t i = 0; i < placement->candidate_count; i++)
		placement->candidates[i].chosen = false;
	if (placement->candidate_count &&
	    placement->candidates[0].seller->id == core->settings->self)
		choose(placement, &placement->candidates[0]);
	while (placement->nodes.count < MIN(core->settings->replicas, placement->candidate_count))
		choose(placement, cheapest(placement));
	placement->feasible_sets = count_feasible_sets(placement);
}

bool placement_plan(struct core *core, const struct tender *tender, struct placement *placement,
		    struct error *error)
{
	unsigned needed = core->settings->min_replicas;
	placement_gather(core, tender, placement);
	placement_choose(core, placement);
	if (placement->nodes.count < needed)
		return placement_refuse(core, placement, "a write", needed, error);
	for (size_t i = 0; i < placement->candidate_count; i++)
		if (placement->candidates[i].chosen && !placement->candidates[i].feasible)
			return auction_refuse(core, placement->candidates[i].seller, tender, error);
	return true;
}

void placement_take(struct core *core, const struct placement *placement)
{
	struct market *market = market_of(core);
	market->drawn_ns = core->now_ns;
	market->placed_bytes += priced_bytes(placement);
	for (size_t i = 0; i < placement->candidate_count; i++) {
		const struct candidate *candidate = &placement->candidates[i];
		candidate->seller->passed_bytes += priced_bytes(placement);
		if (candidate->chosen)
			candidate->seller->passed_bytes = 0;
	}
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
		if (node_set_has(holders, seller->id) || seller_obstacle(seller, 1))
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

#include "share/market.h"

#include <assert.h>
#include <string.h>

#include "base/memory.h"
#include "rmp/rmp.h"
#include "share/state.h"

/* Until anything is measured, links are taken to be fast, so that they are tried. */
#define UNMEASURED_BYTES_PER_S 12.5e9
#define FAR_SLOWER 3
/* Every sender that tries a lagging node adds to its lag. */
#define LAG_MARKUP 4
#define DISCOUNT_BYTES GIB
#define LEAST_FREE_BYTES MIB

struct seller *market_seller(struct market *market, node_id id)
{
	struct seller *seller;
	HASH_FIND(hh, market->sellers, &id, sizeof id, seller);
	return seller;
}

static struct seller *enrol(struct market *market, const struct member *member)
{
	struct seller *seller = market_seller(market, member->id);
	if (!seller) {
		seller = NEW(struct seller);
		seller->id = member->id;
		lag_init(&seller->lag);
		HASH_ADD(hh, market->sellers, id, sizeof seller->id, seller);
	}
	seller->member = member;
	return seller;
}

static int by_rack_and_name(const void *left, const void *right)
{
	const struct member *a = (*(struct seller *const *)left)->member;
	const struct member *b = (*(struct seller *const *)right)->member;
	int order = strcmp(a->rack, b->rack);
	return order ? order : strverscmp(a->name, b->name);
}

static int by_ring_position(const void *left, const void *right)
{
	double a = (*(struct seller *const *)left)->ring_position;
	double b = (*(struct seller *const *)right)->ring_position;
	return a == b ? by_rack_and_name(left, right) : a < b ? -1 : 1;
}

static void spread_racks(struct market *market)
{
	struct seller **ring = market->ring;
	qsort(ring, market->ring_count, sizeof(struct seller *), by_rack_and_name);
	market->rack_count = 0;
	for (size_t first = 0, end = 0; first < market->ring_count; first = end) {
		while (end < market->ring_count &&
		       strcmp(ring[end]->member->rack, ring[first]->member->rack) == 0)
			end++;
		for (size_t i = first; i < end; i++) {
			ring[i]->rack = market->rack_count;
			ring[i]->ring_position =
				((double)(i - first) + 0.5) / (double)(end - first);
		}
		market->rack_count++;
	}
	qsort(ring, market->ring_count, sizeof(struct seller *), by_ring_position);
}

void market_configure(struct core *core)
{
	struct market *market = market_of(core);
	for (struct seller *seller = market->sellers; seller; seller = seller->hh.next)
		seller->member = NULL;
	market->ring_count = members_count(core->members);
	assert(market->ring_count > 0);
	market->ring = must_resize(market->ring, market->ring_count, sizeof(struct seller *));
	for (size_t i = 0; i < market->ring_count; i++)
		market->ring[i] = enrol(market, members_at(core->members, i));
	spread_racks(market);
	for (size_t i = 0; i < market->ring_count; i++)
		if (market->ring[i]->id == core->settings->self)
			market->self_index = i;
}

struct market *market_of(struct core *core)
{
	return &core->share->market;
}

void market_free(struct market *market)
{
	FREE_HASH_TABLE(market->sellers);
	free(market->ring);
}

const char *seller_obstacle(const struct seller *seller, uint64_t bytes)
{
	const struct member *member = seller->member;
	if (!member->alive)
		return member->absence[0] ? member->absence : "down";
	if (!member->disks_usable)
		return "no usable disk";
	if (member->duty == DUTY_DRAINING)
		return "draining";
	if (member->free_bytes < MAX(bytes, LEAST_FREE_BYTES))
		return "full";
	if (unbooked_bytes(member) < bytes)
		return "full, but for what is reserved";
	return NULL;
}

const struct load *report_load(const struct core *core, const struct report *report)
{
	static const struct load none;
	return core->now_ns < report->void_ns ? &report->load : &none;
}

/*
 * A peer that was never the limit has only its probe to go by, which is rough. Unless that says
 * that it is far slower, it is taken to be at least as fast as this node's link.
 */
static uint64_t known_bytes_per_s(const struct core *core, const struct seller *seller,
				  struct rmp_path path)
{
	uint64_t own = share_link_bytes_per_s(core);
	if (seller->id == core->settings->self)
		return gauge_intake_bytes_per_s(core);
	if (path.capacity_bytes_per_s)
		return path.capacity_bytes_per_s;
	uint64_t told = seller->member ? seller->member->probed_bytes_per_s : 0;
	return told && told < own / FAR_SLOWER ? told : MAX(own, told);
}

static double or_fast(uint64_t bytes_per_s)
{
	return bytes_per_s ? (double)bytes_per_s : UNMEASURED_BYTES_PER_S;
}

double seller_bytes_per_s(const struct core *core, const struct seller *seller)
{
	return or_fast(known_bytes_per_s(core, seller, rmp_path(core->rmp, seller->id)));
}

struct ask seller_ask(const struct core *core, const struct seller *seller)
{
	const struct member *member = seller->member;
	struct rmp_path path = rmp_path(core->rmp, seller->id);
	uint64_t bytes_per_s = known_bytes_per_s(core, seller, path);
	return (struct ask){
		.measured = bytes_per_s != 0,
		.bytes_per_s = or_fast(bytes_per_s),
		.backlog_bytes = seller->pending_bytes + member->buffered_bytes +
				 report_load(core, &seller->quote)->pending_bytes,
		.round_trip_ns = path.round_trip_ns,
		.lag_ns = lag_ns(&seller->lag, seller->open_writes > 0, core->now_ns),
		.fullness = 1 - (double)unbooked_bytes(member) /
					(double)MAX(member->capacity_bytes, member->free_bytes + 1),
	};
}

double seller_price(const struct seller *seller, const struct ask *ask, uint64_t bytes,
		    double bytes_per_s)
{
	double seconds = (double)(ask->round_trip_ns + LAG_MARKUP * ask->lag_ns) / SECOND +
			 (double)(ask->backlog_bytes + bytes) / bytes_per_s;
	/* A node that is passed over lowers its price, so that its recovery is noticed. */
	double discount = 1 + (double)seller->passed_bytes / DISCOUNT_BYTES;
	return seconds * (1 + ask->fullness * ask->fullness) / discount;
}

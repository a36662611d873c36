/* Deadlines: admission, bids, budgets, and the comparison with simpler brokers. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "share/auction.h"
#include "sim/fluid.h"
#include "unit/runner.h"

#define MB UINT64_C(1000000)

static struct fluid *fluid;
static struct transfer transfers[600];

static bool write_in(const char *pool, size_t index, node_id from, uint64_t bytes,
		     uint64_t deadline_ms)
{
	return fluid_write(&transfers[index], fluid_node(fluid, from), pool,
			   (struct share_terms){bytes, deadline_ms * MILLISECOND, 0});
}

static bool write_by(size_t index, node_id from, uint64_t bytes, uint64_t deadline_ms)
{
	return write_in("default", index, from, bytes, deadline_ms);
}

static void begin(size_t nodes)
{
	fluid = fluid_new(1, nodes, nodes);
}

START_TEST(a_write_that_cannot_make_it_is_refused_at_once)
{
	begin(3);
	fluid_node(fluid, 3)->bytes_per_s = 12e6;
	ck_assert(!write_by(0, 1, 24 * MB, 1000));
	ck_assert_int_eq(transfers[0].error.code, REPLICA_DEADLINE);
	ck_assert_ptr_nonnull(strstr(transfers[0].error.text, "n3 carries 12.0 MB/s"));
	transfers[1].nodes = (struct node_set){2, {1, 3}};
	ck_assert(!write_by(1, 1, 24 * MB, 1000));
	transfers[2].nodes = (struct node_set){2, {1, 2}};
	ck_assert(write_by(2, 1, 24 * MB, 1000));
	fluid_free(fluid);
}

START_TEST(a_deadline_reaches_past_slow_neighbours)
{
	begin(8);
	for (node_id id = 2; id <= 5; id++)
		fluid_node(fluid, id)->bytes_per_s = 12e6;
	ck_assert(write_by(0, 1, 24 * MB, 1000));
	ck_assert(transfers[0].nodes.nodes[1] > 5 && transfers[0].nodes.nodes[2] > 5);
	fluid_free(fluid);
}

START_TEST(a_deadline_is_met_against_bulk_from_every_node)
{
	begin(3);
	for (node_id id = 1; id <= 3; id++)
		ck_assert(write_by(id, id, GIB, 0));
	fluid_run(fluid, 100 * MILLISECOND);
	uint64_t due_ns = fluid->now_ns + 250 * MILLISECOND;
	ck_assert(write_by(0, 1, 24 * MB, 250));
	fluid_run(fluid, 250 * MILLISECOND);
	ck_assert(!transfers[0].flow && transfers[0].ended_ns <= due_ns);
	fluid_free(fluid);
}

START_TEST(a_newcomer_may_not_make_another_senders_write_late)
{
	begin(3);
	ck_assert(write_by(0, 1, 110 * MB, 1000));
	fluid_run(fluid, 20 * MILLISECOND);
	ck_assert(!write_by(1, 2, 48 * MB, 500));
	ck_assert(write_by(2, 2, 48 * MB, 2000));
	fluid_free(fluid);
}

START_TEST(urgency_is_paid_from_a_budget_that_refills)
{
	struct pool_settings pool = {.name = "p", .weight = 1, .urgent_bytes_per_s = MB};
	begin(3);
	fluid_set_pools(fluid, &pool, 1);
	ck_assert(write_by(0, 1, 4 * GIB, 0));
	ck_assert(write_in("p", 1, 1, 50 * MB, 1000));
	fluid_abort(&transfers[1]);
	ck_assert(write_in("p", 2, 1, 50 * MB, 1000));
	fluid_run(fluid, SECOND);
	ck_assert(!write_in("p", 3, 1, 20 * MB, 1000));
	ck_assert_ptr_nonnull(strstr(transfers[3].error.text, "budget"));
	fluid_run(fluid, 10 * SECOND);
	ck_assert(write_in("p", 4, 1, 20 * MB, 1000));
	fluid_free(fluid);
}

START_TEST(heals_bid_higher_the_fewer_copies_are_left_and_below_deadlines)
{
	begin(3);
	struct core *core = &fluid_node(fluid, 1)->core;
	const struct seller *target = market_seller(market_of(core), 2);
	for (unsigned copies = 1; copies < 4; copies++)
		ck_assert_double_gt(auction_heal_bid(core, target, copies).weight,
				    2 * auction_heal_bid(core, target, copies + 1).weight);
	ck_assert(write_by(0, 1, 112 * MB, 1000));
	for (int i = 0; i < 40; i++, fluid_run(fluid, 20 * MILLISECOND)) {
		struct heal_bid last = auction_heal_bid(core, target, 1);
		ck_assert_double_lt(100 * last.weight, auction_weight(transfers[0].flow->bid));
		ck_assert_uint_gt(last.least_bytes_per_s, 0);
	}
	fluid_free(fluid);
}

/* The comparison. Every broker meets the same jobs. */

enum broker { AUCTION, FIRST_COME, FIRST_COME_REFUSING, BLIND, BROKERS };

static const double link_bytes_per_s[] = {120e6, 120e6, 60e6, 120e6, 60e6, 30e6};
static const uint64_t deadlines_ms[] = {500, 1000, 2000, 4000};
#define JOBS_PER_S 13.0

/* A node writes in proportion to its link. */
static node_id draw_writer(struct random *random)
{
	for (;;) {
		size_t i = random_below(random, COUNT_OF(link_bytes_per_s));
		if (random_fraction(random) * link_bytes_per_s[0] < link_bytes_per_s[i])
			return i + 1;
	}
}

static unsigned missed_deadlines(enum broker broker, size_t jobs, uint64_t seed)
{
	/* With no budget, a deadline is judged against all that came before it. */
	struct pool_settings penniless = {.name = "default", .weight = 1};
	struct random random = {seed * 1000 + jobs}, blind = {seed};
	uint64_t due_ns[COUNT_OF(transfers)];
	fluid = fluid_new(seed, COUNT_OF(link_bytes_per_s), COUNT_OF(link_bytes_per_s));
	fluid->first_come_first_served = broker != AUCTION;
	fluid_set_pools(fluid, &penniless, broker == FIRST_COME_REFUSING);
	for (size_t i = 0; i < COUNT_OF(link_bytes_per_s); i++)
		fluid->nodes[i].bytes_per_s = link_bytes_per_s[i];
	uint64_t arrival_ns = fluid->now_ns;
	for (size_t job = 0; job < jobs; job++) {
		arrival_ns += (uint64_t)(-log(1 - random_fraction(&random)) / JOBS_PER_S * SECOND);
		fluid_run(fluid, arrival_ns - MIN(arrival_ns, fluid->now_ns));
		node_id writer = draw_writer(&random);
		uint64_t bytes = 10 * MB + random_below(&random, 10 * MB);
		uint64_t deadline_ms = deadlines_ms[random_below(&random, COUNT_OF(deadlines_ms))];
		struct node_set *nodes = &transfers[job].nodes;
		*nodes = (struct node_set){broker == BLIND, {writer}};
		while (broker == BLIND && nodes->count < 3)
			node_set_add(nodes, 1 + random_below(&blind, COUNT_OF(link_bytes_per_s)));
		due_ns[job] = fluid->now_ns + deadline_ms * MILLISECOND;
		write_by(job, writer, bytes,
			 broker == AUCTION || broker == FIRST_COME_REFUSING ? deadline_ms : 0);
	}
	fluid_run(fluid, deadlines_ms[COUNT_OF(deadlines_ms) - 1] * MILLISECOND);
	unsigned missed = 0;
	for (size_t job = 0; job < jobs; job++)
		missed += !transfers[job].ended_ns || transfers[job].ended_ns > due_ns[job];
	fluid_free(fluid);
	return missed;
}

START_TEST(the_auction_misses_fewer_deadlines_than_simpler_brokers)
{
	const char *asked = getenv("AUCTION_SEEDS");
	unsigned seeds = asked ? strtoul(asked, NULL, 10) : 2;
	double total[BROKERS] = {0}, all_jobs = 0;
	printf("mean misses over %u seeds\njobs  auction  first come  the same, refusing  blind\n",
	       seeds);
	for (size_t jobs = 100; jobs <= COUNT_OF(transfers); jobs += 100) {
		double mean[BROKERS] = {0};
		for (enum broker broker = 0; broker < BROKERS; broker++) {
			for (uint64_t seed = 1; seed <= seeds; seed++)
				mean[broker] +=
					missed_deadlines(broker, jobs, seed) / (double)seeds;
			total[broker] += mean[broker];
		}
		all_jobs += (double)jobs;
		printf("%4zu %8.1f %11.1f %19.1f %6.1f\n", jobs, mean[0], mean[1], mean[2],
		       mean[3]);
	}
	printf(" all %7.1f%% %10.1f%% %18.1f%% %5.1f%%\n", 100 * total[0] / all_jobs,
	       100 * total[1] / all_jobs, 100 * total[2] / all_jobs, 100 * total[3] / all_jobs);
	fflush(stdout);
	ck_assert(total[FIRST_COME] >= 0.1 * all_jobs && total[FIRST_COME] <= 0.2 * all_jobs);
	ck_assert_double_le(total[AUCTION], total[FIRST_COME] * 2 / 3);
	ck_assert_double_le(total[AUCTION], total[BLIND] / 2);
}

void add_tests(TCase *tests)
{
	tcase_add_test(tests, a_write_that_cannot_make_it_is_refused_at_once);
	tcase_add_test(tests, a_deadline_reaches_past_slow_neighbours);
	tcase_add_test(tests, a_deadline_is_met_against_bulk_from_every_node);
	tcase_add_test(tests, a_newcomer_may_not_make_another_senders_write_late);
	tcase_add_test(tests, urgency_is_paid_from_a_budget_that_refills);
	tcase_add_test(tests, heals_bid_higher_the_fewer_copies_are_left_and_below_deadlines);
	tcase_add_test(tests, the_auction_misses_fewer_deadlines_than_simpler_brokers);
}

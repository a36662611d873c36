/* Healing against writes, for one link. Links of 100 Mbit/s keep it cheap. */
#include <string.h>

#include "sim/model/stock.h"
#include "unit/runner.h"

#define LINK_BYTES_PER_S 11.8e6

static struct stock *stock;
static struct call writes[4], trickle; /* the last keeps the cluster busy, and uses no link */
static size_t write_count, replicas;

static void write_to(size_t from, struct node_set nodes, struct share_terms terms)
{
	struct write_request request = managed_write();
	request.nodes = nodes;
	request.terms = terms;
	call_write(&writes[write_count++], node(stock, from), &request);
}

/* The writes never run dry. */
static void run_writes(uint64_t duration_ns)
{
	for (uint64_t steps = duration_ns / (10 * MILLISECOND); steps; steps--) {
		for (size_t i = 0; i < write_count; i++)
			if (writes[i].offset < writes[i].drained_bytes + MIB)
				call_append(&writes[i], i, 256 * KIB);
		call_append(&trickle, 0, 16 * KIB);
		world_run(&stock->fleet->world, 10 * MILLISECOND);
	}
}

static struct node_set only(size_t number)
{
	return (struct node_set){1, {node(stock, number)->id}};
}

/* n3 comes back empty, and fetches blocks from n1 or, with two copies left, from n1 and n2. */
static void begin(size_t copies_left, size_t pool_count)
{
	static struct pool_settings pool = {.name = "default", .weight = 3};
	struct fleet_options options = {
		.machines = 5,
		.port = {.bits_per_s = 100000000, .buffer_bytes = 256 * KIB},
		.pools = &pool,
		.pool_count = pool_count};
	stock = stock_new(fleet_new(1, options), 2 * MIB);
	struct node_set nodes = set_of(stock, 3, 1, 2);
	nodes.count = replicas = 1 + copies_left;
	stock_add(stock, node(stock, 1), &nodes, 16);
	memset(writes, 0, sizeof writes);
	write_count = 0;
	struct write_request request = managed_write();
	request.nodes = only(5);
	call_write(&trickle, node(stock, 5), &request);
	run_writes(SECOND);
	machine_start_blank(node(stock, 3));
	for (int i = 0; i < 100 && !fleet_counter(stock->fleet, "fetched_bytes"); i++)
		run_writes(100 * MILLISECOND);
}

struct parts {
	double healing, writes; /* of a link */
};

static struct parts totals(void)
{
	struct parts bytes = {(double)machine_counter(node(stock, 3), "cluster", "fetched_bytes"),
			      0};
	for (size_t i = 0; i < COUNT_OF(writes); i++)
		bytes.writes += (double)writes[i].drained_bytes;
	return bytes;
}

static struct parts measure(void)
{
	run_writes(SECOND);
	struct parts before = totals();
	run_writes(SECOND);
	struct parts after = totals();
	return (struct parts){(after.healing - before.healing) / LINK_BYTES_PER_S,
			      (after.writes - before.writes) / LINK_BYTES_PER_S};
}

static void end(void)
{
	for (size_t i = 0; i < COUNT_OF(writes); i++)
		call_end(&writes[i]);
	call_end(&trickle);
	stock_wait_whole(stock, replicas, 10 * SECOND);
	stock_free(stock);
}

/* From one stream or four, and with pools configured or not. */
START_TEST(healing_wins_more_of_its_targets_link_the_fewer_copies_are_left)
{
	size_t copies_left = 1 + _i % 2, senders = _i / 2 % 2 ? 4 : 1;
	begin(copies_left, _i / 4);
	for (size_t i = 0; i < senders; i++) {
		struct node_set nodes = only(3);
		if (i >= 2)
			node_set_add(&nodes, node(stock, 4 + i % 2)->id);
		write_to(4 + i % 2, nodes, (struct share_terms){0});
	}
	struct parts parts = measure();
	ck_assert_double_eq_tol(parts.healing, copies_left == 1 ? 0.5 : 0.13, 0.04);
	ck_assert_double_gt(parts.healing + parts.writes, 0.93);
	end();
}

START_TEST(healing_bids_for_its_sources_link_too)
{
	begin(1, 0);
	write_to(1, only(4), (struct share_terms){0});
	struct parts parts = measure();
	ck_assert_double_eq_tol(parts.healing, 0.5, 0.05);
	ck_assert_double_gt(parts.healing + parts.writes, 0.93);
	end();
}

START_TEST(healing_fetches_from_the_idle_holder_and_takes_no_more_than_its_ceiling)
{
	begin(2, 0);
	write_to(1, only(4), (struct share_terms){0});
	run_writes(3 * SECOND); /* for the fetches that began while n1 was idle */
	struct parts parts = measure();
	ck_assert_double_eq_tol(parts.healing, 0.25, 0.03);
	ck_assert_double_gt(parts.writes, 0.95);
	end();
}

START_TEST(a_deadline_outbids_healing_but_does_not_stop_it)
{
	begin(1, 0);
	write_to(4, only(3), (struct share_terms){32 * MIB, 3500 * MILLISECOND, 0});
	struct parts parts = measure();
	ck_assert_double_gt(parts.writes, 0.9);
	ck_assert_double_gt(parts.healing, 0.01);
	end();
}

START_TEST(healing_outlasts_a_crash_in_the_middle_of_a_stream)
{
	begin(2, 0);
	write_to(4, only(3), (struct share_terms){0});
	struct random *random = &stock->fleet->world.random;
	run_writes(SECOND + (_i * 70 % 500) * MILLISECOND);
	ck_assert(machine_counter(node(stock, 1), "share", "healing_sent_bytes") ||
		  machine_counter(node(stock, 2), "share", "healing_sent_bytes"));
	struct machine *victim = node(stock, 1 + _i % 3);
	(random_below(random, 2) ? machine_kill : machine_cut_power)(victim);
	machine_start(victim);
	run_writes(SECOND);
	end();
}

void add_tests(TCase *tests)
{
	tcase_add_loop_test(tests, healing_wins_more_of_its_targets_link_the_fewer_copies_are_left,
			    0, 8);
	tcase_add_test(tests, healing_bids_for_its_sources_link_too);
	tcase_add_test(tests,
		       healing_fetches_from_the_idle_holder_and_takes_no_more_than_its_ceiling);
	tcase_add_test(tests, a_deadline_outbids_healing_but_does_not_stop_it);
	add_seeded_test(tests, healing_outlasts_a_crash_in_the_middle_of_a_stream, 3);
}

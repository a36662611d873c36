/* Whose bytes go next: small and large writes, pools, and who may use a pool. */
#include "sim/fluid.h"
#include "unit/runner.h"

#define FRAME_BYTES (64 * KIB)

static struct fluid *fluid;
static struct transfer transfers[8];

static struct pool_settings pools[] = {
	{.name = "gold", .weight = 3},
	{.name = "bronze", .weight = 1},
	{.name = "gold.a", .parent = "gold", .weight = 2},
	{.name = "gold.b", .parent = "gold", .weight = 1},
};

static void begin(size_t nodes, size_t pool_count)
{
	fluid = fluid_new(1, nodes, nodes);
	fluid_set_pools(fluid, pools, pool_count);
}

/* To the receivers `to` and `also` (0: no other), or wherever it is placed if `to` is 0. */
static struct transfer *start(size_t index, const char *pool, uint64_t bytes, node_id from,
			      node_id to, node_id also)
{
	struct transfer *transfer = &transfers[index];
	transfer->nodes = (struct node_set){(to != 0) + (also != 0), {to, also}};
	ck_assert(fluid_write(transfer, fluid_node(fluid, from), pool,
			      (struct share_terms){.expected_bytes = bytes}));
	return transfer;
}

/* Each transfer's part of one link, over a second after things have settled. */
static void expect_parts(size_t count, const double *parts)
{
	uint64_t before[COUNT_OF(transfers)];
	fluid_run(fluid, 400 * MILLISECOND);
	for (size_t i = 0; i < count; i++)
		before[i] = transfers[i].sent_bytes;
	fluid_run(fluid, SECOND);
	for (size_t i = 0; i < count; i++)
		ck_assert_double_eq_tol((double)(transfers[i].sent_bytes - before[i]) /
						GIGABIT_BYTES_PER_S,
					parts[i], 0.005);
}

START_TEST(a_small_write_never_waits_behind_large_ones)
{
	begin(3, _i ? COUNT_OF(pools) : 0);
	struct rmp_stream *stream = start(0, "gold", GIB, 1, 0, 0)->stream;
	start(1, "bronze", GIB, 1, 0, 0);
	for (int round = 0; round < 200; round++) {
		fluid_run(fluid, FLUID_STEP_NS);
		struct transfer *small = start(2, pools[round % 3].name, 4 * KIB, 1, 0, 0);
		ck_assert_ptr_eq(fluid_send(stream, FRAME_BYTES), small);
	}
	fluid_free(fluid);
}

START_TEST(a_flood_of_small_writes_starves_no_large_one)
{
	begin(3, 0);
	struct transfer *large = start(0, "default", GIB, 1, 0, 0);
	for (int frame = 0; frame < 500; frame++) {
		if (!transfers[1].flow)
			start(1, "default", FRAME_BYTES, 1, 0, 0);
		fluid_send(large->stream, FRAME_BYTES);
	}
	ck_assert_uint_eq(large->sent_bytes, 100 * FRAME_BYTES);
	fluid_free(fluid);
}

START_TEST(large_writes_share_evenly)
{
	begin(3, 0);
	for (size_t i = 0; i < 4; i++)
		start(i, i ? "default" : "other", (i + 1) * GIB, 1, 0, 0);
	expect_parts(4, (double[]){0.25, 0.25, 0.25, 0.25});
	fluid_free(fluid);
}

START_TEST(pools_divide_a_link_by_weight_however_their_writes_are_spread)
{
	/* The sender and the second receiver of gold's write, and of bronze's two. */
	static const node_id routes[][3][2] = {
		{{1, 0}, {1, 0}, {1, 0}}, {{1, 0}, {2, 0}, {2, 0}}, {{1, 0}, {2, 0}, {3, 0}},
		{{1, 0}, {1, 0}, {2, 0}}, {{1, 2}, {1, 3}, {1, 4}},
	};
	begin(5, 2);
	for (size_t i = 0; i < 3; i++)
		start(i, i ? "bronze" : "gold", GIB, routes[_i][i][0], 5, routes[_i][i][1]);
	expect_parts(3, (double[]){0.75, 0.125, 0.125});
	fluid_abort(&transfers[0]);
	expect_parts(3, (double[]){0, 0.5, 0.5});
	fluid_free(fluid);
}

START_TEST(weights_nest_and_count_only_active_pools)
{
	begin(4, COUNT_OF(pools));
	start(0, "gold.a", GIB, 1, 4, 0);
	start(1, "gold.b", GIB, 2, 4, 0);
	start(2, "bronze", GIB, 3, 4, 0);
	expect_parts(3, (double[]){0.5, 0.25, 0.25});
	fluid_abort(&transfers[0]);
	start(3, "unconfigured", GIB, 1, 4, 0);
	expect_parts(4, (double[]){0, 0.6, 0.2, 0.2});
	fluid_set_pools(fluid, pools, 0);
	expect_parts(4, (double[]){0, 1 / 3.0, 1 / 3.0, 1 / 3.0});
	fluid_free(fluid);
}

START_TEST(an_idle_pool_makes_up_a_bounded_amount)
{
	begin(3, 2);
	start(0, "gold", 4 * GIB, 1, 3, 0);
	fluid_run(fluid, 20 * SECOND);
	struct transfer *late = start(1, "bronze", GIB, 2, 3, 0);
	fluid_run(fluid, 2 * SECOND);
	double extra_s = (double)late->sent_bytes / GIGABIT_BYTES_PER_S - 2 * 0.25;
	ck_assert(extra_s > 0.01 && extra_s < 0.05);
	fluid_free(fluid);
}

START_TEST(small_writes_and_idle_nodes_send_no_notices)
{
	begin(6, 0);
	for (int i = 0; i < 100; i++) {
		start(0, "default", 4 * KIB, 1, 0, 0);
		fluid_run(fluid, FLUID_STEP_NS);
	}
	ck_assert_uint_eq(fluid->notices, 0);
	start(0, "default", 10 * MIB, 1, 0, 0);
	fluid_run(fluid, SECOND);
	uint64_t notices = fluid->notices;
	fluid_run(fluid, SECOND);
	ck_assert(notices > 0 && fluid->notices == notices);
	fluid_free(fluid);
}

static bool permits(const char *pool, uint32_t user, uint32_t group)
{
	return share_permits(&fluid_node(fluid, 1)->core, pool,
			     &(struct share_identity){user, &group, 1}, NULL);
}

START_TEST(a_pool_admits_its_users_and_groups_and_those_of_its_parent)
{
	uint32_t ten = 10, twenty = 20;
	struct pool_settings guarded[] = {
		{.name = "top",
		 .weight = 1,
		 .restricted = true,
		 .users = &ten,
		 .user_count = 1,
		 .groups = &twenty,
		 .group_count = 1},
		{.name = "heir", .parent = "top", .weight = 1},
		{.name = "own",
		 .parent = "top",
		 .weight = 1,
		 .restricted = true,
		 .users = &twenty,
		 .user_count = 1},
	};
	begin(3, 0);
	fluid_set_pools(fluid, guarded, COUNT_OF(guarded));
	ck_assert(permits("top", 10, 1) && permits("top", 11, 20) && permits("top", 0, 0));
	ck_assert(!permits("top", 20, 10));
	ck_assert(permits("heir", 10, 1) && !permits("heir", 11, 1));
	ck_assert(permits("own", 20, 1) && !permits("own", 10, 20));
	ck_assert(permits("default", 11, 1));
	fluid_free(fluid);
}

void add_tests(TCase *tests)
{
	tcase_add_loop_test(tests, a_small_write_never_waits_behind_large_ones, 0, 2);
	tcase_add_test(tests, a_flood_of_small_writes_starves_no_large_one);
	tcase_add_test(tests, large_writes_share_evenly);
	tcase_add_loop_test(tests, pools_divide_a_link_by_weight_however_their_writes_are_spread, 0,
			    5);
	tcase_add_test(tests, weights_nest_and_count_only_active_pools);
	tcase_add_test(tests, an_idle_pool_makes_up_a_bounded_amount);
	tcase_add_test(tests, small_writes_and_idle_nodes_send_no_notices);
	tcase_add_test(tests, a_pool_admits_its_users_and_groups_and_those_of_its_parent);
}

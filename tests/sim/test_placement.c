/* Where writes go. */
#include <stdio.h>
#include <string.h>

#include "share/placement.h"
#include "sim/fluid.h"
#include "unit/runner.h"

static struct fluid *fluid;
static struct core *core;
static struct error error;

static struct member *node(node_id id)
{
	return fluid_node(fluid, id)->member;
}

static void become(node_id id)
{
	core = &fluid_node(fluid, id)->core;
}

static void build(size_t count, size_t per_rack)
{
	if (fluid)
		fluid_free(fluid);
	fluid = fluid_new(1, count, per_rack);
	become(1);
}

static struct node_set place(uint64_t bytes)
{
	struct node_set nodes = {0};
	core->now_ns++;
	struct share_flow *flow =
		share_admit(core, "default", &(struct share_terms){.expected_bytes = bytes}, &nodes,
			    NULL, &error);
	if (flow)
		share_settle(flow, true);
	return nodes;
}

static unsigned times_chosen(node_id id, unsigned writes, uint64_t bytes)
{
	unsigned times = 0;
	while (writes--) {
		struct node_set set = place(bytes);
		times += node_set_has(&set, id);
	}
	return times;
}

static size_t racks_of(const struct node_set *set)
{
	struct node_set racks = {0};
	for (size_t i = 0; i < set->count; i++)
		node_set_add(&racks, node_id_of(node(set->nodes[i])->rack));
	return racks.count;
}

START_TEST(the_first_copy_is_local_and_copies_span_racks)
{
	static const size_t shapes[][3] = {{3, 3, 1},   {6, 3, 2},   {6, 2, 3},
					   {21, 20, 2}, {41, 20, 3}, {64, 8, 3}};
	build(shapes[_i][0], shapes[_i][1]);
	for (node_id self = 1; self <= fluid->members.count; self++) {
		become(self);
		for (int i = 0; i < 20; i++) {
			struct node_set set = place(4096);
			ck_assert(set.count == 3 && set.nodes[0] == self);
			ck_assert_uint_eq(racks_of(&set), shapes[_i][2]);
		}
	}
}

START_TEST(nodes_that_cannot_take_a_copy_are_avoided)
{
	build(7, 7);
	node(1)->duty = DUTY_DRAINING;
	node(2)->alive = false;
	node(3)->disks_usable = false;
	node(4)->free_bytes = 9 * MIB;
	struct node_set set = place(10 * MIB), rest = {3, {5, 6, 7}};
	ck_assert(node_set_equal(&set, &rest));
	node(5)->alive = false;
	ck_assert_uint_eq(place(10 * MIB).count, 2);
}

START_TEST(a_node_in_maintenance_is_the_last_resort)
{
	build(4, 4);
	node(2)->duty = DUTY_MAINTENANCE;
	ck_assert_uint_eq(times_chosen(2, 100, 4096), 0);
	node(3)->alive = false;
	ck_assert_uint_eq(times_chosen(2, 1, 4096), 1);
}

START_TEST(too_few_nodes_is_an_error_that_names_the_others)
{
	build(3, 3);
	node(2)->alive = false;
	strcpy(node(2)->absence, "connection refused");
	node(3)->disks_usable = false;
	ck_assert_uint_eq(place(1).count, 0);
	ck_assert_int_eq(error.code, REPLICA_UNREACHABLE);
	ck_assert_str_eq(error.text, "a write needs 2 nodes, and 1 of 3 can take it; "
				     "n2: connection refused; n3: no usable disk");
	node(3)->disks_usable = true;
	node(3)->free_bytes = 0;
	ck_assert_uint_eq(place(1).count, 0);
	ck_assert_int_eq(error.code, REPLICA_NO_SPACE);
}

START_TEST(copies_follow_free_space)
{
	build(5, 5);
	fluid_node(fluid, 1)->settings.replicas = 2;
	node(2)->free_bytes = node(2)->capacity_bytes = 300 * GIB;
	ck_assert_double_eq_tol(times_chosen(2, 4000, 4096) / 4000.0, 0.5, 0.03);
}

START_TEST(slow_and_backlogged_nodes_are_passed_over)
{
	build(6, 6);
	fluid_node(fluid, 2)->bytes_per_s /= 10;
	static struct transfer rival = {.nodes = {1, {3}}};
	fluid_write(&rival, fluid_node(fluid, 6), "default",
		    (struct share_terms){.expected_bytes = 100 * MIB});
	fluid_run(fluid, 50 * MILLISECOND);
	ck_assert_uint_eq(times_chosen(2, 100, 8 * MIB), 0);
	ck_assert_uint_eq(times_chosen(3, 100, 8 * MIB), 0);
	/* Now and then the slow one is tried again. */
	unsigned tries = times_chosen(2, 2000, 64 * MIB);
	ck_assert(tries > 0 && tries < 10);
}

START_TEST(a_plan_foretells_the_next_write)
{
	build(8, 8);
	for (int i = 0; i < 50; i++) {
		struct placement plan;
		core->now_ns++;
		ck_assert(placement_plan(core, &(struct tender){.bytes = MIB}, &plan, &error));
		struct node_set set = place(MIB);
		ck_assert(node_set_equal(&set, &plan.nodes));
	}
}

START_TEST(spares_prefer_a_new_rack_and_every_holder_agrees)
{
	build(9, 3);
	struct node_set holders = {2, {1, 4}}, spares = {0};
	for (int i = 0; i < 100; i++) {
		struct block_key key = block_key_of("default", (uint8_t[REPLICA_ID_BYTES]){i});
		become(1);
		node_id spare = share_spare(core, &key, &holders);
		become(4);
		ck_assert_uint_eq(share_spare(core, &key, &holders), spare);
		node_set_add(&spares, spare);
	}
	ck_assert(node_set_equal(&spares, &(struct node_set){3, {7, 8, 9}}));
	build(2, 2);
	ck_assert_uint_eq(share_spare(core, &(struct block_key){0}, &(struct node_set){2, {1, 2}}),
			  0);
}

/* With three copies, a multicast group is a pair of receivers. */
static bool grouped[FLUID_NODES_MAX][FLUID_NODES_MAX], partners[FLUID_NODES_MAX][FLUID_NODES_MAX];

static void write_from_every_node(void)
{
	memset(grouped, 0, sizeof grouped);
	memset(partners, 0, sizeof partners);
	for (node_id self = 1; self <= fluid->members.count; self++) {
		become(self);
		for (int i = 0; i < 200; i++) {
			struct node_set set = place(4096);
			grouped[set.nodes[1] - 1][set.nodes[2] - 1] = true;
			grouped[set.nodes[2] - 1][set.nodes[1] - 1] = true;
			for (size_t a = 0; a < 3; a++)
				for (size_t b = 0; b < 3; b++)
					partners[set.nodes[a] - 1][set.nodes[b] - 1] |= a != b;
		}
	}
}

/* The pairs with an end among the nodes [first, end). */
static size_t pairs_touching(bool pairs[FLUID_NODES_MAX][FLUID_NODES_MAX], size_t first, size_t end)
{
	size_t count = 0;
	for (size_t a = first; a < end; a++)
		for (size_t b = 0; b < fluid->members.count; b++)
			count += pairs[a][b] && (b < first || b > a);
	return count;
}

START_TEST(groups_stay_few_and_every_node_has_four_partners)
{
	static const size_t shapes[][2] = {{5, 5}, {12, 12}, {256, 256}, {256, 32}};
	size_t count = shapes[_i][0], per_rack = shapes[_i][1], per_node = 0, per_switch = 0;
	build(count, per_rack);
	write_from_every_node();
	for (size_t i = 0; i < count; i++) {
		ck_assert_uint_ge(pairs_touching(partners, i, i + 1), 4);
		per_node = MAX(per_node, pairs_touching(grouped, i, i + 1));
	}
	for (size_t first = 0; first < count; first += per_rack)
		per_switch = MAX(per_switch, pairs_touching(grouped, first, first + per_rack));
	size_t in_all = pairs_touching(grouped, 0, count);
	printf("%zu nodes, %zu a switch: %zu groups, at most %zu a node and %zu a switch\n", count,
	       per_rack, in_all, per_node, per_switch);
	ck_assert_uint_le(per_node, 6);
	ck_assert_uint_le(in_all, 3 * count);
}

void add_tests(TCase *tests)
{
	tcase_add_loop_test(tests, the_first_copy_is_local_and_copies_span_racks, 0, 6);
	tcase_add_test(tests, nodes_that_cannot_take_a_copy_are_avoided);
	tcase_add_test(tests, a_node_in_maintenance_is_the_last_resort);
	tcase_add_test(tests, too_few_nodes_is_an_error_that_names_the_others);
	tcase_add_test(tests, copies_follow_free_space);
	tcase_add_test(tests, slow_and_backlogged_nodes_are_passed_over);
	tcase_add_test(tests, a_plan_foretells_the_next_write);
	tcase_add_test(tests, spares_prefer_a_new_rack_and_every_holder_agrees);
	tcase_add_loop_test(tests, groups_stay_few_and_every_node_has_four_partners, 0, 4);
}

/* Who is alive, and what admins do: adding, draining, maintenance and rebalancing. */

#include "cluster/catch_up.h"
#include "cluster/rebalance.h"
#include "cluster/roster.h"
#include "share/share.h"
#include "sim/model/stock.h"
#include "unit/runner.h"

#define GRACE_NS (3 * SECOND)

static struct stock *start(size_t machines, size_t racks)
{
	struct fleet_options options = {.machines = machines,
					.racks = racks,
					.rebuild_after_ns = GRACE_NS,
					.drive = DRIVE_SSD(64 * MIB)};
	return stock_new(fleet_new(1, options), 40000);
}

static struct peer *view(struct machine *from, const struct machine *of)
{
	return peer_find(from->core, of->id);
}

static void order_duty(struct machine *on, const struct machine *of, enum member_duty duty,
		       uint64_t for_s)
{
	struct core *core = machine_enter(on);
	roster_set_duty(view(on, of), duty, core->wall_s + for_s, NULL, NULL);
	world_run(&on->fleet->world, 300 * MILLISECOND);
}

START_TEST(a_silent_node_is_noticed_in_half_a_second)
{
	struct stock *stock = start(3, 0);
	world_run(&stock->fleet->world, (uint64_t)_i * 17 * MILLISECOND);
	machine_cut_power(node(stock, 3));
	world_run(&stock->fleet->world, 390 * MILLISECOND);
	ck_assert(view(node(stock, 1), node(stock, 3))->member.alive);
	world_run(&stock->fleet->world, 115 * MILLISECOND);
	ck_assert(!view(node(stock, 1), node(stock, 3))->member.alive);
	stock_free(stock);
}

START_TEST(a_paused_node_does_not_blame_its_peers)
{
	struct stock *stock = start(3, 0);
	for (int pauses = 0; pauses < 5; pauses++) {
		machine_pause(node(stock, 1), (uint64_t)_i * 450 * MILLISECOND);
		RUN_UNTIL(stock->fleet, !node(stock, 1)->paused, 3 * SECOND);
		world_run(&stock->fleet->world, 150 * MILLISECOND);
	}
	ck_assert_uint_eq(machine_counter(node(stock, 1), "cluster", "nodes_gone"), 0);
	ck_assert_uint_ge(machine_counter(node(stock, 1), "cluster", "own_pauses"), 5);
	stock_add(stock, node(stock, 1), NULL, 1);
	stock_free(stock);
}

START_TEST(a_one_way_cut_is_noticed_at_both_ends)
{
	struct stock *stock = start(3, 0);
	network_block(node(stock, 1)->port, node(stock, 2)->port, true);
	world_run(&stock->fleet->world, SECOND);
	ck_assert(!view(node(stock, 1), node(stock, 2))->member.alive);
	ck_assert(!view(node(stock, 2), node(stock, 1))->member.alive);
	stock_add(stock, NULL, NULL, 9);
	network_heal(stock->fleet->network);
	stock_wait_whole(stock, 3, 10 * SECOND);
	stock_free(stock);
}

START_TEST(a_rolling_restart_fails_no_write)
{
	struct stock *stock = start(3 + _i, 0);
	FOR_EACH_MACHINE (machine, stock->fleet) {
		machine_kill(machine);
		stock_add(stock, NULL, NULL, 20);
		machine_start(machine);
		while (!fleet_is_healthy(stock->fleet)) {
			stock_add(stock, node(stock, machine == node(stock, 1) ? 2 : 1), NULL, 1);
			world_run(&stock->fleet->world, 50 * MILLISECOND);
		}
	}
	stock_wait_whole(stock, 3, 5 * SECOND);
	stock_free(stock);
}

START_TEST(nodes_whose_lists_differ_keep_working_and_say_how)
{
	struct stock *stock = start(3, 0);
	struct machine *added = fleet_add(stock->fleet);
	machine_start(added);
	machine_reload(node(stock, 1));
	world_run(&stock->fleet->world, 3 * SECOND);
	ck_assert_str_eq(view(node(stock, 2), node(stock, 1))->difference, "also lists n4");
	ck_assert_str_eq(view(node(stock, 1), node(stock, 2))->difference, "does not list n4");
	stock_add(stock, node(stock, 1), NULL, 200);
	stock_add(stock, node(stock, 2), NULL, 20);
	ck_assert_uint_gt(stock_held_by(stock, added), 0);
	world_run(&stock->fleet->world, 3 * GRACE_NS);
	ck_assert_uint_eq(fleet_counter(stock->fleet, "fetched_bytes"), 0);

	fleet_reload(stock->fleet);
	fleet_settle(stock->fleet, 10 * SECOND);
	ck_assert_str_eq(view(node(stock, 2), node(stock, 1))->difference, "");
	stock_wait_whole(stock, 3, 0);
	stock_free(stock);
}

START_TEST(a_drain_empties_a_node_and_survives_its_restart)
{
	struct stock *stock = start(4, 0);
	struct machine *leaving = node(stock, 4);
	stock_add(stock, NULL, NULL, 200);
	roster_set_duty(peer_find(machine_enter(node(stock, 1)), leaving->id), DUTY_DRAINING, 0,
			NULL, NULL);
	RUN_UNTIL(stock->fleet, leaving->core->cluster->counters.copies_shed.value, SECOND);
	machine_cut_power(leaving);
	machine_start(leaving);
	fleet_settle(stock->fleet, 10 * SECOND);
	stock_add(stock, NULL, NULL, 20);
	stock_wait_whole(stock, 3, 5 * SECOND);
	ck_assert_uint_eq(stock_held_by(stock, leaving), 0);
	stock_free(stock);
}

START_TEST(a_block_that_lands_on_a_drained_node_is_moved_too)
{
	struct stock *stock = start(4, 0);
	struct write_request request = managed_write();
	request.nodes = set_of(stock, 2, 3, 4);
	struct call call = {0};
	call_write(&call, node(stock, 1), &request);
	call_append(&call, 0, stock->block_bytes);
	order_duty(node(stock, 1), node(stock, 4), DUTY_DRAINING, 0);
	call_barrier(&call, WRITE_COMMIT);
	ck_assert_int_eq(call_wait(&call), REPLICA_OK);
	stock->keys[stock->count++] = call.outcome.key;
	RUN_UNTIL(stock->fleet, !stock_held_by(stock, node(stock, 4)), 2 * SECOND);
	stock_wait_whole(stock, 3, SECOND);
	stock_free(stock);
}

START_TEST(a_drain_with_nowhere_to_go_removes_nothing)
{
	struct stock *stock = start(4, 0);
	struct node_set nodes = set_of(stock, 1, 2, 3);
	stock_add(stock, NULL, &nodes, 20);
	machine_kill(node(stock, 4));
	order_duty(node(stock, 1), node(stock, 3), DUTY_DRAINING, 0);
	world_run(&stock->fleet->world, 3 * GRACE_NS);
	ck_assert_uint_eq(stock_held_by(stock, node(stock, 3)), 20);

	machine_start(node(stock, 4));
	fleet_settle(stock->fleet, 10 * SECOND);
	stock_wait_whole(stock, 3, 5 * SECOND);
	ck_assert_uint_eq(stock_held_by(stock, node(stock, 3)), 0);
	stock_free(stock);
}

START_TEST(maintenance_puts_off_the_rebuild_until_it_ends)
{
	struct stock *stock = start(4, 0);
	stock_add(stock, NULL, NULL, 40);
	order_duty(node(stock, 4), node(stock, 4), DUTY_MAINTENANCE, 15);
	machine_kill(node(stock, 4));
	world_run(&stock->fleet->world, 13 * SECOND);
	ck_assert_uint_eq(fleet_counter(stock->fleet, "fetched_bytes"), 0);
	stock_wait_whole(stock, 3, 4 * SECOND);
	stock_free(stock);
}

START_TEST(a_node_removed_from_the_lists_is_rebuilt_at_once)
{
	struct stock *stock = start(4, 0);
	stock_add(stock, NULL, NULL, 40);
	machine_kill(node(stock, 4));
	node(stock, 4)->listed = false;
	fleet_reload(stock->fleet);
	stock_wait_whole(stock, 3, SECOND);
	stock_free(stock);
}

static size_t racks_of(struct fleet *fleet, const struct block_key *key)
{
	unsigned racks = 0;
	FOR_EACH_MACHINE (machine, fleet)
		if (machine_lookup(machine, key).state != COPY_ABSENT)
			racks |= 1U << (size_t)(machine - fleet->machines) % fleet->options.racks;
	return (size_t)__builtin_popcount(racks);
}

START_TEST(a_rebalance_fills_new_nodes_and_keeps_blocks_across_racks)
{
	struct stock *stock = start(3, 3);
	stock_add(stock, NULL, NULL, 400);
	for (size_t i = 0; i < 3; i++)
		machine_start(fleet_add(stock->fleet));
	fleet_reload(stock->fleet);
	fleet_settle(stock->fleet, 10 * SECOND);
	for (int round = 0; round < 6; round++) {
		rebalance_order_all(machine_enter(node(stock, 1)), 1);
		world_run(&stock->fleet->world, 2 * SECOND);
	}
	stock_wait_whole(stock, 3, 5 * SECOND);
	FOR_EACH_MACHINE (machine, stock->fleet) {
		ck_assert_uint_gt(stock_held_by(stock, machine), 180);
		ck_assert_uint_lt(stock_held_by(stock, machine), 220);
	}
	ck_assert_uint_lt(fleet_counter(stock->fleet, "copies_fetched"), 660);
	for (size_t i = 0; i < stock->count; i++)
		ck_assert_uint_eq(racks_of(stock->fleet, &stock->keys[i]), 3);
	stock_free(stock);
}

START_TEST(a_peer_can_be_removed_while_a_new_node_measures_its_link)
{
	struct fleet *fleet = fleet_new(1, (struct fleet_options){0});
	struct machine *added = fleet_add(fleet), *removed = fleet->machines;
	fleet_reload(fleet);
	machine_start(added);
	RUN_UNTIL(fleet, added->ready && !catch_up_is_behind(added->core), SECOND);
	ck_assert(share_is_measuring(added->core));

	machine_kill(removed);
	removed->listed = false;
	fleet_reload(fleet);
	fleet_settle(fleet, 10 * SECOND);
	ck_assert_uint_eq(members_count(added->core->members), 3);
	ck_assert_uint_gt(share_probed_bytes_per_s(added->core), 0);
	fleet_free(fleet);
}

void add_tests(TCase *tests)
{
	tcase_add_test(tests, a_peer_can_be_removed_while_a_new_node_measures_its_link);
	tcase_add_loop_test(tests, a_silent_node_is_noticed_in_half_a_second, 0, 6);
	tcase_add_loop_test(tests, a_paused_node_does_not_blame_its_peers, 1, 5);
	tcase_add_test(tests, a_one_way_cut_is_noticed_at_both_ends);
	tcase_add_loop_test(tests, a_rolling_restart_fails_no_write, 0, 3);
	tcase_add_test(tests, nodes_whose_lists_differ_keep_working_and_say_how);
	tcase_add_test(tests, a_drain_empties_a_node_and_survives_its_restart);
	tcase_add_test(tests, a_block_that_lands_on_a_drained_node_is_moved_too);
	tcase_add_test(tests, a_drain_with_nowhere_to_go_removes_nothing);
	tcase_add_test(tests, maintenance_puts_off_the_rebuild_until_it_ends);
	tcase_add_test(tests, a_node_removed_from_the_lists_is_rebuilt_at_once);
	tcase_add_test(tests, a_rebalance_fills_new_nodes_and_keeps_blocks_across_racks);
}

/* A deleted block stays deleted and a generation never goes back, whichever node was away. */
#include "sim/model/stock.h"
#include "store/store.h"
#include "unit/runner.h"

#define GRACE_NS (2 * SECOND)
/* Long enough for tombstones to be acknowledged and collected, if they may be. */
#define COLLECTION_NS (15 * SECOND)

static struct stock *start(size_t machines)
{
	struct fleet_options options = {
		.machines = machines, .rebuild_after_ns = GRACE_NS, .drive = DRIVE_SSD(64 * MIB)};
	return stock_new(fleet_new(1, options), 256 * KIB);
}

static enum replica_code try_read(struct machine *machine, const struct block_key *key, bool local)
{
	struct call call = {0};
	call_read(&call, machine,
		  &(struct read_request){.key = *key, .length = REPLICA_END, .local = local});
	enum replica_code code = call_wait(&call);
	call_end(&call);
	return code;
}

/* Writes and deletes twice a disk's size, so that every log is compacted. */
static void churn(struct stock *stock)
{
	for (size_t i = 0; i < 128; i++) {
		struct block_key key = must_write(node(stock, 1), managed_write(), i, MIB);
		must_delete(node(stock, 1), &key);
		world_run(&stock->fleet->world, 20 * MILLISECOND);
	}
}

static uint64_t tombstones(struct fleet *fleet)
{
	uint64_t count = 0;
	FOR_EACH_MACHINE (machine, fleet)
		if (machine->ready)
			count += store_load(machine->core->store).tombstone_count;
	return count;
}

static void restart_all(struct fleet *fleet)
{
	FOR_EACH_MACHINE (machine, fleet) {
		machine_cut_power(machine);
		machine_start(machine);
	}
	fleet_settle(fleet, 10 * SECOND);
}

START_TEST(a_block_deleted_while_a_holder_is_away_stays_deleted_through_compaction)
{
	struct stock *stock = start(3);
	stock_add(stock, NULL, NULL, 2);
	struct block_key doomed = stock->keys[--stock->count];
	struct machine *away = node(stock, 3);
	machine_kill(away);
	must_delete(node(stock, 1), &doomed);
	churn(stock);
	world_run(&stock->fleet->world, COLLECTION_NS);
	ck_assert_uint_eq(fleet_counter(stock->fleet, "tombstones_collected"), 0);

	machine_start(away);
	RUN_UNTIL(stock->fleet, away->ready, SECOND);
	ck_assert_int_eq(machine_lookup(away, &doomed).state, COPY_SEALED);
	ck_assert_int_eq(try_read(away, &doomed, true), REPLICA_DELETED);

	world_run(&stock->fleet->world, COLLECTION_NS);
	ck_assert_uint_ge(fleet_counter(stock->fleet, "tombstones_collected"), 3 * 129);
	restart_all(stock->fleet);
	ck_assert_uint_eq(holders_of(stock->fleet, &doomed).count, 0);
	stock_wait_whole(stock, 3, 0);
	stock_free(stock);
}

START_TEST(tombstones_do_not_pile_up_or_go_round_for_ever)
{
	struct stock *stock = start(4);
	stock->block_bytes = 100;
	stock_add(stock, NULL, NULL, 300);
	while (stock->count)
		must_delete(node(stock, 2), &stock->keys[--stock->count]);
	ck_assert_uint_eq(tombstones(stock->fleet), 4 * 300);
	world_run(&stock->fleet->world, COLLECTION_NS);
	churn(stock);
	world_run(&stock->fleet->world, 2 * COLLECTION_NS);
	ck_assert_uint_lt(tombstones(stock->fleet), 300);
	ck_assert_uint_eq(fleet_counter(stock->fleet, "tombstones_collected"), 4 * (300 + 128));
	stock_free(stock);
}

START_TEST(tombstones_are_kept_for_the_grace_time_unless_they_crowd_the_disk)
{
	struct fleet *fleet = fleet_new(1, (struct fleet_options){.drive = DRIVE_SSD(64 * MIB)});
	struct stock *stock = stock_new(fleet, 10);
	stock_add(stock, NULL, NULL, 4000);
	while (stock->count > 3000)
		must_delete(node(stock, 1), &stock->keys[--stock->count]);
	world_run(&fleet->world, COLLECTION_NS);
	ck_assert_uint_eq(tombstones(fleet), 3000);
	while (stock->count)
		must_delete(node(stock, 1), &stock->keys[--stock->count]);
	world_run(&fleet->world, COLLECTION_NS);
	ck_assert_uint_lt(tombstones(fleet), 3 * 64 * MIB / 20000);
	stock_free(stock);
}

START_TEST(a_node_that_restarts_alone_serves_after_a_short_wait)
{
	struct stock *stock = start(3);
	stock_add(stock, NULL, NULL, 1);
	FOR_EACH_MACHINE (machine, stock->fleet)
		machine_cut_power(machine);
	uint64_t began_ns = stock->fleet->world.now_ns;
	machine_start(node(stock, 1));
	RUN_UNTIL(stock->fleet, node(stock, 1)->ready, SECOND);
	must_read(node(stock, 1), &stock->keys[0], 0, stock->block_bytes);
	ck_assert_uint_lt(stock->fleet->world.now_ns - began_ns, 3 * SECOND);
	stock_free(stock);
}

START_TEST(a_delete_overtakes_a_rebuild)
{
	struct stock *stock = start(4);
	struct node_set first = set_of(stock, 1, 2, 3);
	stock->block_bytes = 8 * MIB;
	stock_add(stock, node(stock, 1), &first, 1);
	machine_kill(node(stock, 3));
	RUN_UNTIL(stock->fleet, machine_counter(node(stock, 4), "cluster", "fetched_bytes"),
		  2 * GRACE_NS);
	must_delete(node(stock, 1), &stock->keys[0]);
	machine_start(node(stock, 3));
	world_run(&stock->fleet->world, COLLECTION_NS);
	restart_all(stock->fleet);
	ck_assert_uint_eq(holders_of(stock->fleet, &stock->keys[0]).count, 0);
	stock_free(stock);
}

START_TEST(a_repair_of_an_old_generation_that_lands_late_does_not_replace_the_new_one)
{
	struct stock *stock = start(4);
	struct node_set old_nodes = {2, {node(stock, 1)->id, node(stock, 2)->id}};
	struct node_set new_nodes = {2, {node(stock, 3)->id, node(stock, 4)->id}};
	struct block_key key = must_write(node(stock, 1), owned_write(1, 1, old_nodes), 1, 8 * MIB);
	struct call repair = {0};
	call_block(&repair, node(stock, 1), block_copy, &(struct block_request){key, 1, new_nodes});
	world_run(&stock->fleet->world, (uint64_t)_i * 10 * MILLISECOND);
	ck_assert(!repair.done);
	must_write(node(stock, 3), owned_write(1, 2, new_nodes), 2, 3000);
	call_wait(&repair);

	world_run(&stock->fleet->world, 2 * SECOND);
	for (int restarts = 0; restarts < 2; restarts++) {
		FOR_EACH_MACHINE (machine, stock->fleet)
			must_read(machine, &key, 2, 3000);
		restart_all(stock->fleet);
	}
	stock_free(stock);
}

START_TEST(a_stale_copy_is_served_only_until_its_node_reconnects)
{
	struct stock *stock = start(3);
	struct node_set nodes = set_of(stock, 1, 2, 3);
	struct block_key key = must_write(node(stock, 1), owned_write(1, 1, nodes), 1, 5000);
	fleet_isolate(node(stock, 3));
	world_run(&stock->fleet->world, SECOND);
	must_write(node(stock, 1), owned_write(1, 2, nodes), 2, 6000);
	must_read(node(stock, 3), &key, 1, 5000);

	network_heal(stock->fleet->network);
	fleet_settle(stock->fleet, 10 * SECOND);
	must_read(node(stock, 3), &key, 2, 6000);
	ck_assert_uint_eq(machine_lookup(node(stock, 3), &key).generation, 1);
	stock_free(stock);
}

START_TEST(an_extra_copy_is_not_served_once_the_block_is_rewritten)
{
	struct stock *stock = start(4);
	struct node_set nodes = set_of(stock, 1, 2, 3), extra = {1, {node(stock, 4)->id}};
	struct block_key key = must_write(node(stock, 1), owned_write(1, 1, nodes), 1, 5000);
	struct call copy = {0};
	call_block(&copy, node(stock, 1), block_copy, &(struct block_request){key, 1, extra});
	ck_assert_int_eq(call_wait(&copy), REPLICA_OK);
	network_block(node(stock, 1)->port, node(stock, 4)->port, _i);
	must_write(node(stock, 1), owned_write(1, 2, nodes), 2, 6000);
	world_run(&stock->fleet->world, (uint64_t)_i * MILLISECOND);
	must_read(node(stock, 4), &key, 2, 6000);
	stock_free(stock);
}

static void set_listed(struct machine *machine, bool listed)
{
	machine->listed = listed;
	fleet_reload(machine->fleet);
}

START_TEST(a_removed_node_that_missed_a_delete_is_refused_until_it_is_formatted)
{
	struct stock *stock = start(4);
	struct machine *removed = node(stock, 4);
	struct node_set nodes = set_of(stock, 2, 3, 4);
	stock_add(stock, node(stock, 2), &nodes, 2);
	struct block_key doomed = stock->keys[--stock->count];
	machine_kill(removed);
	set_listed(removed, false);
	must_delete(node(stock, 1), &doomed);
	world_run(&stock->fleet->world, COLLECTION_NS);
	ck_assert_uint_eq(fleet_counter(stock->fleet, "tombstones_collected"), 3);

	machine_start(fleet_add(stock->fleet));
	fleet_reload(stock->fleet);
	fleet_settle(stock->fleet, 10 * SECOND);
	set_listed(removed, true);
	machine_start(removed);
	world_run(&stock->fleet->world, COLLECTION_NS);
	ck_assert(!fleet_is_healthy(stock->fleet));
	ck_assert_uint_eq(holders_of(stock->fleet, &doomed).count, 1);
	FOR_EACH_MACHINE (machine, stock->fleet)
		ck_assert(machine == removed || try_read(machine, &doomed, false) != REPLICA_OK);

	machine_kill(removed);
	disk_model_replace(&removed->disks, 0);
	machine_start(removed);
	fleet_settle(stock->fleet, 10 * SECOND);
	stock_wait_whole(stock, 3, SECOND);
	stock_free(stock);
}

START_TEST(a_node_removed_by_mistake_may_return_while_its_tombstones_remain)
{
	struct stock *stock = start(4);
	struct node_set nodes = set_of(stock, 2, 3, 4);
	stock_add(stock, node(stock, 2), &nodes, 2);
	struct block_key doomed = stock->keys[--stock->count];
	set_listed(node(stock, 4), false);
	must_delete(node(stock, 1), &doomed);
	world_run(&stock->fleet->world, SECOND);
	set_listed(node(stock, 4), true);
	fleet_settle(stock->fleet, 10 * SECOND);
	ck_assert_uint_eq(holders_of(stock->fleet, &doomed).count, 0);
	stock_wait_whole(stock, 3, 5 * SECOND);
	stock_free(stock);
}

void add_tests(TCase *tests)
{
	tcase_add_test(tests,
		       a_block_deleted_while_a_holder_is_away_stays_deleted_through_compaction);
	tcase_add_test(tests, tombstones_do_not_pile_up_or_go_round_for_ever);
	tcase_add_test(tests, tombstones_are_kept_for_the_grace_time_unless_they_crowd_the_disk);
	tcase_add_test(tests, a_node_that_restarts_alone_serves_after_a_short_wait);
	tcase_add_test(tests, a_delete_overtakes_a_rebuild);
	tcase_add_loop_test(
		tests, a_repair_of_an_old_generation_that_lands_late_does_not_replace_the_new_one,
		0, 6);
	tcase_add_test(tests, a_stale_copy_is_served_only_until_its_node_reconnects);
	tcase_add_loop_test(tests, an_extra_copy_is_not_served_once_the_block_is_rewritten, 0, 2);
	tcase_add_test(tests, a_removed_node_that_missed_a_delete_is_refused_until_it_is_formatted);
	tcase_add_test(tests, a_node_removed_by_mistake_may_return_while_its_tombstones_remain);
}

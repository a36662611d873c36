/* Managed blocks get their copies back: after an absence, a loss, a new disk or damage. */
#include "cluster/healer.h"
#include "sim/model/stock.h"
#include "store/internal.h"
#include "unit/runner.h"

#define GRACE_NS (5 * SECOND)

static struct stock *start(size_t machines, size_t block_bytes)
{
	struct fleet_options options = {.machines = machines, .rebuild_after_ns = GRACE_NS};
	return stock_new(fleet_new(1, options), block_bytes);
}

static void kill_and_notice(struct machine *machine)
{
	machine_kill(machine);
	world_run(&machine->fleet->world, 10 * MILLISECOND);
}

START_TEST(a_write_that_loses_a_replica_is_topped_up_at_once)
{
	struct stock *stock = start(4, 2 * MIB);
	struct write_request request = managed_write();
	request.nodes = set_of(stock, 1, 2, 3);
	struct call call = {0};
	call_write(&call, node(stock, 1), &request);
	call_append(&call, 0, 2 * MIB);
	call_barrier(&call, WRITE_COMMIT);
	world_run(&stock->fleet->world, 5 * MILLISECOND);
	(_i ? machine_kill : machine_cut_power)(node(stock, 3));

	ck_assert_int_eq(call_wait(&call), REPLICA_OK);
	ck_assert_uint_lt(call.ended_ns - call.started_ns, 700 * MILLISECOND);
	ck_assert_int_ne(call.outcome.nodes[2].code, REPLICA_OK);
	stock->keys[stock->count++] = call.outcome.key;
	stock_wait_whole(stock, 3, SECOND);
	stock_free(stock);
}

START_TEST(catching_up_costs_what_was_missed)
{
	struct stock *stock = start(3, 100);
	stock_add(stock, NULL, NULL, 3000);
	world_run(&stock->fleet->world, 4 * SECOND);
	kill_and_notice(node(stock, 3));
	stock_add(stock, NULL, NULL, 10);
	uint64_t examined = fleet_counter(stock->fleet, "blocks_examined");

	machine_start(node(stock, 3));
	fleet_settle(stock->fleet, 5 * SECOND);
	ck_assert(stock_is_whole(stock, 3));
	ck_assert_uint_eq(machine_counter(node(stock, 3), "cluster", "copies_fetched"), 10);
	ck_assert_uint_le(machine_counter(node(stock, 3), "cluster", "changes_read"), 20);
	ck_assert_uint_le(fleet_counter(stock->fleet, "blocks_examined") - examined, 40);
	stock_free(stock);
}

START_TEST(more_missed_blocks_than_the_queue_holds_do_not_hold_up_tombstones)
{
	struct stock *stock = start(3, 10);
	struct block_key doomed = must_write(node(stock, 1), managed_write(), 1, 10);
	kill_and_notice(node(stock, 3));
	stock_add(stock, node(stock, 1), NULL, 12000);
	must_delete(node(stock, 1), &doomed);

	machine_start(node(stock, 3));
	RUN_UNTIL(stock->fleet, machine_lookup(node(stock, 3), &doomed).buried, 3 * SECOND);
	ck_assert_uint_lt(stock_held_by(stock, node(stock, 3)), 4000);
	fleet_settle(stock->fleet, 30 * SECOND);
	ck_assert(stock_is_whole(stock, 3));
	stock_free(stock);
}

START_TEST(a_copy_whose_disk_was_briefly_away_is_still_fetched)
{
	struct fleet *fleet = fleet_new(
		1, (struct fleet_options){.machines = 2, .replicas = 2, .min_replicas = 1});
	struct machine *holder = &fleet->machines[0], *behind = &fleet->machines[1];
	struct write_request request = managed_write();
	FOR_EACH_MACHINE (machine, fleet)
		node_set_add(&request.nodes, machine->id);
	kill_and_notice(behind);
	struct block_key key = must_write(holder, request, 1, 100);

	machine_start(behind);
	RUN_UNTIL(fleet, behind->ready && machine_counter(behind, "cluster", "changes_read"),
		  SECOND);
	volume_fail(store_next_working(machine_enter(holder)->store, 0), "its cable is out");
	RUN_UNTIL(fleet, machine_counter(behind, "cluster", "blocks_examined"), SECOND);
	ck_assert_int_eq(machine_lookup(behind, &key).state, COPY_ABSENT);

	kill_and_notice(holder);
	machine_start(holder);
	RUN_UNTIL(fleet, machine_lookup(behind, &key).state == COPY_SEALED, 10 * SECOND);
	fleet_free(fleet);
}

/* Returns the clients' rate in bytes a second. */
static double write_for(struct stock *load, struct machine *writer, uint64_t duration_ns)
{
	struct world *world = &load->fleet->world;
	uint64_t began_ns = world->now_ns;
	size_t before = load->count;
	while (world->now_ns - began_ns < duration_ns)
		stock_add(load, writer, NULL, 16);
	return (double)((load->count - before) * load->block_bytes) * SECOND /
	       (double)(world->now_ns - began_ns);
}

START_TEST(catching_up_under_load_is_throttled_and_resumes_after_a_crash)
{
	struct fleet_options options = {.port = {.bits_per_s = 40000000}};
	struct stock *stock = stock_new(fleet_new(1, options), 64 * KIB);
	struct stock *load = stock_new(stock->fleet, 64 * KIB);
	struct machine *late = node(stock, 3);
	double rate_alone = write_for(load, node(stock, 1), SECOND);
	kill_and_notice(late);
	stock_add(stock, node(stock, 1), NULL, 160);

	machine_start(late);
	double rate_beside = write_for(load, node(stock, 1), 5 * SECOND);
	size_t held = stock_held_by(stock, late);
	ck_assert_double_gt(rate_beside, 0.7 * rate_alone);
	ck_assert_uint_gt(held, 10);
	ck_assert_uint_lt(held, 120);

	size_t missing = 160 - held + load->count - stock_held_by(load, late);
	machine_cut_power(late);
	machine_start(late);
	stock_wait_whole(stock, 3, 10 * SECOND);
	ck_assert_uint_le(machine_counter(late, "cluster", "copies_fetched"), missing + 2);
	free(load);
	stock_free(stock);
}

START_TEST(an_empty_disk_is_refilled)
{
	struct stock *stock = stock_new(
		fleet_new(1, (struct fleet_options){.machines = 4, .disks = 1 + _i}), 9000);
	stock_add(stock, NULL, NULL, 200);
	world_run(&stock->fleet->world, 4 * SECOND);
	size_t held = stock_held_by(stock, node(stock, 2));
	machine_kill(node(stock, 2));
	disk_model_replace(&node(stock, 2)->disks, 0);
	machine_start(node(stock, 2));
	stock_wait_whole(stock, 3, 3 * SECOND);
	ck_assert_uint_eq(stock_held_by(stock, node(stock, 2)), held);
	stock_free(stock);
}

START_TEST(a_failed_disk_is_made_up_for_without_a_grace_time)
{
	struct stock *stock = stock_new(
		fleet_new(1, (struct fleet_options){.machines = 4, .disks = 1 + _i}), 9000);
	stock_add(stock, NULL, NULL, 200);
	node(stock, 2)->disks.drives[0]->broken = true;
	stock_add(stock, NULL, NULL, 50);
	RUN_UNTIL(stock->fleet,
		  store_load(node(stock, 2)->core->store).working_disks == (unsigned)_i,
		  5 * SECOND);
	stock_wait_whole(stock, 3, 5 * SECOND);
	stock_free(stock);
}

START_TEST(a_lost_node_is_rebuilt_by_all_the_others_after_the_grace_time)
{
	struct stock *stock = start(6, 512 * KIB);
	struct world *world = &stock->fleet->world;
	stock_add(stock, NULL, NULL, 192);
	size_t lost = stock_held_by(stock, node(stock, 6));
	machine_kill(node(stock, 6));
	world_run(world, GRACE_NS - 10 * MILLISECOND);
	ck_assert_uint_eq(fleet_counter(stock->fleet, "fetched_bytes"), 0);

	RUN_UNTIL(stock->fleet, node(stock, 1)->core->cluster->counters.blocks_examined.value,
		  SECOND);
	uint64_t began_ns = world->now_ns;
	while (fleet_counter(stock->fleet, "copies_fetched") < lost &&
	       world->now_ns < began_ns + SECOND)
		world_run(world, MILLISECOND);
	ck_assert_double_gt((double)(lost * 512 * KIB) * SECOND /
				    (double)(world->now_ns - began_ns),
			    2 * 125e6);
	stock_wait_whole(stock, 3, SECOND);
	ck_assert_uint_eq(fleet_counter(stock->fleet, "fetched_bytes"), lost * 512 * KIB);
	for (size_t i = 1; i <= 5; i++)
		ck_assert_uint_gt(machine_counter(node(stock, i), "cluster", "copies_fetched"), 0);
	stock_free(stock);
}

START_TEST(a_node_that_returns_after_it_was_rebuilt_sheds_its_copies)
{
	struct stock *stock = start(5, 5000);
	stock_add(stock, NULL, NULL, 100);
	machine_kill(node(stock, 5));
	stock_wait_whole(stock, 3, 2 * GRACE_NS);
	machine_start(node(stock, 5));
	RUN_UNTIL(stock->fleet, node(stock, 5)->ready, SECOND);
	ck_assert(!stock_is_whole(stock, 3));
	stock_wait_whole(stock, 3, 5 * SECOND);
	stock_free(stock);
}

START_TEST(last_copies_are_rebuilt_first)
{
	struct stock *stock = start(7, 16 * KIB);
	struct node_set loses_one = set_of(stock, 1, 2, 6), loses_two = set_of(stock, 1, 6, 7);
	stock_add(stock, node(stock, 1), &loses_one, 600);
	stock_add(stock, node(stock, 1), &loses_two, 20);
	machine_kill(node(stock, 6));
	machine_kill(node(stock, 7));
	for (size_t i = 600; i < 620; i++)
		RUN_UNTIL(stock->fleet, holders_of(stock->fleet, &stock->keys[i]).count > 1,
			  2 * GRACE_NS);
	ck_assert_uint_lt(fleet_counter(stock->fleet, "copies_fetched"), 300);
	stock_wait_whole(stock, 3, 5 * SECOND);
	stock_free(stock);
}

START_TEST(a_partition_starts_no_rebuild_on_either_side)
{
	struct stock *stock = start(7, 5000);
	stock_add(stock, NULL, NULL, 70);
	for (size_t a = 1; a <= 4; a++) {
		for (size_t b = 5; b <= 7; b++) {
			network_block(node(stock, a)->port, node(stock, b)->port, true);
			network_block(node(stock, b)->port, node(stock, a)->port, true);
		}
	}
	world_run(&stock->fleet->world, 3 * GRACE_NS);
	network_heal(stock->fleet->network);
	fleet_settle(stock->fleet, 10 * SECOND);
	ck_assert_uint_eq(fleet_counter(stock->fleet, "fetched_bytes"), 0);
	stock_free(stock);
}

START_TEST(holders_that_all_want_to_leave_never_take_a_block_below_its_count)
{
	struct stock *stock =
		stock_new(fleet_new(_i, (struct fleet_options){.machines = 5}), 20000);
	struct node_set first = set_of(stock, 1, 2, 3);
	stock_add(stock, node(stock, 1), &first, 1);
	for (size_t i = 1; i <= 3; i++) {
		struct plan_wishes wishes = {{1, {node(stock, i)->id}}, node(stock, 4 + i % 2)->id};
		healer_add(machine_enter(node(stock, i)),
			   &(struct heal_request){.key = stock->keys[0], .wishes = wishes});
		world_run(&stock->fleet->world,
			  random_below(&stock->fleet->world.random, MILLISECOND));
	}
	for (uint64_t until_ns = stock->fleet->world.now_ns + 2 * SECOND;
	     world_step(&stock->fleet->world, until_ns);)
		EXPECT(&stock->fleet->world, holders_of(stock->fleet, &stock->keys[0]).count >= 3,
		       "too many copies were shed");
	stock_wait_whole(stock, 3, 20 * SECOND);
	ck_assert_uint_gt(fleet_counter(stock->fleet, "copies_shed"), 0);
	stock_free(stock);
}

/* Flips a bit in the middle of a block, wherever the machine's disk has it. */
static void damage(struct machine *machine, uint64_t pattern, uint64_t offset)
{
	struct drive *drive = machine->disks.drives[0];
	uint8_t wanted[16], sector[SECTOR_BYTES];
	pattern_fill(pattern, offset, wanted, sizeof wanted);
	for (uint64_t at = 0; at < drive_file_bytes(drive); at += sizeof sector) {
		drive_peek(drive, at, sector, sizeof sector);
		const uint8_t *found = memmem(sector, sizeof sector, wanted, sizeof wanted);
		if (found) {
			drive_flip(drive, at + (uint64_t)(found - sector), 0);
			return;
		}
	}
	ck_abort_msg("%s does not have those bytes", machine->name);
}

START_TEST(a_copy_is_not_shed_on_the_word_of_a_rotten_one)
{
	struct stock *stock = start(4, 100000);
	struct node_set first = set_of(stock, 1, 2, 3);
	stock_add(stock, node(stock, 1), &first, 1);
	struct plan_wishes wishes = {{1, {node(stock, 1)->id}}, node(stock, 4)->id};
	healer_add(machine_enter(node(stock, 1)),
		   &(struct heal_request){.key = stock->keys[0], .wishes = wishes});
	RUN_UNTIL(stock->fleet, holders_of(stock->fleet, &stock->keys[0]).count == 4, SECOND);
	damage(node(stock, 2), 0, 50000);
	stock_wait_whole(stock, 3, 10 * SECOND);
	ck_assert_uint_ge(fleet_counter(stock->fleet, "sheds_refused"), 1);
	stock_free(stock);
}

START_TEST(copies_that_are_all_damaged_mend_each_other)
{
	struct stock *stock = start(3, 100000);
	struct write_request request =
		_i ? managed_write() : owned_write(1, 7, set_of(stock, 1, 2, 3));
	stock->keys[stock->count++] = must_write(node(stock, 1), request, 0, 100000);
	FOR_EACH_MACHINE (machine, stock->fleet) {
		damage(machine, 0, 10000 + 30000 * (uint64_t)(machine - stock->fleet->machines));
		store_scrub_now(machine_enter(machine)->store);
	}
	world_run(&stock->fleet->world, 5 * SECOND);
	ck_assert_uint_eq(fleet_counter(stock->fleet, "copies_fetched"), 3);
	stock_wait_whole(stock, 3, 0);
	FOR_EACH_MACHINE (machine, stock->fleet)
		ck_assert_uint_gt(machine_counter(machine, "cluster", "fetched_bytes"), 0);
	stock_free(stock);
}

START_TEST(the_daily_audit_finds_a_copy_that_went_missing_unannounced)
{
	struct stock *stock = start(3, 1000);
	stock_add(stock, NULL, NULL, 3);
	world_run(&stock->fleet->world, 4 * SECOND);
	store_drop(machine_enter(node(stock, 2))->store, &stock->keys[1], 1, NULL, NULL);
	world_run(&stock->fleet->world, 4 * SECOND);
	ck_assert(!stock_is_whole(stock, 3));
	FOR_EACH_MACHINE (machine, stock->fleet)
		machine_pause(machine, 86400 * SECOND);
	world_run(&stock->fleet->world, 86400 * SECOND);
	stock_wait_whole(stock, 3, 10 * SECOND);
	stock_free(stock);
}

START_TEST(caller_owned_blocks_are_never_moved)
{
	struct stock *stock = start(4, 0);
	struct block_key key =
		must_write(node(stock, 1), owned_write(1, 1, set_of(stock, 1, 2, 3)), 1, 5000);
	machine_kill(node(stock, 3));
	world_run(&stock->fleet->world, 3 * GRACE_NS);
	ck_assert_uint_eq(holders_of(stock->fleet, &key).count, 2);
	stock_free(stock);
}

void add_tests(TCase *tests)
{
	tcase_add_loop_test(tests, a_write_that_loses_a_replica_is_topped_up_at_once, 0, 2);
	tcase_add_test(tests, catching_up_costs_what_was_missed);
	tcase_add_test(tests, more_missed_blocks_than_the_queue_holds_do_not_hold_up_tombstones);
	tcase_add_test(tests, a_copy_whose_disk_was_briefly_away_is_still_fetched);
	tcase_add_test(tests, catching_up_under_load_is_throttled_and_resumes_after_a_crash);
	tcase_add_loop_test(tests, an_empty_disk_is_refilled, 0, 2);
	tcase_add_loop_test(tests, a_failed_disk_is_made_up_for_without_a_grace_time, 0, 2);
	tcase_add_test(tests, a_lost_node_is_rebuilt_by_all_the_others_after_the_grace_time);
	tcase_add_test(tests, a_node_that_returns_after_it_was_rebuilt_sheds_its_copies);
	tcase_add_test(tests, last_copies_are_rebuilt_first);
	tcase_add_test(tests, a_partition_starts_no_rebuild_on_either_side);
	add_seeded_test(tests, holders_that_all_want_to_leave_never_take_a_block_below_its_count,
			20);
	tcase_add_test(tests, a_copy_is_not_shed_on_the_word_of_a_rotten_one);
	tcase_add_loop_test(tests, copies_that_are_all_damaged_mend_each_other, 0, 2);
	tcase_add_test(tests, the_daily_audit_finds_a_copy_that_went_missing_unannounced);
	tcase_add_test(tests, caller_owned_blocks_are_never_moved);
}

/* Quotas, on whole nodes. */
#include "sim/model/call.h"
#include "unit/runner.h"

#define QUOTA_BYTES MIB

static struct fleet *fleet;
static struct pool_settings pools[3];

static void begin(uint64_t seed, size_t machines)
{
	pools[0] = (struct pool_settings){.name = "p", .weight = 1, .quota_bytes = QUOTA_BYTES};
	pools[1] = (struct pool_settings){.name = "p.a", .parent = "p", .weight = 1};
	pools[2] = (struct pool_settings){
		.name = "p.b", .parent = "p", .weight = 1, .quota_bytes = QUOTA_BYTES / 2};
	fleet = fleet_new(seed, (struct fleet_options){.machines = machines,
						       .pools = pools,
						       .pool_count = COUNT_OF(pools)});
}

static void open_write(struct call *call, size_t machine, const char *pool, uint64_t expected_bytes)
{
	struct write_request request = managed_write();
	request.key = block_key_of(pool, request.key.id);
	request.terms.expected_bytes = expected_bytes;
	call_write(call, &fleet->machines[machine], &request);
}

static struct outcome put(size_t machine, const char *pool, uint64_t bytes)
{
	struct call call = {0};
	open_write(&call, machine, pool, 0);
	call_append(&call, 1, bytes);
	call_barrier(&call, WRITE_COMMIT);
	call_wait(&call);
	struct outcome outcome = call.outcome;
	call_end(&call);
	return outcome;
}

static void expect_put(size_t machine, const char *pool, uint64_t bytes, enum replica_code code)
{
	struct error error = put(machine, pool, bytes).error;
	EXPECT(&fleet->world, error.code == code, "%zu bytes in %s gave %d, not %d: %s",
	       (size_t)bytes, pool, error.code, code, error.text);
}

START_TEST(a_quota_fills_to_the_byte_and_a_delete_frees_it)
{
	begin(_i, 3 + _i % 2);
	struct outcome first = put(0, "p", QUOTA_BYTES / 2);
	expect_put(1, "p", QUOTA_BYTES / 2 + 1, REPLICA_QUOTA);
	expect_put(2, "p", QUOTA_BYTES / 2, REPLICA_OK);
	expect_put(0, "p", 1, REPLICA_QUOTA);
	expect_put(0, "default", QUOTA_BYTES, REPLICA_OK);
	must_delete(&fleet->machines[1], &first.key);
	world_run(&fleet->world, SECOND);
	expect_put(1, "p", QUOTA_BYTES / 2, REPLICA_OK);
	fleet_free(fleet);
}

START_TEST(a_write_that_outgrows_the_quota_leaves_no_node_waiting)
{
	struct call call = {0};
	begin(1, 3);
	open_write(&call, 0, "p", 0);
	call_append(&call, 1, QUOTA_BYTES / 2);
	world_run(&fleet->world, 100 * MILLISECOND);
	call_append(&call, 1, QUOTA_BYTES);
	call_barrier(&call, WRITE_COMMIT);
	ck_assert_int_eq(call_wait(&call), REPLICA_QUOTA);
	call_end(&call);
	FOR_EACH_MACHINE (machine, fleet)
		RUN_UNTIL(fleet, node_is_idle(machine->core), SECOND);
	expect_put(1, "p", QUOTA_BYTES, REPLICA_OK);
	fleet_free(fleet);
}

START_TEST(a_reopened_block_counts_once_throughout)
{
	struct call call = {0};
	struct node_set nodes = {0};
	begin(1, 3);
	FOR_EACH_MACHINE (machine, fleet)
		node_set_add(&nodes, machine->id);
	struct write_request request = owned_write(1, 1, nodes);
	request.key = block_key_of("p", request.key.id);
	must_write(&fleet->machines[0], request, 1, QUOTA_BYTES * 3 / 4);
	request.generation = 2;
	request.reopen = true;
	request.reopen_length = QUOTA_BYTES * 3 / 4;
	call_write(&call, &fleet->machines[0], &request);
	call_append(&call, 1, QUOTA_BYTES / 8);
	call_barrier(&call, WRITE_SYNC);
	ck_assert_int_eq(call_wait(&call), REPLICA_OK);
	expect_put(1, "p", QUOTA_BYTES / 8 + 1, REPLICA_QUOTA);
	call_append(&call, 1, QUOTA_BYTES / 8);
	call_barrier(&call, WRITE_COMMIT);
	ck_assert_int_eq(call_wait(&call), REPLICA_OK);
	call_end(&call);
	expect_put(0, "p", 1, REPLICA_QUOTA);
	fleet_free(fleet);
}

START_TEST(a_parents_quota_covers_the_pools_beneath_it)
{
	begin(1, 3);
	expect_put(0, "p.b", QUOTA_BYTES / 2 + 1, REPLICA_QUOTA);
	expect_put(0, "p.a", QUOTA_BYTES * 3 / 4, REPLICA_OK);
	expect_put(1, "p.b", QUOTA_BYTES / 2, REPLICA_QUOTA);
	expect_put(1, "p.b", QUOTA_BYTES / 4, REPLICA_OK);
	fleet_free(fleet);
}

START_TEST(space_is_held_from_the_start_and_a_failed_write_costs_nothing)
{
	struct call holder = {0};
	begin(_i, 3);
	open_write(&holder, 0, "p", QUOTA_BYTES);
	call_append(&holder, 1, QUOTA_BYTES / 2);
	world_run(&fleet->world, 100 * MILLISECOND);
	expect_put(1, "p", 1, REPLICA_QUOTA);
	if (_i % 2) {
		machine_cut_power(&fleet->machines[0]);
		machine_start(&fleet->machines[0]);
	}
	call_end(&holder);
	fleet_settle(fleet, 10 * SECOND);
	expect_put(1, "p", QUOTA_BYTES, REPLICA_OK);
	fleet_free(fleet);
}

START_TEST(a_quota_holds_with_a_node_down_and_follows_a_reload)
{
	begin(1, 3);
	expect_put(0, "p", QUOTA_BYTES / 2, REPLICA_OK);
	machine_kill(&fleet->machines[2]);
	world_run(&fleet->world, SECOND);
	expect_put(1, "p", QUOTA_BYTES / 2 + 1, REPLICA_QUOTA);
	expect_put(1, "p", KIB, REPLICA_OK);
	pools[0].quota_bytes = QUOTA_BYTES / 2;
	fleet_reload(fleet);
	expect_put(1, "p", 1, REPLICA_QUOTA);
	pools[0].quota_bytes = 0;
	fleet_reload(fleet);
	expect_put(1, "p", QUOTA_BYTES, REPLICA_OK);
	fleet_free(fleet);
}

#define RACER_BYTES_MAX (48 * KIB)

static void start_racer(struct call *call, size_t machine)
{
	struct random *random = &fleet->world.random;
	uint64_t bytes = 2 + random_below(random, RACER_BYTES_MAX - 1);
	open_write(call, machine, random_below(random, 2) ? "p" : "p.a",
		   random_below(random, 2) ? bytes : 0);
	call_append(call, 1, bytes / 2);
	call_append(call, 1, bytes - bytes / 2);
	call_barrier(call, WRITE_COMMIT);
}

START_TEST(racing_writers_on_every_node_fill_a_quota_and_never_pass_it)
{
	struct call calls[20] = {0};
	uint64_t stored_bytes = 0;
	begin(_i, 3 + _i % 3);
	for (size_t i = 0; i < COUNT_OF(calls); i++)
		start_racer(&calls[i], i % fleet->count);
	for (size_t racing = COUNT_OF(calls); racing;) {
		world_run(&fleet->world, 100 * MICROSECOND);
		for (size_t i = 0; i < COUNT_OF(calls); i++) {
			if (!calls[i].done)
				continue;
			struct outcome outcome = calls[i].outcome;
			call_end(&calls[i]);
			calls[i] = (struct call){0};
			if (outcome.error.code == REPLICA_OK) {
				stored_bytes += outcome.length;
				start_racer(&calls[i], i % fleet->count);
			} else {
				EXPECT(&fleet->world, outcome.error.code == REPLICA_QUOTA, "%s",
				       outcome.error.text);
				racing--;
			}
		}
	}
	EXPECT(&fleet->world,
	       stored_bytes <= QUOTA_BYTES && stored_bytes > QUOTA_BYTES - RACER_BYTES_MAX,
	       "%zu bytes were stored", (size_t)stored_bytes);
	fleet_free(fleet);
}

void add_tests(TCase *tests)
{
	add_seeded_test(tests, a_quota_fills_to_the_byte_and_a_delete_frees_it, 2);
	tcase_add_test(tests, a_write_that_outgrows_the_quota_leaves_no_node_waiting);
	tcase_add_test(tests, a_reopened_block_counts_once_throughout);
	tcase_add_test(tests, a_parents_quota_covers_the_pools_beneath_it);
	add_seeded_test(tests, space_is_held_from_the_start_and_a_failed_write_costs_nothing, 2);
	tcase_add_test(tests, a_quota_holds_with_a_node_down_and_follows_a_reload);
	add_seeded_test(tests, racing_writers_on_every_node_fill_a_quota_and_never_pass_it, 20);
}

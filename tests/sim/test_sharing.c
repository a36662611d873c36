/* Weights and deadlines over the real transport, and every kind of sharing under random faults. */
#include <string.h>

#include "share/negotiation.h"
#include "sim/model/call.h"
#include "sim/model/workload.h"
#include "unit/runner.h"

#define CHECK(condition) EXPECT(&fleet->world, condition, "%s", #condition)

static struct fleet *fleet;
static struct pool_settings pools[2];

static void begin(uint64_t seed, size_t machines)
{
	pools[0] = (struct pool_settings){.name = "gold", .weight = 3, .urgent_bytes_per_s = MIB};
	pools[1] = (struct pool_settings){.name = "bronze", .weight = 1, .urgent_bytes_per_s = MIB};
	fleet = fleet_new(seed, (struct fleet_options){.machines = machines,
						       .port = {.bits_per_s = 100000000,
								.buffer_bytes = 256 * KIB},
						       .pools = pools,
						       .pool_count = COUNT_OF(pools)});
}

static void put(struct call *call, struct machine *machine, const char *pool, uint64_t bytes,
		struct share_terms terms)
{
	struct write_request request = managed_write();
	request.key = block_key_of(pool, request.key.id);
	request.terms = terms;
	call_write(call, machine, &request);
	call_append(call, 1, bytes);
	call_barrier(call, WRITE_COMMIT);
}

static void put_by(struct call *call, size_t machine, const char *pool, uint64_t bytes,
		   uint64_t deadline_ns)
{
	put(call, &fleet->machines[machine], pool, bytes,
	    (struct share_terms){bytes, deadline_ns, 0});
}

START_TEST(pools_weighted_three_to_one_get_that_from_one_sender_or_two)
{
	struct call gold = {0}, bronze = {0};
	begin(1, 3);
	put_by(&gold, 0, "gold", 16 * MIB, 0);
	put_by(&bronze, _i, "bronze", 8 * MIB, 0);
	world_run(&fleet->world, 400 * MILLISECOND);
	uint64_t gold_bytes = gold.drained_bytes, bronze_bytes = bronze.drained_bytes;
	world_run(&fleet->world, SECOND);
	ck_assert_double_eq_tol((double)(gold.drained_bytes - gold_bytes) /
					(double)(bronze.drained_bytes - bronze_bytes),
				3, 0.15);
	call_end(&gold);
	call_end(&bronze);
	fleet_free(fleet);
}

START_TEST(a_deadline_outbids_bulk_from_other_senders)
{
	struct call bulk[3] = {0}, urgent = {0};
	begin(1, 3);
	for (size_t i = 0; i < COUNT_OF(bulk); i++)
		put_by(&bulk[i], i, "gold", 8 * MIB, 0);
	world_run(&fleet->world, 300 * MILLISECOND);
	put_by(&urgent, 0, "bronze", 2 * MIB, 250 * MILLISECOND);
	CHECK(call_wait(&urgent) == REPLICA_OK);
	CHECK(machine_counter(&fleet->machines[0], "share", "deadlines_met") == 1);
	call_end(&urgent);
	for (size_t i = 0; i < COUNT_OF(bulk); i++)
		call_end(&bulk[i]);
	fleet_free(fleet);
}

START_TEST(a_new_node_refuses_a_hopeless_deadline_once_it_has_felt_its_link)
{
	struct call call = {0};
	begin(1, 3);
	machine_start_blank(&fleet->machines[0]);
	RUN_UNTIL(fleet, machine_sees_all(&fleet->machines[0]), 10 * SECOND);
	CHECK(share_link_bytes_per_s(fleet->machines[0].core) == 0);
	put_by(&call, 0, "gold", 24 * MIB, SECOND);
	CHECK(call_wait(&call) == REPLICA_DEADLINE);
	CHECK(call.ended_ns - call.started_ns < 100 * MILLISECOND);
	call_end(&call);
	FOR_EACH_MACHINE (machine, fleet)
		RUN_UNTIL(fleet, node_is_idle(machine->core), SECOND);
	fleet_free(fleet);
}

START_TEST(a_deadline_is_judged_by_the_writers_own_disk_too)
{
	struct call call = {0};
	fleet = fleet_new(1, (struct fleet_options){.buffer_bytes = 2 * MIB});
	fleet->machines[0].disks.drives[0]->profile.bytes_per_s = 7000000;
	must_write(&fleet->machines[0], managed_write(), 1, 8 * MIB);
	put_by(&call, 0, "default", 8 * MIB, 500 * MILLISECOND);
	CHECK(call_wait(&call) == REPLICA_DEADLINE);
	call_end(&call);
	fleet_free(fleet);
}

/* The storm. */

static uint64_t draw(uint64_t bound)
{
	return random_below(&fleet->world.random, bound);
}

static uint64_t some_booking_of(const struct machine *machine)
{
	uint64_t id = 0, seen = 0;
	const struct reservation *reservation;
	LIST_FOREACH (reservation, &machine->core->share->reservations.all, link)
		if (reservation->booking.writer == machine->id && draw(++seen) == 0)
			id = reservation->booking.id;
	return id;
}

static void haggle(struct machine *machine, const char *pool)
{
	static const enum proposal_kind kinds[] = {PROPOSE_NEW, PROPOSE_NEW, PROPOSE_CHANGE,
						   PROPOSE_RELEASE};
	struct core *core = machine_enter(machine);
	struct proposal proposal = {.kind = kinds[draw(COUNT_OF(kinds))],
				    .id = some_booking_of(machine),
				    .bytes = 1 + draw(256 * KIB),
				    .bytes_per_s = 1 + draw(8000000),
				    .duration_s = 1 + draw(8),
				    .deadline_s = core->wall_s + 12};
	proposal.earliest_s = proposal.kind == PROPOSE_NEW ? core->wall_s : 0;
	memcpy(proposal.pool, pool, strlen(pool) + 1);
	negotiate(core, &proposal, NULL, NULL);
}

static void rearrange_pools(void)
{
	pools[draw(2)].quota_bytes = draw(4) * MIB;
	memcpy(pools[1].parent, draw(2) ? "gold" : "\0\0\0\0", sizeof "gold");
	fleet->options.pool_count = draw(3);
	fleet_reload(fleet);
}

static void act(struct call *call)
{
	struct machine *machine = &fleet->machines[draw(fleet->count)];
	const char *pool = pools[draw(2)].name;
	uint64_t choice = draw(30), bytes = 1 + draw(128 * KIB);
	if (!machine->core) {
		machine_start(machine);
	} else if (!machine->ready) {
		return;
	} else if (choice == 0) {
		machine_cut_power(machine);
	} else if (choice == 1) {
		rearrange_pools();
	} else if (choice < 12) {
		haggle(machine, pool);
	} else {
		call_end(call);
		put(call, machine, pool, bytes,
		    (struct share_terms){draw(2) * bytes, draw(2) * draw(50 * MILLISECOND),
					 draw(2) ? some_booking_of(machine) : 0});
	}
}

static bool is_at_rest(const struct machine *machine)
{
	const struct share *share = machine->core->share;
	uint64_t left_over = share->accounts.others.held_bytes + share->accounts.others.open_writes;
	for (const struct account *account = share->accounts.by_name; account;
	     account = account->by_name.next)
		left_over += account->held_bytes + account->open_writes;
	for (const struct seller *seller = share->market.sellers; seller; seller = seller->hh.next)
		left_over += seller->pending_bytes + seller->open_writes;
	return left_over == 0 && LIST_EMPTY(&share->holds) && LIST_EMPTY(&share->errands) &&
	       !share->tally_timer.fire && node_is_idle(machine->core);
}

START_TEST(nothing_stays_held_after_a_storm_of_writes_bookings_reloads_and_crashes)
{
	struct call calls[8] = {0};
	begin(_i, 4);
	for (int step = 0; step < 150; step++) {
		act(&calls[draw(COUNT_OF(calls))]);
		world_run(&fleet->world, draw(draw(4) ? MILLISECOND : 200 * MILLISECOND));
	}
	for (size_t i = 0; i < COUNT_OF(calls); i++)
		call_end(&calls[i]);
	FOR_EACH_MACHINE (machine, fleet)
		if (!machine->core)
			machine_start(machine);
	fleet_settle(fleet, 60 * SECOND);
	FOR_EACH_MACHINE (machine, fleet)
		RUN_UNTIL(fleet, is_at_rest(machine), 30 * SECOND);
	fleet_free(fleet);
}

static unsigned stored_by_one_of(size_t machines, uint64_t seed, struct workload load)
{
	fleet = fleet_new(seed, (struct fleet_options){.machines = machines});
	write_for(fleet, load, 500 * MILLISECOND); /* until every link has been learnt */
	unsigned stored = write_for(fleet, load, 200 * MILLISECOND);
	fleet_free(fleet);
	return stored;
}

/* Among six nodes its blocks go on several streams, each of which runs dry again and again. */
START_TEST(a_writer_with_a_choice_of_nodes_keeps_nine_tenths_of_its_rate)
{
	static const struct workload loads[] = {
		{1, 32, 4 * KIB}, {1, 8, 64 * KIB}, {1, 1, 256 * KIB}};
	struct workload load = loads[_i % COUNT_OF(loads)];
	ck_assert_uint_ge(10 * stored_by_one_of(6, _i, load), 9 * stored_by_one_of(3, _i, load));
}

void add_tests(TCase *tests)
{
	add_seeded_test(tests, a_writer_with_a_choice_of_nodes_keeps_nine_tenths_of_its_rate, 3);
	tcase_add_loop_test(tests, pools_weighted_three_to_one_get_that_from_one_sender_or_two, 0,
			    2);
	tcase_add_test(tests, a_deadline_outbids_bulk_from_other_senders);
	tcase_add_test(tests, a_new_node_refuses_a_hopeless_deadline_once_it_has_felt_its_link);
	tcase_add_test(tests, a_deadline_is_judged_by_the_writers_own_disk_too);
	add_seeded_test(tests,
			nothing_stays_held_after_a_storm_of_writes_bookings_reloads_and_crashes, 8);
}

/* Reservations, on whole nodes. Links of 100 Mbit/s keep it cheap. */
#include <string.h>

#include "replicate/events.h"
#include "share/negotiation.h"
#include "sim/model/call.h"
#include "unit/runner.h"

/* One of these fits on a link, and two do not. */
#define RATE UINT64_C(7000000)
#define HOUR_S UINT64_C(3600)
#define CHECK(condition) EXPECT(&fleet->world, condition, "%s", #condition)

static struct fleet *fleet;
static struct pool_settings pool = {.name = "p", .weight = 1, .quota_bytes = 2 * MIB};

struct answer {
	struct booking booking;
	struct error error;
	bool given;
};

static struct machine *machine(size_t index)
{
	return &fleet->machines[index];
}

static void answered(struct core *core UNUSED, void *context, const struct booking *booking,
		     const struct error *error)
{
	struct answer *answer = context;
	answer->given = true;
	if (booking)
		answer->booking = *booking;
	else
		answer->error = *error;
}

static struct answer propose(size_t index, struct proposal proposal)
{
	struct answer answer = {0};
	negotiate(machine_enter(machine(index)), &proposal, answered, &answer);
	RUN_UNTIL(fleet, answer.given, 5 * SECOND);
	return answer;
}

static struct proposal an_hour_within(uint64_t hours)
{
	uint64_t now_s = machine_enter(machine(0))->wall_s;
	return (struct proposal){.pool = "default",
				 .bytes = MIB,
				 .bytes_per_s = RATE,
				 .duration_s = HOUR_S,
				 .earliest_s = now_s,
				 .deadline_s = now_s + hours * HOUR_S};
}

static struct booking must(size_t index, struct proposal proposal)
{
	struct answer answer = propose(index, proposal);
	EXPECT(&fleet->world, !answer.error.code, "%s", answer.error.text);
	return answer.booking;
}

static void release(size_t index, uint64_t id)
{
	must(index, (struct proposal){.kind = PROPOSE_RELEASE, .id = id});
}

static void begin(uint64_t seed, size_t machines)
{
	fleet = fleet_new(seed, (struct fleet_options){.machines = machines,
						       .port = {.bits_per_s = 100000000,
								.buffer_bytes = 256 * KIB},
						       .pools = &pool,
						       .pool_count = 1});
}

/* Holds and released bookings too. */
static size_t entries_on(struct machine *each)
{
	size_t count = 0;
	const struct reservation *reservation;
	LIST_FOREACH (reservation, &each->core->share->reservations.all, link)
		count++;
	return count;
}

static size_t entries(void)
{
	size_t count = 0;
	FOR_EACH_MACHINE (each, fleet)
		count += each->ready ? entries_on(each) : 0;
	return count;
}

static void restart(struct machine *each)
{
	machine_cut_power(each);
	machine_start(each);
}

static struct write_request spending(uint64_t id)
{
	struct write_request request = managed_write();
	request.terms.reservation = id;
	return request;
}

static enum replica_code put(size_t index, struct write_request request, size_t bytes)
{
	struct call call = {0};
	call_write(&call, machine(index), &request);
	call_append(&call, 1, bytes);
	call_barrier(&call, WRITE_COMMIT);
	enum replica_code code = call_wait(&call);
	call_end(&call);
	return code;
}

START_TEST(bookings_take_the_earliest_slot_that_ends_by_the_deadline)
{
	begin(1, 3);
	struct booking first = must(0, an_hour_within(1));
	CHECK(propose(1, an_hour_within(1)).error.code == REPLICA_DEADLINE);
	uint64_t before_ns = fleet->world.now_ns;
	struct booking second = must(1, an_hour_within(3));
	CHECK(second.start_s == first.end_s && fleet->world.now_ns - before_ns < 50 * MILLISECOND);
	CHECK(put(1, spending(second.id), 1) == REPLICA_INVALID);

	struct proposal half = an_hour_within(1);
	half.bytes_per_s = RATE / 3;
	must(2, half);
	half.bytes = 2 * GIB;
	CHECK(propose(2, half).error.code == REPLICA_NO_SPACE);
	fleet_free(fleet);
}

static void begin_with_links_of(uint64_t seed, uint64_t bytes_per_s)
{
	fleet = fleet_new(seed, (struct fleet_options){.machines = 3 + seed % 4,
						       .port = {.bits_per_s = 8 * bytes_per_s,
								.buffer_bytes = 256 * KIB}});
}

static enum replica_code book_promptly(uint64_t bytes_per_s)
{
	struct proposal proposal = an_hour_within(1);
	proposal.bytes_per_s = bytes_per_s;
	uint64_t before_ns = fleet->world.now_ns;
	struct answer answer = propose(0, proposal);
	CHECK(fleet->world.now_ns - before_ns < 50 * MILLISECOND);
	return answer.error.code;
}

START_TEST(the_first_booking_is_prompt_and_promises_no_more_than_the_link)
{
	uint64_t link = _i % 3 ? 125000000 : 12500000;
	begin_with_links_of(_i, link);
	CHECK(book_promptly(link * 85 / 100) == REPLICA_DEADLINE);
	CHECK(book_promptly(link * 35 / 100) == REPLICA_OK);
	CHECK(book_promptly(link * 35 / 100) == REPLICA_OK);
	CHECK(book_promptly(link * 15 / 100) == REPLICA_DEADLINE);
	fleet_free(fleet);
}

START_TEST(a_booking_does_not_wait_for_new_nodes_to_take_turns_at_measuring)
{
	uint64_t link = 125000000;
	begin_with_links_of(_i, link);
	FOR_EACH_MACHINE (each, fleet)
		machine_start_blank(each);
	FOR_EACH_MACHINE (each, fleet)
		RUN_UNTIL(fleet, machine_sees_all(each), 10 * SECOND);
	size_t unmeasured = 0;
	FOR_EACH_MACHINE (each, fleet)
		unmeasured += share_link_bytes_per_s(each->core) == 0;
	CHECK(unmeasured > 0);
	CHECK(book_promptly(link * 40 / 100) == REPLICA_OK);

	/* But it is not refused on their rough figures. */
	struct proposal proposal = an_hour_within(1);
	proposal.bytes_per_s = link * 35 / 100;
	must(0, proposal);
	CHECK(propose(0, proposal).error.code == REPLICA_DEADLINE);
	fleet_free(fleet);
}

START_TEST(a_booking_that_would_fit_a_slow_node_goes_elsewhere)
{
	begin_with_links_of(2, 125000000);
	port_shape(machine(1)->port)->bits_per_s /= 10;
	machine_start_blank(machine(1));
	fleet_settle(fleet, 10 * SECOND);
	struct proposal proposal = an_hour_within(1);
	proposal.bytes_per_s = KIB;
	for (int i = 0; i < 10; i++) {
		struct booking booking = must(0, proposal);
		CHECK(!node_set_has(&booking.nodes, machine(1)->id));
		CHECK(put(0, managed_write(), 1) == REPLICA_OK); /* for a new draw */
	}
	fleet_free(fleet);
}

START_TEST(an_idle_node_measures_its_link_once)
{
	begin_with_links_of(2, 125000000);
	world_run(&fleet->world, 30 * SECOND);
	FOR_EACH_MACHINE (each, fleet)
		CHECK(machine_counter(each, "share", "link_probes") == 1);
	fleet_free(fleet);
}

START_TEST(disks_that_were_the_limit_promise_no_more_than_their_rate)
{
	struct drive_profile slow = DRIVE_SSD(GIB);
	slow.bytes_per_s = RATE;
	fleet = fleet_new(1, (struct fleet_options){.drive = slow, .buffer_bytes = 2 * MIB});
	struct write_request request = managed_write();
	request.nodes = (struct node_set){2, {machine(1)->id, machine(2)->id}};
	CHECK(put(0, request, 8 * MIB) == REPLICA_OK);
	struct proposal proposal = an_hour_within(1);
	CHECK(propose(0, proposal).error.code == REPLICA_DEADLINE);
	proposal.bytes_per_s = RATE / 2;
	must(0, proposal);
	fleet_free(fleet);
}

START_TEST(a_change_that_does_not_fit_leaves_the_booking_as_it_was)
{
	begin(1, 3);
	struct booking first = must(0, an_hour_within(3));
	struct booking second = must(1, an_hour_within(3));
	struct proposal longer = {PROPOSE_CHANGE, first.id, .duration_s = 2 * HOUR_S};
	CHECK(propose(0, longer).error.code == REPLICA_DEADLINE);
	CHECK(calendar_find(machine(2)->core, first.id)->booking.end_s == first.end_s);
	CHECK(propose(1, longer).error.code == REPLICA_INVALID);
	release(1, second.id);
	CHECK(must(0, longer).end_s == first.end_s + HOUR_S);
	CHECK(calendar_find(machine(2)->core, first.id)->booking.end_s == first.end_s + HOUR_S);
	release(0, first.id);
	CHECK(entries() == 0);
	fleet_free(fleet);
}

START_TEST(a_booking_is_spent_survives_a_power_cut_and_ends)
{
	begin(1, 3);
	struct booking booking = must(0, an_hour_within(1));
	CHECK(put(0, spending(booking.id), MIB / 2) == REPLICA_OK);
	CHECK(put(1, spending(booking.id), 1) == REPLICA_INVALID);
	world_run(&fleet->world, 2 * SECOND);
	FOR_EACH_MACHINE (each, fleet)
		restart(each);
	fleet_settle(fleet, 10 * SECOND);
	CHECK(share_booked_bytes(machine(1)->core) == MIB / 2);
	CHECK(propose(1, an_hour_within(1)).error.code == REPLICA_DEADLINE);
	CHECK(put(0, spending(booking.id), MIB / 2 + 1) == REPLICA_QUOTA);
	CHECK(put(0, spending(booking.id), MIB / 2) == REPLICA_OK);
	FOR_EACH_MACHINE (each, fleet)
		each->clock_error_s += HOUR_S;
	CHECK(put(0, spending(booking.id), 0) == REPLICA_NOT_FOUND);
	RUN_UNTIL(fleet, entries() == 0, 3 * SECOND);
	fleet_free(fleet);
}

START_TEST(a_booking_holds_its_pools_quota)
{
	begin(1, 3);
	struct proposal proposal = an_hour_within(5);
	strcpy(proposal.pool, "p");
	proposal.bytes = pool.quota_bytes;
	struct booking booking = must(0, proposal);
	uint64_t before_ns = fleet->world.now_ns;
	CHECK(propose(1, proposal).error.code == REPLICA_QUOTA);
	CHECK(fleet->world.now_ns - before_ns < 50 * MILLISECOND);
	struct write_request request = spending(0);
	request.key = block_key_of("p", request.key.id);
	CHECK(put(1, request, 1) == REPLICA_QUOTA);
	request.terms.reservation = booking.id;
	CHECK(put(0, request, MIB) == REPLICA_OK);
	release(0, booking.id);
	request.terms.reservation = 0;
	CHECK(put(1, request, MIB + 1) == REPLICA_QUOTA);
	CHECK(put(1, request, MIB) == REPLICA_OK);
	fleet_free(fleet);
}

START_TEST(reserved_space_is_kept_from_other_writes)
{
	begin(1, 3);
	struct proposal proposal = an_hour_within(1);
	proposal.bytes = store_load(machine(0)->core->store).free_bytes - 2 * MIB;
	uint64_t id = must(0, proposal).id;
	world_run(&fleet->world, SECOND);
	struct write_request request = managed_write();
	CHECK(put(1, request, 3 * MIB) == REPLICA_NO_SPACE);
	request.terms.expected_bytes = 3 * MIB;
	CHECK(put(1, request, 3 * MIB) == REPLICA_NO_SPACE);
	request.nodes = (struct node_set){1, {machine(2)->id}};
	CHECK(put(1, request, 3 * MIB) == REPLICA_NO_SPACE);
	CHECK(put(1, managed_write(), KIB) == REPLICA_OK);
	CHECK(put(0, spending(id), 3 * MIB) == REPLICA_OK);
	fleet_free(fleet);
}

START_TEST(a_write_outlasts_the_release_of_its_reservation)
{
	struct call call = {0};
	begin(1, 3);
	struct write_request request = spending(must(0, an_hour_within(1)).id);
	call_write(&call, machine(0), &request);
	call_append(&call, 1, MIB);
	release(0, request.terms.reservation);
	call_append(&call, 1, KIB);
	call_barrier(&call, WRITE_COMMIT);
	CHECK(call_wait(&call) == REPLICA_OK);
	call_end(&call);
	fleet_free(fleet);
}

static bool share_a_node(const struct booking *a, const struct booking *b)
{
	for (size_t i = 0; i < a->nodes.count; i++)
		if (node_set_has(&b->nodes, a->nodes.nodes[i]))
			return true;
	return false;
}

START_TEST(racing_bookings_never_overbook)
{
	struct answer answers[8] = {0};
	size_t booked = 0;
	begin(_i, 3 + _i % 4);
	struct proposal proposal = an_hour_within(3);
	for (size_t i = 0; i < COUNT_OF(answers); i++) {
		negotiate(machine_enter(machine(i % fleet->count)), &proposal, answered,
			  &answers[i]);
		world_run(&fleet->world, random_below(&fleet->world.random, 100 * MICROSECOND));
	}
	for (size_t i = 0; i < COUNT_OF(answers); i++) {
		RUN_UNTIL(fleet, answers[i].given, 5 * SECOND);
		const struct booking *booking = &answers[i].booking;
		booked += booking->id != 0;
		for (size_t k = 0; k < i; k++)
			CHECK(answers[k].booking.start_s != booking->start_s ||
			      !share_a_node(booking, &answers[k].booking));
	}
	world_run(&fleet->world, 10 * MILLISECOND);
	CHECK(booked >= 3 && entries() == 3 * booked);
	fleet_free(fleet);
}

/* The seed picks who crashes, and at which step of booking or releasing. */
START_TEST(a_crash_at_any_step_leaves_a_whole_booking_or_nothing)
{
	struct answer answer = {0};
	bool releasing = _i % 3 == 0;
	begin(_i, 3);
	struct proposal proposal = an_hour_within(1);
	if (releasing)
		proposal = (struct proposal){.kind = PROPOSE_RELEASE, .id = must(0, proposal).id};
	negotiate(machine_enter(machine(0)), &proposal, answered, &answer);
	for (uint64_t steps = random_below(&fleet->world.random, 60); steps && !answer.given;
	     steps--)
		world_step(&fleet->world, NEVER);
	restart(machine(_i % 2));
	world_run(&fleet->world, 13 * SECOND);

	size_t expected = entries_on(machine(0));
	if (answer.given && !answer.error.code)
		CHECK(expected == !releasing);
	if (answer.error.code)
		CHECK(expected == releasing);
	FOR_EACH_MACHINE (each, fleet)
		CHECK(entries_on(each) == expected &&
		      share_booked_bytes(each->core) == expected * MIB);
	fleet_free(fleet);
}

static size_t losses_reported(void)
{
	const struct events *events = machine(0)->core->events;
	size_t count = 0;
	for (uint64_t number = events_oldest(events); number != events_next(events); number++)
		count += events_at(events, number)->kind == EVENT_RESERVATION_LOST;
	return count;
}

START_TEST(a_booking_moves_off_a_dead_node_or_its_holder_is_told)
{
	bool has_spare = _i;
	begin(1, 3 + has_spare);
	struct booking booking = must(0, an_hour_within(1));
	struct machine *victim = fleet_find(fleet, booking.nodes.nodes[1]);
	machine_cut_power(victim);
	world_run(&fleet->world, 7 * SECOND);
	const struct booking *now = &calendar_find(machine(0)->core, booking.id)->booking;
	CHECK(node_set_has(&now->nodes, victim->id) == !has_spare && now->nodes.count == 3);
	CHECK(now->start_s == booking.start_s && losses_reported() == !has_spare);
	CHECK(put(0, spending(booking.id), KIB) == REPLICA_OK);
	machine_start(victim);
	world_run(&fleet->world, 5 * SECOND);
	CHECK(entries() == 3 && entries_on(victim) == !has_spare);
	fleet_free(fleet);
}

START_TEST(a_reservation_keeps_its_rate_against_three_saturating_writers)
{
	struct call calls[4] = {0};
	begin(1, 3);
	struct proposal proposal = an_hour_within(1);
	proposal.bytes = GIB / 2;
	uint64_t id = must(0, proposal).id;
	for (size_t i = 0; i < COUNT_OF(calls); i++) {
		struct write_request request = spending(i == 3 ? id : 0);
		call_write(&calls[i], machine(i % 3), &request);
		call_append(&calls[i], i, 16 * MIB);
	}
	world_run(&fleet->world, 300 * MILLISECOND);
	uint64_t before_bytes = calls[3].drained_bytes;
	world_run(&fleet->world, SECOND);
	uint64_t bytes = calls[3].drained_bytes - before_bytes;
	EXPECT(&fleet->world, bytes >= RATE * 0.95, "it got %zu bytes a second", (size_t)bytes);

	/* Unused, its rate goes to the others. */
	call_end(&calls[3]);
	call_end(&calls[0]);
	call_end(&calls[2]);
	world_run(&fleet->world, 200 * MILLISECOND);
	before_bytes = calls[1].drained_bytes;
	world_run(&fleet->world, SECOND / 2);
	CHECK(calls[1].drained_bytes - before_bytes > 5000000);
	call_end(&calls[1]);
	fleet_free(fleet);
}

void add_tests(TCase *tests)
{
	tcase_add_test(tests, bookings_take_the_earliest_slot_that_ends_by_the_deadline);
	add_seeded_test(tests, the_first_booking_is_prompt_and_promises_no_more_than_the_link, 12);
	add_seeded_test(tests, a_booking_does_not_wait_for_new_nodes_to_take_turns_at_measuring, 4);
	tcase_add_test(tests, a_booking_that_would_fit_a_slow_node_goes_elsewhere);
	tcase_add_test(tests, an_idle_node_measures_its_link_once);
	tcase_add_test(tests, disks_that_were_the_limit_promise_no_more_than_their_rate);
	tcase_add_test(tests, a_change_that_does_not_fit_leaves_the_booking_as_it_was);
	tcase_add_test(tests, a_booking_is_spent_survives_a_power_cut_and_ends);
	tcase_add_test(tests, a_booking_holds_its_pools_quota);
	tcase_add_test(tests, reserved_space_is_kept_from_other_writes);
	tcase_add_test(tests, a_write_outlasts_the_release_of_its_reservation);
	add_seeded_test(tests, racing_bookings_never_overbook, 12);
	add_seeded_test(tests, a_crash_at_any_step_leaves_a_whole_booking_or_nothing, 36);
	tcase_add_loop_test(tests, a_booking_moves_off_a_dead_node_or_its_holder_is_told, 0, 2);
	tcase_add_test(tests, a_reservation_keeps_its_rate_against_three_saturating_writers);
}

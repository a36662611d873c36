/* Writes on whole nodes, when replicas, writers and disks fail at awkward moments. */
#include <string.h>

#include "replicate/events.h"
#include "replicate/replicate.h"
#include "sim/model/call.h"

enum { FIRST = 11, SECOND_TRY = 22 }; /* patterns */

static struct node_set first_nodes(const struct fleet *fleet, size_t count)
{
	struct node_set nodes = {0};
	for (size_t i = 0; i < count; i++)
		node_set_add(&nodes, fleet->machines[i].id);
	return nodes;
}

static size_t count_successes(const struct outcome *outcome)
{
	size_t count = 0;
	for (size_t i = 0; i < outcome->node_count; i++)
		count += outcome->nodes[i].code == REPLICA_OK;
	return count;
}

static enum replica_code finish(struct call *call, enum write_barrier barrier)
{
	call_barrier(call, barrier);
	return call_wait(call);
}

static void expect_on(struct machine *machine, const struct block_key *key, uint64_t pattern,
		      size_t length)
{
	struct call read = {0};
	call_read(&read, machine,
		  &(struct read_request){*key, .length = REPLICA_END, .local = true,
					 .unsealed = true});
	struct world *world = &machine->fleet->world;
	EXPECT(world, call_wait(&read) == REPLICA_OK, "%s: %s", machine->name,
	       read.outcome.error.text);
	EXPECT(world, read.length == length && pattern_matches(pattern, 0, read.bytes, length),
	       "%s has %zu other bytes", machine->name, read.length);
	call_end(&read);
}

START_TEST(an_acknowledged_write_is_on_every_node_after_all_lose_power_at_once)
{
	struct fleet *fleet = fleet_new(_i, (struct fleet_options){0});
	size_t length = random_below(&fleet->world.random, 1 << (_i % 22));
	struct block_key key = must_write(fleet->machines, managed_write(), FIRST, length);
	FOR_EACH_MACHINE (machine, fleet)
		machine_cut_power(machine);
	/* One at a time, so that no node can have it from another. */
	FOR_EACH_MACHINE (machine, fleet) {
		machine_start(machine);
		RUN_UNTIL(fleet, machine->ready, SECOND);
		expect_on(machine, &key, FIRST, length);
		machine_kill(machine);
	}
	fleet_free(fleet);
}

START_TEST(a_silent_replica_is_left_behind_within_a_second_and_named)
{
	struct fleet *fleet = fleet_new(_i, (struct fleet_options){0});
	struct call write = {0};
	struct write_request request = managed_write();
	call_write(&write, fleet->machines, &request);
	call_append(&write, FIRST, MIB);
	world_run(&fleet->world, random_below(&fleet->world.random, 10 * MILLISECOND));
	machine_cut_power(&fleet->machines[2]);
	call_append(&write, FIRST, MIB);
	ck_assert_int_eq(finish(&write, WRITE_COMMIT), REPLICA_OK);
	ck_assert_uint_lt(write.ended_ns - write.started_ns, SECOND);
	ck_assert_uint_eq(write.outcome.node_count, 3);
	for (size_t i = 0; i < 3; i++)
		ck_assert_int_eq(write.outcome.nodes[i].code,
				 write.outcome.nodes[i].node == fleet->machines[2].id
					 ? REPLICA_UNREACHABLE
					 : REPLICA_OK);
	call_end(&write);
	fleet_free(fleet);
}

START_TEST(a_write_never_succeeds_on_one_node_and_names_the_others)
{
	struct fleet *fleet = fleet_new(1, (struct fleet_options){0});
	struct call write = {0};
	struct write_request request = managed_write();
	call_write(&write, fleet->machines, &request);
	call_append(&write, FIRST, 100 * KIB);
	fleet_isolate(fleet->machines);
	ck_assert_int_eq(finish(&write, WRITE_COMMIT), REPLICA_UNREACHABLE);
	ck_assert_uint_lt(write.ended_ns - write.started_ns, 3 * SECOND);
	ck_assert_uint_eq(count_successes(&write.outcome), 0);
	const char *text = write.outcome.error.text;
	ck_assert_msg(strstr(text, "n2: unreachable") && strstr(text, "n3: unreachable"), "%s",
		      text);
	call_end(&write);
	fleet_free(fleet);
}

START_TEST(a_patient_write_waits_for_a_paused_replica)
{
	struct fleet *fleet = fleet_new(1, (struct fleet_options){0});
	struct call write = {0};
	struct write_request request = owned_write(1, 1, first_nodes(fleet, 3));
	request.patience_ns = 30 * SECOND;
	call_write(&write, fleet->machines, &request);
	ck_assert_int_eq(call_wait(&write), REPLICA_OK);
	machine_pause(&fleet->machines[1], 2 * SECOND);
	call_append(&write, FIRST, MIB);
	ck_assert_int_eq(finish(&write, WRITE_COMMIT), REPLICA_OK);
	ck_assert_uint_eq(count_successes(&write.outcome), 3);
	call_end(&write);
	fleet_free(fleet);
}

START_TEST(a_disk_that_hangs_or_fails_a_sync_is_never_counted)
{
	struct fleet *fleet = fleet_new(1, (struct fleet_options){0});
	struct machine *victim = &fleet->machines[_i % 2];
	if (_i < 2)
		victim->disks.drives[0]->stalled_until_ns = fleet->world.now_ns + 600 * SECOND;
	else
		victim->disks.drives[0]->fail_next_sync = true;
	struct call write = {0};
	struct write_request request = managed_write();
	call_write(&write, fleet->machines, &request);
	call_append(&write, FIRST, 40 * MIB);
	ck_assert_int_eq(finish(&write, WRITE_COMMIT), REPLICA_OK);
	for (size_t i = 0; i < 3; i++)
		ck_assert_int_eq(write.outcome.nodes[i].code == REPLICA_OK,
				 write.outcome.nodes[i].node != victim->id);
	call_end(&write);
	fleet_free(fleet);
}

START_TEST(a_writer_that_vanishes_leaves_all_it_sent_or_nothing)
{
	bool managed = _i & 1, flushes = _i & 2;
	struct fleet *fleet = fleet_new(1, (struct fleet_options){0});
	struct call write = {0};
	struct write_request request =
		managed ? managed_write() : owned_write(1, 1, first_nodes(fleet, 3));
	call_write(&write, fleet->machines, &request);
	call_append(&write, FIRST, 5000);
	ck_assert_int_eq(flushes ? finish(&write, WRITE_FLUSH) : call_wait(&write), REPLICA_OK);
	struct block_key key = write.outcome.key;
	call_append(&write, FIRST, MIB);
	call_end(&write);

	world_run(&fleet->world, SECOND);
	FOR_EACH_MACHINE (machine, fleet) {
		ck_assert(replicate_is_idle(machine->core));
		ck_assert_int_eq(machine_lookup(machine, &key).state,
				 managed && !flushes ? COPY_ABSENT : COPY_UNSEALED);
		if (!managed || flushes)
			expect_on(machine, &key, FIRST, 5000 + MIB);
	}
	fleet_free(fleet);
}

START_TEST(of_two_writers_racing_with_one_generation_at_most_one_succeeds)
{
	struct fleet *fleet = fleet_new(_i, (struct fleet_options){0});
	struct write_request request = owned_write(1, 1, first_nodes(fleet, 3));
	struct call writes[2] = {0};
	const uint64_t patterns[] = {FIRST, SECOND_TRY};
	for (size_t i = 0; i < 2; i++) {
		call_write(&writes[i], &fleet->machines[i], &request);
		call_append(&writes[i], patterns[i], 100 * KIB);
		call_barrier(&writes[i], WRITE_COMMIT);
		world_run(&fleet->world,
			  random_below(&fleet->world.random, MICROSECOND << (_i % 12)));
	}
	size_t winners = 0;
	for (size_t i = 0; i < 2; i++) {
		enum replica_code code = call_wait(&writes[i]);
		EXPECT(&fleet->world, code == REPLICA_OK || code == REPLICA_CONFLICT, "%s",
		       writes[i].outcome.error.text);
		winners += code == REPLICA_OK;
	}
	EXPECT(&fleet->world, winners <= 1, "both succeeded");
	for (size_t i = 0; i < 2; i++) {
		for (size_t at = 0; at < 3; at++)
			if (writes[i].outcome.nodes[at].code == REPLICA_OK)
				must_read(&fleet->machines[at], &request.key, patterns[i],
					  100 * KIB);
		call_end(&writes[i]);
	}
	fleet_free(fleet);
}

/* The stored ranges that it is compared with may arrive several at once, after the first differed.
 */
START_TEST(a_long_retry_with_other_bytes_conflicts_and_changes_nothing)
{
	struct fleet *fleet = fleet_new(_i, (struct fleet_options){0});
	struct write_request request = owned_write(1, 1, first_nodes(fleet, 3));
	struct call first = {0}, retry = {0};
	call_write(&first, fleet->machines, &request);
	for (int i = 0; i < 12; i++) {
		call_append(&first, FIRST,
			    64 * KIB + random_below(&fleet->world.random, 128 * KIB));
		ck_assert_int_eq(finish(&first, WRITE_SYNC), REPLICA_OK);
	}
	ck_assert_int_eq(finish(&first, WRITE_COMMIT), REPLICA_OK);
	call_end(&first);
	uint64_t length = machine_lookup(fleet->machines, &request.key).length;

	call_write(&retry, fleet->machines, &request);
	call_append(&retry, SECOND_TRY, length);
	ck_assert_int_eq(finish(&retry, WRITE_COMMIT), REPLICA_CONFLICT);
	call_end(&retry);
	FOR_EACH_MACHINE (machine, fleet)
		must_read(machine, &request.key, FIRST, length);
	fleet_free(fleet);
}

START_TEST(a_reopen_makes_short_stale_and_empty_replicas_equal)
{
	struct fleet *fleet = fleet_new(1, (struct fleet_options){.machines = 5});
	struct machine *stale = &fleet->machines[2], *behind = &fleet->machines[3];
	struct write_request request = owned_write(1, 1, first_nodes(fleet, 4));
	must_write(fleet->machines, request, FIRST, 900 * KIB);

	machine_kill(stale);
	request.generation = 2;
	struct call write = {0};
	call_write(&write, fleet->machines, &request);
	call_append(&write, SECOND_TRY, 10001);
	ck_assert_int_eq(finish(&write, WRITE_SYNC), REPLICA_OK);
	machine_cut_power(behind);
	call_append(&write, SECOND_TRY, 700 * KIB);
	ck_assert_int_eq(finish(&write, WRITE_SYNC), REPLICA_OK);
	machine_start(stale);
	machine_start(behind);
	fleet_settle(fleet, 30 * SECOND);

	struct call reopen = {0};
	request = owned_write(1, 3, first_nodes(fleet, 5));
	request.reopen = true;
	request.reopen_length = 600 * KIB + 1;
	call_write(&reopen, &fleet->machines[4], &request);
	call_append(&reopen, SECOND_TRY, 999);
	ck_assert_int_eq(finish(&reopen, WRITE_COMMIT), REPLICA_OK);
	ck_assert_uint_eq(count_successes(&reopen.outcome), 5);
	FOR_EACH_MACHINE (machine, fleet)
		expect_on(machine, &request.key, SECOND_TRY, 600 * KIB + 1000);
	ck_assert_int_eq(finish(&write, WRITE_COMMIT), REPLICA_FENCED);
	call_end(&write);
	call_end(&reopen);
	fleet_free(fleet);
}

START_TEST(a_late_write_that_one_node_refuses_as_fenced_is_not_read_from_the_others)
{
	struct fleet *fleet = fleet_new(_i, (struct fleet_options){.machines = 4});
	struct node_set later_nodes = {2, {fleet->machines[2].id, fleet->machines[3].id}};
	struct write_request request = owned_write(1, 1, first_nodes(fleet, 3));
	struct call late = {0};
	call_write(&late, fleet->machines, &request);
	ck_assert_int_eq(call_wait(&late), REPLICA_OK);
	must_write(&fleet->machines[3], owned_write(1, 2, later_nodes), SECOND_TRY, 7);

	call_append(&late, FIRST, 20);
	ck_assert_int_eq(finish(&late, WRITE_COMMIT), REPLICA_FENCED);
	world_run(&fleet->world, 5 * MILLISECOND);
	FOR_EACH_MACHINE (machine, fleet)
		must_read(machine, &request.key, SECOND_TRY, 7);
	call_end(&late);
	fleet_free(fleet);
}

START_TEST(a_block_is_not_called_missing_while_a_node_that_may_have_it_is_away)
{
	struct fleet *fleet = fleet_new(1, (struct fleet_options){0});
	struct write_request request = owned_write(1, 1, first_nodes(fleet, 1));
	must_write(fleet->machines, request, FIRST, 10);
	struct call read = {0};
	struct read_request unknown = {owned_write(2, 1, request.nodes).key, .length = 1};
	call_read(&read, &fleet->machines[1], &unknown);
	ck_assert_int_eq(call_wait(&read), REPLICA_NOT_FOUND);

	machine_kill(fleet->machines);
	call_read(&read, &fleet->machines[1], &(struct read_request){request.key, .length = 1});
	ck_assert_int_eq(call_wait(&read), REPLICA_UNREACHABLE);
	ck_assert_ptr_nonnull(strstr(read.outcome.error.text, "n1: unreachable"));
	call_end(&read);
	fleet_free(fleet);
}

START_TEST(a_sender_whose_link_corrupts_still_stores_true_bytes_on_every_node)
{
	struct fleet *fleet = fleet_new(_i, (struct fleet_options){0});
	port_shape(fleet->machines[0].port)->corruption = 0.3;
	struct call write = {0};
	struct write_request request = managed_write();
	call_write(&write, fleet->machines, &request);
	call_append(&write, FIRST, 4 * MIB);
	ck_assert_int_eq(finish(&write, WRITE_COMMIT), REPLICA_OK);
	ck_assert_uint_eq(count_successes(&write.outcome), 3);
	FOR_EACH_MACHINE (machine, fleet)
		expect_on(machine, &write.outcome.key, FIRST, 4 * MIB);
	call_end(&write);
	fleet_free(fleet);
}

START_TEST(bytes_that_changed_after_their_checksum_reach_no_replica)
{
	struct fleet *fleet = fleet_new(1, (struct fleet_options){0});
	struct call write = {0};
	struct write_request request = owned_write(1, 1, first_nodes(fleet, 3));
	call_write(&write, fleet->machines, &request);
	call_append(&write, FIRST, 5000);
	ck_assert_int_eq(finish(&write, WRITE_SYNC), REPLICA_OK);

	uint8_t bytes[9000] = {0};
	struct span span = span_new(5000, slice_view(bytes, sizeof bytes));
	span.data.data[8000] ^= 1;
	machine_enter(fleet->machines);
	write_append(write.write, &span);
	span_release(&span);
	ck_assert_int_eq(finish(&write, WRITE_COMMIT), REPLICA_DAMAGED);
	call_end(&write);
	world_run(&fleet->world, SECOND);
	FOR_EACH_MACHINE (machine, fleet)
		expect_on(machine, &request.key, FIRST, 5000);
	fleet_free(fleet);
}

static const struct event *find_event(const struct machine *machine, enum event_kind kind)
{
	const struct events *events = machine->core->events;
	for (uint64_t number = events_oldest(events); number < events_next(events); number++)
		if (events_at(events, number)->kind == kind)
			return events_at(events, number);
	return NULL;
}

START_TEST(damage_and_a_failed_disk_are_events)
{
	struct fleet *fleet = fleet_new(1, (struct fleet_options){0});
	struct machine *machine = fleet->machines;
	struct drive *drive = machine->disks.drives[0];
	struct block_key key =
		must_write(machine, owned_write(1, 1, first_nodes(fleet, 3)), FIRST, MIB);
	world_run(&fleet->world, SECOND);
	drive->bad_offset = 64 * KIB;
	drive->bad_bytes = 64 * KIB;
	must_read(machine, &key, FIRST, MIB);
	RUN_UNTIL(fleet, find_event(machine, EVENT_DAMAGED), SECOND);
	ck_assert_int_eq(block_key_compare(&find_event(machine, EVENT_DAMAGED)->key, &key), 0);

	drive->broken = true;
	must_write(machine, managed_write(), FIRST, 1);
	RUN_UNTIL(fleet, find_event(machine, EVENT_DISK_FAILED), SECOND);
	ck_assert_str_ne(find_event(machine, EVENT_DISK_FAILED)->subject, "");
	fleet_free(fleet);
}

void add_tests(TCase *tests)
{
	add_seeded_test(tests, an_acknowledged_write_is_on_every_node_after_all_lose_power_at_once,
			22);
	add_seeded_test(tests, a_silent_replica_is_left_behind_within_a_second_and_named, 8);
	tcase_add_test(tests, a_write_never_succeeds_on_one_node_and_names_the_others);
	tcase_add_test(tests, a_patient_write_waits_for_a_paused_replica);
	tcase_add_loop_test(tests, a_disk_that_hangs_or_fails_a_sync_is_never_counted, 0, 4);
	tcase_add_loop_test(tests, a_writer_that_vanishes_leaves_all_it_sent_or_nothing, 0, 4);
	add_seeded_test(tests, of_two_writers_racing_with_one_generation_at_most_one_succeeds, 36);
	add_seeded_test(tests, a_long_retry_with_other_bytes_conflicts_and_changes_nothing, 24);
	tcase_add_test(tests, a_reopen_makes_short_stale_and_empty_replicas_equal);
	add_seeded_test(
		tests, a_late_write_that_one_node_refuses_as_fenced_is_not_read_from_the_others, 5);
	tcase_add_test(tests, a_block_is_not_called_missing_while_a_node_that_may_have_it_is_away);
	add_seeded_test(tests, a_sender_whose_link_corrupts_still_stores_true_bytes_on_every_node,
			4);
	tcase_add_test(tests, bytes_that_changed_after_their_checksum_reach_no_replica);
	tcase_add_test(tests, damage_and_a_failed_disk_are_events);
}

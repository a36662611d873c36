/* The transport's promises, under the faults that networks have. */
#include <string.h>

#include "sim/model/rig.h"
#include "unit/runner.h"
#include "wire/datagram.h"

static const struct port_shape fast = {.bits_per_s = GBIT, .buffer_bytes = 256 * KIB};
static const struct port_shape slow = {.bits_per_s = 100 * MBIT, .buffer_bytes = 256 * KIB};

static json_int_t described(struct station *station, const struct station *peer, const char *field)
{
	json_t *row = station_describe(station, peer);
	json_int_t value = json_integer_value(json_object_get(row, field));
	json_decref(row);
	return value;
}

/* A stream from station 0 to 1 and 2 that has settled on multicast, and is at rest. */
static struct flow *settled_flow(struct rig *rig)
{
	struct flow *flow = flow_offer(FLOW(rig, 0, 1, 2), 2 * MIB);
	rig_deliver(rig, SECOND);
	rig_run(rig, 20 * MILLISECOND);
	return flow;
}

START_TEST(a_closed_stream_delivers_all_then_ends_and_leaves_its_group)
{
	struct rig *rig = rig_new(_i, 3, fast, 0, 0);
	struct flow *flow = flow_offer(FLOW(rig, 0, 1, 2), ENDLESS);
	rig_run(rig, 30 * MILLISECOND);
	flow_close(flow);
	rig_run(rig, 20 * MILLISECOND);
	ck_assert_uint_eq(flow->receivers[0].bytes, flow->bytes);
	ck_assert_uint_eq(flow->receivers[1].bytes, flow->bytes);
	ck_assert_uint_eq(rig->stations[1].streams_ended, 1);
	ck_assert_uint_eq(network_group_count(rig->network), 1);
	rig_run(rig, 61 * SECOND);
	ck_assert_uint_eq(network_group_count(rig->network), 0);
	ck_assert_uint_eq(rig_counter(rig, "sessions_ended"), 0);
	rig_free(rig);
}
END_TEST

struct capture {
	size_t count, bytes, signals_to_drop, bursts_to_drop;
	struct slice bursts[512];
	size_t datagram_bytes[512];
	struct port *only_to_drop_from;
};

static bool capture_burst(void *context, struct port *from, struct endpoint to UNUSED,
			  struct slice burst, size_t datagram_bytes)
{
	struct capture *capture = context;
	if (capture->count < COUNT_OF(capture->bursts)) {
		capture->datagram_bytes[capture->count] = datagram_bytes;
		capture->bursts[capture->count++] = slice_hold(burst);
	}
	bool signal = datagram_kind_of(burst) == DATAGRAM_SIGNAL;
	size_t *to_drop = signal ? &capture->signals_to_drop : &capture->bursts_to_drop;
	if (!*to_drop || (signal && from != capture->only_to_drop_from))
		return true;
	--*to_drop;
	return false;
}

static void capture_end(struct rig *rig, struct capture *capture)
{
	network_set_tap(rig->network, NULL, NULL);
	for (size_t i = 0; i < capture->count; i++)
		slice_release(&capture->bursts[i]);
}

static void replay(const struct capture *capture, struct station *to)
{
	for (size_t i = 0; i < capture->count; i++)
		port_inject(to->port, capture->bursts[i], capture->datagram_bytes[i]);
}

START_TEST(a_lone_small_message_is_one_burst_at_once)
{
	struct rig *rig = rig_new(_i, 3, fast, 0, 0);
	struct flow *flow = settled_flow(rig);
	struct capture capture = {0};
	network_set_tap(rig->network, capture_burst, &capture);
	flow_offer(flow, 4 * KIB);
	rig_deliver(rig, 100 * MICROSECOND);
	ck_assert_uint_eq(datagram_kind_of(capture.bursts[0]), DATAGRAM_DATA);
	for (int i = 0; i < 99; i++) {
		rig_run(rig, 400 * MICROSECOND);
		flow_offer(flow, 4 * KIB);
	}
	ck_assert_uint_lt(capture.count, 140);
	capture_end(rig, &capture);
	rig_free(rig);
}
END_TEST

START_TEST(a_lost_tail_or_last_report_costs_a_few_round_trips)
{
	struct rig *rig = rig_new(_i, 3, fast, 0, 0);
	struct flow *flow = settled_flow(rig);
	struct capture capture = {.bursts_to_drop = 1, .only_to_drop_from = rig->stations[1].port};
	network_set_tap(rig->network, capture_burst, &capture);
	flow_offer(flow, 4 * KIB);
	rig_deliver(rig, 2 * MILLISECOND);
	ck_assert_uint_gt(rig_counter(rig, "datagrams_repaired"), 0);

	rig_run(rig, 10 * MILLISECOND);
	capture.signals_to_drop = 2;
	flow_offer(flow, 4 * KIB);
	rig_deliver(rig, MILLISECOND);
	flow_close(flow);
	rig_run(rig, 8 * MILLISECOND);
	ck_assert_uint_eq(rig->stations[1].streams_ended, 1);
	capture_end(rig, &capture);
	rig_free(rig);
}
END_TEST

START_TEST(no_message_is_on_the_wire_in_the_clear)
{
	struct rig *rig = rig_new(_i, 3, fast, 0, 0);
	struct flow *flow = settled_flow(rig);
	struct capture capture = {0};
	network_set_tap(rig->network, capture_burst, &capture);
	flow->text = true;
	flow_offer(flow, 64 * KIB);
	rig_deliver(rig, SECOND);
	ck_assert_uint_gt(capture.count, 0);
	for (size_t i = 0; i < capture.count; i++)
		ck_assert_ptr_null(
			memmem(capture.bursts[i].data, capture.bursts[i].length, "sealed", 6));
	capture_end(rig, &capture);
	rig_free(rig);
}
END_TEST

START_TEST(writes_go_on_while_multicast_is_cut_and_return_to_it)
{
	struct rig *rig = rig_new(_i, 3, slow, 0, 0);
	struct station *sender = &rig->stations[0], *cut = &rig->stations[2];
	struct flow *flow = flow_offer(FLOW(rig, 0, 1, 2), ENDLESS);
	rig_run(rig, 200 * MILLISECOND);
	ck_assert(station_path_is(sender, cut, "multicast", ""));
	port_shape(cut->port)->no_multicast = true;
	rig_run(rig, 500 * MILLISECOND);
	ck_assert(station_path_is(sender, cut, "tcp", "IGMP querier"));
	ck_assert(station_path_is(sender, &rig->stations[1], "multicast", ""));
	rig_mark(rig);
	rig_run(rig, SECOND);
	ck_assert_double_gt(flow_rate(flow), 5e6);

	port_shape(cut->port)->no_multicast = false;
	rig_run(rig, 1100 * MILLISECOND);
	ck_assert(station_path_is(sender, cut, "multicast", ""));
	ck_assert_uint_lt(flow->receivers[1].longest_gap_ns, 100 * MILLISECOND);
	rig_run(rig, 1500 * MILLISECOND);
	rig_mark(rig);
	rig_run(rig, 300 * MILLISECOND);
	ck_assert_double_gt(flow_rate(flow), 11e6);
	rig_free(rig);
}
END_TEST

static bool drop_all(void *context UNUSED, struct port *from UNUSED, struct endpoint to UNUSED,
		     struct slice burst UNUSED, size_t datagram_bytes UNUSED)
{
	return false;
}

START_TEST(a_network_that_passes_only_tcp_still_works)
{
	struct rig *rig = rig_new(_i, 3, fast, 0, 0);
	network_set_tap(rig->network, drop_all, NULL);
	rig_run(rig, 4 * SECOND);
	flow_offer(FLOW(rig, 0, 1, 2), 20 * MIB);
	rig_deliver(rig, 600 * MILLISECOND);
	ck_assert(
		station_path_is(&rig->stations[0], &rig->stations[1], "tcp", "no multicast probe"));
	ck_assert_uint_eq(rig_counter(rig, "sessions_ended"), 0);
	rig_free(rig);
}
END_TEST

START_TEST(jumbo_frames_are_used_only_where_the_whole_path_carries_them)
{
	struct port_shape jumbo = fast;
	jumbo.mtu = 9000;
	struct rig *rig = rig_new(_i, 4, jumbo, 0, 0);
	struct station *stations = rig->stations;
	port_shape(stations[3].port)->switch_mtu = 1500;
	flow_offer(FLOW(rig, 0, 1, 2), 4 * MIB);
	flow_offer(FLOW(rig, 1, 2, 3), 4 * MIB);
	rig_deliver(rig, SECOND);
	ck_assert_int_eq(described(&stations[0], &stations[2], "datagram_bytes"), 8972);
	ck_assert_int_eq(described(&stations[1], &stations[3], "datagram_bytes"), 1472);
	ck_assert_uint_eq(rig_counter(rig, "datagrams_repaired"), 0);

	port_shape(stations[2].port)->switch_mtu = 1500;
	flow_offer(&rig->flows[0], ENDLESS);
	rig_run(rig, 1500 * MILLISECOND);
	uint64_t repaired = rig_counter(rig, "datagrams_repaired");
	rig_run(rig, 100 * MILLISECOND);
	ck_assert_int_eq(described(&stations[0], &stations[2], "datagram_bytes"), 1472);
	ck_assert_uint_eq(rig_counter(rig, "datagrams_repaired"), repaired);
	rig_free(rig);
}
END_TEST

START_TEST(an_mtu_that_is_raised_under_a_running_stream_is_used)
{
	struct rig *rig = rig_new(_i, 2, fast, 0, 0);
	struct station *stations = rig->stations;
	flow_offer(FLOW(rig, 0, 1), MIB);
	rig_deliver(rig, SECOND);
	rig_run(rig, 3 * SECOND);
	port_shape(stations[0].port)->mtu = port_shape(stations[1].port)->mtu = 9000;
	flow_offer(&rig->flows[0], ENDLESS);
	rig_run(rig, 1500 * MILLISECOND);
	ck_assert_int_eq(described(&stations[0], &stations[1], "datagram_bytes"), 8972);
	rig_free(rig);
}
END_TEST

START_TEST(the_window_follows_the_socket_buffer_that_was_granted)
{
	struct port_shape stock = fast;
	stock.receive_buffer_bytes = 212992;
	struct rig *rig = rig_new(_i, 3, stock, 0, 0);
	struct flow *flow = flow_offer(FLOW(rig, 0, 1, 2), ENDLESS);
	rig_run(rig, 100 * MILLISECOND);
	rig_mark(rig);
	rig_run(rig, 50 * MILLISECOND);
	ck_assert_double_gt(flow_rate(flow), 110e6);
	for (int i = 0; i < 5; i++) {
		station_pause(&rig->stations[1], true);
		rig_run(rig, 20 * MILLISECOND);
		station_pause(&rig->stations[1], false);
		rig_run(rig, 10 * MILLISECOND);
	}
	ck_assert_uint_eq(port_statistics(rig->stations[1].port).datagrams_overflowed, 0);
	rig_free(rig);
}
END_TEST

START_TEST(datagrams_of_another_cluster_are_counted_and_ignored)
{
	struct rig *ours = rig_new(_i, 3, fast, 0, 0), *theirs = rig_new(_i + 1, 3, fast, 0, 0);
	struct flow *flow = settled_flow(ours);
	struct capture capture = {0};
	network_set_tap(theirs->network, capture_burst, &capture);
	settled_flow(theirs);
	replay(&capture, &ours->stations[1]);
	ck_assert_uint_gt(rig_counter(ours, "datagrams_foreign"), 1000);
	ck_assert_uint_gt(rig_counter(ours, "datagrams_unauthentic"), 0);
	ck_assert_uint_eq(flow->receivers[0].bytes, flow->bytes);
	capture_end(theirs, &capture);
	rig_free(theirs);
	rig_free(ours);
}
END_TEST

START_TEST(late_datagrams_and_reports_count_for_nothing)
{
	struct rig *rig = rig_new(_i, 3, fast, 0, 0);
	struct capture capture = {0};
	network_set_tap(rig->network, capture_burst, &capture);
	struct flow *old = settled_flow(rig);
	network_set_tap(rig->network, NULL, NULL);
	replay(&capture, &rig->stations[0]);
	replay(&capture, &rig->stations[1]);
	ck_assert_uint_gt(rig_counter(rig, "signals_stale"), 0);
	ck_assert_uint_gt(rig_counter(rig, "datagrams_duplicate"), 1000);

	station_stop(&rig->stations[0], true);
	station_start(&rig->stations[0]);
	rig_run(rig, 100 * MILLISECOND);
	ck_assert_uint_eq(rig->stations[1].streams_ended, 1);
	flow_offer(FLOW(rig, 0, 1, 2), 2 * MIB);
	rig_run(rig, 5 * MILLISECOND);
	for (size_t i = 0; i < rig->count; i++)
		replay(&capture, &rig->stations[i]);
	rig_deliver(rig, SECOND);
	ck_assert_uint_eq(old->receivers[0].bytes, old->bytes);
	ck_assert_uint_eq(rig_counter(rig, "protocol_errors"), 0);
	capture_end(rig, &capture);
	rig_free(rig);
}
END_TEST

START_TEST(a_paused_receiver_holds_up_only_its_own_streams_and_catches_up)
{
	struct rig *rig = rig_new(_i, 4, slow, 0, 0);
	struct flow *stuck = flow_offer(FLOW(rig, 0, 1, 2), ENDLESS);
	struct flow *other = flow_offer(FLOW(rig, 0, 2, 3), ENDLESS);
	rig_run(rig, 100 * MILLISECOND);
	station_pause(&rig->stations[1], true);
	rig_run(rig, 200 * MILLISECOND);
	rig_mark(rig);
	rig_run(rig, SECOND);
	ck_assert_double_gt(flow_rate(other), 11e6);
	ck_assert_uint_lt(stuck->bytes - stuck->receivers[0].bytes, MIB);

	station_pause(&rig->stations[1], false);
	flow_offer(stuck, MIB);
	flow_offer(other, 0);
	rig_deliver(rig, 200 * MILLISECOND);
	rig_free(rig);
}
END_TEST

START_TEST(a_stream_goes_on_without_a_receiver_that_is_left_behind)
{
	struct rig *rig = rig_new(_i, 3, slow, 0, 0);
	struct flow *flow = flow_offer(FLOW(rig, 0, 1, 2), 4 * MIB);
	rig_run(rig, 50 * MILLISECOND);
	station_pause(&rig->stations[1], true);
	rig_run(rig, 500 * MILLISECOND);
	flow_leave_behind(flow, &rig->stations[1]);
	rig_deliver(rig, 400 * MILLISECOND);
	station_pause(&rig->stations[1], false);
	rig_run(rig, MILLISECOND);
	ck_assert_uint_eq(rig->stations[1].streams_ended, 1);

	flow_leave_behind(flow, &rig->stations[2]);
	flow_offer(flow, MIB);
	rig_deliver(rig, SECOND);
	rig_free(rig);
}
END_TEST

START_TEST(a_stalled_disk_stops_delivery_within_the_buffer)
{
	struct rig *rig = rig_new(_i, 3, fast, 0, 0);
	struct station *stalled = &rig->stations[1];
	stalled->settings.buffer_bytes = 4 * MIB;
	stalled->sink.buffered_bytes = 4 * MIB + 1;
	struct flow *flow = flow_offer(FLOW(rig, 0, 1, 2), 8 * MIB);
	rig_run(rig, SECOND);
	ck_assert_uint_eq(flow->receivers[0].bytes, 0);
	ck_assert_uint_le(flow->bytes, stalled->settings.buffer_bytes / 2 + 64 * KIB);
	stalled->sink.buffered_bytes = 0;
	station_enter(stalled);
	rig_deliver(rig, 200 * MILLISECOND);
	rig_free(rig);
}
END_TEST

START_TEST(heavy_loss_keeps_repairs_bounded_and_the_peer_alive)
{
	struct rig *rig = rig_new(_i, 3, fast, 0, 0);
	struct station *lossy = &rig->stations[1];
	port_shape(lossy->port)->loss = 0.3;
	struct flow *flow = flow_offer(FLOW(rig, 0, 1, 2), 4 * MIB);
	rig_deliver(rig, 30 * SECOND);
	ck_assert_double_lt((double)rig_counter(rig, "repair_bytes") / (double)flow->bytes, 0.4);
	for (int i = 0; i < 2000; i++) {
		rig_run(rig, 10 * MILLISECOND);
		uint64_t heard_ns = rmp_path(lossy->rmp, flow->sender->settings.self).heard_ns;
		EXPECT(&rig->world, rig->world.now_ns - heard_ns < 500 * MILLISECOND,
		       "a live peer fell silent");
	}
	rig_free(rig);
}
END_TEST

START_TEST(a_sender_whose_link_corrupts_delivers_true_bytes_and_blames_itself)
{
	struct rig *rig = rig_new(_i, 3, slow, 0, 0);
	struct flow *flow = settled_flow(rig);
	port_shape(flow->sender->port)->corruption = 0.9;
	flow_offer(flow, 4 * MIB);
	rig_deliver(rig, 10 * SECOND);
	ck_assert_uint_gt(rig_counter(rig, "frames_damaged"), 0);
	ck_assert_uint_eq(rig_counter(rig, "sessions_ended"), 0);
	for (size_t i = 1; i < 3; i++)
		ck_assert(station_path_is(flow->sender, &rig->stations[i], "tcp", "own interface"));
	rig_free(rig);
}
END_TEST

START_TEST(a_one_way_partition_ends_the_session_and_healing_starts_another)
{
	struct rig *rig = rig_new(_i, 2, fast, 0, 0);
	struct station *a = &rig->stations[0], *b = &rig->stations[1];
	network_block(a->port, b->port, true);
	rig_run(rig, 3500 * MILLISECOND);
	ck_assert_uint_eq(a->sessions + b->sessions, 0);
	ck_assert(station_path_is(b, a, "down", "timed out") ||
		  station_path_is(b, a, "down", "heard"));
	unsigned gossips = b->gossips;
	network_heal(rig->network);
	rig_run(rig, 2 * SECOND);
	ck_assert_uint_eq(a->sessions + b->sessions, 2);
	ck_assert_uint_gt(b->gossips, gossips);
	rig_free(rig);
}
END_TEST

static void change_weather(struct rig *rig)
{
	struct random *random = &rig->world.random;
	struct station *station = &rig->stations[random_below(random, rig->count)];
	bool bad = random_below(random, 2);
	*port_shape(station->port) = (struct port_shape){
		.bits_per_s = random_below(random, 2) ? GBIT : 100 * MBIT,
		.buffer_bytes = 16 * KIB << random_below(random, 6),
		.delay_ns = random_below(random, 500 * MICROSECOND),
		.mtu = 9000,
		.switch_mtu = random_below(random, 2) ? 1500 : 0,
		.loss = bad * 0.1 * random_fraction(random),
		.reordering = bad * 0.2 * random_fraction(random),
		.corruption = bad * 0.2 * random_fraction(random),
		.no_multicast = !random_below(random, 4),
	};
	station_pause(station, !random_below(random, 8));
}

START_TEST(every_message_arrives_once_and_in_order_whatever_the_weather)
{
	struct rig *rig = rig_new(_i, 4, (struct port_shape){.mtu = 9000}, 0, 0);
	struct random *random = &rig->world.random;
	FLOW(rig, 0, 1, 2, 3)->text = true;
	FLOW(rig, 1, 0, 2);
	FLOW(rig, 0, 2);
	for (int step = 0; step < 40; step++) {
		change_weather(rig);
		struct flow *flow = &rig->flows[random_below(random, rig->flow_count)];
		flow_offer(flow, 1 + random_below(random, 1 << random_below(random, 22)));
		rig_run(rig, random_below(random, 50 * MILLISECOND));
	}
	for (size_t i = 0; i < rig->count; i++)
		station_pause(&rig->stations[i], false);
	rig_deliver(rig, 60 * SECOND);
	for (size_t i = 0; i < rig->flow_count; i++)
		flow_close(&rig->flows[i]);
	rig_run(rig, SECOND);
	EXPECT(&rig->world, rig->stations[2].streams_ended == 3, "a stream has not ended");
	EXPECT(&rig->world, !rig_counter(rig, "sessions_ended"), "a session ended");
	rig_free(rig);
}
END_TEST

void add_tests(TCase *tests)
{
	add_seeded_test(tests, a_closed_stream_delivers_all_then_ends_and_leaves_its_group, 1);
	add_seeded_test(tests, a_lone_small_message_is_one_burst_at_once, 1);
	add_seeded_test(tests, a_lost_tail_or_last_report_costs_a_few_round_trips, 1);
	add_seeded_test(tests, no_message_is_on_the_wire_in_the_clear, 1);
	add_seeded_test(tests, writes_go_on_while_multicast_is_cut_and_return_to_it, 1);
	add_seeded_test(tests, a_network_that_passes_only_tcp_still_works, 1);
	add_seeded_test(tests, jumbo_frames_are_used_only_where_the_whole_path_carries_them, 1);
	add_seeded_test(tests, an_mtu_that_is_raised_under_a_running_stream_is_used, 1);
	add_seeded_test(tests, the_window_follows_the_socket_buffer_that_was_granted, 1);
	add_seeded_test(tests, datagrams_of_another_cluster_are_counted_and_ignored, 1);
	add_seeded_test(tests, late_datagrams_and_reports_count_for_nothing, 1);
	add_seeded_test(tests, a_paused_receiver_holds_up_only_its_own_streams_and_catches_up, 1);
	add_seeded_test(tests, a_stream_goes_on_without_a_receiver_that_is_left_behind, 1);
	add_seeded_test(tests, a_stalled_disk_stops_delivery_within_the_buffer, 1);
	add_seeded_test(tests, heavy_loss_keeps_repairs_bounded_and_the_peer_alive, 3);
	add_seeded_test(tests, a_sender_whose_link_corrupts_delivers_true_bytes_and_blames_itself,
			1);
	add_seeded_test(tests, a_one_way_partition_ends_the_session_and_healing_starts_another, 1);
	add_seeded_test(tests, every_message_arrives_once_and_in_order_whatever_the_weather, 60);
}

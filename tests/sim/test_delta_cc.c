/* Delta-CC against the max-min fair rates. SIM_REPORT=1 prints what each case reaches. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "sim/model/rig.h"
#include "unit/runner.h"

/* A full Ethernet frame of 1514 bytes carries 1448 of TCP's: the limit that figures refer to. */
#define PAYLOAD_RATE(bits_per_s) ((double)(bits_per_s) / 8 * 1448 / 1514)
#define GIGABIT_RATE PAYLOAD_RATE(GBIT)

static const struct port_shape gigabit = {.bits_per_s = GBIT, .buffer_bytes = 256 * KIB};

static bool crosses(const struct flow *flow, const struct station *station, bool uplink)
{
	for (size_t i = 0; !uplink && i < flow->receiver_count; i++)
		if (flow->receivers[i].station == station)
			return true;
	return uplink && flow->sender == station;
}

/* What the link offers each flow that has no rate yet. */
static double offer_of(struct rig *rig, const double *rates, struct station *station, bool uplink)
{
	double left = PAYLOAD_RATE(port_shape(station->port)->bits_per_s), takers = 0;
	if (!uplink && station->disk_bytes_per_s)
		left = fmin(left, (double)station->disk_bytes_per_s);
	for (size_t i = 0; i < rig->flow_count; i++) {
		if (rig->flows[i].left_bytes && crosses(&rig->flows[i], station, uplink)) {
			left -= rates[i];
			takers += rates[i] == 0;
		}
	}
	return takers > 0 ? left / takers : INFINITY;
}

static void fill_progressively(struct rig *rig, double *rates)
{
	for (;;) {
		double offers[2 * RIG_STATIONS_MAX], least = INFINITY;
		for (size_t link = 0; link < 2 * rig->count; link++) {
			offers[link] = offer_of(rig, rates, &rig->stations[link / 2], link % 2);
			least = fmin(least, offers[link]);
		}
		if (isinf(least))
			return;
		for (size_t link = 0; link < 2 * rig->count; link++)
			for (size_t i = 0; offers[link] == least && i < rig->flow_count; i++)
				if (rates[i] == 0 && rig->flows[i].left_bytes &&
				    crosses(&rig->flows[i], &rig->stations[link / 2], link % 2))
					rates[i] = least;
	}
}

static double loss_of(const struct rig *rig)
{
	return (double)rig_counter(rig, "datagrams_repaired") /
	       (double)rig_counter(rig, "datagrams_received");
}

/* Runs for `span_ns`; every busy flow must get `part` of its max-min fair rate. */
static void expect_fair(struct rig *rig, const char *name, uint64_t span_ns, double part)
{
	rig_mark(rig);
	rig_run(rig, span_ns);
	double rates[RIG_FLOWS_MAX] = {0}, worst = INFINITY, slowest = INFINITY, total = 0;
	fill_progressively(rig, rates);
	for (size_t i = 0; i < rig->flow_count; i++) {
		if (rates[i] == 0)
			continue;
		worst = fmin(worst, flow_rate(&rig->flows[i]) / rates[i]);
		slowest = fmin(slowest, flow_rate(&rig->flows[i]));
		total += flow_rate(&rig->flows[i]);
	}
	if (getenv("SIM_REPORT"))
		fprintf(stderr,
			"%-42s slowest %7.1f MB/s, in all %8.1f, %5.1f%% of fair, %.3f%% lost, %zu "
			"groups\n",
			name, slowest / 1e6, total / 1e6, 100 * worst, 100 * loss_of(rig),
			network_group_count(rig->network));
	EXPECT(&rig->world, worst >= part, "%s: a flow has %.1f%% of its fair rate", name,
	       100 * worst);
}

/* Each station sends to the `receivers` that follow it. */
static void send_around(struct rig *rig, size_t receivers)
{
	for (size_t sender = 0; sender < rig->count; sender++) {
		int set[REPLICA_NODES_MAX];
		for (size_t i = 0; i < receivers; i++)
			set[i] = (int)((sender + 1 + i) % rig->count);
		set[receivers] = -1;
		flow_offer(flow_open(rig, sender, set), ENDLESS);
	}
}

static const struct ring_case {
	const char *name;
	size_t nodes, receivers;
	uint64_t bits_per_s, buffer_bytes, shared_bytes, round_trip_us;
	uint64_t settle_ms, span_ms;
	double part, loss;
} ring_cases[] = {
	{"3 nodes, each to the other 2", 3, 2, GBIT, 256 * KIB, 0, 100, 100, 500, 0.95, 0.001},
	{"4 nodes, each to the other 3", 4, 3, GBIT, 256 * KIB, 0, 100, 100, 500, 0.955, 0.001},
	{"3 nodes, 64 KB buffers", 3, 2, GBIT, 64 * KIB, 0, 100, 100, 500, 0.9, 0.01},
	{"4 nodes, 64 KB buffers", 4, 3, GBIT, 64 * KIB, 0, 100, 100, 500, 0.9, 0.01},
	{"4 nodes, 4 MB buffers", 4, 3, GBIT, 4 * MIB, 0, 100, 100, 300, 0.9, 0},
	{"4 nodes, 100 Mbit/s", 4, 3, 100 * MBIT, 256 * KIB, 0, 100, 100, 1000, 0.9, 0},
	{"4 nodes, 20 us round trip", 4, 3, GBIT, 256 * KIB, 0, 20, 100, 200, 0.9, 0.001},
	{"4 nodes, 2 ms round trip", 4, 3, GBIT, 256 * KIB, 0, 2000, 200, 400, 0.9, 0.01},
	{"12 nodes and groups, 1 MB shared buffer", 12, 3, GBIT, 0, MIB, 100, 100, 300, 0.9, 0.01},
	{"3 nodes, 10 Gbit/s", 3, 2, 10 * GBIT, MIB, 0, 40, 100, 60, 0.9, 0.01},
	{"3 nodes, 10 Gbit/s, 2 ms round trip", 3, 2, 10 * GBIT, 4 * MIB, 0, 2000, 200, 80, 0.9,
	 0.01},
	{"3 nodes, 25 Gbit/s, 1 MB shared buffer", 3, 2, 25 * GBIT, 0, MIB, 20, 130, 40, 0.9, 0.01},
	{"256 nodes, 100 Mbit/s", 256, 2, 100 * MBIT, 256 * KIB, 0, 100, 50, 100, 0.9, 0.001},
	/* The rest take too long for every run. */
	{"256 nodes, 1 Gbit/s", 256, 3, GBIT, 256 * KIB, 0, 100, 100, 200, 0.9, 0.001},
	{"12 nodes, 10 Gbit/s, 1 MB shared buffer", 12, 3, 10 * GBIT, 0, MIB, 40, 150, 150, 0.9,
	 0.02},
	{"4 nodes, 25 Gbit/s, 2 ms round trip", 4, 3, 25 * GBIT, 4 * MIB, 0, 2000, 300, 200, 0.9,
	 0.01},
};

enum { LONG_RING_CASES = 3 };

START_TEST(all_sending_at_once_fill_every_link)
{
	const struct ring_case *ring = &ring_cases[_i];
	struct port_shape shape = {.bits_per_s = ring->bits_per_s,
				   .buffer_bytes = ring->buffer_bytes,
				   .delay_ns = ring->round_trip_us * MICROSECOND / 4};
	struct rig *rig = rig_new(1, ring->nodes, shape, ring->shared_bytes,
				  ring->nodes > 12 ? ring->receivers : 0);
	send_around(rig, ring->receivers);
	rig_run(rig, ring->settle_ms * MILLISECOND);
	expect_fair(rig, ring->name, ring->span_ms * MILLISECOND, ring->part);
	EXPECT(&rig->world, loss_of(rig) <= ring->loss, "%s: %.3f%% lost", ring->name,
	       100 * loss_of(rig));
	rig_free(rig);
}
END_TEST

START_TEST(one_sender_fills_the_link_and_sends_each_byte_once)
{
	struct rig *rig = rig_new(_i, 4, gigabit, 0, 0);
	struct flow *flow = flow_offer(FLOW(rig, 0, 1, 2, 3), ENDLESS);
	rig_run(rig, 100 * MILLISECOND);
	expect_fair(rig, "1 sender to 3", 400 * MILLISECOND, 116 / 119.5);
	uint64_t sent = 0;
	for (size_t i = 0; i < rig->count; i++)
		sent += port_statistics(rig->stations[i].port).sent_bytes;
	ck_assert_double_lt((double)sent / (double)flow->bytes, 1.08);
	ck_assert_uint_eq(rig_counter(rig, "datagrams_repaired"), 0);
	rig_free(rig);
}
END_TEST

START_TEST(eight_senders_share_two_receivers_equally)
{
	struct rig *rig = rig_new(_i, 10, gigabit, 0, 0);
	for (size_t sender = 2; sender < 10; sender++)
		flow_offer(FLOW(rig, sender, 0, 1), ENDLESS);
	rig_run(rig, 100 * MILLISECOND);
	expect_fair(rig, "8 senders into the same 2", 500 * MILLISECOND, 0.95);
	ck_assert_double_lt(loss_of(rig), 0.001);
	rig_free(rig);
}
END_TEST

START_TEST(senders_that_join_and_leave_converge_at_once)
{
	struct rig *rig = rig_new(_i, 5, gigabit, 0, 0);
	for (size_t step = 0; step < 5; step++) {
		if (step < 3)
			flow_offer(FLOW(rig, step, 3, 4), ENDLESS);
		else
			flow_offer(&rig->flows[step - 3], 0);
		rig_run(rig, 100 * MILLISECOND);
		expect_fair(rig, "100 ms after a sender joins or leaves", 100 * MILLISECOND, 0.9);
	}
	ck_assert_double_lt(loss_of(rig), 0.001);
	rig_free(rig);
}
END_TEST

START_TEST(others_take_up_what_a_slow_link_leaves)
{
	struct rig *rig = rig_new(_i, 5, gigabit, 0, 0);
	port_shape(rig->stations[1].port)->bits_per_s = 100 * MBIT;
	flow_offer(FLOW(rig, 0, 1, 2), ENDLESS);
	flow_offer(FLOW(rig, 0, 3, 4), ENDLESS);
	rig_run(rig, 200 * MILLISECOND);
	expect_fair(rig, "100 Mbit receiver; the sender's other set", 300 * MILLISECOND, 0.9);
	flow_offer(&rig->flows[1], 0);
	flow_offer(FLOW(rig, 3, 2, 4), ENDLESS);
	rig_run(rig, 200 * MILLISECOND);
	expect_fair(rig, "100 Mbit receiver; another sender", 300 * MILLISECOND, 0.9);
	ck_assert_double_lt(loss_of(rig), 0.001);
	rig_free(rig);
}
END_TEST

START_TEST(senders_follow_a_slow_disk_and_share_it)
{
	struct rig *rig = rig_new(_i, 5, gigabit, 0, 0);
	struct station *slow = &rig->stations[2];
	slow->disk_bytes_per_s = 30000000;
	flow_offer(FLOW(rig, 0, 2, 3), ENDLESS);
	flow_offer(FLOW(rig, 1, 2, 3), ENDLESS);
	flow_offer(FLOW(rig, 4, 0, 3), ENDLESS);
	rig_run(rig, 1200 * MILLISECOND);
	expect_fair(rig, "30 MB/s disk", SECOND, 0.9);
	ck_assert_uint_le(slow->peak_buffered_bytes, RIG_BUFFER_BYTES);
	struct rmp_path path = rmp_path(rig->stations[4].rmp, slow->settings.self);
	ck_assert_double_eq_tol((double)path.capacity_bytes_per_s, 30e6, 3e6);
	rig_free(rig);
}
END_TEST

START_TEST(the_rate_follows_a_link_that_changes_speed)
{
	struct rig *rig = rig_new(_i, 3, gigabit, 0, 0);
	flow_offer(FLOW(rig, 0, 1, 2), ENDLESS);
	rig_run(rig, 200 * MILLISECOND);
	port_shape(rig->stations[1].port)->bits_per_s = 100 * MBIT;
	rig_run(rig, 300 * MILLISECOND);
	expect_fair(rig, "after the link slowed to 100 Mbit", 500 * MILLISECOND, 0.9);
	port_shape(rig->stations[1].port)->bits_per_s = GBIT;
	rig_run(rig, 2500 * MILLISECOND);
	expect_fair(rig, "after it recovered", 200 * MILLISECOND, 0.9);
	rig_free(rig);
}
END_TEST

START_TEST(a_longer_path_is_not_taken_for_a_queue)
{
	struct rig *rig = rig_new(_i, 3, gigabit, 0, 0);
	flow_offer(FLOW(rig, 0, 1, 2), ENDLESS);
	rig_run(rig, 200 * MILLISECOND);
	port_shape(rig->stations[1].port)->delay_ns = MILLISECOND;
	rig_run(rig, 500 * MILLISECOND);
	expect_fair(rig, "after the path grew by 1 ms", 200 * MILLISECOND, 0.9);
	rig_free(rig);
}
END_TEST

START_TEST(random_loss_and_reordering_do_not_lower_the_rate)
{
	struct port_shape lossy = gigabit;
	lossy.loss = 0.01;
	lossy.reordering = 0.01;
	struct rig *rig = rig_new(_i, 3, lossy, 0, 0);
	flow_offer(FLOW(rig, 0, 1, 2), ENDLESS);
	rig_run(rig, 100 * MILLISECOND);
	expect_fair(rig, "1% loss and 1% reordering", 500 * MILLISECOND, 0.9);
	ck_assert_double_lt(loss_of(rig), 0.012);
	rig_free(rig);
}
END_TEST

static void expect_tcp_shares(struct rig *rig, struct station *from, struct station *to)
{
	struct flow *flow = flow_offer(FLOW(rig, 0, 1, 2), ENDLESS);
	for (int i = 0; i < 600; i++)
		rmp_send(station_enter(from), to->settings.self, LANE_BULK,
			 (struct message){.payload = rig->noise});
	rig_run(rig, 300 * MILLISECOND);
	uint64_t before = to->link_bytes;
	rig_mark(rig);
	rig_run(rig, 500 * MILLISECOND);
	double tcp = 2 * (double)(to->link_bytes - before);
	EXPECT(&rig->world, fmin(tcp, flow_rate(flow)) > 0.3 * GIGABIT_RATE,
	       "TCP has %.0f and the stream %.0f MB/s", tcp / 1e6, flow_rate(flow) / 1e6);
	rig_free(rig);
}

START_TEST(tcp_into_the_same_port_gets_its_part)
{
	struct rig *rig =
		rig_new(_i, 4, (struct port_shape){.bits_per_s = GBIT, .buffer_bytes = MIB}, 0, 0);
	expect_tcp_shares(rig, &rig->stations[3], &rig->stations[1]);
}
END_TEST

START_TEST(tcp_out_of_the_same_port_gets_its_part)
{
	struct rig *rig = rig_new(_i, 4, gigabit, 0, 0);
	expect_tcp_shares(rig, &rig->stations[0], &rig->stations[3]);
}
END_TEST

START_TEST(a_bulk_stream_wakes_its_receivers_once_for_several_bursts)
{
	struct rig *rig = rig_new(_i, 3, gigabit, 0, 0);
	flow_offer(FLOW(rig, 0, 1, 2), ENDLESS);
	rig_run(rig, 200 * MILLISECOND);
	struct station *receiver = &rig->stations[1];
	receiver->polls = 0;
	expect_fair(rig, "1 sender to 2", 400 * MILLISECOND, 116 / 119.5);
	ck_assert_uint_lt(receiver->polls, 400 * MILLISECOND / (1500 * MICROSECOND));
	rig_free(rig);
}
END_TEST

START_TEST(small_messages_pass_a_bulk_stream)
{
	struct rig *rig = rig_new(_i, 4, gigabit, 0, 0);
	flow_offer(FLOW(rig, 0, 1, 2), ENDLESS);
	struct flow *small = FLOW(rig, 0, 1, 3);
	rig_run(rig, 100 * MILLISECOND);
	for (int i = 0; i < 100; i++) {
		flow_offer(small, 4 * KIB);
		rig_run(rig, 3 * MILLISECOND);
	}
	ck_assert_uint_eq(small->receivers[0].messages, 100);
	ck_assert_uint_lt(small->receivers[0].longest_delay_ns, 3 * MILLISECOND);
	rig_free(rig);
}
END_TEST

/* Even: two senders into one receiver. Odd: one sender's own link. */
START_TEST(weights_and_reservations_divide_a_link)
{
	struct rig *rig = rig_new(_i, 4, gigabit, 0, 0);
	struct flow *heavy = flow_offer(FLOW(rig, 0, 2), ENDLESS);
	struct flow *light = flow_offer(_i % 2 ? FLOW(rig, 0, 3) : FLOW(rig, 1, 2), ENDLESS);
	rmp_stream_set_claim(heavy->stream, 3, 0);
	rig_run(rig, 100 * MILLISECOND);
	rig_mark(rig);
	rig_run(rig, 200 * MILLISECOND);
	ck_assert_double_eq_tol(flow_rate(heavy) / flow_rate(light), 3, 0.15);
	ck_assert_double_gt(flow_rate(heavy) + flow_rate(light), 0.95 * GIGABIT_RATE);

	rmp_stream_set_claim(light->stream, 0.001, 70000000);
	rig_run(rig, 20 * MILLISECOND);
	rig_mark(rig);
	rig_run(rig, SECOND);
	ck_assert_double_eq_tol(flow_rate(light), 70e6, 1e6);

	flow_offer(light, 0);
	rig_run(rig, 50 * MILLISECOND);
	expect_fair(rig, "beside an unused reservation", 100 * MILLISECOND, 0.95);
	rig_free(rig);
}
END_TEST

START_TEST(compression_runs_only_where_the_link_is_the_limit)
{
	struct rig *rig = rig_new(_i, 3, (struct port_shape){.bits_per_s = 100 * MBIT}, 0, 0);
	struct flow *flow = FLOW(rig, 0, 1, 2);
	flow->text = true;
	for (int i = 0; i < 50; i++) {
		flow_offer(flow, 4 * KIB);
		rig_run(rig, 2 * MILLISECOND);
	}
	ck_assert_uint_eq(rig_counter(rig, "compression_saved_bytes"), 0);
	flow_offer(flow, ENDLESS);
	rig_run(rig, 100 * MILLISECOND);
	expect_fair(rig, "text, at 100 Mbit", 300 * MILLISECOND, 2);
	rig_free(rig);
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_loop_test(tests, all_sending_at_once_fill_every_link, 0,
			    (int)COUNT_OF(ring_cases) - (getenv("SIM_LONG") ? 0 : LONG_RING_CASES));
	add_seeded_test(tests, one_sender_fills_the_link_and_sends_each_byte_once, 1);
	add_seeded_test(tests, eight_senders_share_two_receivers_equally, 1);
	add_seeded_test(tests, senders_that_join_and_leave_converge_at_once, 1);
	add_seeded_test(tests, others_take_up_what_a_slow_link_leaves, 1);
	add_seeded_test(tests, senders_follow_a_slow_disk_and_share_it, 1);
	add_seeded_test(tests, the_rate_follows_a_link_that_changes_speed, 1);
	add_seeded_test(tests, a_longer_path_is_not_taken_for_a_queue, 1);
	add_seeded_test(tests, random_loss_and_reordering_do_not_lower_the_rate, 1);
	add_seeded_test(tests, tcp_into_the_same_port_gets_its_part, 1);
	add_seeded_test(tests, tcp_out_of_the_same_port_gets_its_part, 1);
	add_seeded_test(tests, a_bulk_stream_wakes_its_receivers_once_for_several_bursts, 1);
	add_seeded_test(tests, small_messages_pass_a_bulk_stream, 1);
	add_seeded_test(tests, weights_and_reservations_divide_a_link, 2);
	add_seeded_test(tests, compression_runs_only_where_the_link_is_the_limit, 1);
}

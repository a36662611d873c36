/* The real sockets, on the loopback of a network namespace that each test makes for itself. */
#include <errno.h>
#include <event2/event.h>
#include <net/if.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "io/udp_state.h"
#include "unit/runner.h"

enum { MULTICAST_PORT = 7401, DATAGRAM_BYTES = 1000, BURST_BYTES = 9500 };

struct endpoint_under_test {
	struct udp *udp;
	size_t datagrams, bytes;
	uint64_t arrived_ns;
};

static struct event_base *base;
static uint8_t pattern[BURST_BYTES];

static uint32_t group_number(uint32_t number)
{
	return 0xefc00100 + number;
}

static void set_loopback(bool up)
{
	int control = socket(AF_INET, SOCK_DGRAM, 0);
	struct ifreq request = {.ifr_name = "lo", .ifr_flags = up ? IFF_UP : 0};
	ck_assert_int_eq(ioctl(control, SIOCSIFFLAGS, &request), 0);
	close(control);
}

static void enter_own_network(void)
{
	ck_assert_msg(unshare(CLONE_NEWNET | (geteuid() ? CLONE_NEWUSER : 0)) == 0,
		      "cannot make a network namespace: %s", strerror(errno));
	set_loopback(true);
	base = event_base_new();
	for (size_t i = 0; i < sizeof pattern; i++)
		pattern[i] = (uint8_t)(i % DATAGRAM_BYTES);
}

static void leave_own_network(void)
{
	event_base_free(base);
}

static void receive(void *context, struct slice burst, size_t datagram_bytes, uint64_t arrived_ns)
{
	struct endpoint_under_test *end = context;
	ck_assert(datagram_bytes == DATAGRAM_BYTES || datagram_bytes == burst.length);
	ck_assert_mem_eq(burst.data, pattern, burst.length);
	end->datagrams += howmany(burst.length, datagram_bytes);
	end->bytes += burst.length;
	end->arrived_ns = arrived_ns;
}

static void ignore(struct log *log UNUSED, enum log_level level UNUSED,
		   struct log_fields fields UNUSED, const char *format UNUSED,
		   va_list arguments UNUSED)
{
}

static struct udp *try_open(struct endpoint_under_test *end, uint16_t port, uint32_t buffer_bytes,
			    struct error *error)
{
	static struct log log = {ignore};
	struct udp_options options = {
		{INADDR_LOOPBACK, port}, MULTICAST_PORT, buffer_bytes, receive, end};
	return udp_open(base, &options, &log, error);
}

static void open_end(struct endpoint_under_test *end, uint16_t port)
{
	struct error error = {0};
	*end = (struct endpoint_under_test){
		.udp = try_open(end, port, UDP_RECEIVE_BUFFER_BYTES, &error)};
	ck_assert_msg(end->udp, "%s", error.text);
}

static int send_to_group(struct endpoint_under_test *from, uint32_t number)
{
	struct iovec parts[] = {{pattern, 1234}, {pattern + 1234, BURST_BYTES - 1234}};
	struct endpoint to = {group_number(number), MULTICAST_PORT};
	return udp_send_burst(from->udp, to, parts, COUNT_OF(parts), DATAGRAM_BYTES);
}

static void await_bursts(const struct endpoint_under_test *end, size_t count)
{
	while (end->bytes < count * BURST_BYTES)
		event_base_loop(base, EVLOOP_ONCE);
	ck_assert_uint_eq(end->datagrams, count * howmany(BURST_BYTES, DATAGRAM_BYTES));
}

START_TEST(sixty_four_groups_work_and_each_reaches_only_its_members)
{
	struct endpoint_under_test sender, all, one;
	open_end(&sender, 7000);
	open_end(&all, 7001);
	open_end(&one, 7002);
	for (uint32_t number = 0; number < 64; number++)
		ck_assert_int_eq(udp_join(all.udp, group_number(number)), 0);
	ck_assert_int_eq(udp_join(one.udp, group_number(63)), 0);
	ck_assert_int_eq(udp_join(one.udp, group_number(63)), 0);
	ck_assert_int_eq(udp_join(one.udp, group_number(5)), 0);
	udp_leave(one.udp, group_number(63));
	udp_leave(one.udp, group_number(5));
	for (uint32_t number = 0; number < 64; number++) {
		ck_assert_int_eq(send_to_group(&sender, number), 0);
		await_bursts(&all, number + 1);
	}
	await_bursts(&one, 1);
	ck_assert_uint_eq(sender.bytes, 0);
	udp_close(sender.udp);
	udp_close(all.udp);
	udp_close(one.udp);
}
END_TEST

START_TEST(datagrams_wait_to_be_collected_only_while_it_dozes)
{
	struct endpoint_under_test end;
	open_end(&end, 7000);
	udp_doze(end.udp, true);
	udp_join(end.udp, group_number(0));
	ck_assert_int_eq(send_to_group(&end, 0), 0);
	event_base_loop(base, EVLOOP_NONBLOCK);
	ck_assert_uint_eq(end.bytes, 0);
	while (end.bytes < BURST_BYTES)
		udp_collect(end.udp);
	ck_assert_int_eq(send_to_group(&end, 0), 0);
	udp_doze(end.udp, false);
	await_bursts(&end, 2);
	udp_close(end.udp);
}
END_TEST

START_TEST(a_refusal_of_segmentation_leads_to_plain_datagrams)
{
	struct endpoint_under_test end;
	open_end(&end, 7000);
	udp_join(end.udp, group_number(0));
	/* The kernel refuses to segment what it does not checksum. */
	ck_assert(udp_set_option(end.udp->data_socket, SOL_SOCKET, SO_NO_CHECK, 1));
	for (size_t count = 1; count <= 2; count++) {
		ck_assert_int_eq(send_to_group(&end, 0), 0);
		await_bursts(&end, count);
	}
	ck_assert_uint_eq(end.udp->counters.segmentation_refusals.value, 1);
	udp_close(end.udp);
}
END_TEST

START_TEST(the_facts_are_what_the_kernel_granted_and_stamped)
{
	struct endpoint_under_test end = {0};
	struct error error = {0};
	end.udp = try_open(&end, 7000, 100000, &error);
	udp_join(end.udp, group_number(0));
	struct net_facts before = udp_facts(end.udp);
	ck_assert_uint_eq(before.receive_buffer_bytes, 100000);
	ck_assert_uint_eq(before.mtu, 65536);
	ck_assert_int_eq(send_to_group(&end, 0), 0);
	ck_assert_uint_ne(end.udp->timing.answered_ns, 0);
	await_bursts(&end, 1);
	ck_assert(before.clock_ns <= end.arrived_ns &&
		  end.arrived_ns <= udp_facts(end.udp).clock_ns);

	struct interface_traffic traffic;
	ck_assert(interface_read_traffic(end.udp->interface, &traffic));
	ck_assert(traffic.in_bytes >= BURST_BYTES && traffic.out_bytes < 2 * (uint64_t)BURST_BYTES);

	ck_assert_ptr_null(try_open(&end, 7000, 100000, &error));
	ck_assert_ptr_nonnull(strstr(error.text, "UDP port 7000"));
	udp_close(end.udp);
}
END_TEST

START_TEST(nothing_is_sent_while_the_interface_is_down)
{
	struct endpoint_under_test end;
	open_end(&end, 7000);
	udp_join(end.udp, group_number(0));
	for (int up = 0; up < 2; up++) {
		set_loopback(up);
		while (interface_now(end.udp->interface).up != up)
			event_base_loop(base, EVLOOP_ONCE);
		ck_assert_int_eq(send_to_group(&end, 0), up ? 0 : -ENETDOWN);
	}
	await_bursts(&end, 1);
	udp_close(end.udp);
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, enter_own_network, leave_own_network);
	tcase_add_test(tests, sixty_four_groups_work_and_each_reaches_only_its_members);
	tcase_add_test(tests, datagrams_wait_to_be_collected_only_while_it_dozes);
	tcase_add_test(tests, a_refusal_of_segmentation_leads_to_plain_datagrams);
	tcase_add_test(tests, the_facts_are_what_the_kernel_granted_and_stamped);
	tcase_add_test(tests, nothing_is_sent_while_the_interface_is_down);
}

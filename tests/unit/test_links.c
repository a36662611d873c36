/* Real links between nodes on loopback addresses, in one event loop and without the core. */
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/random.h"
#include "io/address.h"
#include "io/doorway.h"
#include "io/links.h"
#include "unit/runner.h"

#define PATIENCE_NS (20 * SECOND)

struct side {
	struct config config;
	struct peer_settings peers[2];
	struct links *links;
	struct log log;
	char logged[16384];
	bool up;
	unsigned ups;
	uint8_t secret[LINK_SECRET_BYTES];
	struct random expected[LANE_COUNT]; /* in step with the sender's */
	unsigned received;
};

static struct event_base *base;
static struct side *low, *high; /* by node ID: `low` dials and `high` knocks */

__attribute__((format(printf, 4, 0))) static void keep_line(struct log *log,
							    UNUSED enum log_level level,
							    UNUSED struct log_fields fields,
							    const char *format, va_list arguments)
{
	struct side *side = CONTAINER_OF(log, struct side, log);
	size_t used = strlen(side->logged);
	vsnprintf(side->logged + used, sizeof side->logged - used, format, arguments);
}

static void on_up(void *context, UNUSED node_id peer, const uint8_t secret[LINK_SECRET_BYTES])
{
	struct side *side = context;
	ck_assert(!side->up);
	side->up = true;
	side->ups++;
	memcpy(side->secret, secret, LINK_SECRET_BYTES);
}

static void on_down(void *context, UNUSED node_id peer, UNUSED const char *why)
{
	((struct side *)context)->up = false;
}

static struct slice random_part(struct random *random, size_t most)
{
	size_t kind = random_below(random, 16);
	struct slice part = slice_new(kind == 0  ? most
				      : kind < 4 ? 0
				      : kind < 8 ? random_below(random, 40000)
						 : random_below(random, 100));
	random_fill(random, part.data, part.length);
	return part;
}

static struct message random_message(struct random *random)
{
	struct slice head = random_part(random, LINK_HEAD_MAX);
	return (struct message){head, random_part(random, LINK_PAYLOAD_MAX)};
}

static bool same_bytes(struct slice a, struct slice b)
{
	return a.length == b.length && (!a.length || !memcmp(a.data, b.data, a.length));
}

static void on_message(void *context, UNUSED node_id peer, enum lane lane, struct message message)
{
	struct side *side = context;
	struct message expected = random_message(&side->expected[lane]);
	ck_assert(side->up);
	ck_assert(same_bytes(message.head, expected.head));
	ck_assert(same_bytes(message.payload, expected.payload));
	message_release(&expected);
	side->received++;
}

static void set_keys(struct side *side, const char *letters)
{
	struct keyring *keyring = &side->config.keyring;
	for (keyring->count = 0; letters[keyring->count]; keyring->count++)
		memset(&keyring->keys[keyring->count], letters[keyring->count], sizeof(struct key));
	if (side->links)
		links_reconfigure(side->links, &side->config);
}

static struct peer_settings peer_at(const char *name, uint32_t host)
{
	/* Addresses of this process alone, so that test programs can run side by side. */
	uint32_t address = UINT32_C(0x7f800000) | (getpid() & 0xfffff) << 3 | host;
	struct peer_settings peer = {.id = node_id_of(name), .endpoint = {address, 7400}};
	snprintf(peer.name, sizeof peer.name, "%s", name);
	return peer;
}

static struct side *new_side(size_t index)
{
	struct side *side = NEW(struct side);
	bool ordered = node_id_of("a") < node_id_of("b");
	side->peers[0] = peer_at(ordered ? "a" : "b", 1);
	side->peers[1] = peer_at(ordered ? "b" : "a", 2);
	side->config.settings = (struct settings){.cluster = "test",
						  .self = side->peers[index].id,
						  .peers = side->peers,
						  .peer_count = 2};
	memcpy(side->config.settings.name, side->peers[index].name, NAME_BYTES);
	side->log.write = keep_line;
	set_keys(side, "k");
	return side;
}

static void start(struct side *side)
{
	static const struct link_events events = {on_up, on_down, on_message};
	struct error error;
	side->links = links_open(base, &side->config, &side->log, &events, side, &error);
	ck_assert_msg(side->links, "%s", error.text);
}

static void stop(struct side *side)
{
	if (side->links)
		links_close(side->links);
	side->links = NULL;
	side->up = false;
}

static void set_up(void)
{
	signal(SIGPIPE, SIG_IGN);
	base = event_base_new();
	low = new_side(0);
	high = new_side(1);
}

static void tear_down(void)
{
	stop(low);
	stop(high);
	free(low);
	free(high);
	event_base_free(base);
}

static void turn(uint64_t deadline_ns, const char *awaited)
{
	ck_assert_msg(monotonic_ns() < deadline_ns, "never: %s\nlow: %.400s\nhigh: %.400s", awaited,
		      low->logged, high->logged);
	event_base_loop(base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
	if (low->links)
		links_flush(low->links);
	if (high->links)
		links_flush(high->links);
	usleep(200);
}

#define RUN_UNTIL(condition) \
	for (uint64_t deadline_ns = monotonic_ns() + PATIENCE_NS; !(condition);) \
	turn(deadline_ns, #condition)

static void link_both(void)
{
	start(low);
	start(high);
	RUN_UNTIL(low->up && high->up);
}

static node_id id_of(const struct side *side)
{
	return side->config.settings.self;
}

static void exchange(unsigned count)
{
	struct side *sides[] = {low, high};
	for (size_t s = 0; s < 2; s++) {
		struct side *from = sides[s], *to = sides[1 - s];
		to->received = 0;
		for (enum lane lane = 0; lane < LANE_COUNT; lane++) {
			struct random random = to->expected[lane] = (struct random){2 * s + lane};
			for (unsigned i = 0; i < count; i++) {
				struct message message = random_message(&random);
				links_send(from->links, id_of(to), lane, message);
				message_release(&message);
			}
		}
	}
	RUN_UNTIL(low->received == 2 * count && high->received == 2 * count);
}

START_TEST(messages_of_every_size_arrive_whole_and_in_order)
{
	link_both();
	ck_assert_mem_eq(low->secret, high->secret, LINK_SECRET_BYTES);
	exchange(80);
	ck_assert_uint_eq(links_backlog(low->links, id_of(high), LANE_BULK), 0);
	ck_assert_uint_eq(low->ups + high->ups, 2);
}
END_TEST

START_TEST(a_reset_link_comes_back_with_a_new_secret)
{
	link_both();
	uint8_t first[LINK_SECRET_BYTES];
	memcpy(first, low->secret, sizeof first);
	links_reset(_i ? low->links : high->links, id_of(_i ? high : low), "asked to");
	ck_assert(low->up && high->up);
	RUN_UNTIL(low->ups == 2 && high->ups == 2);
	ck_assert_mem_ne(first, low->secret, sizeof first);
	exchange(3);
}
END_TEST

/* Copies of its connections keep them open, as after a power cut, when no FIN is sent. */
static void vanish(struct side *side)
{
	for (int fd = 3; fd < 100; fd++) {
		struct sockaddr_in own = {0}, other;
		if (!getpeername(fd, (struct sockaddr *)&other, &(socklen_t){sizeof other}) &&
		    !getsockname(fd, (struct sockaddr *)&own, &(socklen_t){sizeof own}) &&
		    ntohl(own.sin_addr.s_addr) == config_own_endpoint(&side->config).address)
			dup2(fd, 100 + fd);
	}
	stop(side);
}

START_TEST(a_restarted_peer_replaces_its_stale_link)
{
	struct side *restarted = _i ? low : high, *other = _i ? high : low;
	link_both();
	exchange(1);
	vanish(restarted);
	start(restarted);
	RUN_UNTIL(low->ups == 2 && high->ups == 2);
	ck_assert_ptr_nonnull(strstr(other->logged, "it restarted"));
	exchange(3);
}
END_TEST

static void expect_refusal(const char *refuser_says, const char *dialer_says)
{
	start(low);
	start(high);
	RUN_UNTIL(strstr(high->logged, refuser_says) && strstr(low->logged, dialer_says));
	ck_assert_uint_eq(low->ups + high->ups, 0);
}

START_TEST(both_sides_say_that_the_keys_differ)
{
	set_keys(low, "x");
	expect_refusal("another cluster key (key ID 7878787878787878; this node's is 6b6b",
		       "another cluster key (this node's key ID is 7878");
}
END_TEST

START_TEST(the_right_key_id_is_not_enough)
{
	low->config.keyring.keys[0].secret[0] ^= 1;
	expect_refusal("handshake with the cluster key failed",
		       "handshake with the cluster key failed");
}
END_TEST

START_TEST(both_sides_say_that_the_clusters_differ)
{
	strcpy(low->config.settings.cluster, "else");
	expect_refusal("belongs to cluster else, and this node to test",
		       "another cluster than else");
}
END_TEST

START_TEST(both_sides_say_that_the_dialer_is_unknown)
{
	high->peers[0] = peer_at("c", 3);
	expect_refusal("not among the peers", "does not list");
}
END_TEST

START_TEST(both_sides_say_that_another_node_answered)
{
	low->peers[1] = peer_at("c", 2);
	expect_refusal("it expects c at this address", "has another name");
}
END_TEST

START_TEST(both_sides_say_that_the_address_differs)
{
	high->peers[0] = peer_at(high->peers[0].name, 3);
	expect_refusal("[peers] has it at 127.", "at another address");
}
END_TEST

START_TEST(a_link_outlives_the_key_that_opened_it)
{
	link_both();
	const char *steps[] = {"kn", "n"};
	for (size_t i = 0; i < 2 * COUNT_OF(steps); i++) {
		set_keys(i % 2 ? low : high, steps[i / 2]);
		exchange(2);
	}
	ck_assert_uint_eq(low->ups + high->ups, 2);
	ck_assert(links_peer_holds(low->links, id_of(high), &low->config.keyring.keys[0]));
}
END_TEST

START_TEST(a_peer_left_with_only_a_retired_key_is_cut_off)
{
	link_both();
	set_keys(high, "kn");
	exchange(1);
	ck_assert(!links_peer_holds(high->links, id_of(low), &high->config.keyring.keys[1]));
	set_keys(high, "n");
	RUN_UNTIL(!low->up && !high->up && strstr(low->logged, "another cluster key"));
}
END_TEST

START_TEST(a_removed_peer_loses_its_link_and_regains_it_when_added)
{
	link_both();
	low->config.settings.peer_count = 1;
	links_reconfigure(low->links, &low->config);
	ck_assert(!low->up);
	RUN_UNTIL(strstr(high->logged, "does not list"));
	low->config.settings.peer_count = 2;
	links_reconfigure(low->links, &low->config);
	RUN_UNTIL(low->up && high->up);
}
END_TEST

static size_t count_closed(const int *fds, size_t count)
{
	size_t closed = 0;
	for (size_t i = 0; i < count; i++)
		closed += recv(fds[i], &(char){0}, 1, MSG_DONTWAIT) == 0;
	return closed;
}

START_TEST(idle_connections_are_bounded_and_keep_no_peer_out)
{
	int fds[3 * STRANGER_VISITS];
	struct sockaddr_in door = endpoint_to_socket(high->peers[1].endpoint);
	start(high);
	for (size_t i = 0; i < COUNT_OF(fds); i++) {
		fds[i] = socket(AF_INET, SOCK_STREAM, 0);
		ck_assert_int_eq(connect(fds[i], (struct sockaddr *)&door, sizeof door), 0);
	}
	start(low);
	RUN_UNTIL(low->up && high->up);
	RUN_UNTIL(count_closed(fds, COUNT_OF(fds)) >= COUNT_OF(fds) - STRANGER_VISITS);
	struct counter_list counters = links_doorway_counters(high->links);
	ck_assert_str_eq(counters.counters[2].name, "handshakes_evicted");
	ck_assert_uint_ge(counters.counters[2].value, COUNT_OF(fds) - STRANGER_VISITS);
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, set_up, tear_down);
	tcase_add_test(tests, messages_of_every_size_arrive_whole_and_in_order);
	tcase_add_loop_test(tests, a_reset_link_comes_back_with_a_new_secret, 0, 2);
	tcase_add_loop_test(tests, a_restarted_peer_replaces_its_stale_link, 0, 2);
	tcase_add_test(tests, both_sides_say_that_the_keys_differ);
	tcase_add_test(tests, the_right_key_id_is_not_enough);
	tcase_add_test(tests, both_sides_say_that_the_clusters_differ);
	tcase_add_test(tests, both_sides_say_that_the_dialer_is_unknown);
	tcase_add_test(tests, both_sides_say_that_another_node_answered);
	tcase_add_test(tests, both_sides_say_that_the_address_differs);
	tcase_add_test(tests, a_link_outlives_the_key_that_opened_it);
	tcase_add_test(tests, a_peer_left_with_only_a_retired_key_is_cut_off);
	tcase_add_test(tests, a_removed_peer_loses_its_link_and_regains_it_when_added);
	tcase_add_test(tests, idle_connections_are_bounded_and_keep_no_peer_out);
}

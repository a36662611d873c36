/* What udp.c, udp_receive.c and udp_send.c share. */
#pragma once

#include <bsd/sys/queue.h>
#include <netinet/in.h>
#include <time.h>
#include <uthash.h>

#include "io/address.h"
#include "io/interface.h"
#include "io/loop.h"
#include "io/udp.h"

enum { UDP_PACKET_HEADERS_BYTES = 42, UDP_TIMED_BURSTS = 128 };

#define UDP_COUNTERS(X) \
	X(segmentation_refusals, "times that the device refused UDP segmentation offload") \
	X(local_drops, "bursts dropped by this host's own queue") \
	X(interface_changes, "times that the node's interface went, came or was replaced")

struct udp_counters {
	UDP_COUNTERS(COUNTER_FIELD)
};

struct udp_listener {
	LIST_ENTRY(udp_listener) link;
	struct udp *udp;
	int socket;
	struct event *readable;
};

struct udp_group {
	UT_hash_handle hh;
	uint32_t address;
	size_t users;
	struct udp_listener *listener; /* NULL while it is not joined */
	unsigned interface_index;
};

struct timed_burst {
	uint64_t sent_ns, queued_wall_ns, wire_bytes;
};

struct udp {
	struct event_base *base;
	struct udp_options options;
	struct log *log;
	struct udp_counters counters;
	struct interface_watch *interface;
	uint32_t granted_buffer_bytes;

	struct udp_listener *unicast;
	LIST_HEAD(, udp_listener) multicast; /* a socket takes only so many groups */
	struct udp_group *groups;
	uint8_t *buffers;
	bool dozing;

	int data_socket; /* nothing polls it, so its timestamps wake nobody */
	bool segments_by_hand;
	struct {
		uint64_t asked_ns, answered_ns, wire_bytes;
		struct departure latest;
		uint32_t next_queued, next_left;
		struct timed_burst bursts[UDP_TIMED_BURSTS];
	} timing;

	struct {
		uint64_t at_ns;
		struct interface_traffic all, ours;
		double in_rate, out_rate;
	} other;
};

static inline uint64_t udp_nanoseconds(struct timespec time)
{
	return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

bool udp_set_option(int socket, int level, int name, int value);
/* Past the system's limit, if the process may. */
void udp_ask_for_buffer(int socket, int forced_name, int name, uint32_t bytes);
void udp_measure_other_traffic(struct udp *udp, uint64_t now_ns);

/* udp_receive.c; both set errno on failure. */
struct udp_listener *udp_listen(struct udp *udp, struct endpoint endpoint, bool multicast);
void udp_stop_listening(struct udp_listener *listener);

/* udp_send.c */
bool udp_open_data_socket(struct udp *udp);
void udp_aim_data_socket(struct udp *udp);

/* What the transport's files share. Rates are bytes per second on the wire, headers included. */
#pragma once

#include <uthash.h>

#include "rmp/bottleneck.h"
#include "rmp/meter.h"
#include "rmp/rmp.h"
#include "rmp/seal.h"
#include "wire/channel.h"

/* Just short of a new key and of the wrap of a header's 32 bits, so both are everyday events. */
#define FIRST_FRAME ((UINT64_C(1) << 32) - 8)

/* The part of the bytes on the wire that is the blocks' own, at an MTU of 1500. */
#define PAYLOAD_PART 0.945

enum {
	IP_AND_UDP_BYTES = 28,
	WIRE_OVERHEAD_BYTES = IP_AND_UDP_BYTES + 14,
	BURST_BYTES_MAX = 65507,
	FRAMES_IN_FLIGHT_MAX = 4096,
	LEAST_WINDOW_BYTES = 64 * 1024,
	LEAST_CREDIT_BYTES = 256 * 1024,
};

#define RMP_COUNTERS(X) \
	X(sessions_ended, "sessions with a peer that ended") \
	X(sessions_timed_out, "sessions ended because the peer fell silent") \
	X(protocol_errors, "sessions ended because the peer broke the protocol") \
	X(signals_tunnelled, "heartbeats and reports sent by TCP because UDP did not arrive") \
	X(signals_stale, "heartbeats and reports that came twice or out of order") \
	X(datagrams_malformed, "datagrams of no known version or shape") \
	X(datagrams_foreign, "datagrams of no current stream or session") \
	X(datagrams_unauthentic, "datagrams that failed their check or tag") \
	X(datagrams_duplicate, "datagrams whose data was already here") \
	X(datagrams_sent, "datagrams of data multicast") \
	X(datagrams_received, "datagrams of data received") \
	X(datagrams_reordered, "datagrams that arrived after a later one") \
	X(datagrams_repaired, "datagrams that a receiver missed, sent again by TCP") \
	X(send_errors, "bursts that the host could not send") \
	X(frames_damaged, "frames that failed their tag and were fetched again") \
	X(naks_sent, "requests for repair") \
	X(multicast_fallbacks, "times that a receiver was moved from multicast to TCP") \
	X(join_failures, "multicast groups that could not be joined") \
	X(receivers_left_behind, "receivers that a stream went on without") \
	X(delivery_pauses, "times that delivery waited for the disks") \
	X(window_waits, "times that a stream waited for a report") \
	X(stream_bytes, "bytes of frames sealed") \
	X(multicast_bytes, "bytes of frames multicast") \
	X(multicast_saved_bytes, "bytes that a copy for each receiver would have added") \
	X(tcp_delivery_bytes, "bytes of frames sent by TCP, where multicast did not reach") \
	X(repair_bytes, "bytes of frames sent again by TCP") \
	X(compression_saved_bytes, "bytes that LZ4 kept off the wire")

struct rmp_counters {
	RMP_COUNTERS(COUNTER_FIELD)
};

struct session {
	struct seal sealing, opening;
	uint64_t sent_counter, received_counter;
	bool closing; /* its link is being reset */
	bool deaf;    /* the peer misses our datagrams */
	uint64_t heartbeat_ns;
	uint64_t datagram_heard_ns;
	unsigned silent_ticks;
	size_t inbound_count;
	uint16_t mtu;
	uint64_t least_round_trip_ns; /* of late */

	/* The peer's latest timestamp, and when it came. */
	uint32_t stamp_us;
	uint64_t stamp_arrived_ns;
	/* The least one-way delay, which includes the difference between the clocks. */
	struct {
		bool known;
		uint32_t delay_us;
		uint64_t raised_ns;
		unsigned epoch;
	} baseline;
};

struct rmp_peer {
	UT_hash_handle hh;
	struct peer_settings settings;
	bool removed;
	struct rmp_path path;
	char why_down[160];
	struct session session; /* while path.up */

	struct fading_rate rate;
	uint64_t multicast_bytes, tcp_bytes, repair_bytes;
};

/* How fast the disks take what arrives. */
struct disk_pace {
	uint64_t due_ns, since_ns, since_bytes, seen_bytes, limited_ns;
	double rate;
	struct fading_rate arrived, delivered; /* before and after decompression */
};

struct rmp {
	const struct settings *settings;
	struct net *net;
	struct log *log;
	struct rmp_events events;
	void *context;
	uint64_t now_ns;
	bool poll_again;
	struct rmp_counters counters;

	struct rmp_peer *peers;
	uint64_t tick_ns, sessions_due_ns;
	struct joined_group *groups;

	TAILQ_HEAD(, rmp_stream) streams;
	struct bottleneck uplink;
	struct {
		uint64_t wait_ns, at_ns;
	} peak_wait;
	uint64_t departed_bytes;
	size_t retained_bytes;
	struct slice frame_buffer;

	struct inbound *inbounds;
	struct bottleneck downlink;
	struct disk_pace disk;
	size_t undelivered_bytes;
	bool delivery_paused;

	struct {
		struct fading_rate flow; /* multicast, in and out */
		uint64_t hurried_ns;
	} doze;
};

void doze_note_burst(struct rmp *rmp, size_t bytes);

/* What a node may keep for repair, and half of what it may hold undelivered. */
static inline size_t rmp_budget_bytes(const struct rmp *rmp)
{
	return MIN(MAX(rmp->settings->buffer_bytes / 4, MIB), GIB);
}

static inline uint64_t position_of(uint64_t frame, unsigned index)
{
	return frame * FRAME_DATAGRAMS_MAX + index;
}

/* A bit for each of the datagrams [from, to) of a frame. */
static inline uint64_t datagram_bits(unsigned from, unsigned to)
{
	return from < to ? UINT64_MAX >> (FRAME_DATAGRAMS_MAX - (to - from)) << from : 0;
}

/* Removes the lowest run of set bits, and gives its bounds. */
static inline void take_run(uint64_t *bits, unsigned *from, unsigned *to)
{
	*from = *to = (unsigned)__builtin_ctzll(*bits);
	while (*to < FRAME_DATAGRAMS_MAX && *bits >> *to & 1)
		++*to;
	*bits &= ~datagram_bits(*from, *to);
}

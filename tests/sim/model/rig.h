/* The transport alone on the simulated network, with checked traffic in place of the layers above.
 */
#pragma once

#include "sim/model/network.h"

enum { RIG_STATIONS_MAX = 256, RIG_FLOWS_MAX = 512, RIG_BUFFER_BYTES = 16 * 1024 * 1024 };

#define MBIT UINT64_C(1000000)
#define GBIT (1000 * MBIT)
#define ENDLESS UINT64_MAX

struct station {
	struct rig *rig;
	struct settings settings;
	struct port *port;
	struct rmp *rmp; /* NULL while stopped */
	struct network_host host;
	struct happening wake, disk_done;
	bool paused;

	uint64_t disk_bytes_per_s; /* 0: instant */
	struct rmp_sink sink;
	uint64_t writing_bytes, peak_buffered_bytes;
	unsigned sessions, gossips, streams_ended;
	uint64_t link_messages, link_bytes, polls;
};

struct flow_end {
	struct station *station;
	uint64_t messages, bytes;
	uint64_t last_ns, longest_gap_ns, longest_delay_ns;
};

/* One stream. Every receiver checks the order and the bytes of what it gets. */
struct flow {
	struct station *sender;
	struct rmp_stream *stream;
	size_t receiver_count;
	struct flow_end receivers[REPLICA_NODES_MAX];
	bool text; /* compressible */
	uint64_t left_bytes, offered_ns, messages, bytes;
	uint64_t marked_bytes, marked_ns;
};

struct rig {
	struct world world;
	struct network *network;
	struct slice noise, text;
	size_t count, flow_count;
	struct station stations[RIG_STATIONS_MAX];
	struct flow flows[RIG_FLOWS_MAX];
};

/* Each station lists those within `reach` of it in a ring; 0 for all. Returns with sessions up. */
struct rig *rig_new(uint64_t seed, size_t count, struct port_shape shape,
		    uint64_t shared_buffer_bytes, size_t reach);
void rig_free(struct rig *rig);
void rig_run(struct rig *rig, uint64_t duration_ns);
/* Runs until every receiver has all that was offered, and fails if that takes too long. */
void rig_deliver(struct rig *rig, uint64_t limit_ns);
uint64_t rig_counter(const struct rig *rig, const char *name);
void rig_mark(struct rig *rig); /* rates are measured from here */

void station_start(struct station *station);
void station_stop(struct station *station, bool silently);
void station_pause(struct station *station, bool paused);
struct rmp *station_enter(struct station *station); /* for a call from above; it is polled after */
uint64_t station_counter(const struct station *station, const char *name);
json_t *station_describe(struct station *station, const struct station *peer);
bool station_path_is(struct station *station, const struct station *peer, const char *path,
		     const char *part_of_why);

/* Stations go by their index; the receivers end with -1. */
struct flow *flow_open(struct rig *rig, size_t sender, const int *receivers);
#define FLOW(rig, sender, ...) flow_open(rig, sender, (const int[]){__VA_ARGS__, -1})
struct flow *flow_offer(struct flow *flow, uint64_t bytes); /* in place of what was left */
void flow_close(struct flow *flow);
void flow_leave_behind(struct flow *flow, const struct station *receiver);
double flow_rate(const struct flow *flow); /* bytes per second at its slowest receiver */

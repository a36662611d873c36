/* The sending end of a stream: outbound.c keeps it, pace.c sends it, and route.c mends it. */
#pragma once

#include "rmp/frame.h"
#include "rmp/ring.h"

enum route { ROUTE_PROBING, ROUTE_MULTICAST, ROUTE_BROKEN, ROUTE_DAMAGING };

struct stream_receiver {
	struct rmp_peer *peer; /* NULL once it is left behind */
	struct report report;  /* the latest */
	uint64_t reported_ns;  /* 0 before the first */

	uint64_t awaited_frame; /* the last that was repaired */
	enum route route;
	uint16_t datagram_bytes; /* the longest that is known to arrive */
	uint32_t stale_round;    /* probes up to this one prove nothing any more */
	struct {
		uint64_t since_ns;
		size_t frames, sent, repaired, damaged;
		bool follows_failure;
	} trial;
};

struct sent_frame {
	struct slice sealed;
	uint64_t start_bytes; /* all the frames before it */
	uint16_t stride;      /* the data in each datagram but the last */
	uint8_t count;
	uint16_t refetched;                /* a bit for each receiver */
	uint64_t given[REPLICA_NODES_MAX]; /* the datagrams that each has been sent by TCP */
};

struct rmp_stream {
	TAILQ_ENTRY(rmp_stream) link;
	struct rmp *rmp;
	uint64_t id;
	uint32_t group;
	uint64_t opened_ns;
	struct seal seal;
	rmp_fill *fill; /* NULL once closed */
	void *owner;
	bool awake;
	size_t receiver_count;
	struct stream_receiver receivers[REPLICA_NODES_MAX];

	struct frame_ring frames; /* those that some receiver still needs */
	uint64_t filled_bytes;
	uint64_t horizon; /* the position of the next datagram */
	struct compression compression;

	struct stream_claim claim;
	double pace, allowance_bytes;
	uint64_t paced_ns;
	uint64_t held_ns; /* when the pace last delayed data */
	bool awaits_pace, awaits_window;
	struct fading_rate usage;

	uint64_t announce_ns, announce_gap_ns;
	uint64_t probe_ns, probe_gap_ns;
	uint32_t probe_round;
};

#define FOR_EACH_RECEIVER(receiver, stream) \
	for (typeof (&(stream)->receivers[0])(receiver) = (stream)->receivers; \
	     (receiver) < (stream)->receivers + (stream)->receiver_count; (receiver)++) \
		if ((receiver)->peer)

/* outbound.c */
uint64_t outbound_poll(struct rmp *rmp);
void outbound_take_report(struct rmp *rmp, struct rmp_peer *peer, const struct report *report);
void outbound_take_message(struct rmp *rmp, struct rmp_peer *peer,
			   const struct channel_message *message);
void outbound_end_session(struct rmp *rmp, struct rmp_peer *peer);
void outbound_free_all(struct rmp *rmp);
/* The bytes of the frames that lie before a position. */
uint64_t outbound_bytes_before(const struct rmp_stream *stream, uint64_t position);

/* pace.c */
uint64_t pace_poll(struct rmp_stream *stream);
uint64_t pace_delta_bytes(const struct rmp_stream *stream, const struct stream_receiver *receiver);
uint64_t pace_window_bytes(const struct rmp_stream *stream, const struct stream_receiver *receiver);
/* Stamps and checks `header`, and sends it before each `stride` bytes of `data`. */
void pace_multicast(struct rmp_stream *stream, struct data_header header, uint64_t frame,
		    struct slice data, size_t stride);

/* route.c */
uint64_t route_poll(struct rmp_stream *stream);
size_t route_datagram_bytes(const struct rmp_stream *stream); /* 0: no receiver is on multicast */
void route_new_frame(struct rmp_stream *stream, uint64_t number);
void route_take_report(struct rmp_stream *stream, struct stream_receiver *receiver);
void route_repair(struct rmp_stream *stream, struct stream_receiver *receiver, struct nak nak);
void route_refetch(struct rmp_stream *stream, struct stream_receiver *receiver, uint64_t number);
const char *route_explain(const struct stream_receiver *receiver);

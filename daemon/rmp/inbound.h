/*
 * The receiving end of a stream: inbound.c keeps and delivers it, assemble.c puts its frames
 * together, and intake.c gives it its share.
 */
#pragma once

#include "rmp/ring.h"
#include "rmp/state.h"

enum frame_state { FRAME_GATHERING, FRAME_DAMAGED, FRAME_OPENED };

struct arriving_frame {
	enum frame_state state;
	struct slice bytes; /* empty until its length is known */
	uint8_t count;
	uint64_t present; /* a bit for each datagram */
};

/* Positions before `judged` have arrived or been asked for. */
struct gaps {
	uint64_t judged;
	uint64_t pending; /* to be judged next, once stragglers have had their time */
	bool beyond;      /* there are more gaps past `pending` */
	uint64_t proven;  /* a gap before this is a loss on a path that works */
	uint64_t due_ns, allowance_ns;
	uint64_t stuck_frame, stuck_ns;
};

struct inbound {
	UT_hash_handle hh;
	uint64_t id;
	struct rmp_peer *peer;
	uint32_t group;
	bool joined;
	struct seal seal;

	struct frame_ring frames; /* from the first that is not delivered */
	size_t held_bytes;
	uint64_t horizon;
	struct gaps gaps;
	uint64_t by_tcp_ns; /* when a frame last came whole */
	size_t datagram_bytes, frame_datagrams;
	uint32_t probe_round;
	uint16_t probe_bytes;

	struct stream_claim claim;
	uint64_t overdue_ns; /* its next burst; 0 if its frames come by TCP */
	struct fading_rate tcp_rate;
	bool report_due;
	size_t unreported_bytes;
	uint64_t reported_ns;
	double reported_share;
};

/* inbound.c */
struct inbound *inbound_find(const struct rmp *rmp, uint64_t id);
void inbound_take_message(struct rmp *rmp, struct rmp_peer *peer,
			  const struct channel_message *message);
void inbound_take_announce(struct rmp *rmp, struct rmp_peer *peer, const struct announce *announce);
void inbound_deliver(struct rmp *rmp, struct inbound *inbound);
uint64_t inbound_poll(struct rmp *rmp);
void inbound_end_session(struct rmp *rmp, struct rmp_peer *peer);
void inbound_free_all(struct rmp *rmp);

/* assemble.c */
/* Takes the datagrams at the start of `burst` that were sent together; returns their length. */
size_t assemble_datagrams(struct rmp *rmp, struct slice burst, size_t datagram_bytes,
			  uint64_t arrived_ns);
void assemble_whole(struct rmp *rmp, struct inbound *inbound,
		    const struct channel_message *message);
void assemble_repair(struct rmp *rmp, struct inbound *inbound,
		     const struct channel_message *message);
void assemble_refetch(struct rmp *rmp, struct inbound *inbound, uint64_t number);
void assemble_drop(struct rmp *rmp, struct inbound *inbound, struct arriving_frame *frame);

/* gaps.c */
/* Everything before `to` has been sent; what lies between the horizon and `from` is missing. */
void gaps_advance(struct rmp *rmp, struct inbound *inbound, uint64_t from, uint64_t to);
void gaps_take_announce(struct rmp *rmp, struct inbound *inbound, uint64_t horizon);
void gaps_note_straggler(struct inbound *inbound, uint64_t position);
uint64_t gaps_poll(struct rmp *rmp, struct inbound *inbound);

/* intake.c */
void intake_init(struct rmp *rmp);
void intake_burst(struct rmp *rmp, struct inbound *inbound, const struct data_header *header,
		  size_t wire_bytes, uint64_t arrived_ns);
void intake_tcp(struct rmp *rmp, struct inbound *inbound, size_t bytes, bool whole_frame);
void intake_delivered(struct rmp *rmp, struct inbound *inbound, size_t sealed_bytes,
		      size_t message_bytes);
void intake_poll(struct rmp *rmp);
uint64_t intake_capacity(const struct rmp *rmp); /* of the link or the disks; 0 until measured */

/* What the files of the scheduler have in common. */
#pragma once

#include "replicate/timer.h"
#include "share/accounts.h"
#include "share/calendar.h"
#include "share/gauge.h"
#include "share/heal_stream.h"
#include "share/market.h"
#include "share/quota.h"
#include "share/share.h"

#define SHARE_COUNTERS(X) \
	X(placements_refused, "writes refused for want of usable nodes") \
	X(deadlines_refused, "writes refused because they could not meet their deadline") \
	X(deadlines_met, "writes stored by their deadline") \
	X(deadlines_missed, "writes admitted with a deadline and stored after it") \
	X(urgency_unpaid, "writes with a deadline that their pool's budget did not cover") \
	X(healing_sent_bytes, "bytes of copies for healing that bid against writes") \
	X(access_denied, "requests from users outside a pool") \
	X(quota_polls, "times that this node asked the others for room in a quota") \
	X(quota_refusals, "writes and reservations refused by a quota") \
	X(link_probes, "downloads that were timed to measure the link") \
	X(booking_races, "bookings tried again because another took the slot") \
	X(holds_expired, "holds on a slot that were never confirmed") \
	X(reservations_moved, "reservations moved off a node that failed") \
	X(reservations_lost, "reservations that lost a node and found no other") \
	X(malformed_messages, "messages and records that could not be decoded")

TAILQ_HEAD(flow_list, share_flow);

struct share_flow {
	struct core *core;
	void *owner;
	LIST_ENTRY(share_flow) among_all;
	struct account *account;
	struct hold hold;
	bool refused; /* after admission */
	unsigned copies;
	/* The links that it crosses: this node's own, then each other replica's. */
	struct seller *sellers[1 + REPLICA_NODES_MAX];
	size_t seller_count;
	bool stored_here;
	uint64_t expected_bytes, grown_bytes, sent_bytes, kept_bytes;
	uint64_t pending_bytes; /* as counted on each of its sellers */
	uint64_t sent_ns;       /* when the last of it went */
	uint32_t committed;     /* a bit for each seller */
	struct lag_wait lag_wait;

	uint64_t due_ns; /* 0 without a deadline */
	uint64_t paid_bytes;
	bool urgent;   /* its deadline is paid for, and still in reach */
	bool unjudged; /* admitted before this node knew what its link carries */
	double feasible_sets, bid, best_bytes_per_s;
	struct reservation *reservation;

	/* Its place in the send order. */
	struct share_queue *queue; /* NULL while it has nothing to send */
	uint64_t waiting_bytes, turn_bytes;
	struct lane_of_pool *lane; /* NULL also while it waits for its quota */
	struct flow_list *list;
	TAILQ_ENTRY(share_flow) in_list, in_reserved;
	bool listed_as_reserved;
};

struct share {
	struct core *core;
	struct market market;
	struct gauge gauge;
	struct accounts accounts;
	struct reservations reservations;
	struct heal_streams heals;
	LIST_HEAD(, share_flow) flows;
	LIST_HEAD(, share_queue) queues;
	LIST_HEAD(, hold) holds;
	LIST_HEAD(, errand) errands;

	struct timer tally_timer;
	uint64_t tallied_ns;

	struct {
		SHARE_COUNTERS(COUNTER_FIELD)
	} counters;
};

static inline uint64_t flow_bytes(const struct share_flow *flow)
{
	return MAX(flow->expected_bytes, flow->grown_bytes);
}

/* Brings the sellers' backlogs up to date with the flow. */
void flow_recount(struct share_flow *flow);
void flow_refuse(struct share_flow *flow, const struct error *error);
/* Its reservation is over: it goes on as an ordinary write. */
void flow_lose_reservation(struct share_flow *flow);

/* Decodes a peer's answer or notice, or a stored record, and counts it if it is malformed. */
bool share_decode(struct core *core, codec_layout *layout, struct message message, void *fields);

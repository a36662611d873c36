/* What the schedulers of different nodes tell each other, and the record of a booking. */
#pragma once

#include "wire/codec.h"
#include "wire/peer.h"

enum share_request {
	SHARE_DEMAND = PEER_SHARE_FIRST, /* a notice of struct load: the sender's part */
	SHARE_QUOTE,                     /* a notice of struct load: that of all other senders */
	SHARE_CLAIMED,                   /* struct space_question; answered with a count of bytes */
	SHARE_STORED,                    /* the same */
	SHARE_CALENDAR, /* the rate that is wanted, or 0; answered with struct calendar */
	SHARE_HOLD,     /* struct booking */
	SHARE_UNHOLD,   /* a notice of struct booking */
	SHARE_DECIDE,   /* struct booking; answered once it is synced */
	SHARE_FILLER,   /* no body; answered with a slice of zeros, to time the link */
};

enum { DUE_STEPS = 32, LOAD_POOLS_MAX = 32, BOOKINGS_MAX = 128 };
/* A booking that is being changed is there twice: as it is, and as a hold. */
enum { CALENDAR_MAX = 2 * BOOKINGS_MAX };

/* Far past any real size, rate or time, and small enough that a cluster's sum cannot overflow. */
#define QUANTITY_MAX (UINT64_C(1) << 53)

/* Healing's streams are counted as those of a pool. */
#define HEALING_POOL UINT32_MAX

struct pool_streams {
	uint32_t pool; /* the CRC32C of its name; 0 stands for all that are not configured */
	uint32_t streams;
};

/* What is waiting to go through one link. */
struct load {
	uint64_t pending_bytes;
	uint64_t due_bytes[DUE_STEPS]; /* the urgent part of that, by time left: see share/load.c */
	uint64_t reserved_bytes_per_s; /* of the reservations being spent */
	uint8_t pool_count;
	struct pool_streams pools[LOAD_POOLS_MAX]; /* the streams that each pool keeps busy */
};

struct space_question {
	char pool[NAME_BYTES];
	bool tight; /* the asker is short: give up what is claimed and not held */
};

/* Its own node writes it, and each of `nodes` keeps a copy. */
struct booking {
	uint64_t id;
	char pool[NAME_BYTES];
	uint32_t user;
	node_id writer;
	struct node_set nodes;
	uint64_t bytes, spent_bytes, bytes_per_s;
	uint64_t start_s, end_s, deadline_s; /* Unix time */
	bool released;
	struct node_set former_nodes; /* may still have a copy, and must hear that it is void */
};

/* A node that falls short of the rate that is wanted may offer more soon. */
enum measuring { NOT_MEASURING, MEASURING_AGAIN, MEASURING_FIRST };

/* A node's means, and what is booked or held on it. */
struct calendar {
	uint64_t bytes_per_s; /* what may be booked, each way; 0 if not yet measured */
	enum measuring measuring;
	uint64_t free_bytes;             /* on its disks, whether booked or not */
	uint16_t count, confirmed_count; /* the confirmed come first, then the holds */
	struct booking bookings[CALENDAR_MAX];
};

/* Part of the reply to a read for healing. It travels on a stream, in place of a write's step. */
struct heal_piece {
	uint32_t whole_bytes; /* of the reply's payload */
	struct slice head;    /* the reply's; in its first piece only */
	struct slice data;
};

enum { HEAL_BYTES_MAX = 1024 * 1024 };

bool is_heal_piece(struct message message);

codec_layout heal_piece_layout, load_layout, space_question_layout, byte_count_layout,
	booking_layout, calendar_layout, filler_layout;

/* What nodes tell each other about membership and healing, and the notes that they keep of it. */
#pragma once

#include "wire/codec.h"
#include "wire/peer.h"

/* The numbers are part of the protocol. */
enum cluster_request {
	CLUSTER_ROSTER = PEER_CLUSTER_FIRST, /* nothing -> member_list */
	CLUSTER_CHANGES,                     /* changes_request -> changes_page */
	CLUSTER_SUPERSEDED,                  /* change; a notice */
	CLUSTER_ROLL_CALL,                   /* roll_call_request -> roll_call_reply */
	CLUSTER_FETCH,                       /* order -> nothing */
	CLUSTER_RELABEL,                     /* order -> nothing */
	CLUSTER_SHED,                        /* order -> nothing */
	CLUSTER_VERIFY,                      /* order -> nothing */
	CLUSTER_CENSUS,                      /* census_request -> census_page */
	CLUSTER_SCRUB,                       /* whether to start -> scrub_report */
	CLUSTER_REBALANCE,                   /* rebalance_order; a notice */
};

enum { MEMBER_LIST_MAX = 1024, CHANGES_PAGE_MAX = 1024, ROLL_CALL_MAX = 256 };

/* In every heartbeat. A later version may add fields at the end. */
struct gossip {
	uint64_t identity;      /* changes when all the node's disks are formatted */
	uint32_t list_digest;   /* of the names in [peers] */
	uint32_t roster_digest; /* of those and their duties */
	uint64_t capacity_bytes, used_bytes, free_bytes, booked_bytes, buffered_bytes, block_count;
	bool has_disks, disks_stalled;
	bool busy;        /* with clients' work */
	bool catching_up; /* it has not yet read all that its peers did without it */
	bool searching;   /* for the blocks of a node that is lost or draining */
	uint64_t healing_blocks, healing_bytes; /* known to need work, and queued */
	uint64_t stuck_blocks;                  /* those among them that keep failing */
	uint64_t exposed_blocks;                /* that wait for an absent node, or for a spare */
	uint64_t fetched_bytes;                 /* since it started */
	uint64_t moving_bytes;                  /* still to give away in a rebalance */
	struct node_set unheard, refused;
	uint64_t probed_bytes_per_s; /* its link; 0 until it is measured */
};

/* What the admin wants of a node, apart from whether it is alive. */
enum member_duty { DUTY_IN_SERVICE, DUTY_MAINTENANCE, DUTY_DRAINING };

/* The higher version wins, then the higher author. */
struct duty_record {
	uint64_t version;
	node_id author;
	enum member_duty duty;
	uint64_t until_wall_s; /* of maintenance */
};

struct roster_entry {
	char name[NAME_BYTES];
	struct duty_record duty;
};

/* A node that was removed, and has missed a delete for good. */
struct barred_node {
	char name[NAME_BYTES];
	uint64_t identity;
};

struct member_list {
	uint16_t count, barred_count;
	struct roster_entry entries[MEMBER_LIST_MAX];
	struct barred_node barred[MEMBER_LIST_MAX];
};

/* The note that a node keeps of each member, and of each former one. */
struct member_note {
	uint64_t identity;
	bool barred; /* a tombstone was collected while that identity was not a member */
	struct duty_record duty;
};

/* The note of how far a node has followed a peer's changes. */
struct cursor_note {
	uint64_t own_epoch, peer_epoch;
	uint64_t applied; /* tombstones and fences */
	uint64_t healed;  /* copies */
};

struct changes_request {
	uint64_t epoch, cursor; /* a cursor of another epoch counts as 0 */
	uint64_t acknowledged;  /* the tombstones up to here are synced on the asker */
	bool all_copies;        /* also those whose replica set does not name the asker */
};

enum change_kind { CHANGE_TOMBSTONE, CHANGE_GENERATION, CHANGE_COPY };

struct change {
	struct block_key key;
	enum change_kind kind;
	uint64_t generation; /* buried, or the fence of a caller-owned block */

	/* A managed copy. */
	uint64_t length;
	uint32_t replicas_digest;
	bool sealed, names_asker;
};

struct changes_page {
	uint64_t epoch, cursor;
	bool more;
	bool was_apart; /* blocks may have been healed without the asker, unknown to it */
	uint16_t count;
	struct change changes[CHANGES_PAGE_MAX];
};

struct roll_call_request {
	uint16_t count;
	struct block_key keys[ROLL_CALL_MAX];
};

struct roll_call_answer {
	uint16_t index; /* of the key; those that the node knows nothing of are left out */
	bool storing;
	struct block_info info;
};

struct roll_call_reply {
	uint16_t count;
	struct roll_call_answer answers[ROLL_CALL_MAX];
};

/* One step in healing a managed block. */
struct order {
	struct block_key key;
	struct node_set replicas;
	struct node_set sources; /* for a fetch */
	uint64_t length;         /* of the best copy; a copy that is verified must be as good */
	bool sealed;
};

struct census_request {
	bool from_start;
	struct block_key after;
	struct node_set stopping;
};

struct census_entry {
	struct block_key key;
	uint64_t length;
	uint8_t wanted, intact, damaged;
	uint8_t remaining; /* intact, and not on a node that is stopping */
	bool sealed, being_written;
	bool first; /* of the nodes that list this block, one says so */
};

struct census_page {
	bool more;
	struct block_key next;
	uint16_t count;
	struct census_entry entries[ROLL_CALL_MAX];
};

struct scrub_report {
	bool running;
	uint64_t checked_bytes, total_bytes;
	uint64_t damaged_blocks; /* found by any means since the node started */
};

struct rebalance_order {
	uint8_t threshold_percent; /* 0: stop */
};

codec_layout gossip_layout, duty_record_layout, member_list_layout, roster_entry_layout,
	member_note_layout, identity_note_layout, cursor_note_layout, changes_request_layout,
	change_layout, changes_page_layout, roll_call_request_layout, roll_call_reply_layout,
	order_layout, census_request_layout, census_page_layout, scrub_order_layout,
	scrub_report_layout, rebalance_order_layout;

uint32_t node_set_digest(const struct node_set *set); /* the same in any order */

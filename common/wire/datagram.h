/* What nodes send by UDP: the pieces of a stream's frames, and sealed signals. */
#pragma once

#include "wire/codec.h"

enum {
	DATAGRAM_VERSION = 1,
	DATA_HEADER_BYTES = 28,
	DATA_INDEX_AT = DATA_HEADER_BYTES - 1, /* all that differs within a burst */
	DATA_CHECKED_BYTES = 16,
	DATA_WAIT_UNIT_US = 64,
	DATA_WAIT_UNKNOWN = UINT8_MAX,
	FRAME_DATAGRAMS_MAX = 64,
	SIGNAL_HEADER_BYTES = 13,
	GENTLENESS_MAX = 3,
};

enum datagram_kind { DATAGRAM_UNKNOWN, DATAGRAM_DATA, DATAGRAM_PROBE, DATAGRAM_SIGNAL };

/* DATAGRAM_UNKNOWN also for another version. */
enum datagram_kind datagram_kind_of(struct slice datagram);

/* A probe has its round in `frame`, its whole length in `frame_bytes`, and zeros for data. */
struct data_header {
	enum datagram_kind kind;
	uint64_t stream;
	uint32_t frame; /* the low bits of its number */
	uint16_t frame_bytes;
	uint8_t count;    /* of the frame's datagrams */
	uint8_t wait;     /* in the sender's own queue, lately */
	uint32_t sent_us; /* the sender's clock */
	uint16_t demand;  /* the rate that the stream would use; see rate_encode() */
	uint32_t check;   /* authenticates the fields above */
	uint8_t index;
};

codec_layout data_header_layout;
/* The block that `check` is computed from. `frame` is the whole number. */
void data_header_checked(const struct data_header *header, uint64_t frame,
			 uint8_t block[DATA_CHECKED_BYTES]);

uint16_t rate_encode(double bytes_per_s); /* 1024 times the binary logarithm */
double rate_decode(uint16_t code);

/* In the clear and authenticated; a sealed `struct signal` follows. */
struct signal_header {
	node_id sender;
	uint64_t counter;
};

codec_layout signal_header_layout;

enum signal_kind { SIGNAL_HEARTBEAT, SIGNAL_REPORT, SIGNAL_ANNOUNCE };

struct heartbeat {
	bool deaf;   /* the recipient's datagrams do not arrive: it should use the link as well */
	bool answer; /* to a deaf one, so it needs none itself */
	uint16_t mtu;
	uint64_t capacity_bytes_per_s, share_bytes_per_s;
	struct slice gossip;
};

/* A position in a stream is FRAME_DATAGRAMS_MAX times the frame, plus the datagram's index. */
struct report {
	uint64_t stream;
	uint64_t horizon;   /* the position after the last one known to have been sent */
	uint64_t delivered; /* the first frame that is still needed */
	uint64_t share_bytes_per_s;
	uint32_t window_bytes; /* the most that may lie past the horizon */
	uint32_t credit_bytes; /* the most that may lie past what is delivered */
	uint32_t probe_round;
	uint16_t probe_bytes; /* the longest probe of that round to arrive */
	uint8_t gentleness;   /* how many times to halve a burst */
	bool link_is_full, joined;
};

/* Asks for a report. */
struct announce {
	uint64_t stream;
	uint64_t horizon; /* of what was multicast; 0 for a receiver on TCP */
};

struct signal {
	enum signal_kind kind;
	uint32_t sent_us;
	bool echoes;
	uint32_t echo_us; /* the recipient's last timestamp, plus the time that it was held */
	union {
		struct heartbeat heartbeat;
		struct report report;
		struct announce announce;
	};
};

codec_layout signal_layout;

/* The protocol of the Unix socket: see replicad-client-protocol(7). The numbers are part of it. */
#pragma once

#include "wire/client_ring.h"
#include "wire/codec.h"

enum {
	CLIENT_MAGIC = 0x4c504552, /* "REPL" */
	CLIENT_VERSION = 1,

	CLIENT_HEADER_BYTES = 17,
	CLIENT_REQUEST_HEAD_MAX = 4096,
	CLIENT_DATA_MAX = 256 * 1024,
	CLIENT_REPLY_MAX = 16 * 1024 * 1024,

	/* What a connection may have under way, apart from writes. */
	CLIENT_SLOTS = 4096,
	CLIENT_LARGE_REPLY_SLOTS = 256,

	CLIENT_FIRST_CREDIT = 64 * 1024,
	CLIENT_LEAST_APPEND_COST = 512,
	CLIENT_BARRIERS_MAX = 64, /* unanswered, on one write */
};

enum client_request {
	CLIENT_HELLO = 1, /* client_hello */
	CLIENT_CANCEL,
	CLIENT_OPEN,    /* client_open */
	CLIENT_APPEND,  /* client_append */
	CLIENT_BARRIER, /* enum client_barrier */
	CLIENT_READ,    /* client_read */
	CLIENT_GRANT,   /* a number: more bytes that the read may deliver */
	CLIENT_STAT,    /* client_block, as are the next three */
	CLIENT_DELETE,
	CLIENT_COPY,
	CLIENT_DROP,
	CLIENT_LIST,      /* client_list */
	CLIENT_USAGE,     /* a pool */
	CLIENT_SUBSCRIBE, /* client_subscribe */
	CLIENT_ADMIN,     /* a command's name; the payload is JSON */
	CLIENT_SHARE,     /* a descriptor comes back: see client_ring.h */
	CLIENT_REQUEST_LIMIT,
};

enum client_reply {
	CLIENT_WELCOME = 128, /* client_hello */
	CLIENT_GOODBYE,       /* struct error */
	CLIENT_END,           /* replica_result: the last reply of every call */
	CLIENT_OPENED,        /* replica_result */
	CLIENT_CREDIT,        /* a number: more that the write's appends may cost */
	CLIENT_REACHED,       /* replica_result of a flush or a sync */
	CLIENT_FOUND,         /* client_found */
	CLIENT_DATA,          /* struct span */
	CLIENT_PAGE,          /* client_page */
	CLIENT_SPACE,         /* replica_usage */
	CLIENT_SUBSCRIBED,    /* a number: that of the next event */
	CLIENT_EVENT,         /* replica_event */
	CLIENT_ANSWER,        /* the payload is JSON */
};

struct client_header {
	uint32_t head_bytes, payload_bytes;
	uint64_t call;
	uint8_t type;
	bool in_ring; /* the payload is there, and not in the socket */
};

struct client_hello {
	uint32_t magic;
	uint16_t version;
};

struct client_block {
	struct block_key key;
	uint64_t generation;
	unsigned node_count;
	char nodes[REPLICA_NODES_MAX][NAME_BYTES];
};

struct client_open {
	struct client_block block;
	struct attributes attributes;
	bool announce, reopen;
	uint64_t reopen_length, expected_length, deadline_ms, reservation;
	uint32_t patience_ms;
};

struct client_append {
	uint64_t backlog_bytes; /* ready to follow, for want of credit */
	struct span span;
};

enum client_barrier { CLIENT_FLUSH, CLIENT_SYNC, CLIENT_COMMIT, CLIENT_ABORT };

struct client_read {
	struct client_block block;
	uint64_t offset, length, credit_bytes;
	bool local, unsealed;
};

struct client_found {
	uint64_t generation, block_length;
	enum replica_state state;
	uint64_t coming_bytes;
};

struct client_list {
	struct block_key after;
	bool from_start, local;
	uint32_t limit;
};

struct client_page {
	struct replica_page page;
	struct replica_entry *entries;
	size_t capacity; /* when decoding */
};

enum client_start { START_NEVER, START_NOW, START_OLDEST, START_AT_NUMBER };

struct client_subscribe {
	enum client_start start;
	uint64_t number;
	char pool[NAME_BYTES]; /* empty: all */
};

codec_layout client_hello_layout, client_error_layout, client_number_layout, client_name_layout,
	client_block_layout, client_open_layout, client_append_layout, client_barrier_layout,
	client_read_layout, client_found_layout, client_data_layout, client_list_layout,
	client_page_layout, client_usage_layout, client_subscribe_layout, client_event_layout,
	client_result_layout, client_empty_layout;

/* A message before it is encoded. A payload is given here even if `fields` holds its span. */
struct client_message {
	unsigned type;
	uint64_t call;
	codec_layout *layout;
	const void *fields;
	struct slice payload;
	bool in_ring;
};

/* The header and the head: all but the payload. */
size_t client_measure(const struct client_message *message);
void client_encode(const struct client_message *message, struct slice into);

struct client_header client_header_decode(const uint8_t bytes[CLIENT_HEADER_BYTES]);
/* How many bytes follow the header in the socket. */
uint64_t client_body_bytes(const struct client_header *header);
/* `body` is the head and the payload. */
struct message client_split(const struct client_header *header, struct slice body);

unsigned client_slots(enum client_request type);

static inline uint64_t client_append_cost(size_t length)
{
	return MAX(length, CLIENT_LEAST_APPEND_COST);
}

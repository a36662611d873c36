/* The layouts in a disk's log: see replicad-store(7). */
#pragma once

#include "wire/codec.h"

enum {
	SECTOR_BYTES = 4096,
	FRAME_BYTES = 64,
	EXTENT_MAX_BYTES = 1024 * 1024,
	NOTE_NAME_BYTES = 128,
	NOTE_MAX_BYTES = 4096,
	ROSTER_MAX = 256,
};

enum frame_kind {
	FRAME_BATCH,   /* starts and ends one write of records */
	FRAME_SUMMARY, /* ends a full segment, after the tables of all its batches */
	FRAME_FREE,    /* starts and ends a segment that holds nothing */
};

/* Offsets count from the segment's start. */
struct frame {
	enum frame_kind kind;
	uint32_t segment, offset, bytes;
	uint64_t serial;   /* rises each time a segment is taken into use */
	uint32_t run;      /* rises at each start */
	uint32_t durable;  /* the segment was synced this far before the frame was written */
	uint64_t sequence; /* no record so far has a higher one */
	uint32_t table_bytes, table_crc;
};

void frame_encode(const struct frame *frame, uint64_t secret, uint8_t bytes[FRAME_BYTES]);
bool frame_decode(const uint8_t bytes[FRAME_BYTES], uint64_t secret, struct frame *frame);

enum record_flag {
	RECORD_STATE = 1 << 0,
	RECORD_EXTENT = 1 << 1,
	RECORD_ATTRIBUTES = 1 << 2,
	RECORD_SEALED = 1 << 3,
	RECORD_MOVED = 1 << 4, /* `check` covers the whole payload, which may be damaged */
	RECORD_LEAVING = 1 << 5,
	RECORD_DAMAGED = 1 << 6,
	RECORD_NOTE = 1 << 7,
	RECORD_PARTS = RECORD_STATE | RECORD_EXTENT | RECORD_ATTRIBUTES,
};

/*
 * A note, or any of three parts of a block. The parts of one record have one writer. Its payload is
 * the attributes, then the extent, each after its checksums.
 */
struct record {
	uint8_t flags;
	uint64_t sequence; /* of a state or a note: the highest holds */

	struct block_key key;
	uint64_t writer; /* 0 in a state without a copy */
	uint16_t attributes_length;

	uint64_t fence, buried, generation, length;
	uint64_t tail_writer; /* wrote the copy's last byte */
	uint32_t origin;
	struct node_set replicas;

	uint32_t extent_offset, extent_length;
	uint64_t previous_writer; /* wrote the byte before the extent */

	uint32_t position; /* of the payload, in the segment */
	uint32_t check;    /* the CRC32C of the payload up to the extent's bytes */

	char name[NOTE_NAME_BYTES];
	struct slice value;
};

void record_layout(struct codec *codec, void *fields);
/* Takes the first record off `table`. False at its end, or at bytes that are no record. */
bool record_next(struct slice *table, struct record *record);

size_t record_attributes_bytes(const struct record *record);
size_t record_payload_bytes(const struct record *record);
uint32_t record_check(const struct record *record, const uint8_t *payload);

/* Ties stored checksums to their place, so that a sector's earlier contents fail them. */
void checksums_salt(uint8_t *checksums, size_t length, uint64_t serial, uint32_t position);

/* The value of the note "store/roster". */
struct disk_roster {
	uint64_t epoch;
	/* The disks at work come first, then those that may still return. */
	uint16_t working, count;
	uint64_t disks[ROSTER_MAX];
};

void disk_roster_layout(struct codec *codec, void *fields);

/* The value of the note "store/scrub/DISK". */
struct scrub_place {
	uint64_t started_s, finished_s;
	uint64_t next_serial, last_serial; /* what is left of the pass; next is 0 between passes */
};

void scrub_place_layout(struct codec *codec, void *fields);

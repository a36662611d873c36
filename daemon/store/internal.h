/* What the store's files share. A volume is one disk with its log and its index. */
#pragma once

#include <bsd/sys/queue.h>
#include <utstring.h>

#include "base/memory.h"
#include "base/random.h"
#include "host/disk.h"
#include "store/index.h"
#include "store/store.h"

#define STORE_COUNTERS(X) \
	X(batches, "writes of records to a log") \
	X(syncs, "syncs of a disk") \
	X(synced_changes, "writes and other changes that waited for a sync") \
	X(disk_written_bytes, "bytes written to the disks, overhead and compaction included") \
	X(disk_read_bytes, "bytes read from the disks") \
	X(short_writes, "writes that a disk took only in part") \
	X(unreadable_sectors, "sectors that a disk could not read") \
	X(disk_failures, "disks taken out of service") \
	X(full_refusals, "writes refused for lack of space") \
	X(full_retries, "writes put off because the file system was full") \
	X(torn_batches, "unsynced batches discarded at a start") \
	X(damaged_frames, "damaged frames or tables that another copy made up for") \
	X(lost_batches, "stretches of a log whose records could not be read") \
	X(damaged_copies, "copies found to be damaged") \
	X(compacted_segments, "segments freed") \
	X(compacted_bytes, "live bytes moved by compaction") \
	X(scrubbed_bytes, "bytes checked by scrubs")

struct store_counters {
	STORE_COUNTERS(COUNTER_FIELD)
};

#define NO_SEGMENT UINT32_MAX

/* Lives inside its owner. It is woken once; with an error if the disk fails or the store ends. */
struct waiter {
	STAILQ_ENTRY(waiter) link;
	uint64_t batch;
	void (*wake)(struct waiter *waiter, const struct error *error);
};

STAILQ_HEAD(waiters, waiter);

/* A request that is carried through to its end. It too always comes back once. */
struct transfer {
	struct disk_request request;
	LIST_ENTRY(transfer) link;
	struct volume *volume;
	size_t left_bytes;
	bool by_sector, postponed;
	uint64_t started_ns;
	void (*done)(struct transfer *transfer, const struct error *error);
};

struct segment {
	uint64_t serial; /* 0: free */
	uint32_t live_bytes;
	uint32_t written_bytes; /* from its start; overwriting needs no allocation */
	uint32_t readers;
	bool needs_rewrite; /* a frame or a table is damaged */
	bool lost_records;  /* as the start found */
	bool pinned;        /* it has lost records since, and cannot be compacted */
	bool allocated;     /* it may take space in the file system */
};

struct journal {
	TAILQ_HEAD(batches, batch) batches; /* not yet durable, in order */
	struct batch *open, *unsent;
	uint32_t head, head_bytes; /* the segment being filled, and how far its closed batches go */
	UT_string summary;         /* the head's records */
	uint64_t serial;
	uint32_t run;

	/* Batch numbers: the latest, and how far all have got or are wanted to. */
	uint64_t placed, written, durable, wanted_written, wanted_durable, syncing;
	uint64_t durable_serial;
	uint32_t durable_bytes;
	struct waiters written_waiters, durable_waiters;
	struct transfer sync, allocation;
	unsigned writes_in_flight, small_syncs;
	bool order_next, zeroing, allocating, unconfirmed;
	uint64_t unwritten_bytes, unwritten_appends_bytes, unsynced_bytes;
	uint64_t confirm_ns;
	uint64_t expected_waiters, gather_until_ns; /* see gather() */
	struct slice spare_buffers[4];
	size_t spare_count;

	/* The disk, as measured. */
	uint64_t sync_cost_ns, sample_bytes, sample_ns, last_write_ns;
};

enum volume_state { VOLUME_RECOVERING, VOLUME_WORKING, VOLUME_FAILED };

struct volume {
	struct store *store;
	size_t number;
	struct disk_facts facts;
	enum volume_state state;
	struct error failure;
	struct index index;
	struct journal journal;
	void *notes; /* JudySL: name to struct note */

	uint32_t segment_bytes, extent_max_bytes, batch_max_bytes;
	struct segment *segments;
	uint32_t segment_count, used_segments, max_segments;
	uint64_t live_bytes, capacity_bytes, available_bytes;
	uint64_t measured_ns, unmeasured_bytes, written_bytes;

	LIST_HEAD(, transfer) transfers;
	uint64_t progress_ns, retry_ns;
	uint64_t hung_ns, watched_ns;
	bool released, lost_records;
	int measure_error;

	LIST_HEAD(, store_writer) writers;
	TAILQ_HEAD(, store_writer) ready_writers;
	uint64_t gathered_bytes;
	int64_t turn;       /* for new blocks: the highest goes next */
	uint64_t settle_ns; /* when what nobody waits for is written and synced too */
	uint64_t client_ns; /* when a client last gave it work */

	STAILQ_HEAD(, forgetting) forgettings; /* that wait for compaction */
	size_t forgetting_count;

	struct recovery *recovery;
	struct upkeep *upkeep;
};

struct store {
	const struct settings *settings;
	struct disks *disks;
	struct log *log;
	struct store_events events;
	void *context;
	struct random random;
	uint64_t now_ns, wall_s;
	bool started, ready, closing;
	bool stirred; /* something was asked for since the poll last looked */

	struct volume **volumes;
	size_t volume_count;
	uint64_t sequence;
	struct disk_roster roster;
	struct store_writer *writers; /* by key */
	void *notes;                  /* JudySL: name to struct note, the newest on any disk */
	struct waiters deferred;

	uint64_t written_bytes;
	struct store_counters counters;
	struct histogram sync_latency;
};

#define FOR_WORKING_VOLUMES(store, each) \
	for (struct volume * (each) = store_next_working(store, 0); (each); \
	     (each) = store_next_working(store, (each)->number + 1))

static inline uint64_t segment_start(const struct volume *volume, uint32_t segment)
{
	return (uint64_t)segment * volume->segment_bytes;
}

static inline struct segment *segment_at(const struct volume *volume, uint64_t location)
{
	return &volume->segments[location / volume->segment_bytes];
}

/* store.c */
struct volume *store_next_working(const struct store *store, size_t from);
void store_defer(struct store *store, struct waiter *waiter); /* until the next poll */
size_t waiters_wake(struct waiters *waiters, uint64_t batch, const struct error *error);
/* Once all that `volume` (NULL: every one) has taken so far is durable. */
void store_after_sync(struct store *store, struct volume *volume, store_done *done, void *context);
/* The same for the store's own use: it is called back even as the store ends. */
void store_join(struct store *store, struct volume *volume, store_done *done, void *context);
void store_fail_later(struct store *store, const struct error *error, store_done *done,
		      void *context);

/* volume.c */
struct volume *volume_new(struct store *store, size_t number);
void volume_grow(struct volume *volume, uint32_t segment_count);
void volume_measure(struct volume *volume);
uint64_t volume_free_bytes(const struct volume *volume);
bool volume_refuse_as_full(struct volume *volume, struct error *error);
void volume_charge(struct volume *volume, uint32_t segment, int64_t bytes);
void volume_charge_extent(struct volume *volume, const struct extent *extent, int64_t sign);
void volume_charge_attributes(struct volume *volume, const struct copy *copy, int64_t sign);
void volume_salt(const struct volume *volume, uint8_t *checksums, size_t length, uint64_t location);
void volume_fail(struct volume *volume, const char *format, ...) PRINTF_LIKE(2);
void volume_free(struct volume *volume);

/* transfer.c. Sectors that cannot be read, or lie past the file's end, come back as zeros. */
void transfer_start(struct transfer *transfer, struct volume *volume, enum disk_operation operation,
		    uint64_t offset, struct slice data,
		    void (*done)(struct transfer *transfer, const struct error *error));
uint64_t transfers_poll(struct volume *volume);
void transfers_abandon(struct volume *volume); /* those that the host does not hold */

/* journal.c */
void journal_init(struct journal *journal);
void journal_start(struct volume *volume);
/* Gives the record its position in the head, and returns where its payload is to be put. */
uint8_t *journal_reserve(struct volume *volume, struct record *record);
void journal_commit(struct volume *volume, struct record *record);
void journal_add(struct volume *volume, struct record *record); /* one with no payload */
uint64_t journal_location(const struct volume *volume, const struct record *record);
void journal_mark_free(struct volume *volume, uint32_t segment);
void journal_await(struct volume *volume, struct waiter *waiter, bool durable);
bool journal_has_room(const struct volume *volume);
const uint8_t *journal_unwritten(const struct volume *volume, uint64_t location); /* or NULL */
uint64_t journal_horizon(const struct volume *volume); /* no sequence up to it is unsynced */

/* commit.c */
uint64_t journal_poll(struct volume *volume);
uint64_t journal_bytes_per_s(const struct journal *journal);
void journal_abandon(struct volume *volume);

/* scan.c: the records of one segment, from its summary or else from its batches. */
enum segment_kind { SEGMENT_FREE, SEGMENT_CLOSED, SEGMENT_UNCLOSED };

struct scan_result {
	uint32_t segment;
	enum segment_kind kind;
	uint64_t serial, sequence;
	uint64_t freed_serial; /* batches up to this one count for nothing here */
	uint32_t run, end;
	struct slice table; /* borrowed */
	bool damaged;       /* it should be rewritten */
	bool lost;          /* some synced records are not in the table */
	bool torn;          /* an incomplete end was left out */
	bool payload_damaged;
};

typedef void scan_done(void *context, const struct scan_result *result, const struct error *error);

/* `thorough` reads the batches even where the summary is sound. */
void scan_segment(struct volume *volume, uint32_t segment, bool thorough, scan_done *done,
		  void *context);
/* record_next(), which also stops at a payload that the disk cannot have. */
bool volume_next_record(const struct volume *volume, struct slice *table, struct record *record);
/* Unsalts the checksums in place. */
bool payload_is_intact(const struct record *record, uint8_t *payload, uint64_t serial);

/* recover.c */
void volume_recover(struct volume *volume);

/* roster.c */
void roster_admit(struct store *store); /* the volumes whose recovery has ended */
void roster_update(struct store *store, bool lost_records);
void roster_retire_absent(struct store *store);

/* change.c */
/* The block as the volume of its copy has it, with the highest fence and tombstone of any. */
struct volume *store_get(const struct store *store, const struct block_key *key,
			 struct block *block);
struct volume *store_pick_volume(struct store *store);
void block_describe(struct store *store, struct block *block, struct record *record);
void block_save(struct volume *volume, struct block *block);
void copy_cut(struct volume *volume, struct copy *copy, uint64_t length);
void copy_remove(struct volume *volume, struct copy *copy);
void forgettings_poll(struct volume *volume); /* of a failed disk: lets them go */
void store_found_damage(struct volume *volume, const struct block_key *key, uint64_t writer);

/* writer.c */
struct store_writer *writer_of(const struct store *store, const struct block_key *key);
/* Replaces the copy in `block` by what readers are to see while its writer is at work. */
void writer_mask(const struct store_writer *writer, struct block *block);
struct volume *writer_volume(const struct store_writer *writer);
struct extents *writer_own_extents(struct store_writer *writer);
void writer_overtake(struct store_writer *writer, uint64_t generation, enum replica_code code);
void writer_relabel(struct store_writer *writer, const struct node_set *replicas, bool leaving);
void writers_poll(struct volume *volume, bool settle);
void writers_fail(struct volume *volume, const struct error *error);

/* notes.c */
void notes_replay(struct volume *volume, const struct record *record, uint32_t segment);
void notes_compact(struct volume *volume, struct record *record, uint32_t segment);
struct slice notes_on(const struct volume *volume, const char *name, uint64_t *sequence);
void notes_adopt(struct volume *volume);
void notes_spread(struct volume *volume);
void notes_set_now(struct store *store, const char *name, codec_layout *layout, const void *fields);
void notes_free(void **notes);

/* upkeep.c */
void upkeep_start(struct volume *volume);
uint64_t upkeep_poll(struct volume *volume);
bool upkeep_admits(struct volume *volume, size_t bytes); /* false: the bytes wait for compaction */
bool upkeep_is_hopeless(const struct volume *volume);    /* no segment is worth compacting */
void upkeep_describe(const struct volume *volume, json_t *disk);
void upkeep_free(struct volume *volume);

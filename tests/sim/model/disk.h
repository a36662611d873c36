/* One machine's simulated disks. Their contents outlive the daemon; memory follows what is written.
 */
#pragma once

#include "host/disk.h"
#include "sim/model/world.h"

struct drive_profile {
	uint64_t size_bytes; /* DISK_MIN_BYTES at least */
	uint64_t bytes_per_s;
	uint64_t latency_ns; /* of each request, varied by half; they overlap and so reorder */
	uint64_t seek_ns;    /* for a request that does not follow the last */
	uint64_t sync_ns;
};

#define DRIVE_SSD(size) \
	((struct drive_profile){size, 500000000, 60 * MICROSECOND, 0, 100 * MICROSECOND})
#define DRIVE_HDD(size) \
	((struct drive_profile){size, 22000000, 200 * MICROSECOND, 10 * MILLISECOND, \
				10 * MILLISECOND})

/* The profile and the faults may be changed at any time. */
struct drive {
	struct drive_profile profile;
	double short_write_chance;
	bool fail_next_sync; /* once: what it should have covered is lost, and the next succeeds */
	bool broken;         /* every request fails */
	bool ignores_syncs;  /* a planted bug */
	uint64_t stalled_until_ns;
	uint64_t foreign_bytes;         /* of the file system, taken by others */
	uint64_t bad_offset, bad_bytes; /* unreadable until they are written again */

	uint64_t reads, writes, syncs, read_bytes, written_bytes;
	struct medium *medium;
};

struct disk_model {
	struct disks disks; /* what the store is given */
	struct world *world;
	struct drive **drives; /* disks.count of them */
	/* Around each completion: set the core's time, and poll it. Either may be NULL. */
	void (*before)(void *context), (*after)(void *context);
	void *context;
};

void disk_model_init(struct disk_model *model, struct world *world);
void disk_model_free(struct disk_model *model);
/* Adds a freshly formatted disk. A running store takes it up at store_reconfigure(). */
struct drive *disk_model_add(struct disk_model *model, struct drive_profile profile);
/* While no store runs: swaps the disk for an empty, sound one, or takes it out. */
void disk_model_replace(struct disk_model *model, size_t disk);
void disk_model_remove(struct disk_model *model, size_t disk);

/*
 * store_free() alone is kill -9: each request in flight happens or not, and the cache is kept.
 * Call this after it for a power cut: any subset of the unsynced 512-byte sectors is lost.
 */
void disk_model_cut_power(struct disk_model *model);

/*
 * Flips one random bit in use; false if there is none. It spares the last writes, in which no
 * log can tell rot from a write that was torn before it was acknowledged.
 */
bool drive_rot(struct drive *drive);
void drive_flip(struct drive *drive, uint64_t offset, unsigned bit);
void drive_peek(const struct drive *drive, uint64_t offset, void *bytes, size_t length);
void drive_poke(struct drive *drive, uint64_t offset, const void *bytes, size_t length);
uint64_t drive_file_bytes(const struct drive *drive);
uint64_t drive_allocated_bytes(const struct drive *drive);

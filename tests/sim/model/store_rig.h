/* One store on simulated disks, with calls that run the world until they are answered. */
#pragma once

#include "sim/model/disk.h"
#include "store/store.h"

struct store_rig {
	struct world world;
	struct disk_model model;
	struct settings settings;
	struct store *store;
	struct happening poll;
	bool ready;
	struct error start_error;
	unsigned damage_events, disk_failures;
	uint64_t completions;
};

/* What a call came to. */
struct rig_answer {
	bool done;
	uint64_t barrier;
	struct error error;
};

void store_rig_init(struct store_rig *rig, uint64_t seed, size_t disks,
		    struct drive_profile profile);
void store_rig_free(struct store_rig *rig);
void store_rig_boot(struct store_rig *rig);  /* without waiting */
void store_rig_start(struct store_rig *rig); /* until it is ready */
void store_rig_kill(struct store_rig *rig);
void store_rig_cut_power(struct store_rig *rig);
void store_rig_restart(struct store_rig *rig); /* after a power cut */

void rig_poll_soon(struct store_rig *rig); /* due after any direct call to the store */
void store_rig_run(struct store_rig *rig, uint64_t duration_ns);
enum replica_code rig_await(struct store_rig *rig, struct rig_answer *answer);
store_done rig_on_done;
store_progressed rig_on_progress;

struct block_key rig_key(uint32_t number);
struct block_key rig_managed_key(uint32_t number);
struct store_write rig_write_of(struct block_key key, uint64_t generation);
/* The bytes that the calls below write: they follow from the key, the generation and the offset. */
void rig_pattern(const struct block_key *key, uint64_t generation, uint64_t offset,
		 struct slice into);

struct store_writer *rig_open(struct store_rig *rig, const struct store_write *write,
			      struct rig_answer *answer);
void rig_append(struct store_writer *writer, const struct store_write *write, uint64_t from,
		uint64_t to);
enum replica_code rig_barrier(struct store_rig *rig, struct store_writer *writer,
			      enum store_barrier kind, struct rig_answer *answer);
enum replica_code rig_put(struct store_rig *rig, struct block_key key, uint64_t generation,
			  uint64_t length);
enum replica_code rig_bury(struct store_rig *rig, struct block_key key, uint64_t generation);
enum replica_code rig_read(struct store_rig *rig, const struct block_key *key, uint64_t generation,
			   uint64_t offset, struct slice into);
enum replica_code rig_read_attributes(struct store_rig *rig, const struct block_key *key,
				      struct attributes *attributes);
/* Reads a whole copy that rig_put() wrote. Other bytes than those fail the test. */
enum replica_code rig_check(struct store_rig *rig, struct block_key key, uint64_t generation,
			    uint64_t length);
uint64_t store_rig_counter(const struct store_rig *rig, const char *name);
/* Where on the first disk a copy's byte at `offset` lies; it must start a run of 32. */
uint64_t rig_find(struct store_rig *rig, struct block_key key, uint64_t generation,
		  uint64_t offset);

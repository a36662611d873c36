#include "sim/model/disk.h"

#include <Judy.h>
#include <assert.h>
#include <bsd/sys/queue.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"

enum { ATOM_BYTES = 512, SPARED_WRITES = 8 };

/* What a sector held before a write that is not yet durable. */
struct undo {
	TAILQ_ENTRY(undo) link;
	uint64_t sector, write;
	uint8_t *bytes; /* NULL: a hole */
};

struct sector {
	uint64_t write; /* the number of the last one here */
	uint8_t bytes[SECTOR_BYTES];
};

struct job {
	struct happening happening;
	LIST_ENTRY(job) link;
	struct disk_model *model;
	struct drive *drive;
	struct disk_request *request;
	uint64_t covered_write;
};

struct medium {
	struct world *world;
	char path[32];
	struct stamp stamp;
	void *sectors; /* JudyL */
	uint64_t sector_count, file_bytes, last_write;
	TAILQ_HEAD(undos, undo) undos; /* oldest first */
	LIST_HEAD(, job) jobs;
	uint64_t busy_until_ns, arm_offset;
};

static bool is_synced_write(enum disk_operation operation)
{
	return operation == DISK_WRITE_SYNCED || operation == DISK_OVERWRITE_SYNCED;
}

static struct disk_model *model_of(struct disks *disks)
{
	return CONTAINER_OF(disks, struct disk_model, disks);
}

static struct sector *find_sector(const struct medium *medium, uint64_t number)
{
	void **slot = JudyLGet(medium->sectors, number, PJE0);
	return slot ? *slot : NULL;
}

static struct sector *ensure_sector(struct medium *medium, uint64_t number)
{
	void **slot = JudyLIns(&medium->sectors, number, PJE0);
	if (!*slot) {
		*slot = NEW(struct sector);
		medium->sector_count++;
	}
	medium->file_bytes = MAX(medium->file_bytes, (number + 1) * SECTOR_BYTES);
	return *slot;
}

void drive_peek(const struct drive *drive, uint64_t offset, void *bytes, size_t length)
{
	for (size_t done = 0, part; done < length; done += part) {
		size_t within = (offset + done) % SECTOR_BYTES;
		const struct sector *sector =
			find_sector(drive->medium, (offset + done) / SECTOR_BYTES);
		part = MIN(length - done, SECTOR_BYTES - within);
		if (sector)
			memcpy((uint8_t *)bytes + done, sector->bytes + within, part);
		else
			memset((uint8_t *)bytes + done, 0, part);
	}
}

void drive_poke(struct drive *drive, uint64_t offset, const void *bytes, size_t length)
{
	for (size_t done = 0, part; done < length; done += part) {
		size_t within = (offset + done) % SECTOR_BYTES;
		part = MIN(length - done, SECTOR_BYTES - within);
		memcpy(ensure_sector(drive->medium, (offset + done) / SECTOR_BYTES)->bytes + within,
		       (const uint8_t *)bytes + done, part);
	}
}

void drive_flip(struct drive *drive, uint64_t offset, unsigned bit)
{
	ensure_sector(drive->medium, offset / SECTOR_BYTES)->bytes[offset % SECTOR_BYTES] ^= 1U
											     << bit;
}

bool drive_rot(struct drive *drive)
{
	struct medium *medium = drive->medium;
	struct random *random = &medium->world->random;
	const struct undo *oldest = TAILQ_FIRST(&medium->undos);
	uint64_t settled = oldest ? oldest->write : medium->last_write;
	for (int attempt = 0; attempt < 32 && medium->sector_count; attempt++) {
		Word_t number;
		const struct sector *sector = *JudyLByCount(
			medium->sectors, 1 + random_below(random, medium->sector_count), &number,
			PJE0);
		if (sector->write + SPARED_WRITES > settled)
			continue;
		drive_flip(drive, number * SECTOR_BYTES + random_below(random, SECTOR_BYTES),
			   random_below(random, 8));
		return true;
	}
	return false;
}

uint64_t drive_file_bytes(const struct drive *drive)
{
	return drive->medium->file_bytes;
}

uint64_t drive_allocated_bytes(const struct drive *drive)
{
	return drive->medium->sector_count * SECTOR_BYTES;
}

static uint64_t available_bytes(const struct drive *drive)
{
	uint64_t taken = drive_allocated_bytes(drive) + drive->foreign_bytes;
	return drive->profile.size_bytes - MIN(drive->profile.size_bytes, taken);
}

static void forget_undo(struct medium *medium, struct undo *undo)
{
	TAILQ_REMOVE(&medium->undos, undo, link);
	free(undo->bytes);
	free(undo);
}

static void forget_undos(struct medium *medium, uint64_t last_write, uint64_t first, uint64_t end)
{
	struct undo *undo, *next;
	TAILQ_FOREACH_SAFE (undo, &medium->undos, link, next)
		if (undo->write <= last_write && undo->sector >= first && undo->sector < end)
			forget_undo(medium, undo);
}

/* Each cut has its own odds and grain, so that some lose little and some nearly all. */
static void lose_unsynced(struct medium *medium, double chance)
{
	struct random *random = &medium->world->random;
	uint64_t grain = random_below(random, 3), write = 0;
	bool lost = false;
	for (struct undo *undo; (undo = TAILQ_LAST(&medium->undos, undos));) {
		struct sector *sector = ensure_sector(medium, undo->sector);
		for (size_t at = 0; at < SECTOR_BYTES; at += ATOM_BYTES) {
			if (grain == 0 || (at == 0 && (grain == 1 || undo->write != write)))
				lost = random_fraction(random) < chance;
			if (lost && undo->bytes)
				memcpy(sector->bytes + at, undo->bytes + at, ATOM_BYTES);
			else if (lost)
				memset(sector->bytes + at, 0, ATOM_BYTES);
		}
		write = undo->write;
		forget_undo(medium, undo);
	}
}

static int64_t do_write(struct drive *drive, const struct disk_request *request, bool durable)
{
	struct medium *medium = drive->medium;
	struct random *random = &medium->world->random;
	uint64_t first = request->offset / SECTOR_BYTES, count = request->length / SECTOR_BYTES,
		 done = 0;
	if (drive->short_write_chance > 0 && random_fraction(random) < drive->short_write_chance)
		count = 1 + random_below(random, count);
	medium->last_write++;
	for (; done < count; done++) {
		struct sector *sector = find_sector(medium, first + done);
		if (!sector && available_bytes(drive) < SECTOR_BYTES)
			break;
		if (!durable) {
			struct undo *undo = NEW(struct undo);
			undo->sector = first + done;
			undo->write = medium->last_write;
			if (sector)
				undo->bytes = memcpy(must_resize(NULL, 1, SECTOR_BYTES),
						     sector->bytes, SECTOR_BYTES);
			TAILQ_INSERT_TAIL(&medium->undos, undo, link);
		}
		sector = ensure_sector(medium, first + done);
		sector->write = medium->last_write;
		memcpy(sector->bytes, request->data + done * SECTOR_BYTES, SECTOR_BYTES);
	}
	if (durable)
		forget_undos(medium, UINT64_MAX, first, first + done);
	if (request->offset <= drive->bad_offset &&
	    request->offset + done * SECTOR_BYTES >= drive->bad_offset + drive->bad_bytes)
		drive->bad_bytes = 0;
	drive->writes++;
	drive->written_bytes += done * SECTOR_BYTES;
	return done ? (int64_t)(done * SECTOR_BYTES) : -ENOSPC;
}

static int64_t do_read(struct drive *drive, const struct disk_request *request)
{
	if (drive->bad_bytes && request->offset < drive->bad_offset + drive->bad_bytes &&
	    request->offset + request->length > drive->bad_offset)
		return -EIO;
	uint64_t end = MIN(request->offset + request->length, drive->medium->file_bytes);
	size_t length = end - MIN(end, request->offset);
	drive_peek(drive, request->offset, request->data, length);
	drive->reads++;
	drive->read_bytes += length;
	return (int64_t)length;
}

static int64_t allocate(struct drive *drive, uint64_t first, uint64_t end)
{
	for (uint64_t number = first; number < end; number++) {
		if (!find_sector(drive->medium, number) && available_bytes(drive) < SECTOR_BYTES)
			return -ENOSPC;
		ensure_sector(drive->medium, number);
	}
	return 0;
}

static void discard(struct medium *medium, uint64_t first, uint64_t end)
{
	Word_t number = first;
	for (void **slot; (slot = JudyLFirst(medium->sectors, &number, PJE0)) && number < end;) {
		free(*slot);
		JudyLDel(&medium->sectors, number, PJE0);
		medium->sector_count--;
	}
	forget_undos(medium, UINT64_MAX, first, end);
}

static int64_t perform(const struct job *job)
{
	struct drive *drive = job->drive;
	const struct disk_request *request = job->request;
	bool syncs = request->operation == DISK_SYNC || is_synced_write(request->operation);
	if (drive->broken)
		return -EIO;
	drive->syncs += syncs;
	if (syncs && drive->fail_next_sync) {
		drive->fail_next_sync = false;
		lose_unsynced(drive->medium, 1);
		return -EIO;
	}
	switch (request->operation) {
	case DISK_READ:
		return do_read(drive, request);
	case DISK_SYNC:
		forget_undos(drive->medium, drive->ignores_syncs ? 0 : job->covered_write, 0,
			     UINT64_MAX);
		return 0;
	case DISK_ALLOCATE:
		return allocate(drive, request->offset / SECTOR_BYTES,
				(request->offset + request->length) / SECTOR_BYTES);
	case DISK_DISCARD:
		discard(drive->medium, request->offset / SECTOR_BYTES,
			(request->offset + request->length) / SECTOR_BYTES);
		return 0;
	default:
		return do_write(drive, request, syncs && !drive->ignores_syncs);
	}
}

static void complete(struct happening *happening)
{
	struct job *job = CONTAINER_OF(happening, struct job, happening);
	struct disk_model *model = job->model;
	if (job->drive->stalled_until_ns > model->world->now_ns) {
		/* It looks again, since a test may end the stall early. */
		world_schedule(model->world, happening,
			       MIN(job->drive->stalled_until_ns, model->world->now_ns + SECOND),
			       complete);
		return;
	}
	struct disk_request *request = job->request;
	int64_t result = perform(job);
	LIST_REMOVE(job, link);
	free(job);
	request->completed_ns = model->world->now_ns;
	if (model->before)
		model->before(model->context);
	request->done(request, result);
	if (model->after)
		model->after(model->context);
}

static uint64_t service_ns(struct drive *drive, const struct disk_request *request)
{
	const struct drive_profile *profile = &drive->profile;
	if (request->operation == DISK_ALLOCATE)
		return 0; /* only the file system's tables change, in memory */
	if (request->operation == DISK_SYNC || request->operation == DISK_DISCARD)
		return profile->sync_ns;
	bool seeks = request->offset != drive->medium->arm_offset;
	drive->medium->arm_offset = request->offset + request->length;
	return request->length * SECOND / profile->bytes_per_s + (seeks ? profile->seek_ns : 0) +
	       (is_synced_write(request->operation) ? profile->sync_ns : 0);
}

static void submit(struct disks *disks, struct disk_request *request)
{
	struct disk_model *model = model_of(disks);
	struct world *world = model->world;
	assert((request->offset | request->length | (uintptr_t)request->data) % SECTOR_BYTES == 0);
	struct drive *drive = model->drives[request->disk];
	struct medium *medium = drive->medium;
	struct job *job = NEW(struct job);
	*job = (struct job){.model = model, drive, request, medium->last_write};
	LIST_INSERT_HEAD(&medium->jobs, job, link);
	request->submitted_ns = world->now_ns;
	medium->busy_until_ns =
		MAX(medium->busy_until_ns, world->now_ns) + service_ns(drive, request);
	uint64_t latency_ns = drive->profile.latency_ns;
	world_schedule(world, &job->happening,
		       medium->busy_until_ns + latency_ns / 2 +
			       random_below(&world->random, latency_ns),
		       complete);
}

static void drain(struct disks *disks)
{
	struct disk_model *model = model_of(disks);
	for (size_t i = 0; i < disks->count; i++) {
		struct drive *drive = model->drives[i];
		struct job *job, *next;
		LIST_FOREACH_SAFE (job, &drive->medium->jobs, link, next) {
			enum disk_operation operation = job->request->operation;
			if ((operation == DISK_WRITE || is_synced_write(operation)) &&
			    !drive->broken && random_below(&model->world->random, 4))
				do_write(drive, job->request, false);
			world_cancel(model->world, &job->happening);
			free(job);
		}
		LIST_INIT(&drive->medium->jobs);
		drive->medium->busy_until_ns = 0;
	}
}

void disk_model_cut_power(struct disk_model *model)
{
	static const double chances[] = {0.02, 0.2, 0.5, 1};
	for (size_t i = 0; i < model->disks.count; i++)
		lose_unsynced(model->drives[i]->medium,
			      chances[random_below(&model->world->random, COUNT_OF(chances))]);
}

static struct disk_facts facts(struct disks *disks, size_t disk)
{
	const struct drive *drive = model_of(disks)->drives[disk];
	return (struct disk_facts){drive->medium->path, NULL, drive->medium->stamp, 0,
				   drive->medium->file_bytes};
}

static struct disk_space space(struct disks *disks, size_t disk)
{
	const struct drive *drive = model_of(disks)->drives[disk];
	return (struct disk_space){drive->profile.size_bytes, available_bytes(drive),
				   drive_allocated_bytes(drive), 0};
}

static void kick(struct disks *disks UNUSED)
{
}

static void release(struct disks *disks, size_t disk)
{
	assert(LIST_EMPTY(&model_of(disks)->drives[disk]->medium->jobs));
}

void disk_model_init(struct disk_model *model, struct world *world)
{
	*model = (struct disk_model){{0, facts, space, submit, kick, release, drain},
				     .world = world};
}

static void format(struct world *world, struct drive *drive, struct drive_profile profile)
{
	struct medium *medium = NEW(struct medium);
	*drive = (struct drive){.profile = profile, .medium = medium};
	medium->world = world;
	medium->stamp = (struct stamp){STORE_FORMAT, .disk_id = random_next(&world->random),
				       .segment_bytes = stamp_segment_bytes(profile.size_bytes)};
	medium->stamp.secret = random_next(&world->random);
	snprintf(medium->path, sizeof medium->path, "/disk-%04x", (uint16_t)medium->stamp.disk_id);
	TAILQ_INIT(&medium->undos);
}

static void scrap(struct drive *drive)
{
	assert(LIST_EMPTY(&drive->medium->jobs));
	discard(drive->medium, 0, UINT64_MAX);
	free(drive->medium);
}

struct drive *disk_model_add(struct disk_model *model, struct drive_profile profile)
{
	struct drive *drive = NEW(struct drive);
	format(model->world, drive, profile);
	model->drives = must_resize(model->drives, model->disks.count + 1, sizeof(void *));
	return model->drives[model->disks.count++] = drive;
}

void disk_model_replace(struct disk_model *model, size_t disk)
{
	struct drive *drive = model->drives[disk];
	scrap(drive);
	format(model->world, drive, drive->profile);
}

void disk_model_remove(struct disk_model *model, size_t disk)
{
	scrap(model->drives[disk]);
	free(model->drives[disk]);
	memmove(model->drives + disk, model->drives + disk + 1,
		(--model->disks.count - disk) * sizeof(void *));
}

void disk_model_free(struct disk_model *model)
{
	while (model->disks.count)
		disk_model_remove(model, model->disks.count - 1);
	free(model->drives);
	model->drives = NULL;
}

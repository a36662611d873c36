/* Sees a request through short counts, unreadable sectors and a full file system. */
#include <errno.h>

#include "store/internal.h"

enum { HANG_MAX_S = 60 };

#define FULL_RETRY_NS (200 * MILLISECOND)

static void submit(struct transfer *transfer)
{
	struct disks *disks = transfer->volume->store->disks;
	transfer->request.length = transfer->by_sector ? SECTOR_BYTES : transfer->left_bytes;
	disks->submit(disks, &transfer->request);
}

static void finish(struct transfer *transfer)
{
	struct volume *volume = transfer->volume;
	LIST_REMOVE(transfer, link);
	transfer->done(transfer, volume->state == VOLUME_FAILED ? &volume->failure : NULL);
}

static void advance(struct transfer *transfer, size_t bytes)
{
	transfer->request.offset += bytes;
	transfer->request.data += bytes;
	transfer->left_bytes -= bytes;
	if (transfer->left_bytes)
		submit(transfer);
	else
		finish(transfer);
}

static void after_read(struct transfer *transfer, int64_t result)
{
	struct volume *volume = transfer->volume;
	struct disk_request *request = &transfer->request;
	if (result >= SECTOR_BYTES) {
		volume->store->counters.disk_read_bytes.value += result;
		advance(transfer, result - result % SECTOR_BYTES);
	} else if (result >= 0) {
		memset(request->data + result, 0, transfer->left_bytes - result);
		finish(transfer);
	} else if (!transfer->by_sector) {
		transfer->by_sector = true;
		submit(transfer);
	} else {
		/* Zeros fail their checksum, which makes this damage to what lay there. */
		volume->store->counters.unreadable_sectors.value++;
		log_line(volume->store->log, LOG_LEVEL_WARNING,
			 (struct log_fields){.disk = volume->facts.path},
			 "cannot read a sector: %s", strerror((int)-result));
		memset(request->data, 0, SECTOR_BYTES);
		advance(transfer, SECTOR_BYTES);
	}
}

static void postpone(struct transfer *transfer)
{
	struct volume *volume = transfer->volume;
	transfer->postponed = true;
	volume->retry_ns = MIN(volume->retry_ns, volume->store->now_ns + FULL_RETRY_NS);
	volume->store->counters.full_retries.value++;
	log_line(volume->store->log, LOG_LEVEL_WARNING,
		 (struct log_fields){.disk = volume->facts.path},
		 "the file system is full; changes wait until it has room");
	struct error error;
	fail(&error, REPLICA_NO_SPACE, "the file system of %s is full", volume->facts.path);
	writers_fail(volume, &error);
}

static void after_write(struct transfer *transfer, int64_t result)
{
	struct store_counters *counters = &transfer->volume->store->counters;
	counters->disk_written_bytes.value += result;
	counters->short_writes.value += (size_t)result < transfer->left_bytes;
	transfer->volume->unmeasured_bytes += result;
	transfer->volume->written_bytes += result;
	advance(transfer, result - result % SECTOR_BYTES);
}

static void on_completion(struct disk_request *request, int64_t result)
{
	struct transfer *transfer = CONTAINER_OF(request, struct transfer, request);
	struct volume *volume = transfer->volume;
	enum disk_operation operation = request->operation;
	volume->progress_ns = NEVER; /* until the next poll tells the time */
	if (!transfer->started_ns)
		transfer->started_ns = request->submitted_ns;

	if (volume->state == VOLUME_FAILED || operation == DISK_ALLOCATE ||
	    operation == DISK_DISCARD || (operation == DISK_SYNC && result >= 0)) {
		finish(transfer);
	} else if (operation == DISK_READ) {
		after_read(transfer, result);
	} else if (operation != DISK_SYNC && (result == -ENOSPC || result == -EDQUOT)) {
		postpone(transfer);
	} else if (result > 0) {
		after_write(transfer, result);
	} else {
		/* Never retried: the kernel may have dropped the data and would report success. */
		volume_fail(volume, "a %s failed: %s", operation == DISK_WRITE ? "write" : "sync",
			    strerror(result ? (int)-result : EIO));
		finish(transfer);
	}
}

void transfer_start(struct transfer *transfer, struct volume *volume, enum disk_operation operation,
		    uint64_t offset, struct slice data,
		    void (*done)(struct transfer *transfer, const struct error *error))
{
	*transfer = (struct transfer){
		.request = {operation, volume->number, offset, .data = data.data,
			    .done = on_completion},
		.volume = volume,
		.left_bytes = data.length,
		.done = done,
	};
	if (LIST_EMPTY(&volume->transfers))
		volume->progress_ns = NEVER;
	LIST_INSERT_HEAD(&volume->transfers, transfer, link);
	submit(transfer);
}

/*
 * A disk that hangs would hold up the others through the buffer that they share. Time in which the
 * daemon itself stood still does not count.
 */
static uint64_t watch_for_hang(struct volume *volume)
{
	struct store *store = volume->store;
	bool waits = volume->progress_ns != NEVER;
	volume->hung_ns =
		waits ? volume->hung_ns + MIN(store->now_ns - volume->watched_ns, SECOND) : 0;
	volume->watched_ns = store->now_ns;
	if (volume->state != VOLUME_WORKING || store->roster.working < 2 ||
	    LIST_EMPTY(&volume->transfers))
		return NEVER;
	if (volume->hung_ns >= HANG_MAX_S * SECOND)
		volume_fail(volume, "it has answered nothing for %d s", HANG_MAX_S);
	return store->now_ns + SECOND;
}

uint64_t transfers_poll(struct volume *volume)
{
	uint64_t watch_ns = watch_for_hang(volume);
	struct store *store = volume->store;
	volume->progress_ns = MIN(volume->progress_ns, store->now_ns);
	if (store->now_ns >= volume->retry_ns) {
		volume->retry_ns = NEVER;
		struct transfer *transfer;
		LIST_FOREACH (transfer, &volume->transfers, link)
			if (transfer->postponed) {
				transfer->postponed = false;
				submit(transfer);
			}
	}
	if (volume->state == VOLUME_FAILED && !volume->released && LIST_EMPTY(&volume->transfers)) {
		volume->released = true;
		store->disks->release(store->disks, volume->number);
	}
	return MIN(volume->retry_ns, watch_ns);
}

void transfers_abandon(struct volume *volume)
{
	struct transfer *transfer, *next;
	LIST_FOREACH_SAFE (transfer, &volume->transfers, link, next)
		if (transfer->postponed || volume->store->closing)
			finish(transfer);
	volume->retry_ns = NEVER;
}

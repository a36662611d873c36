/*
 * Decides when batches are written and synced. An idle disk gets one synced write at once. A busy
 * one gathers the next batch meanwhile, and a saturated one syncs once per so many bytes.
 */
#include <assert.h>

#include "store/batch.h"

enum {
	WRITES_IN_FLIGHT_MAX = 4,
	WRITING_PER_SYNC = 16, /* a saturated disk spends this many times longer writing */
	SMALL_SYNCS_BEFORE_ZEROING = 16,
};

#define EAGER_BYTES (96 * KIB) /* worth writing before anyone waits for it */
#define SMALL_BATCH_BYTES (24 * KIB)
#define ZEROS_MAX_BYTES (4 * MIB) /* so that only one write of 4 KiB in 500 carries them */
#define UNSYNCED_MIN_BYTES (256 * KIB)
#define UNSYNCED_MAX_BYTES (32 * MIB)
#define COSTLY_SYNC_NS (2 * MILLISECOND)
#define CONFIRM_AFTER_NS (20 * MILLISECOND)

uint64_t journal_bytes_per_s(const struct journal *journal)
{
	return journal->sample_ns ? journal->sample_bytes * SECOND / journal->sample_ns : 0;
}

static uint64_t bytes_per_sync(const struct journal *journal)
{
	double bytes =
		(double)journal_bytes_per_s(journal) * (double)journal->sync_cost_ns / SECOND;
	return MIN(MAX(bytes * WRITING_PER_SYNC, UNSYNCED_MIN_BYTES), UNSYNCED_MAX_BYTES);
}

static void measure_write(struct journal *journal, const struct transfer *transfer, size_t bytes)
{
	uint64_t since_ns = MAX(transfer->started_ns, journal->last_write_ns);
	journal->last_write_ns = transfer->request.completed_ns;
	if (bytes <= SMALL_BATCH_BYTES)
		return;
	journal->sample_bytes += bytes - journal->sample_bytes / 16;
	journal->sample_ns += journal->last_write_ns - since_ns - journal->sample_ns / 16;
}

static void measure_sync(struct volume *volume, const struct transfer *transfer)
{
	uint64_t took_ns = transfer->request.completed_ns - transfer->started_ns;
	uint64_t *cost_ns = &volume->journal.sync_cost_ns;
	/* It rises slowly: a sync that queued behind writes says little of its own cost. */
	*cost_ns = !*cost_ns ? took_ns : (*cost_ns * 3 + MIN(took_ns, *cost_ns * 2)) / 4;
	volume->store->counters.syncs.value++;
	histogram_add(&volume->store->sync_latency, took_ns);
}

static void free_batch(struct volume *volume, struct batch *batch)
{
	TAILQ_REMOVE(&volume->journal.batches, batch, link);
	slice_release(&batch->buffer);
	free(batch);
}

static void become_durable(struct volume *volume, uint64_t number)
{
	struct journal *journal = &volume->journal;
	struct batch *batch, *next;
	TAILQ_FOREACH_SAFE (batch, &journal->batches, link, next) {
		if (batch->number > number)
			break;
		if (batch->frame.kind == FRAME_BATCH) {
			journal->durable_serial = batch->frame.serial;
			journal->durable_bytes = batch->frame.offset + batch->frame.bytes;
			journal->unconfirmed |= batch->frame.table_bytes > 0;
		}
		free_batch(volume, batch);
	}
	journal->durable = MAX(journal->durable, number);
	journal->confirm_ns = NEVER;
	index_synced(&volume->index, journal_horizon(volume));
}

static size_t wake_reached(struct journal *journal)
{
	waiters_wake(&journal->written_waiters, journal->written, NULL);
	return waiters_wake(&journal->durable_waiters, journal->durable, NULL);
}

static void after_sync(struct volume *volume, const struct transfer *transfer, uint64_t number)
{
	struct journal *journal = &volume->journal;
	measure_sync(volume, transfer);
	become_durable(volume, number);
	size_t answered = wake_reached(journal);
	bool others_wait = !STAILQ_EMPTY(&journal->durable_waiters);
	bool worthwhile = journal->sync_cost_ns >= COSTLY_SYNC_NS && answered + others_wait > 1;
	journal->expected_waiters = worthwhile ? answered : 0;
	journal->gather_until_ns = NEVER;
}

/*
 * Writers that a sync has answered tend to come straight back, and would just miss the next one.
 * Where syncs are costly, it waits for them a little, which nearly doubles what each covers.
 */
static uint64_t gather(struct journal *journal, uint64_t now_ns)
{
	journal->gather_until_ns =
		MIN(journal->gather_until_ns, now_ns + journal->sync_cost_ns / 4);
	if (now_ns >= journal->gather_until_ns)
		journal->expected_waiters = 0;
	return journal->expected_waiters ? journal->gather_until_ns : NEVER;
}

static void on_written(struct transfer *transfer, const struct error *error)
{
	struct volume *volume = transfer->volume;
	struct journal *journal = &volume->journal;
	struct batch *batch = CONTAINER_OF(transfer, struct batch, transfer);
	batch->in_flight = false;
	if (error) {
		free_batch(volume, batch);
		return;
	}
	journal->writes_in_flight--;
	journal->zeroing = false;
	journal->unwritten_bytes -= batch->frame.bytes;
	journal->unwritten_appends_bytes -= batch->appended_bytes;
	volume->store->written_bytes += batch->appended_bytes;
	batch_release_buffer(volume, batch);

	struct batch *first;
	TAILQ_FOREACH (first, &journal->batches, link) {
		if (first->buffer.data)
			break;
		if (first->number > journal->written && !first->synced)
			journal->unsynced_bytes += first->frame.bytes;
		journal->written = first->number;
	}
	if (batch->synced) {
		after_sync(volume, transfer, batch->number);
	} else {
		measure_write(journal, transfer, batch->frame.bytes);
		wake_reached(journal);
	}
}

static void on_synced(struct transfer *transfer, const struct error *error)
{
	if (error)
		return;
	struct journal *journal = &transfer->volume->journal;
	after_sync(transfer->volume, transfer, journal->syncing);
	journal->syncing = 0;
}

/*
 * A small synced write costs half as much where the file is already written. So in a run of them,
 * one now and then carries zeros for the next to overwrite. Returns how much to write.
 */
static size_t add_zeros(struct volume *volume, struct batch *batch)
{
	struct journal *journal = &volume->journal;
	const struct frame *frame = &batch->frame;
	bool small =
		batch->synced && frame->kind == FRAME_BATCH && frame->bytes <= SMALL_BATCH_BYTES;
	journal->small_syncs =
		small ? MIN(journal->small_syncs + 1, 1024) : journal->small_syncs / 2;
	if (!small || journal->small_syncs < SMALL_SYNCS_BEFORE_ZEROING ||
	    frame->offset + frame->bytes <= volume->segments[frame->segment].written_bytes)
		return frame->bytes;
	size_t bytes = MIN(journal->small_syncs * 2 * frame->bytes, ZEROS_MAX_BYTES);
	bytes = MIN(bytes, volume->segment_bytes - SECTOR_BYTES - frame->offset);
	if (bytes > volume->available_bytes / 2)
		return frame->bytes;
	if (bytes > batch->buffer.length) {
		struct slice longer = slice_new_aligned(bytes, SECTOR_BYTES);
		memcpy(longer.data, batch->buffer.data, frame->bytes);
		batch_release_buffer(volume, batch);
		batch->buffer = longer;
	}
	memset(batch->buffer.data + frame->bytes, 0, bytes - frame->bytes);
	journal->zeroing = true;
	return bytes;
}

static void write_batch(struct volume *volume, struct batch *batch)
{
	struct journal *journal = &volume->journal;
	struct frame *frame = &batch->frame;
	journal->unsent = TAILQ_NEXT(batch, link);
	batch->synced = !journal->unsent && !journal->syncing &&
			journal->durable == batch->number - 1 &&
			journal->wanted_durable >= batch->number;
	batch->in_flight = true;
	journal->writes_in_flight++;

	frame->sequence = volume->store->sequence;
	if (frame->kind == FRAME_BATCH && frame->serial == journal->durable_serial) {
		frame->durable = journal->durable_bytes;
		journal->unconfirmed = false;
	}
	uint8_t *last = batch->buffer.data + frame->bytes - FRAME_BYTES;
	frame_encode(frame, volume->facts.stamp.secret, last);
	if (frame->kind != FRAME_SUMMARY)
		memcpy(batch->buffer.data, last, FRAME_BYTES);

	size_t bytes = add_zeros(volume, batch);
	uint32_t *written_bytes = &volume->segments[frame->segment].written_bytes;
	bool overwrites = frame->offset + bytes <= *written_bytes;
	if (frame->kind == FRAME_BATCH)
		*written_bytes = MAX(*written_bytes, frame->offset + bytes);
	volume->store->counters.batches.value++;
	enum disk_operation synced = overwrites ? DISK_OVERWRITE_SYNCED : DISK_WRITE_SYNCED;
	transfer_start(&batch->transfer, volume, batch->synced ? synced : DISK_WRITE,
		       segment_start(volume, frame->segment) + frame->offset,
		       slice_part(batch->buffer, 0, bytes), on_written);
}

static bool is_held_back(const struct journal *journal, const struct batch *batch)
{
	return batch->ordered && journal->durable < batch->number - 1;
}

static bool open_batch_is_due(const struct journal *journal)
{
	const struct batch *batch = journal->open;
	if (journal->writes_in_flight)
		return false;
	if (journal->wanted_written >= batch->number || batch->used_bytes >= EAGER_BYTES)
		return true;
	return !journal->syncing && !journal->expected_waiters &&
	       journal->wanted_durable >= batch->number;
}

static bool sync_is_due(const struct journal *journal)
{
	if (journal->syncing || journal->written == journal->durable)
		return false;
	const struct batch *next = journal->unsent;
	if (next && is_held_back(journal, next))
		return !journal->writes_in_flight;
	const struct waiter *first = STAILQ_FIRST(&journal->durable_waiters);
	uint64_t wanted = first ? first->batch : journal->wanted_durable;
	if (wanted <= journal->durable || wanted > journal->written || journal->expected_waiters)
		return journal->unsynced_bytes >= UNSYNCED_MAX_BYTES;
	bool saturated = journal->writes_in_flight > 1 || (next && next != journal->open);
	return !saturated || journal->unsynced_bytes >= bytes_per_sync(journal);
}

/*
 * Recovery must take damage in the last batch for a torn write. An empty batch after it says that
 * it was synced, and so keeps that doubt to a moment.
 */
static uint64_t confirm_when_quiet(struct volume *volume)
{
	struct journal *journal = &volume->journal;
	if (!journal->unconfirmed || journal->durable < journal->placed)
		return NEVER;
	if (journal->confirm_ns == NEVER)
		journal->confirm_ns =
			volume->store->now_ns + CONFIRM_AFTER_NS + 4 * journal->sync_cost_ns;
	if (volume->store->now_ns < journal->confirm_ns)
		return journal->confirm_ns;
	journal->unconfirmed = false;
	batch_add_empty(volume);
	journal->wanted_durable = journal->placed;
	return NEVER;
}

uint64_t journal_poll(struct volume *volume)
{
	struct journal *journal = &volume->journal;
	wake_reached(journal);
	uint64_t confirm_ns = confirm_when_quiet(volume);
	uint64_t gather_ns = gather(journal, volume->store->now_ns);
	if (sync_is_due(journal)) {
		journal->syncing = journal->written;
		journal->unsynced_bytes = 0;
		transfer_start(&journal->sync, volume, DISK_SYNC, 0, (struct slice){0}, on_synced);
	}
	while (journal->unsent && journal->writes_in_flight < WRITES_IN_FLIGHT_MAX &&
	       !journal->zeroing && !is_held_back(journal, journal->unsent)) {
		if (journal->unsent == journal->open) {
			if (!open_batch_is_due(journal))
				break;
			batch_close(volume);
		}
		write_batch(volume, journal->unsent);
	}
	return MIN(confirm_ns, gather_ns);
}

void journal_abandon(struct volume *volume)
{
	struct journal *journal = &volume->journal;
	struct batch *batch, *next;
	TAILQ_FOREACH_SAFE (batch, &journal->batches, link, next)
		if (!batch->in_flight)
			free_batch(volume, batch);
	journal->open = journal->unsent = NULL;
	while (journal->spare_count)
		slice_release(&journal->spare_buffers[--journal->spare_count]);
	waiters_wake(&journal->written_waiters, UINT64_MAX, &volume->failure);
	waiters_wake(&journal->durable_waiters, UINT64_MAX, &volume->failure);
}

/* A disk's segments, its space, and its end. */
#include <assert.h>
#include <inttypes.h>
#include <stdarg.h>

#include "store/internal.h"

enum {
	/* The head, one to compact into, and two that let writes go on meanwhile. */
	RESERVED_SEGMENTS = 4,
	/* With the rest dead, some segment is always worth compacting. */
	LIVE_PERCENT_MAX = 92,
	EXTENT_RECORD_BYTES = 3 * 44, /* about, in its three places */
};

#define FILE_MAX_BYTES (UINT64_C(1) << 50)

static void charge_state(struct index *index, uint32_t segment, int64_t bytes)
{
	volume_charge(CONTAINER_OF(index, struct volume, index), segment, bytes);
}

struct volume *volume_new(struct store *store, size_t number)
{
	struct volume *volume = NEW(struct volume);
	volume->store = store;
	volume->number = number;
	volume->facts = store->disks->facts(store->disks, number);
	volume->index.charge = charge_state;
	volume->retry_ns = volume->settle_ns = NEVER;
	volume->segment_bytes = volume->facts.stamp.segment_bytes;
	/* What does not fit at a segment's end is wasted, so small segments get small extents. */
	volume->extent_max_bytes = MIN(volume->segment_bytes / 32, EXTENT_MAX_BYTES);
	volume->batch_max_bytes = MIN(volume->segment_bytes / 4, EXTENT_MAX_BYTES + 128 * KIB);
	journal_init(&volume->journal);
	TAILQ_INIT(&volume->ready_writers);
	STAILQ_INIT(&volume->forgettings);
	volume_grow(volume, howmany(volume->facts.file_bytes, volume->segment_bytes));
	return volume;
}

void volume_grow(struct volume *volume, uint32_t segment_count)
{
	if (segment_count <= volume->segment_count)
		return;
	volume->segments = must_resize(volume->segments, segment_count, sizeof(struct segment));
	while (volume->segment_count < segment_count)
		volume->segments[volume->segment_count++] = (struct segment){0};
}

void volume_measure(struct volume *volume)
{
	struct disks *disks = volume->store->disks;
	struct disk_space space = disks->space(disks, volume->number);
	uint64_t cap_bytes = disks->facts(disks, volume->number).size_bytes;
	uint64_t limit = space.allocated_bytes + space.available_bytes;
	limit = cap_bytes ? MIN(limit, cap_bytes) : limit - MIN(limit, space.total_bytes / 20);
	volume->max_segments = MIN(limit, FILE_MAX_BYTES) / volume->segment_bytes;
	uint64_t usable = volume->max_segments - MIN(volume->max_segments, RESERVED_SEGMENTS);
	volume->capacity_bytes = usable * volume->segment_bytes * LIVE_PERCENT_MAX / 100;
	volume->measure_error = space.error;
	volume->available_bytes = space.available_bytes;
	volume->measured_ns = volume->store->now_ns;
	volume->unmeasured_bytes = 0;
}

uint64_t volume_free_bytes(const struct volume *volume)
{
	uint64_t taken = volume->live_bytes + volume->gathered_bytes;
	bool starved = volume->retry_ns != NEVER;
	return starved ? 0 : volume->capacity_bytes - MIN(volume->capacity_bytes, taken);
}

bool volume_refuse_as_full(struct volume *volume, struct error *error)
{
	volume->store->counters.full_refusals.value++;
	return fail(error, REPLICA_NO_SPACE,
		    "disk %s is full: it holds %" PRIu64 " of %" PRIu64 " bytes",
		    volume->facts.path, volume->live_bytes, volume->capacity_bytes);
}

void volume_charge(struct volume *volume, uint32_t segment, int64_t bytes)
{
	assert(segment < volume->segment_count);
	volume->segments[segment].live_bytes += bytes;
	volume->live_bytes += bytes;
}

static void charge_payload(struct volume *volume, uint64_t location, size_t bytes, int64_t sign)
{
	if (location)
		volume_charge(volume, location / volume->segment_bytes,
			      sign * (int64_t)(bytes + EXTENT_RECORD_BYTES));
}

void volume_charge_extent(struct volume *volume, const struct extent *extent, int64_t sign)
{
	charge_payload(volume, extent->location,
		       span_checksum_bytes(extent->offset, extent->length) + extent->length, sign);
}

void volume_charge_attributes(struct volume *volume, const struct copy *copy, int64_t sign)
{
	charge_payload(volume, copy->attributes_location, copy->attributes_length, sign);
}

void volume_salt(const struct volume *volume, uint8_t *checksums, size_t length, uint64_t location)
{
	checksums_salt(checksums, length, segment_at(volume, location)->serial,
		       location % volume->segment_bytes);
}

void volume_fail(struct volume *volume, const char *format, ...)
{
	if (volume->state == VOLUME_FAILED)
		return;
	struct store *store = volume->store;
	char cause[ERROR_TEXT_BYTES];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(cause, sizeof cause, format, arguments);
	va_end(arguments);
	fail(&volume->failure, REPLICA_DISK_FAILED, "disk %s: %s", volume->facts.path, cause);
	volume->state = VOLUME_FAILED;
	index_clear(&volume->index);
	notes_free(&volume->notes);
	forgettings_poll(volume);
	writers_fail(volume, &volume->failure);
	if (store->ready && !store->closing)
		roster_update(store, false);
	transfers_abandon(volume);
	journal_abandon(volume);
	if (store->closing)
		return;
	store->counters.disk_failures.value++;
	log_line(store->log, LOG_LEVEL_ERROR, (struct log_fields){.disk = volume->facts.path},
		 "out of service: %s", cause);
	if (store->ready)
		store->events.disk_failed(store->context, volume->facts.path, &volume->failure);
}

void volume_free(struct volume *volume)
{
	upkeep_free(volume);
	utstring_done(&volume->journal.summary);
	free(volume->segments);
	free(volume);
}

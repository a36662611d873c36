/* When a disk is compacted, scrubbed and trimmed, and how that work yields to clients. */
#include <inttypes.h>

#include "store/tour.h"

enum {
	TIGHT_SEGMENTS = 2, /* with no more to spare, writers advance only as compaction does */
	REST_PER_WORK =
		4, /* while clients are active, work that can wait takes a fifth of the time */
	FRUITLESS_MAX = 128, /* segments compacted in a row without winning one */
};

#define IDLE_AFTER_NS SECOND
#define SAVE_SCRUB_EVERY_NS SECOND

struct upkeep {
	struct tour tour;
	uint64_t step_started_ns, rest_until_ns, step_batch;

	/* What held at the last search for a segment to compact, which reads them all. */
	uint64_t searched_serial, searched_live_bytes, searched_idle_since_ns;
	bool search_again, hopeless;
	uint32_t fruitless, fewest_used;
	double dead_bytes, credited_progress;
	int64_t allowance_bytes;

	struct transfer trim;
	uint32_t trimmed_segment;
	bool trimming, may_trim;

	struct scrub_place scrub;
	uint64_t scrubbed_serial, scrub_saved_ns;
};

static int64_t spare_segments(const struct volume *volume)
{
	return (int64_t)volume->max_segments - volume->used_segments;
}

static bool is_short_of_space(const struct volume *volume)
{
	return spare_segments(volume) <= TIGHT_SEGMENTS + volume->max_segments / 128;
}

static bool is_idle(const struct volume *volume)
{
	return volume->store->now_ns >= volume->client_ns + IDLE_AFTER_NS;
}

/* Its summary is durable once a later segment has anything durable. */
static bool is_closed(const struct volume *volume, const struct segment *segment)
{
	return segment->serial && segment->serial < volume->journal.durable_serial;
}

/* Compaction. */

/* A busy disk with room moves next to nothing: the longer it waits, the more has died. */
static uint64_t live_bytes_worth_moving(const struct volume *volume)
{
	uint64_t sixteenths = is_short_of_space(volume) ? 15 : is_idle(volume) ? 8 : 1;
	return volume->segment_bytes / 16 * sixteenths;
}

static uint32_t choose_victim(const struct volume *volume)
{
	uint64_t room = volume->available_bytes, least = live_bytes_worth_moving(volume) + 1;
	uint32_t victim = NO_SEGMENT, damaged = NO_SEGMENT;
	for (uint32_t i = 0; i < volume->segment_count; i++) {
		const struct segment *segment = &volume->segments[i];
		room += segment->serial ? 0 : segment->written_bytes;
		if (!is_closed(volume, segment) || segment->pinned)
			continue;
		damaged = segment->needs_rewrite ? i : damaged;
		if (segment->live_bytes < least) {
			least = segment->live_bytes;
			victim = i;
		}
	}
	if (damaged != NO_SEGMENT && spare_segments(volume) > TIGHT_SEGMENTS)
		victim = damaged;
	/* On a file system that others have filled, moving would only hold up the deletes. */
	return victim != NO_SEGMENT && volume->segments[victim].live_bytes <= room ? victim
										   : NO_SEGMENT;
}

static bool search_is_due(const struct volume *volume)
{
	const struct upkeep *upkeep = volume->upkeep;
	uint64_t step_bytes = volume->segment_bytes / (is_short_of_space(volume) ? 32 : 2);
	return upkeep->search_again || upkeep->searched_serial != volume->journal.durable_serial ||
	       volume->live_bytes + step_bytes <= upkeep->searched_live_bytes ||
	       (is_idle(volume) && upkeep->searched_idle_since_ns != volume->client_ns);
}

static void start_compaction(struct volume *volume)
{
	struct upkeep *upkeep = volume->upkeep;
	upkeep->searched_live_bytes = MAX(upkeep->searched_live_bytes, volume->live_bytes);
	if (!search_is_due(volume))
		return;
	if (volume->used_segments < upkeep->fewest_used || !upkeep->search_again) {
		upkeep->fewest_used = volume->used_segments;
		upkeep->fruitless = 0;
	}
	upkeep->search_again = false;
	upkeep->searched_serial = volume->journal.durable_serial;
	upkeep->searched_live_bytes = volume->live_bytes;
	if (is_idle(volume))
		upkeep->searched_idle_since_ns = volume->client_ns;
	uint32_t victim = upkeep->fruitless++ < FRUITLESS_MAX ? choose_victim(volume) : NO_SEGMENT;
	upkeep->hopeless = victim == NO_SEGMENT && is_short_of_space(volume);
	volume->store->stirred |= upkeep->hopeless;
	if (victim == NO_SEGMENT)
		return;
	upkeep->dead_bytes = (double)volume->segment_bytes - volume->segments[victim].live_bytes;
	upkeep->credited_progress = 0;
	tour_start(&upkeep->tour, volume, victim, true);
}

/* Writers may take most of the space that a tour is about to win, so they slow and never stop. */
static void credit_writers(struct volume *volume)
{
	struct upkeep *upkeep = volume->upkeep;
	double progress = tour_progress(&upkeep->tour);
	double bytes = (progress - upkeep->credited_progress) * upkeep->dead_bytes * 3 / 4;
	upkeep->credited_progress = progress;
	upkeep->allowance_bytes =
		MIN(upkeep->allowance_bytes + (int64_t)bytes, volume->segment_bytes / 2);
	volume->store->stirred |= bytes >= 1;
}

bool upkeep_admits(struct volume *volume, size_t bytes)
{
	struct upkeep *upkeep = volume->upkeep;
	int64_t spare = spare_segments(volume);
	if (!bytes || spare > TIGHT_SEGMENTS)
		return true;
	if (spare > 0 && upkeep->hopeless)
		return true;
	if (spare > 0 && upkeep->allowance_bytes > 0) {
		upkeep->allowance_bytes -= (int64_t)bytes;
		upkeep->fruitless = 0;
		return true;
	}
	upkeep->search_again |= !upkeep->hopeless;
	upkeep->rest_until_ns = 0;
	return false;
}

bool upkeep_is_hopeless(const struct volume *volume)
{
	return volume->upkeep->hopeless;
}

static void refuse_if_stuck(struct volume *volume)
{
	struct journal *journal = &volume->journal;
	if (!volume->upkeep->hopeless || spare_segments(volume) > 0 ||
	    TAILQ_EMPTY(&volume->ready_writers))
		return;
	journal->wanted_durable = journal->placed;
	if (journal->durable < journal->placed)
		return;
	struct error error;
	volume_refuse_as_full(volume, &error);
	writers_fail(volume, &error);
}

/* Trimming: free segments are kept for reuse under load, and given back afterwards. */

static void on_trimmed(struct transfer *transfer, const struct error *error UNUSED)
{
	struct upkeep *upkeep = transfer->volume->upkeep;
	transfer->volume->segments[upkeep->trimmed_segment] = (struct segment){0};
	transfer->volume->unmeasured_bytes += transfer->volume->segment_bytes;
	upkeep->trimming = false;
}

static void trim(struct volume *volume)
{
	struct upkeep *upkeep = volume->upkeep;
	if (upkeep->trimming || !upkeep->may_trim ||
	    (!is_idle(volume) && volume->retry_ns == NEVER))
		return;
	upkeep->may_trim = false;
	for (uint32_t i = 0; i < volume->segment_count && !upkeep->trimming; i++) {
		struct segment *segment = &volume->segments[i];
		if (segment->serial || !segment->allocated)
			continue;
		segment->readers++; /* keeps it from being taken */
		upkeep->trimming = upkeep->may_trim = true;
		upkeep->trimmed_segment = i;
		transfer_start(&upkeep->trim, volume, DISK_DISCARD,
			       segment_start(volume, i) + SECTOR_BYTES,
			       (struct slice){.length = volume->segment_bytes - 2 * SECTOR_BYTES},
			       on_trimmed);
	}
}

/* Scrubbing, oldest segment first. What compaction moves meanwhile is checked as it is moved. */

struct note_name {
	char text[NOTE_NAME_BYTES];
};

static struct note_name scrub_note(const struct volume *volume)
{
	struct note_name name;
	snprintf(name.text, sizeof name.text, "store/scrub/%016" PRIx64,
		 volume->facts.stamp.disk_id);
	return name;
}

static void save_scrub(struct volume *volume)
{
	notes_set_now(volume->store, scrub_note(volume).text, scrub_place_layout,
		      &volume->upkeep->scrub);
	volume->upkeep->scrub_saved_ns = volume->store->now_ns;
}

static void begin_scrub(struct volume *volume)
{
	struct upkeep *upkeep = volume->upkeep;
	upkeep->scrub.started_s = volume->store->wall_s;
	upkeep->scrub.next_serial = 1;
	upkeep->scrub.last_serial = volume->journal.serial;
	upkeep->scrubbed_serial = 0; /* a tour that is under way is no part of this pass */
	save_scrub(volume);
}

void store_scrub_now(struct store *store)
{
	FOR_WORKING_VOLUMES (store, volume)
		begin_scrub(volume);
}

static bool awaits_scrub(const struct scrub_place *scrub, const struct segment *segment)
{
	return scrub->next_serial && segment->serial >= scrub->next_serial &&
	       segment->serial <= scrub->last_serial;
}

static void continue_scrub(struct volume *volume)
{
	struct upkeep *upkeep = volume->upkeep;
	const struct segment *next = NULL;
	for (const struct segment *segment = volume->segments;
	     segment < volume->segments + volume->segment_count; segment++)
		if (awaits_scrub(&upkeep->scrub, segment) &&
		    (!next || segment->serial < next->serial))
			next = segment;
	if (!next) {
		upkeep->scrub.next_serial = 0;
		upkeep->scrub.finished_s = volume->store->wall_s;
		save_scrub(volume);
	} else if (is_closed(volume, next) || next == &volume->segments[volume->journal.head]) {
		upkeep->scrubbed_serial = next->serial;
		tour_start(&upkeep->tour, volume, next - volume->segments, false);
	}
}

static void after_scrubbing_segment(struct volume *volume)
{
	struct upkeep *upkeep = volume->upkeep;
	volume->store->counters.scrubbed_bytes.value +=
		volume->segments[upkeep->tour.segment].live_bytes;
	upkeep->scrub.next_serial = upkeep->scrubbed_serial + 1;
	if (volume->store->now_ns >= upkeep->scrub_saved_ns + SAVE_SCRUB_EVERY_NS)
		save_scrub(volume);
}

/* Returns when the next pass is due. */
static uint64_t schedule_scrub(struct volume *volume)
{
	struct store *store = volume->store;
	struct scrub_place *scrub = &volume->upkeep->scrub;
	uint64_t period_s = howmany(store->settings->scrub_period_ns, SECOND);
	if (scrub->next_serial || !period_s)
		return NEVER;
	scrub->started_s = MIN(scrub->started_s, store->wall_s); /* the clock went back */
	if (store->wall_s < scrub->started_s + period_s)
		return store->now_ns + (scrub->started_s + period_s - store->wall_s) * SECOND;
	begin_scrub(volume);
	return NEVER;
}

void upkeep_describe(const struct volume *volume, json_t *disk)
{
	const struct scrub_place *scrub = &volume->upkeep->scrub;
	uint64_t left_bytes = 0;
	for (uint32_t i = 0; i < volume->segment_count; i++)
		left_bytes += awaits_scrub(scrub, &volume->segments[i])
				      ? volume->segments[i].live_bytes
				      : 0;
	json_object_set_new(disk, "scrub",
			    json_pack("{s:b, s:I, s:I, s:I, s:I}", "running",
				      scrub->next_serial != 0, "done_bytes",
				      (json_int_t)(volume->live_bytes - left_bytes), "total_bytes",
				      (json_int_t)volume->live_bytes, "started_s",
				      (json_int_t)scrub->started_s, "finished_s",
				      (json_int_t)scrub->finished_s));
}

/* One tour at a time does either job. */

void upkeep_start(struct volume *volume)
{
	struct upkeep *upkeep = volume->upkeep = NEW(struct upkeep);
	upkeep->may_trim = upkeep->search_again = true;
	upkeep->fewest_used = UINT32_MAX;
	volume->client_ns = volume->store->now_ns;
	struct message note = {.head = store_note(volume->store, scrub_note(volume).text)};
	if (!codec_decode(scrub_place_layout, note, &upkeep->scrub)) {
		upkeep->scrub = (struct scrub_place){.started_s = volume->store->wall_s};
		save_scrub(volume);
	}
}

static void rest_after_step(struct volume *volume)
{
	struct upkeep *upkeep = volume->upkeep;
	uint64_t now_ns = volume->store->now_ns;
	if (upkeep->step_started_ns && !is_idle(volume))
		upkeep->rest_until_ns =
			now_ns +
			MIN((now_ns - upkeep->step_started_ns) * REST_PER_WORK, 10 * SECOND);
	upkeep->step_started_ns = 0;
}

static void end_tour(struct volume *volume)
{
	struct upkeep *upkeep = volume->upkeep;
	if (!upkeep->tour.moves && upkeep->tour.phase == TOUR_DONE)
		after_scrubbing_segment(volume);
	upkeep->may_trim = upkeep->search_again = true;
	tour_end(&upkeep->tour);
}

static void work(struct volume *volume)
{
	struct upkeep *upkeep = volume->upkeep;
	struct tour *tour = &upkeep->tour;
	if (tour->phase == TOUR_NONE)
		start_compaction(volume);
	else if (journal_has_room(volume) || volume->journal.written + 1 >= upkeep->step_batch)
		tour_step(tour);
	if (tour->phase == TOUR_NONE && upkeep->scrub.next_serial)
		continue_scrub(volume);
	/* Waiting for a sync that clients share is not work. */
	if (tour->phase == TOUR_WAITING && tour->next_phase == TOUR_NONE)
		upkeep->step_started_ns = volume->store->now_ns;
}

uint64_t upkeep_poll(struct volume *volume)
{
	struct upkeep *upkeep = volume->upkeep;
	struct tour *tour = &upkeep->tour;
	uint64_t wake_ns = schedule_scrub(volume);
	if (tour->moves)
		credit_writers(volume);
	if (tour->phase != TOUR_WAITING) {
		if (upkeep->step_started_ns)
			upkeep->step_batch = volume->journal.placed;
		rest_after_step(volume);
		if (tour->phase == TOUR_DONE)
			end_tour(volume);
		bool urgent = is_short_of_space(volume) && !upkeep->hopeless;
		if (urgent || is_idle(volume) || volume->store->now_ns >= upkeep->rest_until_ns)
			work(volume);
		else
			wake_ns = MIN(wake_ns, upkeep->rest_until_ns);
	}
	if (volume->state != VOLUME_WORKING)
		return NEVER;
	refuse_if_stuck(volume);
	trim(volume);
	return is_idle(volume) ? wake_ns : MIN(wake_ns, volume->client_ns + IDLE_AFTER_NS);
}

void upkeep_free(struct volume *volume)
{
	if (volume->upkeep)
		tour_end(&volume->upkeep->tour);
	free(volume->upkeep);
}

/* Which disks make up the store, and what happens when that changes. */
#include "store/internal.h"

static const char roster_note[] = "store/roster";

/* More than a lost end of a log can have used, so no cursor comes to mean other changes. */
#define SEQUENCE_LEAP (UINT64_C(1) << 22)

static bool lists(const struct disk_roster *roster, size_t count, uint64_t disk_id)
{
	for (size_t i = 0; i < count; i++)
		if (roster->disks[i] == disk_id)
			return true;
	return false;
}

void roster_update(struct store *store, bool lost_records)
{
	const struct disk_roster *old = &store->roster;
	struct disk_roster roster = {0};
	bool changed = lost_records;
	FOR_WORKING_VOLUMES (store, volume) {
		changed |= !lists(old, old->working, volume->facts.stamp.disk_id);
		roster.disks[roster.count++] = volume->facts.stamp.disk_id;
	}
	roster.working = roster.count;
	if (!changed && roster.working == old->working)
		return;
	for (size_t i = 0; i < old->count && roster.count < ROSTER_MAX; i++)
		if (!lists(&roster, roster.working, old->disks[i]))
			roster.disks[roster.count++] = old->disks[i];
	roster.epoch = random_next(&store->random) | 1;
	store->roster = roster;
	notes_set_now(store, roster_note, disk_roster_layout, &roster);
}

/* Once a tombstone is forgotten, a disk that is away could bring its block back. */
void roster_retire_absent(struct store *store)
{
	if (store->roster.count == store->roster.working)
		return;
	store->roster.count = store->roster.working;
	notes_set_now(store, roster_note, disk_roster_layout, &store->roster);
}

static bool is_recovered(const struct volume *volume)
{
	return volume->state == VOLUME_RECOVERING && !volume->recovery;
}

static void read_newest_roster(struct store *store)
{
	uint64_t newest = 0, sequence;
	for (size_t i = 0; i < store->volume_count; i++) {
		struct message note = {.head = notes_on(store->volumes[i], roster_note, &sequence)};
		struct disk_roster roster;
		if (sequence > newest && codec_decode(disk_roster_layout, note, &roster)) {
			newest = sequence;
			store->roster = roster;
		}
	}
}

static bool is_retired(const struct volume *volume)
{
	const struct disk_roster *roster = &volume->store->roster;
	uint64_t sequence;
	return notes_on(volume, roster_note, &sequence).length &&
	       (volume->index.block_count || volume->index.tombstone_count) &&
	       !lists(roster, roster->count, volume->facts.stamp.disk_id);
}

static bool is_better(const struct copy *a, const struct copy *b)
{
	if (a->generation != b->generation)
		return a->generation > b->generation;
	if (a->state != b->state)
		return a->state == COPY_SEALED;
	return a->length != b->length ? a->length > b->length : b->damaged;
}

static void remove_copy(struct volume *volume, struct block *block)
{
	copy_remove(volume, &block->copy);
	block_save(volume, block);
}

/* A crash, or a disk's return, can leave two disks with their own word on one block. */
static void reconcile(struct volume *joining, struct volume *member)
{
	struct block ours, theirs;
	for (bool more = index_next(&joining->index, NULL, &ours); more;) {
		struct block_key key = ours.key;
		struct store_writer *writer = writer_of(joining->store, &key);
		bool busy = writer && writer_volume(writer) == member;
		if (index_get(&member->index, &key, &theirs) || busy) {
			bool keep_ours = ours.copy.generation > theirs.buried && !busy;
			bool keep_theirs = theirs.copy.generation > ours.buried || busy;
			if (keep_ours && keep_theirs)
				*(is_better(&ours.copy, &theirs.copy) ? &keep_theirs : &keep_ours) =
					false;
			if (ours.copy.generation && !keep_ours)
				remove_copy(joining, &ours);
			if (theirs.copy.generation && !keep_theirs)
				remove_copy(member, &theirs);
		}
		more = index_next(&joining->index, &key, &ours);
	}
}

static void admit(struct volume *volume)
{
	volume->state = VOLUME_WORKING;
	volume_measure(volume);
	journal_start(volume);
	notes_adopt(volume);
	FOR_WORKING_VOLUMES (volume->store, member)
		if (member != volume)
			reconcile(volume, member);
	upkeep_start(volume);
}

static void announce_ready(struct store *store)
{
	store->started = true;
	store->ready = store_next_working(store, 0) != NULL;
	struct error error;
	fail(&error, REPLICA_DISK_FAILED, "no disk works: %s",
	     store->volume_count ? store->volumes[0]->failure.text : "none is configured");
	store->events.ready(store->context, store->ready ? NULL : &error);
}

void roster_admit(struct store *store)
{
	size_t recovered = 0;
	for (size_t i = 0; i < store->volume_count; i++) {
		if (store->volumes[i]->recovery && !store->started)
			return;
		recovered += is_recovered(store->volumes[i]);
	}
	if (!recovered && store->started)
		return;
	if (!store->started)
		read_newest_roster(store);
	store->sequence += SEQUENCE_LEAP + random_below(&store->random, SEQUENCE_LEAP);

	bool lost_records = false;
	for (size_t i = 0; i < store->volume_count; i++) {
		struct volume *volume = store->volumes[i];
		if (is_recovered(volume) && store->roster.epoch && is_retired(volume))
			volume_fail(volume,
				    "it was away while blocks were deleted for good, and could "
				    "bring them back; empty it and run replicad --format");
		if (is_recovered(volume)) {
			lost_records |= volume->lost_records;
			admit(volume);
		}
	}
	roster_update(store, lost_records);
	FOR_WORKING_VOLUMES (store, volume)
		notes_spread(volume);
	if (!store->started)
		announce_ready(store);
}

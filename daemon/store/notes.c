/* Notes go to every disk. Each disk's table says what it holds; the store's says what is true. */
#include <Judy.h>
#include <assert.h>

#include "store/internal.h"

_Static_assert((int)STORE_NOTE_MAX == NOTE_MAX_BYTES && STORE_NOTE_NAME_MAX + 1 == NOTE_NAME_BYTES,
	       "the format holds any note");

struct note {
	struct slice value;
	uint64_t sequence;
	uint32_t segment, records, charged_bytes; /* on a disk */
};

/* A note on its way: it is written once the changes before it are durable on every disk. */
struct pending_note {
	struct store *store;
	char name[NOTE_NAME_BYTES];
	struct note note;
	store_done *done;
	void *context;
};

/* Walks the names from `name` on, which must have room for any. */
#define FOR_NOTES(notes, name, slot) \
	for (void **(slot) = JudySLFirst(notes, (uint8_t *)(name), PJE0); (slot); \
	     (slot) = JudySLNext(notes, (uint8_t *)(name), PJE0))

static struct note *find(const void *notes, const char *name)
{
	void **slot = JudySLGet(notes, (const uint8_t *)name, PJE0);
	return slot ? *slot : NULL;
}

static struct note *ensure(void **notes, const char *name)
{
	void **slot = JudySLIns(notes, (const uint8_t *)name, PJE0);
	if (slot == PPJERR)
		abort();
	if (!*slot)
		*slot = NEW(struct note);
	return *slot;
}

static void erase(void **notes, const char *name, struct note *note)
{
	slice_release(&note->value);
	free(note);
	JudySLDel(notes, (const uint8_t *)name, PJE0);
}

static void assign(struct note *note, struct slice value, uint64_t sequence)
{
	struct slice copy = slice_copy(value.data, value.length);
	slice_release(&note->value);
	note->value = copy;
	note->sequence = sequence;
}

static void charge(struct volume *volume, struct note *note, uint32_t segment, size_t bytes)
{
	volume_charge(volume, note->segment, -(int64_t)note->charged_bytes);
	note->segment = segment;
	note->charged_bytes = bytes;
	volume_charge(volume, segment, note->charged_bytes);
}

void notes_replay(struct volume *volume, const struct record *record, uint32_t segment)
{
	struct note *note = ensure(&volume->notes, record->name);
	note->records++;
	if (record->sequence < note->sequence)
		return;
	assign(note, record->value, record->sequence);
	charge(volume, note, segment, 3 * codec_measure(record_layout, record));
}

static void write_note(struct volume *volume, const char *name, const struct note *note)
{
	const struct note *held = find(volume->notes, name);
	if (held ? held->sequence >= note->sequence : !note->value.length)
		return;
	struct record record = {RECORD_NOTE, note->sequence, .value = note->value};
	snprintf(record.name, sizeof record.name, "%s", name);
	journal_add(volume, &record);
	notes_replay(volume, &record, volume->journal.head);
}

void notes_compact(struct volume *volume, struct record *record, uint32_t segment)
{
	struct note *note = find(volume->notes, record->name);
	if (!note || !note->records)
		return;
	note->records--;
	if (note->sequence != record->sequence || note->segment != segment)
		return;
	if (note->value.length || note->records) {
		journal_add(volume, record);
		notes_replay(volume, record, volume->journal.head);
	} else {
		charge(volume, note, segment, 0);
		erase(&volume->notes, record->name, note);
	}
}

struct slice notes_on(const struct volume *volume, const char *name, uint64_t *sequence)
{
	const struct note *note = find(volume->notes, name);
	*sequence = note ? note->sequence : 0;
	return note ? note->value : (struct slice){0};
}

/* At a start the newest value on any disk holds. Later, a disk that joins has no say. */
void notes_adopt(struct volume *volume)
{
	struct store *store = volume->store;
	char name[NOTE_NAME_BYTES + sizeof(Word_t)] = "";
	FOR_NOTES (volume->notes, name, slot) {
		const struct note *held = *slot;
		struct note *note = ensure(&store->notes, name);
		if (held->sequence > note->sequence && store->started)
			note->sequence = ++store->sequence;
		else if (held->sequence > note->sequence)
			assign(note, held->value, held->sequence);
	}
}

void notes_spread(struct volume *volume)
{
	char name[NOTE_NAME_BYTES + sizeof(Word_t)] = "";
	FOR_NOTES (volume->store->notes, name, slot)
		write_note(volume, name, *slot);
}

void notes_free(void **notes)
{
	char name[NOTE_NAME_BYTES + sizeof(Word_t)] = "";
	FOR_NOTES (*notes, name, slot)
		erase(notes, name, *slot);
}

static void write_everywhere(struct store *store, const char *name, const struct note *note)
{
	FOR_WORKING_VOLUMES (store, volume)
		write_note(volume, name, note);
	struct note *current = find(store->notes, name);
	if (current && current->sequence == note->sequence && !current->value.length)
		erase(&store->notes, name, current);
}

void notes_set_now(struct store *store, const char *name, codec_layout *layout, const void *fields)
{
	struct message encoded = codec_encode(layout, fields);
	struct note *note = ensure(&store->notes, name);
	assign(note, encoded.head, ++store->sequence);
	message_release(&encoded);
	write_everywhere(store, name, note);
}

static void write_pending(void *context, const struct error *error)
{
	struct pending_note *pending = context;
	struct store *store = pending->store;
	if (error) {
		store_fail_later(store, error, pending->done, pending->context);
	} else {
		write_everywhere(store, pending->name, &pending->note);
		if (pending->done)
			store_after_sync(store, NULL, pending->done, pending->context);
	}
	slice_release(&pending->note.value);
	free(pending);
}

void store_set_note(struct store *store, const char *name, struct slice value, store_done *done,
		    void *context)
{
	if (strlen(name) > STORE_NOTE_NAME_MAX || value.length > STORE_NOTE_MAX) {
		struct error error;
		fail(&error, REPLICA_LIMIT, "a note has at most %d bytes, and %d in its name",
		     STORE_NOTE_MAX, STORE_NOTE_NAME_MAX);
		store_fail_later(store, &error, done, context);
		return;
	}
	struct note *note = ensure(&store->notes, name);
	assign(note, value, ++store->sequence);

	struct pending_note *pending = NEW(struct pending_note);
	*pending = (struct pending_note){
		store, .note = {slice_hold(note->value), .sequence = note->sequence}, .done = done,
		.context = context};
	snprintf(pending->name, sizeof pending->name, "%s", name);
	if (store->roster.working == 1) /* one log keeps the order by itself */
		write_pending(pending, NULL);
	else
		store_join(store, NULL, write_pending, pending);
}

struct slice store_note(const struct store *store, const char *name)
{
	const struct note *note = find(store->notes, name);
	return note ? note->value : (struct slice){0};
}

void store_notes(const struct store *store, const char *prefix, store_note_visitor *visit,
		 void *context)
{
	char name[NOTE_NAME_BYTES + sizeof(Word_t)];
	snprintf(name, NOTE_NAME_BYTES, "%s", prefix);
	FOR_NOTES (store->notes, name, slot) {
		const struct note *note = *slot;
		if (strncmp(name, prefix, strlen(prefix)) != 0)
			break;
		if (note->value.length)
			visit(context, name, note->value);
	}
}

/*
 * A block being written. Its spans gather until they make a fair extent or someone waits for them.
 * The index changes as records are placed in the log, which is before they are durable; meanwhile
 * readers see the copy that the writer shows them.
 */
#include <assert.h>
#include <endian.h>
#include <inttypes.h>
#include <uthash.h>

#include "base/checksum.h"
#include "store/internal.h"

enum { GATHERED_SPANS_MAX = 256 };

#define FIRST_EXTENT_BYTES (96 * KIB)

struct gathered {
	STAILQ_ENTRY(gathered) link;
	struct span span;
};

struct barrier {
	uint64_t number, length;
	enum store_barrier kind;
};

struct store_writer {
	struct store_write write;
	struct store *store;
	struct volume *volume; /* NULL once it has no more say over the block */
	uint64_t id, previous_writer;
	store_progressed *progressed; /* NULL once closed */
	void *context;
	UT_hash_handle hh;
	LIST_ENTRY(store_writer) link;
	TAILQ_ENTRY(store_writer) ready_link;
	bool ready, failed;

	STAILQ_HEAD(, gathered) spans;
	size_t span_count;
	uint64_t received, placed;
	struct barrier wanted;
	bool has_wanted;
	uint64_t reached;
	unsigned notices, syncs; /* outstanding */

	bool visible;       /* if it ends now, its bytes stay */
	bool published;     /* the index has its copy */
	struct extents own; /* until then */
	bool masks;
	struct copy shown; /* has extents only if it is the copy that was replaced */
	struct node_set shown_replicas;
};

/* Something to tell the writer's owner later. */
struct notice {
	struct waiter waiter;
	struct store_writer *writer;
	struct barrier barrier;
	struct error *error;
};

struct store_writer *writer_of(const struct store *store, const struct block_key *key)
{
	struct store_writer *writer;
	HASH_FIND(hh, store->writers, key, sizeof *key, writer);
	return writer;
}

struct volume *writer_volume(const struct store_writer *writer)
{
	return writer->volume;
}

struct extents *writer_own_extents(struct store_writer *writer)
{
	return &writer->own;
}

void writer_mask(const struct store_writer *writer, struct block *block)
{
	if (!writer || !writer->masks)
		return;
	if (writer->published && writer->shown.writer == writer->id) {
		block->copy.state = writer->shown.state;
		block->copy.length = writer->shown.length;
	} else {
		block->copy = writer->shown;
		block->replicas = writer->shown_replicas;
	}
}

void writer_relabel(struct store_writer *writer, const struct node_set *replicas, bool leaving)
{
	writer->shown_replicas = *replicas;
	writer->shown.leaving = leaving;
}

static void set_ready(struct store_writer *writer, bool ready)
{
	if (ready && !writer->ready)
		TAILQ_INSERT_TAIL(&writer->volume->ready_writers, writer, ready_link);
	if (!ready && writer->ready)
		TAILQ_REMOVE(&writer->volume->ready_writers, writer, ready_link);
	writer->ready = ready;
	writer->store->stirred |= ready;
}

static void drop_first_span(struct store_writer *writer)
{
	struct gathered *first = STAILQ_FIRST(&writer->spans);
	STAILQ_REMOVE_HEAD(&writer->spans, link);
	writer->span_count--;
	span_release(&first->span);
	free(first);
}

static void detach(struct store_writer *writer)
{
	struct volume *volume = writer->volume;
	if (!volume)
		return;
	set_ready(writer, false);
	while (writer->span_count)
		drop_first_span(writer);
	volume->gathered_bytes -= writer->received - writer->placed;
	copy_cut(volume, &(struct copy){.extents = writer->own}, 0);
	writer->own = (struct extents){0};
	extents_free(&writer->shown.extents);
	assert(writer->store->writers);
	HASH_DEL(writer->store->writers, writer);
	LIST_REMOVE(writer, link);
	writer->volume = NULL;
}

static void free_if_ended(struct store_writer *writer)
{
	if (!writer->progressed && !writer->syncs)
		detach(writer);
	if (!writer->progressed && !writer->notices)
		free(writer);
}

static void show(struct store_writer *writer, uint64_t length)
{
	bool all_or_nothing = writer->write.visibility == STORE_VISIBLE_WHEN_SYNCED;
	extents_free(&writer->shown.extents);
	writer->masks = true;
	writer->shown_replicas = writer->write.replicas;
	writer->shown =
		(struct copy){all_or_nothing ? COPY_UNSEALED : COPY_OPEN, writer->write.origin,
			      writer->write.generation, length, .writer = writer->id};
}

static void deliver(struct waiter *waiter, const struct error *error)
{
	struct notice *notice = CONTAINER_OF(waiter, struct notice, waiter);
	struct store_writer *writer = notice->writer;
	bool reached = !notice->error && !error && !writer->failed;
	writer->syncs -= !notice->error && notice->barrier.kind != STORE_FLUSH;
	if (reached) {
		writer->reached = notice->barrier.number;
		if (notice->barrier.kind == STORE_SEAL)
			detach(writer);
		else if (writer->volume && writer->published)
			show(writer, notice->barrier.length);
	}
	if ((reached || notice->error) && writer->progressed && !writer->store->closing) {
		struct store_progress progress = {.barrier = writer->reached};
		if (notice->error)
			progress.error = *notice->error;
		writer->progressed(writer->context, &progress);
	}
	writer->notices--;
	free_if_ended(writer);
	free(notice->error);
	free(notice);
}

static struct notice *new_notice(struct store_writer *writer)
{
	struct notice *notice = NEW(struct notice);
	notice->waiter.wake = deliver;
	notice->writer = writer;
	writer->notices++;
	return notice;
}

static void await_barrier(struct store_writer *writer)
{
	struct notice *notice = new_notice(writer);
	notice->barrier = writer->wanted;
	writer->has_wanted = false;
	/* Barriers are reached in order, and an older copy gives way only to a durable one. */
	bool replaces =
		writer->masks && writer->shown.generation && writer->shown.writer != writer->id;
	if (notice->barrier.kind == STORE_FLUSH && (writer->syncs || replaces))
		notice->barrier.kind = STORE_SYNC;
	bool durable = notice->barrier.kind != STORE_FLUSH;
	writer->syncs += durable;
	writer->store->counters.synced_changes.value += durable;
	journal_await(writer->volume, &notice->waiter, durable);
}

/* Moves gathered bytes up to `end` into an extent's payload. */
static void take_spans(struct store_writer *writer, uint64_t end, uint8_t *checksums, uint8_t *data)
{
	uint64_t start = writer->placed;
	while (writer->placed < end) {
		const struct span *span = &STAILQ_FIRST(&writer->spans)->span;
		uint64_t from = writer->placed, to = MIN(end, span_end(span));
		struct span part = span_range(span, from, to);
		uint8_t *sums =
			checksums + (from / PIECE_BYTES - start / PIECE_BYTES) * CHECKSUM_BYTES;
		size_t joined = 0;
		if (from > start &&
		    from % PIECE_BYTES) { /* it goes on with the last span's piece */
			uint32_t crc;
			memcpy(&crc, sums, sizeof crc);
			size_t length = MIN(to, roundup(from, PIECE_BYTES)) - from;
			crc = htole32(crc32c(le32toh(crc), part.data.data, length));
			memcpy(sums, &crc, sizeof crc);
			joined = CHECKSUM_BYTES;
		}
		memcpy(sums + joined, part.checksums.data + joined, part.checksums.length - joined);
		memcpy(data + (from - start), part.data.data, to - from);
		span_release(&part);
		writer->placed = to;
		if (to == span_end(span))
			drop_first_span(writer);
	}
	writer->volume->gathered_bytes -= end - start;
}

/* Puts the writer's copy in the place of the present one, which readers go on seeing for now. */
static void publish(struct store_writer *writer, struct block *block)
{
	const struct store_write *write = &writer->write;
	struct copy *copy = &block->copy;
	if (!writer->masks) {
		writer->masks = true;
		writer->shown_replicas = block->replicas;
		writer->shown = *copy;
		writer->shown.extents = (struct extents){0};
		for (size_t i = 0; i < copy->extents.count; i++)
			extents_add(&writer->shown.extents, *extents_at(&copy->extents, i));
	}
	copy_cut(writer->volume, copy, write->kept_length);
	volume_charge_attributes(writer->volume, copy, -1);
	*copy = (struct copy){COPY_OPEN,
			      write->origin,
			      write->generation,
			      .writer = writer->id,
			      .attributes_length = write->attributes.length,
			      .damaged = copy->damaged && write->kept_length,
			      .extents = copy->extents};
	for (size_t i = 0; i < writer->own.count; i++)
		extents_add(&copy->extents, *extents_at(&writer->own, i));
	extents_free(&writer->own);
	block->replicas = write->replicas;
	writer->visible = writer->published = true;
}

static void fill_payload(struct store_writer *writer, struct block *block,
			 const struct record *record, uint8_t *payload)
{
	struct volume *volume = writer->volume;
	uint64_t location = journal_location(volume, record);
	if (record->flags & RECORD_ATTRIBUTES) {
		const struct attributes *attributes = &writer->write.attributes;
		span_compute_checksums(0, attributes->bytes, attributes->length, payload);
		volume_salt(volume, payload, CHECKSUM_BYTES, location);
		memcpy(payload + CHECKSUM_BYTES, attributes->bytes, attributes->length);
		block->copy.attributes_location = location;
		volume_charge_attributes(volume, &block->copy, 1);
		payload += record_attributes_bytes(record);
		location += record_attributes_bytes(record);
	}
	if (record->flags & RECORD_EXTENT) {
		struct extent extent = {location, writer->id, record->extent_offset,
					record->extent_length};
		size_t sums = span_checksum_bytes(extent.offset, extent.length);
		take_spans(writer, writer->placed + extent.length, payload, payload + sums);
		volume_salt(volume, payload, sums, location);
		extents_add(writer->published ? &block->copy.extents : &writer->own, extent);
		volume_charge_extent(volume, &extent, 1);
		writer->previous_writer = writer->id;
	}
}

/* Extents end where pieces do, so that a piece is cut in two only by a barrier. */
static uint64_t next_end(const struct store_writer *writer)
{
	uint64_t limit = writer->placed + writer->volume->extent_max_bytes;
	limit -= limit % PIECE_BYTES;
	return MIN(limit, writer->received);
}

/* Places one record: the next extent, with the state if the copy is in the index. */
static void place_next(struct store_writer *writer)
{
	struct volume *volume = writer->volume;
	uint64_t end = next_end(writer);
	bool at_barrier = writer->has_wanted && end >= writer->wanted.length;
	bool seals = at_barrier && writer->wanted.kind == STORE_SEAL;
	bool shows = at_barrier && (writer->wanted.kind != STORE_FLUSH ||
				    writer->write.visibility != STORE_VISIBLE_WHEN_SYNCED);
	bool publishes = !writer->published && (writer->visible || shows);
	struct record record = {.key = writer->write.key, .writer = writer->id};
	if (end > writer->placed) {
		record.flags = RECORD_EXTENT;
		record.extent_offset = writer->placed;
		record.extent_length = end - writer->placed;
		record.previous_writer = writer->previous_writer;
	}
	if (record.flags || publishes || seals) {
		struct block block;
		index_get(&volume->index, &record.key, &block);
		if (publishes) {
			publish(writer, &block);
			record.flags |= block.copy.attributes_length ? RECORD_ATTRIBUTES : 0;
		}
		if (writer->published) {
			block.copy.length = end;
			block.copy.state = seals ? COPY_SEALED : COPY_OPEN;
			block_describe(writer->store, &block, &record);
		}
		fill_payload(writer, &block, &record, journal_reserve(volume, &record));
		journal_commit(volume, &record);
		block.segment = writer->published ? volume->journal.head : block.segment;
		block.records++;
		index_put(&volume->index, &block);
		volume->client_ns = writer->store->now_ns;
	}
	if (at_barrier)
		await_barrier(writer);
}

/* The writer takes no more. If its copy is visible it stays, with every byte if `keep_all`. */
static void wind_up(struct store_writer *writer, bool keep_all)
{
	while (keep_all && (writer->has_wanted || (writer->visible && !writer->published) ||
			    (writer->visible && writer->placed < writer->received)))
		place_next(writer);
	set_ready(writer, false);
	struct block block;
	index_get(&writer->volume->index, &writer->write.key, &block);
	if (writer->published && block.copy.state == COPY_OPEN) {
		block.copy.state = COPY_UNSEALED;
		block_save(writer->volume, &block);
	}
}

static void stop(struct store_writer *writer, bool keep_all, const struct error *error)
{
	writer->has_wanted = false;
	if (writer->volume->state == VOLUME_WORKING)
		wind_up(writer, keep_all);
	detach(writer);
	writer->failed = true;
	struct notice *notice = new_notice(writer);
	notice->error = NEW(struct error);
	*notice->error = *error;
	store_defer(writer->store, &notice->waiter);
}

void writers_fail(struct volume *volume, const struct error *error)
{
	struct store_writer *writer, *next;
	LIST_FOREACH_SAFE (writer, &volume->writers, link, next) {
		if (volume->store->closing)
			writer->progressed = NULL;
		stop(writer, true, error);
	}
}

/* `code` says how: fenced below `generation`, or else buried or dropped up to it. */
void writer_overtake(struct store_writer *writer, uint64_t generation, enum replica_code code)
{
	bool fenced = code == REPLICA_FENCED;
	bool overtaken = writer->write.generation + fenced <= generation;
	if (!fenced && !overtaken) {
		struct block block;
		index_get(&writer->volume->index, &writer->write.key, &block);
		overtaken = writer->write.kept_length && block.copy.generation <= generation;
		if (writer->shown.generation <= generation) {
			extents_free(&writer->shown.extents);
			writer->shown = (struct copy){0};
		}
	}
	if (!overtaken)
		return;
	struct error error;
	fail(&error, code, "block %s was %s at generation %" PRIu64 " while it was being written",
	     block_id_text(writer->write.key.id).text,
	     fenced                    ? "fenced"
	     : code == REPLICA_DELETED ? "deleted"
				       : "dropped",
	     generation);
	stop(writer, fenced, &error);
}

static bool may_open(const struct store *store, const struct store_write *write,
		     struct error *error)
{
	struct block_info info = store_lookup(store, &write->key);
	const struct store_writer *rival = writer_of(store, &write->key);
	struct id_text id = {""};
	if (write->generation <= info.buried || write->generation < info.fence ||
	    write->kept_length)
		id = block_id_text(write->key.id);
	if (!write->generation)
		return fail(error, REPLICA_INVALID, "generations start at 1");
	if (write->generation <= info.buried)
		return fail(error, REPLICA_DELETED, "block %s is deleted up to generation %" PRIu64,
			    id.text, info.buried);
	bool mends = write->visibility == STORE_VISIBLE_WHEN_SYNCED && !rival &&
		     write->generation == info.generation && write->origin == info.origin;
	if (write->generation < info.fence && !mends)
		return fail(error, REPLICA_FENCED, "block %s is fenced at generation %" PRIu64,
			    id.text, info.fence);
	bool rival_shown = rival && rival->shown.writer == rival->id;
	uint64_t length = rival_shown ? rival->received : info.length;
	if (write->kept_length > length)
		return fail(error, info.generation ? REPLICA_INVALID : REPLICA_NOT_FOUND,
			    "block %s has %" PRIu64 " bytes here, too few to keep %" PRIu64,
			    id.text, length, write->kept_length);
	if (rival && rival->published && !rival_shown &&
	    write->kept_length > rival->write.kept_length)
		return fail(error, REPLICA_CONFLICT, "block %s is just being replaced", id.text);
	return true;
}

/* A block with a copy stays on that copy's disk. */
static struct volume *take_over(struct store *store, const struct store_write *write,
				struct block *block, struct error *error)
{
	struct store_writer *rival = writer_of(store, &write->key);
	if (rival) {
		fail(error, REPLICA_FENCED,
		     "another writer took over block %s at generation %" PRIu64,
		     block_id_text(write->key.id).text, write->generation);
		stop(rival, true, error);
		error->code = REPLICA_OK;
	}
	struct volume *home = store_get(store, &write->key, block);
	struct volume *volume = block->copy.generation ? home : store_pick_volume(store);
	if (!volume) {
		fail(error, REPLICA_DISK_FAILED, "no disk works");
		return NULL;
	}
	if (!block->copy.generation && !volume_free_bytes(volume)) {
		volume_refuse_as_full(volume, error);
		return NULL;
	}
	bool implied = block_is_managed(&write->key) && write->generation == MANAGED_GENERATION;
	index_get(&volume->index, &write->key, block);
	if (write->generation > block->fence && !implied) {
		block->fence = write->generation;
		block_save(volume, block);
	}
	return volume;
}

struct store_writer *store_write_open(struct store *store, const struct store_write *write,
				      store_progressed *progressed, void *context,
				      struct error *error)
{
	struct block block;
	struct volume *volume =
		may_open(store, write, error) ? take_over(store, write, &block, error) : NULL;
	if (!volume)
		return NULL;
	assert(progressed && write->kept_length <= block.copy.length);
	struct store_writer *writer = NEW(struct store_writer);
	writer->write = *write;
	writer->store = store;
	writer->volume = volume;
	writer->id = writer->previous_writer = ++store->sequence;
	writer->progressed = progressed;
	writer->context = context;
	writer->received = writer->placed = write->kept_length;
	STAILQ_INIT(&writer->spans);
	if (write->kept_length)
		writer->previous_writer =
			extents_find(&block.copy.extents, write->kept_length - 1)->writer;
	writer->visible = write->visibility == STORE_VISIBLE_AT_ONCE && !block.copy.generation;
	if (writer->visible)
		show(writer, 0);
	HASH_ADD(hh, store->writers, write.key, sizeof write->key, writer);
	LIST_INSERT_HEAD(&volume->writers, writer, link);
	if (writer->visible && write->attributes.length)
		place_next(writer); /* so that they can be read */
	return writer;
}

/* A block's first bytes go out early, to be written by the time it ends; later ones in bulk. */
static bool has_fair_extent(const struct store_writer *writer)
{
	uint64_t fair = MAX((writer->placed - writer->write.kept_length) / 8, FIRST_EXTENT_BYTES);
	return writer->received - writer->placed >= MIN(fair, writer->volume->extent_max_bytes) ||
	       writer->span_count >= GATHERED_SPANS_MAX;
}

void store_write_append(struct store_writer *writer, const struct span *span)
{
	struct volume *volume = writer->volume;
	if (!volume || !span->data.length)
		return;
	assert(span->offset == writer->received);
	struct error error;
	if (span_end(span) > REPLICA_BLOCK_MAX) {
		fail(&error, REPLICA_LIMIT, "a block holds at most 4 GiB");
		stop(writer, true, &error);
		return;
	}
	if (span->data.length > volume_free_bytes(volume)) {
		volume_refuse_as_full(volume, &error);
		stop(writer, true, &error);
		return;
	}
	struct gathered *gathered = NEW(struct gathered);
	gathered->span = span_hold(span);
	STAILQ_INSERT_TAIL(&writer->spans, gathered, link);
	writer->span_count++;
	writer->received = span_end(span);
	volume->gathered_bytes += span->data.length;
	if (has_fair_extent(writer))
		set_ready(writer, true);
}

void store_write_barrier(struct store_writer *writer, enum store_barrier kind, uint64_t barrier)
{
	if (!writer->volume)
		return;
	if (writer->has_wanted)
		kind = MAX(kind, writer->wanted.kind);
	writer->wanted = (struct barrier){barrier, writer->received, kind};
	writer->has_wanted = true;
	set_ready(writer, true);
}

void store_write_close(struct store_writer *writer)
{
	writer->progressed = NULL;
	if (writer->volume)
		wind_up(writer, true);
	free_if_ended(writer);
}

/* Writers take turns by the extent, so a small write never waits for the whole of a large one. */
void writers_poll(struct volume *volume, bool settle)
{
	struct store *store = volume->store;
	struct store_writer *writer;
	bool pressed =
		volume->gathered_bytes * store->roster.working > store->settings->buffer_bytes / 4;
	if (settle || (pressed && TAILQ_EMPTY(&volume->ready_writers)))
		LIST_FOREACH (writer, &volume->writers, link)
			if (writer->span_count && writer->progressed)
				set_ready(writer, true);
	while ((writer = TAILQ_FIRST(&volume->ready_writers)) && journal_has_room(volume) &&
	       upkeep_admits(volume, next_end(writer) - writer->placed)) {
		set_ready(writer, false);
		place_next(writer);
		set_ready(writer, writer->has_wanted || has_fair_extent(writer));
	}
}

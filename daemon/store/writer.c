/* A writer's life, from its open to its end, and what it tells its owner. */
#include "store/writer.h"

#include <assert.h>
#include <inttypes.h>

enum { GATHERED_SPANS_MAX = 256 };

#define FIRST_EXTENT_BYTES (96 * KIB)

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

static void detach(struct store_writer *writer)
{
	struct volume *volume = writer->volume;
	if (!volume)
		return;
	set_ready(writer, false);
	while (writer->span_count)
		writer_drop_first_span(writer);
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

void writer_await_barrier(struct store_writer *writer)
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

/* The writer takes no more. If its copy is visible it stays, with every byte if `keep_all`. */
static void wind_up(struct store_writer *writer, bool keep_all)
{
	while (keep_all && (writer->has_wanted || (writer->visible && !writer->published) ||
			    (writer->visible && writer->placed < writer->received)))
		writer_place_next(writer);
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
		writer_place_next(writer); /* so that they can be read */
	return writer;
}

/* A block's first bytes go out early, to be written by the time it ends; later ones in bulk. */
static bool has_fair_extent(const struct store_writer *writer)
{
	uint64_t fair = MAX((writer->placed - writer->write.kept_length) / 8, FIRST_EXTENT_BYTES);
	return writer->received >= MIN(writer->placed + fair, writer_extent_limit(writer)) ||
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
	       upkeep_admits(volume, writer_next_end(writer) - writer->placed)) {
		set_ready(writer, false);
		writer_place_next(writer);
		set_ready(writer, writer->has_wanted || has_fair_extent(writer));
	}
}

#include "replicate/intake.h"

#include <inttypes.h>
#include <string.h>
#include <uthash.h>

#include "base/memory.h"
#include "cluster/cluster.h"
#include "cluster/members.h"
#include "replicate/events.h"
#include "replicate/fence.h"
#include "replicate/locate.h"
#include "replicate/pull.h"
#include "replicate/receipt.h"
#include "replicate/replicate.h"
#include "replicate/state.h"
#include "rmp/rmp.h"

/* A node takes in the writes of several senders, each of which has its own limit. */
enum { INTAKES_PER_OPEN_BLOCK = 4 };

struct intake_name {
	uint64_t sender, write;
};

struct intake {
	struct intake_name name;
	struct block_key key;
	struct core *core;
	uint64_t stream_id;
	struct lineage lineage;
	struct store_writer *writer; /* NULL once aborted, when only `hh` still lists the intake */
	uint64_t kept_length, length;
	uint64_t barriers, reached, barrier_length;
	bool committing, rewrites;
	bool runs_ahead; /* the writer did not wait for its latest barrier */
	UT_hash_handle hh, by_key;
};

static struct intake *find_by_key(const struct core *core, const struct block_key *key)
{
	struct intake *intake;
	HASH_FIND(by_key, core->replicate->intakes_by_key, key, sizeof *key, intake);
	return intake;
}

static void close_writer(struct intake *intake)
{
	if (!intake->writer)
		return;
	store_write_close(intake->writer);
	intake->writer = NULL;
	HASH_DELETE(by_key, intake->core->replicate->intakes_by_key, intake);
}

static void free_intake(struct intake *intake)
{
	close_writer(intake);
	HASH_DEL(intake->core->replicate->intakes, intake);
	free(intake);
}

/* Ends it, and tells subscribers of the copy that it leaves, if any. */
static void end_intake(struct intake *intake)
{
	struct core *core = intake->core;
	close_writer(intake);
	struct block_info left = store_lookup(core->store, &intake->key);
	/* A seal that the store has not reported is not known to be synced. */
	if (left.state == COPY_SEALED && intake->reached < intake->barriers)
		left.state = COPY_UNSEALED;
	if (copy_is_of(&left, intake->lineage))
		events_post_copy(core, EVENT_STORED, &intake->key, &left);
	free_intake(intake);
}

static void refuse(struct core *core, struct intake_name name, const struct block_key *key,
		   const struct error *error)
{
	COUNT(core, copies_refused, 1);
	log_line(
		core->log, LOG_LEVEL_WARNING,
		(struct log_fields){.peer = members_name(core->members, name.sender), .block = key},
		"a copy was not stored: %s", error->text);
	receipt_send(core, name.sender, name.write, 0, error);
}

static void fail_intake(struct intake *intake, const struct error *error)
{
	refuse(intake->core, intake->name, &intake->key, error);
	end_intake(intake);
}

static void progressed(void *context, const struct store_progress *progress)
{
	struct intake *intake = context;
	struct core *core = intake->core;
	if (progress->barrier > intake->reached) {
		/* A holder of the old generation may be within this node's reach, and not the
		 * writer's. */
		if (intake->rewrites && (!intake->reached || intake->committing))
			cluster_generation_opened(core, &intake->key, intake->lineage.generation,
						  &(struct node_set){1, {core->settings->self}});
		intake->reached = progress->barrier;
		receipt_send(core, intake->name.sender, intake->name.write, intake->reached, NULL);
	}
	if (intake->committing && intake->reached == intake->barriers) {
		COUNT(core, copies_stored, 1);
		end_intake(intake);
	} else if (progress->error.code) {
		fail_intake(intake, &progress->error);
	}
}

/* Other writers of the block. */

bool intake_is_open(const struct core *core, const struct block_key *key)
{
	return find_by_key(core, key) != NULL;
}

bool intake_has_rival(struct core *core, const struct block_key *key, uint64_t generation)
{
	struct intake *intake = find_by_key(core, key);
	struct error absence;
	if (!intake || intake->lineage.generation != generation)
		return false;
	if (intake->committing || rpc_can_reach(core, intake->name.sender, &absence))
		return true;
	fail_intake(intake, &(struct error){REPLICA_UNREACHABLE, "it lost touch with the writer"});
	return false;
}

bool intake_give_way(struct core *core, const struct block_key *key, uint64_t generation)
{
	if (intake_has_rival(core, key, generation))
		return false;
	struct intake *intake = find_by_key(core, key);
	if (!intake)
		return true;
	if (intake->lineage.generation > generation)
		return false;
	struct error fenced;
	refuse_as_fenced(&fenced, generation);
	fail_intake(intake, &fenced);
	return true;
}

void intake_overtake(struct core *core, const struct block_key *key, uint64_t generation,
		     const struct error *error)
{
	struct intake *intake = find_by_key(core, key);
	if (intake && intake->lineage.generation <= generation) {
		refuse(core, intake->name, key, error);
		free_intake(intake);
	}
}

/* Opening. */

static bool fits_own_copy(const struct block_info *own, const struct write_opening *opening,
			  struct error *error)
{
	bool continued = copy_is_of(own, opening->lineage);
	if (own->state != COPY_ABSENT && own->generation == opening->lineage.generation &&
	    (!continued || own->state == COPY_SEALED || own->length != opening->kept_length))
		return fail(error, REPLICA_CONFLICT, "it has other bytes under that generation");
	if (opening->kept_length && !continued &&
	    !(copy_is_of(own, opening->base) && own->length >= opening->kept_length))
		return fail(error, REPLICA_STALE, "it lacks the bytes that the writer keeps");
	return true;
}

/* They may take the write that is refused here, and would then serve it as the newest. */
static void fence_other_replicas(struct core *core, const struct write_opening *opening,
				 uint64_t fence)
{
	for (size_t i = 0; i < opening->replicas.count; i++)
		if (opening->replicas.nodes[i] != core->settings->self)
			send_fence(core, opening->replicas.nodes[i], &opening->key, fence);
}

static bool may_open(struct core *core, const struct write_opening *opening, struct error *error)
{
	uint64_t generation = opening->lineage.generation;
	if (core->replicate->stopping)
		return fail(error, REPLICA_UNREACHABLE, "it is stopping");
	uint64_t limit = (uint64_t)INTAKES_PER_OPEN_BLOCK * core->settings->max_open_blocks;
	if (HASH_COUNT(core->replicate->intakes) >= limit)
		return fail(error, REPLICA_LIMIT, "it is already taking in %" PRIu64 " blocks",
			    limit);
	bool alone = intake_give_way(core, &opening->key, generation);
	struct block_info own = store_lookup(core->store, &opening->key);
	if (generation < own.fence) {
		fence_other_replicas(core, opening, own.fence);
		return refuse_as_fenced(error, own.fence);
	}
	if (!alone)
		return fail(error, REPLICA_CONFLICT, "another writer has that generation open");
	return fits_own_copy(&own, opening, error);
}

static struct intake *open_intake(struct core *core, struct intake_name name, uint64_t stream_id,
				  const struct write_opening *opening, struct error *error)
{
	if (!may_open(core, opening, error))
		return NULL;
	bool managed = block_is_managed(&opening->key);
	struct store_write write = {opening->key,
				    opening->lineage.generation,
				    opening->lineage.origin,
				    opening->replicas,
				    opening->attributes,
				    managed ? STORE_VISIBLE_WHEN_FLUSHED : STORE_VISIBLE_AT_ONCE,
				    opening->kept_length};
	struct intake *intake = NEW(struct intake);
	*intake = (struct intake){name,
				  opening->key,
				  core,
				  stream_id,
				  opening->lineage,
				  .kept_length = opening->kept_length,
				  .length = opening->kept_length};
	intake->rewrites =
		!managed && store_lookup(core->store, &opening->key).state != COPY_ABSENT;
	intake->writer = store_write_open(core->store, &write, progressed, intake, error);
	if (!intake->writer) {
		free(intake);
		return NULL;
	}
	HASH_ADD(hh, core->replicate->intakes, name, sizeof name, intake);
	HASH_ADD(by_key, core->replicate->intakes_by_key, key, sizeof intake->key, intake);
	if (!managed)
		events_post_copy(core, EVENT_OPENED, &intake->key,
				 &(struct block_info){.state = COPY_OPEN,
						      .generation = write.generation,
						      .length = intake->length});
	return intake;
}

/* Taking in. */

static bool append(struct intake *intake, const struct span *span, struct error *error)
{
	if (span->offset != intake->length || span_end(span) > REPLICA_BLOCK_MAX)
		return fail(error, REPLICA_INVALID, "the writer's bytes came out of order");
	if (intake->name.sender != intake->core->settings->self && !span_is_intact(span))
		return fail(error, REPLICA_DAMAGED, "the writer's node sent damaged bytes");
	intake->length = span_end(span);
	intake->runs_ahead |= intake->reached < intake->barriers;
	if (span->data.length)
		store_write_append(intake->writer, span);
	return true;
}

static void aborted(void *context, const struct error *error)
{
	struct intake *intake = context;
	receipt_send(intake->core, intake->name.sender, intake->name.write,
		     error ? 0 : intake->barriers, error);
	free_intake(intake);
}

static void abort_intake(struct intake *intake)
{
	struct core *core = intake->core;
	close_writer(intake);
	struct block_info left = store_lookup(core->store, &intake->key);
	/* A flush or sync still on its way to the disk would show again after a restart. */
	if (block_is_managed(&intake->key) && intake->barriers > 1) {
		replicate_bury(core, &intake->key, MANAGED_GENERATION, aborted, intake);
	} else if (!copy_is_of(&left, intake->lineage)) {
		aborted(intake, NULL);
	} else if (intake->kept_length) {
		/* The kept bytes are not this writer's to remove. */
		events_post_copy(core, EVENT_STORED, &intake->key, &left);
		store_fence(core->store, &intake->key, left.generation, aborted, intake);
	} else {
		replicate_drop(core, &intake->key, left.generation, aborted, intake);
	}
}

/* A bulk writer may flush only to free its buffers, and then nobody waits. */
static void note_barrier(struct intake *intake, enum write_mark mark)
{
	if (mark != MARK_FLUSH || !intake->runs_ahead ||
	    intake->length < intake->barrier_length + MIB)
		rmp_hurry(intake->core->rmp);
	intake->barrier_length = intake->length;
	intake->runs_ahead = false;
}

static void apply_mark(struct intake *intake, enum write_mark mark)
{
	static const enum store_barrier barriers[] = {
		[MARK_FLUSH] = STORE_FLUSH, [MARK_SYNC] = STORE_SYNC, [MARK_COMMIT] = STORE_SEAL};
	if (mark == MARK_CLOSE) {
		end_intake(intake);
	} else if (mark == MARK_ABORT) {
		intake->barriers++;
		abort_intake(intake);
	} else if (mark != MARK_NONE) {
		note_barrier(intake, mark);
		intake->committing = mark == MARK_COMMIT;
		store_write_barrier(intake->writer, barriers[mark], ++intake->barriers);
	}
}

void intake_step(struct core *core, node_id sender, uint64_t stream_id,
		 const struct write_step *step)
{
	struct intake_name name;
	memset(&name, 0, sizeof name); /* it is hashed as bytes */
	name.sender = sender;
	name.write = step->write;
	struct intake *intake;
	struct error error;
	HASH_FIND(hh, core->replicate->intakes, &name, sizeof name, intake);
	if (step->opens && !intake) {
		rmp_hurry(core->rmp);
		intake = open_intake(core, name, stream_id, &step->opening, &error);
		if (!intake)
			refuse(core, name, &step->opening.key, &error);
	}
	/* The rest of a write that failed here still comes, for the other replicas. */
	if (!intake || !intake->writer || intake->committing)
		return;
	if (step->appends && !append(intake, &step->span, &error))
		fail_intake(intake, &error);
	else
		apply_mark(intake, step->mark);
}

void intake_stream_ended(struct core *core, node_id sender, uint64_t stream_id)
{
	struct intake *intake, *next;
	HASH_ITER (hh, core->replicate->intakes, intake, next)
		if (intake->name.sender == sender && intake->stream_id == stream_id &&
		    intake->writer && !intake->committing)
			end_intake(intake);
}

void intakes_free(struct core *core)
{
	HASH_CLEAR(by_key, core->replicate->intakes_by_key);
	FREE_HASH_TABLE(core->replicate->intakes);
}

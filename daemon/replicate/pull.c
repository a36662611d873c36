#include "replicate/pull.h"

#include <inttypes.h>

#include "base/memory.h"
#include "cluster/members.h"
#include "replicate/events.h"
#include "replicate/intake.h"
#include "replicate/locate.h"
#include "replicate/read.h"
#include "replicate/state.h"
#include "store/store.h"

#define WINDOW_BYTES (2 * MIB)
/* Enough to keep its stream busy, and little for a higher bid to wait behind. */
#define THROTTLED_WINDOW_BYTES (256 * KIB)
#define BUSY_DISK_PAUSE_NS (5 * MILLISECOND)
#define WRITER_PAUSE_NS (100 * MILLISECOND)
#define WRITER_PATIENCE_NS (5 * SECOND)

struct pull {
	LIST_ENTRY(pull) link;
	struct job job;
	struct core *core;
	struct pull_order order;
	uint8_t copies_left;
	uint64_t (*throttle_ns)(void *context, size_t bytes);
	pull_done *done; /* NULL once cancelled */
	void *context;
	struct timer timer;
	uint64_t patient_until_ns;

	struct locate locate;
	struct block_info made; /* the copy that this node will have */
	struct read *read;
	struct store_writer *writer;
	uint64_t window_bytes, granted_bytes, resume_ns;
	bool confirming; /* the store holds a pointer to the pull */
	bool ended;
	struct error error;
};

static void stop(struct pull *pull)
{
	timer_stop(pull->core, &pull->timer);
	survey_clear(&pull->locate.survey);
	if (pull->read)
		read_release(pull->read);
	if (pull->writer)
		store_write_close(pull->writer);
	pull->read = NULL;
	pull->writer = NULL;
}

static void free_pull(struct pull *pull)
{
	stop(pull);
	LIST_REMOVE(pull, link);
	free(pull);
}

static void report(struct timer *timer)
{
	struct pull *pull = CONTAINER_OF(timer, struct pull, timer);
	if (pull->done)
		pull->done(pull->context, pull->error.code ? &pull->error : NULL);
	free_pull(pull);
}

static void finish(struct pull *pull, const struct error *error)
{
	if (error && !pull->ended)
		pull->error = *error;
	pull->ended = true;
	stop(pull);
	if (!pull->confirming)
		timer_start(pull->core, &pull->timer, 0, report);
}

static void cancel(struct job *job)
{
	struct pull *pull = CONTAINER_OF(job, struct pull, job);
	pull->done = NULL;
	finish(pull, NULL);
}

/* Copying. */

static void grant_more(struct timer *timer)
{
	struct pull *pull = CONTAINER_OF(timer, struct pull, timer);
	struct core *core = pull->core;
	if (pull->resume_ns > core->now_ns) {
		timer_start(core, timer, pull->resume_ns - core->now_ns, grant_more);
	} else if (store_load(core->store).buffered_bytes > core->settings->buffer_bytes / 2) {
		timer_start(core, timer, BUSY_DISK_PAUSE_NS, grant_more);
	} else if (pull->granted_bytes < pull->window_bytes) {
		/* In two halves, so that one is on its way while the other is asked for. */
		uint64_t bytes =
			MIN(pull->window_bytes - pull->granted_bytes, pull->window_bytes / 2);
		read_grant(pull->read, bytes);
		pull->granted_bytes += bytes;
		timer_start(core, timer, 0, grant_more);
	}
}

static void store_bytes(void *context, const struct span *span)
{
	struct pull *pull = context;
	store_write_append(pull->writer, span);
	COUNT(pull->core, pulled_bytes, span->data.length);
	pull->granted_bytes -= span->data.length;
	uint64_t pause_ns =
		pull->throttle_ns ? pull->throttle_ns(pull->context, span->data.length) : 0;
	pull->resume_ns = pull->core->now_ns + pause_ns;
	pull->window_bytes = pause_ns ? THROTTLED_WINDOW_BYTES : WINDOW_BYTES;
	timer_ensure(pull->core, &pull->timer, 0, grant_more);
}

static void read_ended(void *context, const struct error *error)
{
	struct pull *pull = context;
	timer_stop(pull->core, &pull->timer);
	if (error)
		finish(pull, error);
	else
		store_write_barrier(pull->writer,
				    pull->made.state == COPY_SEALED ? STORE_SEAL : STORE_SYNC, 1);
}

static void stored(void *context, const struct store_progress *progress)
{
	struct pull *pull = context;
	if (progress->error.code) {
		finish(pull, &progress->error);
	} else if (progress->barrier) {
		COUNT(pull->core, copies_pulled, 1);
		if (!pull->order.target.generation)
			events_post_copy(pull->core, EVENT_STORED, &pull->order.key, &pull->made);
		finish(pull, NULL);
	}
}

/* On the link of a node with clients, the copy would have to bid against them. */
static struct node_set idle_first(const struct core *core, const struct node_set *holders)
{
	struct node_set ordered = {0};
	for (size_t i = 0; i < holders->count; i++) {
		const struct member *member = members_find(core->members, holders->nodes[i]);
		if (!member || !member->busy || member->id == core->settings->self)
			node_set_add(&ordered, holders->nodes[i]);
	}
	for (size_t i = 0; i < holders->count; i++)
		node_set_add(&ordered, holders->nodes[i]);
	return ordered;
}

static bool start_copy(struct pull *pull, struct error *error)
{
	static const struct read_events events = {NULL, store_bytes, read_ended};
	struct core *core = pull->core;
	const struct findings *source = &pull->locate.findings;
	if (!source->attributes)
		return fail(error, REPLICA_DAMAGED, "no copy has readable attributes");
	struct store_write write = {pull->order.key,
				    pull->made.generation,
				    pull->made.origin,
				    pull->made.replicas,
				    *source->attributes,
				    STORE_VISIBLE_WHEN_SYNCED,
				    0};
	pull->writer = store_write_open(core->store, &write, stored, pull, error);
	if (!pull->writer)
		return false;
	struct read_request request = {.key = pull->order.key,
				       .length = pull->made.length,
				       .hint = idle_first(core, &source->holders),
				       .unsealed = true,
				       .copy = source->best,
				       .copies_left = pull->copies_left};
	pull->read = read_open(core, &request, &events, pull);
	pull->window_bytes = pull->throttle_ns ? THROTTLED_WINDOW_BYTES : WINDOW_BYTES;
	timer_start(core, &pull->timer, 0, grant_more);
	return true;
}

/* Deciding what to copy. */

static void confirmed(void *context, const struct error *error)
{
	struct pull *pull = context;
	pull->confirming = false;
	finish(pull, error);
}

/* Its own copy may not be synced yet; the store answers these calls when it is. */
static void confirm_own_copy(struct pull *pull, const struct block_info *own)
{
	struct store *store = pull->core->store;
	const struct pull_order *order = &pull->order;
	pull->confirming = true;
	if (order->replicas.count &&
	    (own->leaving || !node_set_equal(&own->replicas, &order->replicas)))
		store_relabel(store, &order->key, &order->replicas, false, confirmed, pull);
	else
		store_fence(store, &order->key, own->generation, confirmed, pull);
}

/* A reopen copies the bytes that it keeps under its own lineage, as the fence is already up. */
static bool plan_reopened_copy(struct pull *pull, struct error *error)
{
	const struct pull_order *order = &pull->order;
	const struct block_info *best = pull->locate.findings.best;
	if (!(copy_is_of(best, order->base) || copy_is_of(best, order->target)) ||
	    best->length < order->length)
		return fail(error, REPLICA_FENCED, "the block changed while it was being reopened");
	/* The writer may have gone on without this node, and sealed more than is copied here. */
	if (best->generation != order->target.generation || best->length != order->length)
		pull->made.state = COPY_UNSEALED;
	pull->made.generation = order->target.generation;
	pull->made.origin = order->target.origin;
	pull->made.length = order->length;
	return true;
}

static bool plan_copy(struct pull *pull, struct error *error)
{
	const struct locate *locate = &pull->locate;
	pull->made = *locate->findings.best;
	if (pull->made.state == COPY_OPEN)
		pull->made.state = COPY_UNSEALED;
	if (pull->order.replicas.count)
		pull->made.replicas = pull->order.replicas;
	else
		node_set_add(&pull->made.replicas, pull->core->settings->self);
	if (pull->order.target.generation)
		return plan_reopened_copy(pull, error);
	if (locate->findings.fence > pull->made.generation &&
	    survey_successes(&locate->survey) < locate->survey.count)
		return fail(error, REPLICA_STALE,
			    "generation %" PRIu64 " may be on a node that is away",
			    locate->findings.fence);
	return true;
}

static bool satisfies(const struct block_info *own, const struct block_info *wanted)
{
	return copy_is_of(own, lineage_of(wanted)) && !own->damaged &&
	       (own->state == COPY_SEALED ||
		(wanted->state != COPY_SEALED && own->length >= wanted->length));
}

static void look(struct timer *timer);

static bool wait_for_writer(struct pull *pull, struct error *error)
{
	struct core *core = pull->core;
	if (pull_is_storing(core, &pull->order.key))
		pull->patient_until_ns = core->now_ns + WRITER_PATIENCE_NS;
	if (core->now_ns >= pull->patient_until_ns)
		return fail(error, REPLICA_CONFLICT, "the block is still being written there");
	timer_start(core, &pull->timer, WRITER_PAUSE_NS, look);
	return true;
}

static bool act(struct pull *pull, struct error *error)
{
	struct core *core = pull->core;
	const struct block_key *key = &pull->order.key;
	if (!plan_copy(pull, error))
		return false;
	if (pull_is_storing(core, key) || !intake_give_way(core, key, pull->made.generation))
		return wait_for_writer(pull, error);
	struct block_info own = store_lookup(core->store, key);
	if (satisfies(&own, &pull->made)) {
		confirm_own_copy(pull, &own);
		return true;
	}
	if (own.state == COPY_SEALED && own.generation == pull->made.generation &&
	    own.origin != pull->made.origin)
		return fail(error, REPLICA_CONFLICT, "another writer sealed that generation there");
	/* A damaged copy that grew since the survey must not be replaced by a lesser one. */
	if (copy_is_of(&own, lineage_of(&pull->made)) &&
	    (own.length > pull->made.length ||
	     (own.state == COPY_SEALED && pull->made.state != COPY_SEALED)))
		return wait_for_writer(pull, error);
	return start_copy(pull, error);
}

static void located(struct locate *locate, const struct error *error)
{
	struct pull *pull = CONTAINER_OF(locate, struct pull, locate);
	struct error refusal;
	if (error)
		finish(pull, error);
	else if (!act(pull, &refusal))
		finish(pull, &refusal);
}

static void look(struct timer *timer)
{
	struct pull *pull = CONTAINER_OF(timer, struct pull, timer);
	const struct pull_order *order = &pull->order;
	/* Only all the members together can say that a caller-owned copy is not stale. */
	enum locate_reach reach = block_is_managed(&order->key) ? LOCATE_NEAR : LOCATE_EVERYWHERE;
	if (order->target.generation && order->hint.count)
		reach = LOCATE_THESE;
	struct locate_request request = {order->key, order->least_generation, reach, order->hint,
					 true};
	locate_start(&pull->locate, pull->core, &request, located);
}

struct job *pull_obey(struct core *core, const struct pull_order *order, pull_done *done,
		      void *context)
{
	struct pull *pull = NEW(struct pull);
	pull->job.cancel = cancel;
	pull->core = core;
	pull->order = *order;
	pull->done = done;
	pull->context = context;
	pull->patient_until_ns = core->now_ns + WRITER_PATIENCE_NS;
	LIST_INSERT_HEAD(&core->replicate->pulls, pull, link);
	timer_start(core, &pull->timer, 0, look);
	return &pull->job;
}

struct job *pull_start(struct core *core, const struct pull_request *request, pull_done *done,
		       void *context)
{
	struct pull_order order = {request->key, request->least_generation, request->hint,
				   .replicas = request->replicas};
	struct job *job = pull_obey(core, &order, done, context);
	struct pull *pull = CONTAINER_OF(job, struct pull, job);
	pull->copies_left = request->copies_left;
	pull->throttle_ns = request->throttle_ns;
	return job;
}

bool pull_is_storing(const struct core *core, const struct block_key *key)
{
	const struct pull *pull;
	LIST_FOREACH (pull, &core->replicate->pulls, link)
		if (pull->writer && block_key_compare(&pull->order.key, key) == 0)
			return true;
	return false;
}

void pulls_overtake(struct core *core, const struct block_key *key, uint64_t generation,
		    const struct error *error)
{
	struct pull *pull;
	LIST_FOREACH (pull, &core->replicate->pulls, link)
		if (block_key_compare(&pull->order.key, key) == 0 &&
		    MAX(pull->made.generation, pull->order.least_generation) <= generation)
			finish(pull, error);
}

void pulls_free(struct core *core)
{
	struct pull *pull, *next;
	LIST_FOREACH_SAFE (pull, &core->replicate->pulls, link, next)
		free_pull(pull);
}

#include "cluster/healer.h"

#include <bsd/sys/queue.h>
#include <uthash.h>

#include "base/memory.h"
#include "cluster/catch_up.h"

#define DOUBT_NS SECOND
#define RETRY_FIRST_NS (100 * MILLISECOND)
#define RETRY_LAST_NS (10 * SECOND)
/* Enough blocks are under way to keep several links full, and few enough to finish in order. */
#define ACTIVE_BYTES (64 * MIB)

enum {
	ACTIVE_MIN = 3,
	ACTIVE_MAX = ROLL_CALL_MAX,
	QUEUE_STEP = 4096,
	STUCK_FAILURES = 5,
	STEPS_MAX = 8, /* more in a row means that another node is undoing them */
};

enum urgency { URGENCY_LAST_COPY, URGENCY_LACKING, URGENCY_UPKEEP, URGENCY_COUNT };
enum stage { STAGE_WAITING, STAGE_READY, STAGE_CALLED, STAGE_WORKING };

struct errand {
	struct task *task;
	node_id node;
	struct rpc_call *call;
};

struct task {
	struct heal_request request;
	struct healer *healer;
	UT_hash_handle hh;
	TAILQ_ENTRY(task) link;
	struct timer timer;
	enum stage stage;
	enum urgency urgency; /* the list that it is on, when ready */
	bool asked_again;     /* after its roll call began */
	bool step_failed;
	unsigned failures, postponements, steps;
	struct errand *errands;
	size_t errand_count, unanswered;
};

TAILQ_HEAD(task_list, task);

struct healer {
	struct core *core;
	struct task *tasks;
	struct task_list ready[URGENCY_COUNT];
	struct timer dispatch;
	struct roll_call *roll_call;
	struct task *called[ACTIVE_MAX];
	size_t called_count;
	size_t active_count;
	uint64_t active_bytes;
	struct healer_figures figures;
};

#define FOR_EACH_TASK(task, healer) \
	for (struct task * (task) = (healer)->tasks; (task); (task) = (task)->hh.next)

static void dispatch(struct timer *timer);

static void wake_dispatcher(struct healer *healer)
{
	timer_ensure(healer->core, &healer->dispatch, 0, dispatch);
}

/* Adds the task to the figures, or with `sign` -1 takes it out so that it can be changed. */
static void account(const struct task *task, int sign)
{
	struct healer *healer = task->healer;
	uint64_t one = (uint64_t)sign, bytes = one * task->request.length;
	if (task->stage >= STAGE_CALLED) {
		healer->active_count += one;
		healer->active_bytes += bytes;
	}
	if (task->failures >= STUCK_FAILURES)
		healer->figures.stuck_blocks += one;
	if (task->request.wishes.preferred) {
		healer->figures.moving_bytes += bytes;
	} else if (!task->request.doubtful) {
		healer->figures.blocks += one;
		healer->figures.bytes += bytes;
	}
}

static void set_stage(struct task *task, enum stage stage)
{
	struct healer *healer = task->healer;
	if (task->stage == STAGE_READY)
		TAILQ_REMOVE(&healer->ready[task->urgency], task, link);
	timer_stop(healer->core, &task->timer);
	account(task, -1);
	task->stage = stage;
	account(task, 1);
	wake_dispatcher(healer);
}

static void make_ready(struct task *task)
{
	set_stage(task, STAGE_READY);
	task->urgency = task->request.cause == HEAL_UPKEEP ? URGENCY_UPKEEP : URGENCY_LACKING;
	if (task->request.last_copy)
		task->urgency = URGENCY_LAST_COPY;
	/* What was begun is finished first. */
	struct task_list *list = &task->healer->ready[task->urgency];
	if (task->steps)
		TAILQ_INSERT_HEAD(list, task, link);
	else
		TAILQ_INSERT_TAIL(list, task, link);
}

static void wait_over(struct timer *timer)
{
	make_ready(CONTAINER_OF(timer, struct task, timer));
}

static void postpone(struct task *task)
{
	struct core *core = task->healer->core;
	set_stage(task, STAGE_WAITING);
	task->steps = 0;
	uint64_t pause_ns = MIN(RETRY_FIRST_NS << MIN(task->postponements, 16), RETRY_LAST_NS);
	task->postponements++;
	timer_start(core, &task->timer, pause_ns / 2 + random_below(&core->random, pause_ns / 2),
		    wait_over);
}

static void drop_errands(struct task *task)
{
	for (size_t i = 0; i < task->errand_count; i++)
		if (task->errands[i].call)
			rpc_cancel(task->errands[i].call);
	free(task->errands);
	task->errands = NULL;
	task->errand_count = task->unanswered = 0;
}

static void task_free(struct task *task)
{
	drop_errands(task);
	set_stage(task, STAGE_WAITING);
	account(task, -1);
	HASH_DEL(task->healer->tasks, task);
	free(task);
}

/* A source that told of a block and now shows no copy may only have lost its disk for a while. */
static void finish(struct task *task, const struct tally *tally)
{
	struct peer *source = peer_find(task->healer->core, task->request.source);
	bool vanished = !tally->count && !tally->buried;
	if (source && (!source->member.alive || vanished))
		catch_up_read_again(source, task->request.cursor);
	if (task->asked_again)
		make_ready(task);
	else
		task_free(task);
}

static void note_failure(struct task *task, node_id node, const struct error *error)
{
	struct healer *healer = task->healer;
	struct core *core = healer->core;
	COUNT(core, heal_failures);
	account(task, -1);
	task->failures++;
	/* A move is only a wish: once it fails, the block just has to be whole. */
	if (task->request.wishes.preferred)
		task->request.wishes = (struct plan_wishes){0};
	account(task, 1);
	task->step_failed = true;
	if (task->failures < STUCK_FAILURES)
		return;
	healer->figures.failed_key = task->request.key;
	fail(&healer->figures.failure, error->code, "%s: %s", members_name(core->members, node),
	     error->text);
	if (task->failures == STUCK_FAILURES)
		log_line(core->log, LOG_LEVEL_WARNING,
			 (struct log_fields){.block = &task->request.key},
			 "cannot heal a block, and will keep trying: %s",
			 healer->figures.failure.text);
}

/* Steps */

static void errand_answered(void *context, node_id node, struct message body UNUSED,
			    const struct error *error)
{
	struct errand *errand = context;
	struct task *task = errand->task;
	errand->call = NULL;
	if (error) {
		note_failure(task, node, error);
		if (error->code == REPLICA_NO_SPACE)
			node_set_add(&task->request.wishes.avoided, node);
	}
	if (--task->unanswered)
		return;
	drop_errands(task);
	if (task->step_failed || ++task->steps > STEPS_MAX)
		postpone(task);
	else
		make_ready(task);
}

static void send_orders(struct task *task, enum cluster_request request, const struct order *order,
			const struct node_set *nodes)
{
	for (size_t i = 0; i < nodes->count; i++) {
		struct errand *errand = &task->errands[task->errand_count++];
		*errand = (struct errand){.task = task, .node = nodes->nodes[i]};
		errand->call = rpc_call(task->healer->core, errand->node, REQUEST(request),
					order_layout, order, LANE_CONTROL, errand_answered, errand);
		task->unanswered++;
	}
}

/* New copies come first: until they exist, the old set is the truth. */
static void take_step(struct task *task, const struct plan *plan)
{
	struct order order = {.key = task->request.key,
			      .replicas = plan->replicas,
			      .sources = plan->sources,
			      .length = task->request.length};
	set_stage(task, STAGE_WORKING);
	task->step_failed = false;
	task->errands =
		must_resize(NULL, plan->fetch.count + plan->relabel.count + plan->shed.count,
			    sizeof *task->errands);
	send_orders(task, CLUSTER_FETCH, &order, &plan->fetch);
	if (plan->fetch.count)
		return;
	send_orders(task, CLUSTER_RELABEL, &order, &plan->relabel);
	send_orders(task, CLUSTER_SHED, &order, &plan->shed);
}

/* A caller-owned copy is mended where it is, and never moved. */
static struct plan plan_mending(const struct core *core, const struct tally *tally)
{
	struct plan plan = {0};
	const struct block_info *own = tally_on(tally, core->settings->self);
	if (own && own->damaged && own->generation == tally_best(tally)->generation) {
		plan.replicas = own->replicas;
		node_set_add(&plan.replicas, core->settings->self);
		node_set_add(&plan.fetch, core->settings->self);
	}
	return plan;
}

static void examine(struct task *task, const struct tally *tally)
{
	struct core *core = task->healer->core;
	const struct block_key *key = &task->request.key;
	COUNT(core, blocks_examined);
	if (!tally->count) {
		finish(task, tally);
		return;
	}
	if (tally->being_written) {
		postpone(task);
		return;
	}
	struct plan plan = block_is_managed(key) ? plan_block(core, tally, &task->request.wishes)
						 : plan_mending(core, tally);
	bool work = plan.fetch.count || plan.relabel.count || plan.shed.count;
	if (!work && !plan.blocked) {
		finish(task, tally);
		return;
	}
	account(task, -1);
	task->request.doubtful = false;
	task->request.length = tally_best(tally)->length;
	task->request.last_copy = plan.sources.count == 1 && plan.replicas.count > 1;
	account(task, 1);
	if (work) {
		take_step(task, &plan);
		return;
	}
	struct error error;
	fail(&error, REPLICA_NO_SPACE, "a replica is full or stalled, and there is no spare node");
	note_failure(task, core->settings->self, &error);
	task->request.wishes.avoided.count = 0;
	postpone(task);
}

static void roll_called(void *context, const struct tally *tally)
{
	struct healer *healer = context;
	healer->roll_call = NULL;
	for (size_t i = 0; i < healer->called_count; i++) {
		if (tally)
			examine(healer->called[i], &tally[i]);
		else
			postpone(healer->called[i]);
	}
}

static struct task *next_ready(const struct healer *healer)
{
	if (healer->active_count == ACTIVE_MAX ||
	    (healer->active_count >= ACTIVE_MIN && healer->active_bytes >= ACTIVE_BYTES))
		return NULL;
	for (size_t urgency = 0; urgency < URGENCY_COUNT; urgency++)
		if (!TAILQ_EMPTY(&healer->ready[urgency]))
			return TAILQ_FIRST(&healer->ready[urgency]);
	return NULL;
}

static void dispatch(struct timer *timer)
{
	struct healer *healer = CONTAINER_OF(timer, struct healer, dispatch);
	if (healer->roll_call || !healer->core->cluster->serving)
		return;
	struct roll_call_request request;
	request.count = 0;
	for (struct task *task; (task = next_ready(healer));) {
		set_stage(task, STAGE_CALLED);
		task->asked_again = false;
		healer->called[request.count] = task;
		request.keys[request.count++] = task->request.key;
	}
	healer->called_count = request.count;
	if (request.count)
		healer->roll_call = roll_call_start(healer->core, &request, roll_called, healer);
}

/* The queue */

size_t healer_room(const struct core *core, enum heal_cause cause)
{
	size_t limit = (1 + (size_t)cause) * QUEUE_STEP;
	return limit - MIN(limit, HASH_COUNT(core->cluster->healer->tasks));
}

static void merge(struct task *task, const struct heal_request *request)
{
	struct heal_request *known = &task->request;
	account(task, -1);
	known->cause = MAX(known->cause, request->cause);
	known->last_copy |= request->last_copy;
	known->doubtful &= request->doubtful;
	if (request->wishes.avoided.count)
		known->wishes = request->wishes;
	if (!known->source) {
		known->source = request->source;
		known->cursor = request->cursor;
	}
	account(task, 1);
	task->asked_again = true;
	if (task->stage <= STAGE_READY && !request->doubtful && !task->failures)
		make_ready(task);
}

bool healer_add(struct core *core, const struct heal_request *request)
{
	struct healer *healer = core->cluster->healer;
	struct task *task = NULL;
	HASH_FIND(hh, healer->tasks, &request->key, sizeof request->key, task);
	if (task) {
		merge(task, request);
		return true;
	}
	if (!healer_room(core, request->cause)) {
		COUNT(core, heal_queue_overflows);
		return false;
	}
	task = NEW(struct task);
	task->request = *request;
	task->healer = healer;
	HASH_ADD(hh, healer->tasks, request.key, sizeof request->key, task);
	account(task, 1);
	if (request->doubtful)
		timer_start(core, &task->timer, DOUBT_NS, wait_over);
	else
		make_ready(task);
	return true;
}

void healer_wake(struct core *core)
{
	struct healer *healer = core->cluster->healer;
	FOR_EACH_TASK (task, healer) {
		account(task, -1);
		task->failures = 0;
		account(task, 1);
		if (task->stage == STAGE_WAITING && task->postponements > 1) {
			task->postponements = 0;
			postpone(task);
		}
	}
	wake_dispatcher(healer);
}

uint64_t healer_oldest_cursor(const struct core *core, node_id source)
{
	uint64_t oldest = UINT64_MAX;
	FOR_EACH_TASK (task, core->cluster->healer)
		if (task->request.source == source)
			oldest = MIN(oldest, task->request.cursor);
	return oldest;
}

void healer_rewind(struct core *core, node_id source)
{
	FOR_EACH_TASK (task, core->cluster->healer)
		if (task->request.source == source)
			task->request.cursor = 0;
}

const struct healer_figures *healer_figures(const struct core *core)
{
	return &core->cluster->healer->figures;
}

void healer_start(struct core *core)
{
	struct healer *healer = core->cluster->healer = NEW(struct healer);
	healer->core = core;
	for (size_t urgency = 0; urgency < URGENCY_COUNT; urgency++)
		TAILQ_INIT(&healer->ready[urgency]);
}

void healer_free(struct core *core)
{
	struct healer *healer = core->cluster->healer;
	if (healer->roll_call)
		roll_call_cancel(healer->roll_call);
	while (healer->tasks)
		task_free(healer->tasks); /* NOLINT(clang-analyzer-unix.Malloc): uthash */
	timer_stop(core, &healer->dispatch);
	free(healer);
}

#include "cluster/sweep.h"

#include "base/memory.h"
#include "cluster/healer.h"
#include "share/share.h"
#include "store/store.h"

#define SLICE_PAUSE_NS (2 * MILLISECOND)
#define CROWDED_NS (100 * MILLISECOND)
#define RECHECK_NS (60 * SECOND)
/* A write that was placed before its node heard of a drain may land after the search. */
#define DRAINING_RECHECK_NS SECOND
/* The audit compares every block with its peers, to find what no event pointed to. */
#define AUDIT_PERIOD_NS (86400 * SECOND)
#define AUDIT_PAUSE_NS SECOND

enum { SLICE_VISITS = 1024 };

/* The holders of a block leave it to the first among them, and look at it themselves only last. */
enum pass { PASS_NONE, PASS_LAST_COPIES, PASS_OWN_SHARE, PASS_THE_REST, PASS_AUDIT };

struct sweep {
	struct core *core;
	struct timer timer;
	enum pass pass;
	bool begun, paused;
	struct block_key after;
	size_t visits;
	bool again, searching;
	uint64_t left_to_others, exposed, exposed_so_far;
	uint64_t audit_due_ns;
};

/* What the replica set recorded with a copy says about it. */
struct outlook {
	struct node_set staying;
	size_t present, absent; /* members */
	bool first;             /* this node is, among those present */
};

static struct outlook outlook_of(const struct core *core, const struct block_key *key,
				 const struct node_set *replicas)
{
	struct outlook outlook = {.first = true};
	uint64_t own_rank = node_rank(key, core->settings->self);
	for (size_t i = 0; i < replicas->count; i++) {
		node_id node = replicas->nodes[i];
		const struct peer *peer = peer_find(core, node);
		if (!node_is_given_up(core, node))
			node_set_add(&outlook.staying, node);
		outlook.absent += peer && !peer->member.alive;
		if (!peer || !peer->member.alive || peer->lost)
			continue;
		outlook.present++;
		outlook.first &= node_rank(key, node) <= own_rank;
	}
	return outlook;
}

static bool is_untidy(const struct core *core, const struct block_info *info)
{
	return info->leaving || info->state == COPY_UNSEALED ||
	       !node_set_has(&info->replicas, core->settings->self);
}

/* Whether this pass takes the block. */
static bool select_managed(struct sweep *sweep, const struct block_info *info,
			   struct heal_request *request)
{
	struct core *core = sweep->core;
	struct outlook outlook = outlook_of(core, &request->key, &info->replicas);
	bool given_up = outlook.staying.count < info->replicas.count;
	bool rebuild = given_up && share_spare(core, &request->key, &outlook.staying);
	request->last_copy = rebuild && outlook.present == 1;
	request->doubtful = !rebuild;
	switch (sweep->pass) {
	case PASS_LAST_COPIES:
		return request->last_copy;
	case PASS_OWN_SHARE:
		sweep->exposed_so_far += outlook.first && !rebuild && (given_up || outlook.absent);
		sweep->left_to_others += rebuild && !outlook.first;
		return rebuild ? outlook.first : is_untidy(core, info);
	case PASS_THE_REST:
		return rebuild;
	default:
		return true;
	}
}

static bool visit(void *context, const struct block_key *key, const struct block_info *info)
{
	struct sweep *sweep = context;
	struct core *core = sweep->core;
	enum heal_cause cause = sweep->pass == PASS_AUDIT ? HEAL_UPKEEP : HEAL_REBUILD;
	if (!healer_room(core, cause) || sweep->visits == SLICE_VISITS) {
		sweep->paused = true;
		return false;
	}
	sweep->visits++;
	sweep->begun = true;
	sweep->after = *key;
	struct heal_request request = {.key = *key, .cause = cause, .length = info->length};
	if (info->state == COPY_ABSENT)
		return true;
	bool selected = block_is_managed(key) && select_managed(sweep, info, &request);
	if (info->damaged)
		request.doubtful = false;
	if (selected || info->damaged)
		healer_add(core, &request);
	return true;
}

static void step(struct timer *timer);

static void begin_pass(struct sweep *sweep, enum pass pass)
{
	sweep->pass = pass;
	sweep->begun = false;
	if (pass == PASS_OWN_SHARE)
		sweep->left_to_others = sweep->exposed_so_far = 0;
	timer_start(sweep->core, &sweep->timer, 0, step);
}

static void begin_search(struct sweep *sweep)
{
	sweep->again = false;
	begin_pass(sweep, sweep->searching ? PASS_LAST_COPIES : PASS_OWN_SHARE);
}

static void rested(struct timer *timer)
{
	struct sweep *sweep = CONTAINER_OF(timer, struct sweep, timer);
	if (sweep->core->now_ns < sweep->audit_due_ns) {
		begin_search(sweep);
		return;
	}
	begin_pass(sweep, PASS_AUDIT);
}

static uint64_t recheck_after_ns(const struct sweep *sweep)
{
	const struct member *self = &sweep->core->cluster->self->member;
	/* With many blocks that cannot move, a tenth of the time goes on searching. */
	if (self->duty == DUTY_DRAINING)
		return DRAINING_RECHECK_NS +
		       10 * (self->block_count / SLICE_VISITS) * SLICE_PAUSE_NS;
	return sweep->exposed ? RECHECK_NS : NEVER;
}

static void end_pass(struct sweep *sweep)
{
	struct core *core = sweep->core;
	if (sweep->pass == PASS_LAST_COPIES) {
		begin_pass(sweep, PASS_OWN_SHARE);
		return;
	}
	if (sweep->pass == PASS_AUDIT)
		sweep->audit_due_ns = core->now_ns + AUDIT_PERIOD_NS;
	else if (sweep->pass == PASS_OWN_SHARE)
		sweep->exposed = sweep->exposed_so_far;
	if (sweep->pass == PASS_OWN_SHARE && sweep->left_to_others) {
		begin_pass(sweep, PASS_THE_REST);
		return;
	}
	sweep->searching = false;
	if (sweep->again) {
		begin_search(sweep);
		return;
	}
	sweep->pass = PASS_NONE;
	uint64_t until_audit_ns = sweep->audit_due_ns - MIN(sweep->audit_due_ns, core->now_ns);
	timer_start(core, &sweep->timer, MIN(recheck_after_ns(sweep), until_audit_ns), rested);
}

static bool must_wait(const struct sweep *sweep)
{
	const struct healer_figures *own = healer_figures(sweep->core);
	return !sweep->core->cluster->serving ||
	       (sweep->pass == PASS_THE_REST && !sweep->begun && own->blocks > own->stuck_blocks);
}

static void step(struct timer *timer)
{
	struct sweep *sweep = CONTAINER_OF(timer, struct sweep, timer);
	struct core *core = sweep->core;
	sweep->visits = 0;
	sweep->paused = must_wait(sweep);
	if (!sweep->paused) {
		struct block_key after = sweep->after;
		store_list(core->store, sweep->begun ? &after : NULL, visit, sweep);
	}
	if (!sweep->paused)
		end_pass(sweep);
	else if (sweep->pass == PASS_AUDIT)
		timer_start(core, timer, AUDIT_PAUSE_NS, step);
	else
		timer_start(core, timer, sweep->visits ? SLICE_PAUSE_NS : CROWDED_NS, step);
}

void sweep_request(struct core *core, bool given_up)
{
	struct sweep *sweep = core->cluster->sweep;
	sweep->searching |= given_up;
	sweep->again = true;
	bool waiting = sweep->pass == PASS_THE_REST && !sweep->begun;
	if (given_up || waiting || sweep->pass == PASS_NONE || sweep->pass == PASS_AUDIT)
		begin_search(sweep);
}

bool sweep_is_searching(const struct core *core)
{
	return core->cluster->sweep->searching;
}

uint64_t sweep_exposed_blocks(const struct core *core)
{
	return core->cluster->sweep->exposed;
}

void sweep_start(struct core *core)
{
	struct sweep *sweep = core->cluster->sweep = NEW(struct sweep);
	sweep->core = core;
	sweep->audit_due_ns = core->now_ns + AUDIT_PERIOD_NS / 2 +
			      random_below(&core->random, AUDIT_PERIOD_NS / 2);
}

void sweep_free(struct core *core)
{
	timer_stop(core, &core->cluster->sweep->timer);
	free(core->cluster->sweep);
}

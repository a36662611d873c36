#include "share/quota.h"

#include "base/text.h"
#include "share/errand.h"
#include "share/state.h"
#include "store/store.h"

#define HEADROOM_MAX_BYTES GIB
/* A shortage may be only a rival's passing request, so it is believed after this many polls. */
enum { ATTEMPTS_MAX = 5 };

struct quota_poll {
	struct errand errand;
	struct account *account;
	TAILQ_HEAD(, hold) waiting;
	struct space_question question;
	uint64_t asked_bytes;   /* what rivals see as this node's claim meanwhile */
	uint64_t settled_bytes; /* spent since it began, and perhaps missed by it */
	uint64_t rivals_bytes, stored_bytes;
	struct space_census census;
};

static uint64_t less(uint64_t a, uint64_t b)
{
	return a - MIN(a, b);
}

unsigned quota_copies(const struct core *core)
{
	return (unsigned)MIN(core->settings->replicas, core->settings->peer_count);
}

static uint64_t limit_of(const struct core *core, const struct account *account)
{
	return MIN(account->settings->quota_bytes, QUANTITY_MAX) * quota_copies(core);
}

/* A node takes ahead of need no more than half of an equal part of what is left. */
static uint64_t headroom(const struct core *core, uint64_t left_bytes)
{
	return MIN(left_bytes / (2 * core->settings->peer_count), HEADROOM_MAX_BYTES);
}

static uint64_t shortfall(const struct hold *hold)
{
	return less(hold->wanted_bytes, hold->bytes);
}

static uint64_t need_of(const struct quota_poll *poll)
{
	uint64_t bytes = poll->account->held_bytes;
	const struct hold *hold;
	TAILQ_FOREACH (hold, &poll->waiting, among_waiting)
		bytes += shortfall(hold);
	return bytes;
}

static void begin_poll(struct errand *errand);

static struct quota_poll *poll_of(struct core *core, struct account *account)
{
	if (!account->poll) {
		struct quota_poll *poll = errand_new(core, sizeof *poll);
		poll->account = account;
		TAILQ_INIT(&poll->waiting);
		memcpy(poll->question.pool, account->name, NAME_BYTES);
		errand_pause(&poll->errand, 0, begin_poll);
		account->poll = poll;
	}
	return account->poll;
}

/* Holds. */

void hold_open(struct core *core, struct hold *hold, struct account *account, hold_decided *decided)
{
	*hold = (struct hold){.core = core, .account = account, .decided = decided};
	LIST_INSERT_HEAD(&core->share->holds, hold, among_all);
}

void hold_set(struct hold *hold, uint64_t bytes)
{
	for (struct account *account = hold->account; account; account = account->parent) {
		account->held_bytes += bytes - hold->bytes;
		account->claimed_bytes = MAX(account->claimed_bytes, account->held_bytes);
	}
	hold->bytes = bytes;
}

void hold_spend(struct hold *hold, uint64_t bytes)
{
	bytes = MIN(bytes, hold->bytes);
	hold_set(hold, hold->bytes - bytes);
	for (struct account *account = hold->account; account; account = account->parent) {
		account->claimed_bytes -= bytes;
		if (account->poll) {
			account->poll->asked_bytes = less(account->poll->asked_bytes, bytes);
			account->poll->settled_bytes += bytes;
		}
	}
}

static void stop_waiting(struct hold *hold)
{
	if (hold->awaited)
		TAILQ_REMOVE(&hold->awaited->waiting, hold, among_waiting);
	hold->awaited = NULL;
}

void hold_close(struct hold *hold)
{
	stop_waiting(hold);
	hold_set(hold, 0);
	LIST_REMOVE(hold, among_all);
}

static bool has_unheld(const struct account *account, uint64_t bytes)
{
	return !account->settings->quota_bytes ||
	       account->claimed_bytes - account->held_bytes >= bytes;
}

bool hold_raise(struct hold *hold, uint64_t bytes)
{
	hold->wanted_bytes = bytes;
	if (hold->awaited)
		return false;
	if (bytes <= hold->bytes)
		return true;
	for (struct account *account = hold->account; account; account = account->parent) {
		if (!has_unheld(account, shortfall(hold))) {
			hold->awaited = poll_of(hold->core, account);
			TAILQ_INSERT_TAIL(&hold->awaited->waiting, hold, among_waiting);
			return false;
		}
	}
	hold_set(hold, bytes);
	hold->attempts = 0;
	for (struct account *account = hold->account; account; account = account->parent)
		if (!has_unheld(account, account->renew_below_bytes))
			poll_of(hold->core, account);
	return true;
}

void quota_reconfigure(struct core *core)
{
	struct share *share = core->share;
	share->accounts.others.held_bytes = 0;
	for (struct account *account = share->accounts.by_name; account;
	     account = account->by_name.next)
		account->held_bytes = account->claimed_bytes = account->renew_below_bytes = 0;
	struct hold *hold;
	LIST_FOREACH (hold, &share->holds, among_all) {
		uint64_t bytes = hold->bytes;
		hold->bytes = 0;
		hold_set(hold, bytes);
	}
}

void quota_stop(struct core *core)
{
	struct hold *hold;
	LIST_FOREACH (hold, &core->share->holds, among_all)
		stop_waiting(hold);
}

/* The poll. */

static void refuse(struct quota_poll *poll, struct hold *hold)
{
	struct core *core = hold->core;
	unsigned copies = quota_copies(core);
	uint64_t held_bytes = poll->rivals_bytes + less(poll->account->held_bytes, hold->bytes);
	struct error error;
	fail(&error, REPLICA_QUOTA,
	     "%s would take pool %s past its quota of %s: %s is stored, and %s is held by other "
	     "writes and reservations",
	     size_text(hold->wanted_bytes / copies).text, poll->account->name,
	     size_text(poll->account->settings->quota_bytes).text,
	     size_text(poll->stored_bytes / copies).text, size_text(held_bytes / copies).text);
	core->share->counters.quota_refusals.value++;
	hold->attempts = 0;
	hold->decided(hold, &error);
}

/* Grants the first waiting hold, refuses it, or sends it to the back for the next poll. */
static void judge_first(struct quota_poll *poll, uint64_t room_bytes)
{
	struct hold *hold = TAILQ_FIRST(&poll->waiting);
	struct account *account = poll->account;
	stop_waiting(hold);
	if (!has_unheld(account, shortfall(hold)) &&
	    account->held_bytes + shortfall(hold) > room_bytes) {
		bool hopeless =
			poll->stored_bytes + hold->wanted_bytes > limit_of(hold->core, account);
		if (hopeless || ++hold->attempts == ATTEMPTS_MAX) {
			refuse(poll, hold);
			return;
		}
		poll->question.tight = true;
	}
	if (hold_raise(hold, hold->wanted_bytes))
		hold->decided(hold, NULL);
}

static void end_poll(struct errand *errand)
{
	struct quota_poll *poll = (struct quota_poll *)errand;
	struct core *core = errand->core;
	struct account *account = poll->account;
	poll->stored_bytes = space_census_total(core, &poll->census);
	uint64_t room_bytes = less(limit_of(core, account),
				   poll->stored_bytes + poll->rivals_bytes + poll->settled_bytes);
	uint64_t need_bytes = need_of(poll);
	uint64_t fair_bytes = need_bytes + headroom(core, less(room_bytes, need_bytes));
	account->claimed_bytes =
		MAX(account->held_bytes, MIN(MIN(poll->asked_bytes, room_bytes), fair_bytes));
	account->renew_below_bytes = less(account->claimed_bytes, need_bytes) / 2;
	poll->asked_bytes = 0;

	size_t count = 0;
	const struct hold *hold;
	TAILQ_FOREACH (hold, &poll->waiting, among_waiting)
		count++;
	bool was_tight = poll->question.tight;
	poll->question.tight = false;
	while (count-- && !TAILQ_EMPTY(&poll->waiting))
		judge_first(poll, room_bytes);

	if (TAILQ_EMPTY(&poll->waiting)) {
		account->poll = NULL;
		errand_free(errand);
	} else if (was_tight && poll->question.tight) {
		errand_back_off(errand, TAILQ_FIRST(&poll->waiting)->attempts, begin_poll);
	} else {
		errand_pause(errand, 0, begin_poll);
	}
}

static void note_stored(struct errand *errand, node_id node UNUSED, struct message body,
			const struct error *error)
{
	space_census_note(errand->core, &((struct quota_poll *)errand)->census, body, error);
}

static void ask_stored(struct errand *errand)
{
	struct quota_poll *poll = (struct quota_poll *)errand;
	errand_ask_everyone(errand, (struct question){SHARE_STORED, space_question_layout,
						      &poll->question, note_stored, end_poll});
}

static void note_claimed(struct errand *errand, node_id node, struct message body,
			 const struct error *error)
{
	uint64_t bytes;
	if (!error && node != errand->core->settings->self &&
	    share_decode(errand->core, byte_count_layout, body, &bytes))
		((struct quota_poll *)errand)->rivals_bytes += MIN(bytes, QUANTITY_MAX);
}

static void begin_poll(struct errand *errand)
{
	struct quota_poll *poll = (struct quota_poll *)errand;
	struct core *core = errand->core;
	core->share->counters.quota_polls.value++;
	poll->asked_bytes = need_of(poll);
	if (!poll->question.tight)
		poll->asked_bytes += headroom(core, limit_of(core, poll->account));
	poll->settled_bytes = poll->rivals_bytes = 0;
	poll->census = (struct space_census){0};
	errand_ask_everyone(errand, (struct question){SHARE_CLAIMED, space_question_layout,
						      &poll->question, note_claimed, ask_stored});
}

void space_census_note(struct core *core, struct space_census *census, struct message body,
		       const struct error *error)
{
	uint64_t bytes;
	if (error || !share_decode(core, byte_count_layout, body, &bytes))
		return;
	census->bytes += MIN(bytes, QUANTITY_MAX);
	census->answers++;
}

uint64_t space_census_total(const struct core *core, const struct space_census *census)
{
	size_t absent = less(members_count(core->members), census->answers);
	return census->bytes + census->bytes / MAX(census->answers, 1) * absent;
}

/* Answering. */

/* What the pool and those beneath it have on this node's disks. */
static uint64_t stored_here(struct core *core, const char *pool)
{
	const struct account *top = account_of(core, pool);
	uint64_t bytes = store_pool_bytes(core->store, pool);
	for (const struct account *account = core->share->accounts.by_name; account;
	     account = account->by_name.next)
		if (account_is_within(account->parent, top))
			bytes += store_pool_bytes(core->store, account->name);
	return bytes;
}

static void serve_stored(struct core *core, const struct rpc_caller *caller, struct message body)
{
	struct space_question question;
	if (!rpc_decode(core, caller, space_question_layout, body, &question))
		return;
	uint64_t bytes = stored_here(core, question.pool);
	rpc_reply(core, caller, byte_count_layout, &bytes);
}

static void serve_claimed(struct core *core, const struct rpc_caller *caller, struct message body)
{
	struct space_question question;
	if (!rpc_decode(core, caller, space_question_layout, body, &question))
		return;
	struct account *account = account_of(core, question.pool);
	struct quota_poll *poll = account->poll;
	if (question.tight && caller->node != core->settings->self) {
		account->claimed_bytes = account->held_bytes;
		account->renew_below_bytes = 0;
		if (poll)
			poll->asked_bytes = MIN(poll->asked_bytes, need_of(poll));
	}
	uint64_t bytes = MAX(account->claimed_bytes, poll ? poll->asked_bytes : 0);
	if (!account->settings->quota_bytes)
		bytes = 0; /* its configuration differs, and it claims without bound */
	rpc_reply(core, caller, byte_count_layout, &bytes);
}

void quota_serve(struct core *core)
{
	share_serve(core, SHARE_CLAIMED, serve_claimed);
	share_serve(core, SHARE_STORED, serve_stored);
}

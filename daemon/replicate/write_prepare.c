/*
 * Opening a caller-owned block: asks the named nodes what they have, and for a reopen or a retry
 * makes their copies equal before the first step goes out.
 */
#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "cluster/cluster.h"
#include "replicate/fence.h"
#include "replicate/locate.h"
#include "replicate/read.h"
#include "replicate/write_state.h"

/* A writer that has just vanished may still be open on the replicas when its retry comes. */
#define RIVAL_PAUSE_NS (100 * MILLISECOND)
enum { RIVAL_TRIES = 10 };

struct preparation {
	struct write *write;
	bool reopen;
	struct survey survey;
	struct timer timer;
	unsigned tries;
	struct read *stored; /* what a retry compares with */
	uint64_t granted_length;
};

static void lose_failed_replicas(struct write *write, const struct survey *survey)
{
	for (size_t i = 0; i < survey->count; i++)
		if (survey->answers[i].error.code)
			write_lose_replica(write, survey->answers[i].node,
					   &survey->answers[i].error);
}

/* Comparing a retry. */

static void compare(void *context, const struct span *stored)
{
	struct write *write = context;
	if (write->error.code) /* the queue may be stuck before this range */
		return;
	if (!write_queue_compare(write, stored))
		write_fail(write, &(struct error){REPLICA_CONFLICT,
						  "that generation already holds other bytes"});
	write_wake(write);
}

static void comparison_ended(void *context, const struct error *error)
{
	if (error)
		write_fail(context, error);
}

static void start_comparison(struct preparation *preparation, const struct findings *findings)
{
	static const struct read_events events = {NULL, compare, comparison_ended};
	struct write *write = preparation->write;
	struct read_request request = {.key = write->opening.key,
				       .offset = write->start_length,
				       .length = REPLICA_END,
				       .hint = findings->holders,
				       .unsealed = true,
				       .copy = findings->best};
	write->compared_length = findings->best->length;
	write->already_sealed = findings->best->state == COPY_SEALED;
	preparation->granted_length = write->start_length;
	preparation->stored = read_open(write->core, &request, &events, write);
}

void write_compare_more(struct write *write)
{
	struct preparation *preparation = write->preparation;
	if (!preparation || !preparation->stored)
		return;
	uint64_t wanted_length = MIN(write->length, write->compared_length);
	if (wanted_length > preparation->granted_length) {
		read_grant(preparation->stored, wanted_length - preparation->granted_length);
		preparation->granted_length = wanted_length;
	}
}

/* Making the replicas equal. */

static void equalised(struct survey *survey)
{
	struct write *write = CONTAINER_OF(survey, struct preparation, survey)->write;
	lose_failed_replicas(write, survey);
	survey_clear(survey);
	write_begin(write);
}

static void equalise(struct preparation *preparation, const struct findings *findings)
{
	struct write *write = preparation->write;
	const struct write_opening *opening = &write->opening;
	struct node_set behind = {0};
	for (size_t i = 0; i < preparation->survey.count; i++) {
		const struct answer *answer = &preparation->survey.answers[i];
		const struct block_info *copy = &answer->report.info;
		bool equal = copy_is_of(copy, opening->base) && !copy->damaged &&
			     copy->length >= opening->kept_length;
		/* No step follows for a sealed block, so the pull is what confirms each sync. */
		if (!answer->error.code &&
		    (write->already_sealed || (!equal && opening->kept_length)))
			node_set_add(&behind, answer->node);
	}
	if (behind.count == 0) {
		survey_clear(&preparation->survey);
		write_begin(write);
		return;
	}
	struct pull_order order = {opening->key,        opening->base.generation, findings->holders,
				   opening->replicas,   opening->lineage,         opening->base,
				   opening->kept_length};
	survey_start(&preparation->survey, write->core, &behind, PEER_PULL, &order, equalised);
}

/* Deciding what the write builds on. */

static bool attributes_equal(const struct attributes *a, const struct attributes *b)
{
	return a->length == b->length && memcmp(a->bytes, b->bytes, a->length) == 0;
}

static bool adopt_base(struct preparation *preparation, const struct findings *findings,
		       struct error *error)
{
	struct write *write = preparation->write;
	struct write_opening *opening = &write->opening;
	const struct block_info *base = findings->best;
	if (write->length == REOPEN_AT_END)
		write->length = write->start_length = base->length;
	if (write->start_length > base->length)
		return fail(error, REPLICA_INVALID,
			    "it has %" PRIu64 " bytes, so %" PRIu64 " cannot be kept", base->length,
			    write->start_length);
	if (!findings->attributes)
		return fail(error, REPLICA_DAMAGED, "no copy has readable attributes");
	if (preparation->reopen && opening->attributes.length == 0)
		opening->attributes = *findings->attributes;
	opening->base = lineage_of(base);
	opening->kept_length = write->start_length;
	if (base->generation < opening->lineage.generation)
		return true;

	if (!attributes_equal(&opening->attributes, findings->attributes))
		return fail(error, REPLICA_CONFLICT,
			    "that generation already has other attributes");
	opening->lineage = opening->base;
	opening->kept_length = base->length;
	start_comparison(preparation, findings);
	return true;
}

static void ask(struct timer *timer);

static bool rival_may_leave(struct preparation *preparation)
{
	for (size_t i = 0; i < preparation->survey.count; i++)
		if (preparation->survey.answers[i].error.code == REPLICA_CONFLICT)
			return ++preparation->tries < RIVAL_TRIES;
	return false;
}

static void answered(struct survey *survey)
{
	struct preparation *preparation = CONTAINER_OF(survey, struct preparation, survey);
	struct write *write = preparation->write;
	if (rival_may_leave(preparation)) {
		timer_start(write->core, &preparation->timer, RIVAL_PAUSE_NS, ask);
		return;
	}
	lose_failed_replicas(write, survey);
	if (write->error.code)
		return;

	struct findings findings = weigh_reports(survey);
	const struct block_info *best = findings.best;
	struct error error = {0};
	if (findings.fence > write->opening.lineage.generation)
		refuse_as_fenced(&error, findings.fence);
	else if (best &&
		 (preparation->reopen || best->generation == write->opening.lineage.generation))
		adopt_base(preparation, &findings, &error);
	else if (preparation->reopen)
		fail(&error,
		     survey_successes(survey) < survey->count ? REPLICA_UNREACHABLE
							      : REPLICA_NOT_FOUND,
		     "no copy to reopen was found on the named nodes%s", write->reasons.text);
	if (error.code) {
		write_fail(write, &error);
		return;
	}
	if (best)
		cluster_generation_opened(write->core, &write->opening.key,
					  write->opening.lineage.generation,
					  &write->opening.replicas);
	equalise(preparation, &findings);
}

static void ask(struct timer *timer)
{
	struct preparation *preparation = CONTAINER_OF(timer, struct preparation, timer);
	const struct write_opening *opening = &preparation->write->opening;
	struct block_query query = {opening->key, opening->lineage.generation, true,
				    preparation->reopen};
	survey_start(&preparation->survey, preparation->write->core, &opening->replicas,
		     PEER_PREPARE, &query, answered);
}

void write_prepare(struct write *write, const struct write_request *request)
{
	struct preparation *preparation = write->preparation = NEW(struct preparation);
	preparation->write = write;
	preparation->reopen = request->reopen;
	ask(&preparation->timer);
}

void write_prepare_free(struct write *write)
{
	struct preparation *preparation = write->preparation;
	if (!preparation)
		return;
	survey_clear(&preparation->survey);
	timer_stop(write->core, &preparation->timer);
	if (preparation->stored)
		read_release(preparation->stored);
	free(preparation);
	write->preparation = NULL;
}

#include "replicate/locate.h"

#include <inttypes.h>

/* Positive if `a` is the better copy. */
static int rank(const struct block_info *a, const struct block_info *b)
{
	if (a->generation != b->generation)
		return a->generation > b->generation ? 1 : -1;
	if ((a->state == COPY_SEALED) != (b->state == COPY_SEALED))
		return a->state == COPY_SEALED ? 1 : -1;
	return (a->length > b->length) - (a->length < b->length);
}

static size_t count_lineage(const struct survey *survey, const struct block_info *copy)
{
	size_t count = 0;
	for (size_t i = 0; i < survey->count; i++)
		count += copy_is_of(&survey->answers[i].report.info, lineage_of(copy));
	return count;
}

/* Of two rivals that sealed one generation, at most one had a quorum, and it has more copies. */
static bool is_better(const struct survey *survey, const struct block_info *a,
		      const struct block_info *b)
{
	bool sealed_rivals = a->generation == b->generation && a->origin != b->origin &&
			     a->state == COPY_SEALED && b->state == COPY_SEALED;
	return sealed_rivals ? count_lineage(survey, a) > count_lineage(survey, b) : rank(a, b) > 0;
}

static void add_holder(struct findings *findings, const struct answer *answer, bool even_damaged)
{
	const struct block_report *report = &answer->report;
	if (!copy_is_of(&report->info, lineage_of(findings->best)))
		return;
	if (even_damaged || !report->info.damaged)
		node_set_add(&findings->holders, answer->node);
	if (report->has_attributes)
		findings->attributes = &report->attributes;
}

/* This node first, then the peers from a random one on, and the damaged copies last. */
static void gather_holders(const struct survey *survey, struct findings *findings)
{
	const struct answer *own = survey_answer(survey, survey->core->settings->self);
	if (own)
		add_holder(findings, own, false);
	size_t count = survey->count, first = random_below(&survey->core->random, count);
	for (size_t i = 0; i < count; i++)
		add_holder(findings, &survey->answers[(first + i) % count], false);
	for (size_t i = 0; i < count; i++)
		add_holder(findings, &survey->answers[i], true);
}

struct findings weigh_reports(const struct survey *survey)
{
	struct findings findings = {0};
	for (size_t i = 0; i < survey->count; i++) {
		const struct block_info *info = &survey->answers[i].report.info;
		findings.fence = MAX(findings.fence, MAX(info->fence, info->generation));
		findings.buried = MAX(findings.buried, info->buried);
	}
	for (size_t i = 0; i < survey->count; i++) {
		const struct block_info *info = &survey->answers[i].report.info;
		if (info->state != COPY_ABSENT && info->generation > findings.buried &&
		    (!findings.best || is_better(survey, info, findings.best)))
			findings.best = info;
	}
	if (findings.best)
		gather_holders(survey, &findings);
	return findings;
}

/* An unsealed copy may be of a replica that was left behind; a fenced one may be replaced. */
bool copy_is_conclusive(const struct block_info *copy, uint64_t least_generation)
{
	return (copy->state == COPY_SEALED || copy->state == COPY_OPEN) &&
	       copy->generation >= MAX(least_generation, copy->fence);
}

static bool judge(const struct locate *locate, struct error *error)
{
	const struct findings *findings = &locate->findings;
	const struct locate_request *request = &locate->request;
	const struct survey *survey = &locate->survey;
	if (findings->best && findings->best->generation >= request->least_generation)
		return true;

	struct id_text id = block_id_text(request->key.id);
	if (findings->best)
		fail(error, REPLICA_STALE, "block %s has generation %" PRIu64 ", not %" PRIu64,
		     id.text, findings->best->generation, request->least_generation);
	else if (findings->buried >= MAX(findings->fence, request->least_generation) &&
		 findings->buried)
		return fail(error, REPLICA_DELETED, "block %s not found: it was deleted", id.text);
	else
		fail(error, REPLICA_NOT_FOUND, "block %s not found in pool %s", id.text,
		     request->key.pool);
	if (survey_successes(survey) < survey->count) {
		fail(error, REPLICA_UNREACHABLE, "%s on the nodes that answered", error->text);
		survey_blame(survey, error);
	}
	return false;
}

static void conclude(struct survey *survey)
{
	struct locate *locate = CONTAINER_OF(survey, struct locate, survey);
	struct findings *findings = &locate->findings;
	*findings = weigh_reports(survey);

	uint64_t least = MAX(locate->request.least_generation, findings->fence);
	if (locate->request.reach == LOCATE_NEAR &&
	    !(findings->best && copy_is_conclusive(findings->best, least))) {
		struct locate_request wider = locate->request;
		wider.reach = LOCATE_EVERYWHERE;
		locate_start(locate, survey->core, &wider, locate->done);
		return;
	}
	struct error error;
	locate->done(locate, judge(locate, &error) ? NULL : &error);
}

void locate_start(struct locate *locate, struct core *core, const struct locate_request *request,
		  locate_done *done)
{
	locate->request = *request;
	locate->done = done;
	locate->findings = (struct findings){0};
	struct node_set *nodes = &locate->request.nodes;
	if (request->reach == LOCATE_NEAR && nodes->count == 0)
		locate->request.reach = LOCATE_EVERYWHERE;
	else if (request->reach == LOCATE_NEAR)
		node_set_add(nodes, core->settings->self);
	struct block_query query = {request->key, .wants_attributes = request->wants_attributes};
	survey_start(&locate->survey, core,
		     locate->request.reach == LOCATE_EVERYWHERE ? NULL : nodes, PEER_STAT, &query,
		     conclude);
}

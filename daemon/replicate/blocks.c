/* Stat, delete, copy and drop. */
#include "replicate/blocks.h"

#include "base/memory.h"
#include "cluster/members.h"
#include "replicate/locate.h"
#include "replicate/timer.h"
#include "store/store.h"

struct block_job {
	struct job job;
	struct core *core;
	struct block_request request;
	block_done *done;
	void *context;
	struct timer timer;
	struct locate locate;
	struct survey survey;
	struct outcome outcome;
};

static void free_job(struct job *base)
{
	struct block_job *job = CONTAINER_OF(base, struct block_job, job);
	timer_stop(job->core, &job->timer);
	survey_clear(&job->locate.survey);
	survey_clear(&job->survey);
	free(job);
}

static struct block_job *new_job(struct core *core, const struct block_request *request,
				 block_done *done, void *context)
{
	struct block_job *job = NEW(struct block_job);
	job->job.cancel = free_job;
	job->core = core;
	job->request = *request;
	job->done = done;
	job->context = context;
	job->outcome.key = request->key;
	job->outcome.generation = request->generation;
	return job;
}

static void report(struct timer *timer)
{
	struct block_job *job = CONTAINER_OF(timer, struct block_job, timer);
	job->done(job->context, &job->outcome);
	free_job(&job->job);
}

static void finish(struct block_job *job, const struct error *error)
{
	if (error)
		job->outcome.error = *error;
	timer_start(job->core, &job->timer, 0, report);
}

static void describe_copy(struct outcome *outcome, const struct block_info *copy)
{
	outcome->generation = copy->generation;
	outcome->length = copy->length;
	outcome->state = copy->state;
}

/* Stat. */

/* The recorded replicas, whether or not they have it, then any other node with a copy. */
static void list_replicas(const struct locate *locate, struct outcome *outcome)
{
	struct node_set nodes = locate->findings.best->replicas;
	for (size_t i = 0; i < locate->survey.count; i++)
		if (locate->survey.answers[i].report.info.state != COPY_ABSENT)
			node_set_add(&nodes, locate->survey.answers[i].node);
	for (size_t i = 0; i < nodes.count; i++) {
		const struct answer *answer = survey_answer(&locate->survey, nodes.nodes[i]);
		if (answer)
			outcome->nodes[outcome->node_count++] = (struct node_outcome){
				answer->node, answer->error.code, answer->report.info};
	}
}

static void stat_located(struct locate *locate, const struct error *error)
{
	struct block_job *job = CONTAINER_OF(locate, struct block_job, locate);
	struct outcome *outcome = &job->outcome;
	const struct findings *findings = &locate->findings;
	if (job->request.nodes.count)
		survey_summarise(&locate->survey, outcome);
	else if (findings->best)
		list_replicas(locate, outcome);
	for (size_t i = 0; i < outcome->node_count; i++)
		if (!outcome->nodes[i].code && outcome->nodes[i].info.state == COPY_ABSENT)
			outcome->nodes[i].code = REPLICA_NOT_FOUND;

	if (findings->best)
		describe_copy(outcome, findings->best);
	if (findings->attributes)
		outcome->attributes = *findings->attributes;
	else
		fail(&outcome->error, REPLICA_DAMAGED,
		     "no copy of block %s has readable attributes",
		     block_id_text(outcome->key.id).text);
	finish(job, error);
}

struct job *block_stat(struct core *core, const struct block_request *request, block_done *done,
		       void *context)
{
	struct block_job *job = new_job(core, request, done, context);
	struct locate_request where = {request->key, request->generation,
				       request->nodes.count ? LOCATE_THESE : LOCATE_EVERYWHERE,
				       request->nodes, true};
	locate_start(&job->locate, core, &where, stat_located);
	return &job->job;
}

/* Delete. */

static void buried(struct survey *survey)
{
	struct block_job *job = CONTAINER_OF(survey, struct block_job, survey);
	struct error *error = &job->outcome.error;
	size_t synced = survey_successes(survey);
	survey_summarise(survey, &job->outcome);
	if (synced < job->core->settings->min_replicas) {
		fail(error, REPLICA_UNREACHABLE,
		     "the delete of block %s needs %u nodes and reached %zu, so it may or may not "
		     "take effect",
		     block_id_text(job->request.key.id).text, job->core->settings->min_replicas,
		     synced);
		survey_blame(survey, error);
	}
	finish(job, NULL);
}

static bool enough_members(struct core *core, struct error *error)
{
	size_t reachable = 0;
	fail(error, REPLICA_UNREACHABLE, "a delete needs %u nodes, so nothing was deleted",
	     core->settings->min_replicas);
	for (size_t i = 0; i < members_count(core->members); i++) {
		struct error absence;
		node_id node = members_at(core->members, i)->id;
		if (!rpc_can_reach(core, node, &absence))
			blame(core, error, node, absence.text);
		else if (++reachable == core->settings->min_replicas)
			return true;
	}
	return false;
}

static void bury(struct block_job *job, uint64_t generation)
{
	struct error error;
	if (!enough_members(job->core, &error)) {
		finish(job, &error);
		return;
	}
	job->outcome.generation = generation;
	struct block_query query = {.key = job->request.key, .generation = generation};
	survey_start(&job->survey, job->core, NULL, PEER_BURY, &query, buried);
}

static void delete_located(struct locate *locate, const struct error *error)
{
	struct block_job *job = CONTAINER_OF(locate, struct block_job, locate);
	const struct findings *findings = &locate->findings;
	if (!error) {
		bury(job, findings->fence);
	} else if (error->code == REPLICA_DELETED) {
		/* The earlier delete may have reached too few nodes to last. */
		job->outcome.error = *error;
		bury(job, findings->buried);
	} else if (error->code == REPLICA_UNREACHABLE && block_is_managed(&job->request.key)) {
		bury(job, MANAGED_GENERATION);
	} else {
		finish(job, error);
	}
}

struct job *block_delete(struct core *core, const struct block_request *request, block_done *done,
			 void *context)
{
	struct block_job *job = new_job(core, request, done, context);
	bool managed = block_is_managed(&request->key);
	if (managed &&
	    (request->generation || store_lookup(core->store, &request->key).state != COPY_ABSENT))
		bury(job, MANAGED_GENERATION);
	else if (request->generation)
		bury(job, request->generation);
	else
		locate_start(&job->locate, core,
			     &(struct locate_request){request->key, .reach = LOCATE_EVERYWHERE},
			     delete_located);
	return &job->job;
}

/* Copy and drop, which succeed only if every named node does. */

static bool may_move(struct block_job *job)
{
	const struct block_request *request = &job->request;
	struct error *error = &job->outcome.error;
	if (block_is_managed(&request->key))
		fail(error, REPLICA_INVALID, "block %s is managed: the daemons place its copies",
		     block_id_text(request->key.id).text);
	else if (request->nodes.count == 0)
		fail(error, REPLICA_INVALID, "no node was named");
	if (error->code)
		finish(job, NULL);
	return !error->code;
}

static void moved(struct survey *survey)
{
	struct block_job *job = CONTAINER_OF(survey, struct block_job, survey);
	struct outcome *outcome = &job->outcome;
	survey_summarise(survey, outcome);
	for (size_t i = 0; i < outcome->node_count; i++) {
		if (outcome->nodes[i].code)
			fail(&outcome->error, outcome->nodes[i].code,
			     "block %s was not %s every node", block_id_text(outcome->key.id).text,
			     survey->request == PEER_PULL ? "copied to" : "dropped from");
		else if (survey->request == PEER_PULL)
			describe_copy(outcome, &outcome->nodes[i].info);
	}
	survey_blame(survey, &outcome->error);
	finish(job, NULL);
}

struct job *block_copy(struct core *core, const struct block_request *request, block_done *done,
		       void *context)
{
	struct block_job *job = new_job(core, request, done, context);
	struct pull_order order = {.key = request->key, .least_generation = request->generation};
	if (may_move(job))
		survey_start(&job->survey, core, &request->nodes, PEER_PULL, &order, moved);
	return &job->job;
}

struct job *block_drop(struct core *core, const struct block_request *request, block_done *done,
		       void *context)
{
	struct block_job *job = new_job(core, request, done, context);
	struct block_query query = {.key = request->key, .generation = request->generation};
	if (may_move(job))
		survey_start(&job->survey, core, &request->nodes, PEER_DROP, &query, moved);
	return &job->job;
}

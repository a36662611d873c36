#include "replicate/survey.h"

#include <assert.h>

#include "base/memory.h"
#include "cluster/members.h"
#include "replicate/state.h"

static codec_layout *question_layout(enum peer_request request)
{
	if (request == PEER_LIST)
		return list_query_layout;
	return request == PEER_PULL ? pull_order_layout : block_query_layout;
}

static bool decode_answer(struct answer *answer, struct message body)
{
	if (answer->survey->request != PEER_LIST)
		return codec_decode(block_report_layout, body, &answer->report);
	answer->list = NEW(struct list_report);
	return codec_decode(list_report_layout, body, answer->list);
}

static void take_answer(void *context, node_id node UNUSED, struct message body,
			const struct error *error)
{
	struct answer *answer = context;
	struct survey *survey = answer->survey;
	answer->call = NULL;
	if (error) {
		answer->error = *error;
	} else if (!decode_answer(answer, body)) {
		COUNT(survey->core, malformed_messages, 1);
		fail(&answer->error, REPLICA_INVALID, "its answer was malformed");
		if (survey->request != PEER_LIST)
			answer->report = (struct block_report){0};
	}
	if (--survey->pending == 0)
		survey->done(survey);
}

void survey_start(struct survey *survey, struct core *core, const struct node_set *nodes,
		  enum peer_request request, const void *question, survey_done *done)
{
	survey_clear(survey);
	size_t count = nodes ? nodes->count : members_count(core->members);
	assert(count > 0);
	struct answer *answers = must_alloc(count * sizeof *answers);
	*survey = (struct survey){core, request, done, answers, count, count};
	for (size_t i = 0; i < count; i++) {
		struct answer *answer = &answers[i];
		answer->survey = survey;
		answer->node = nodes ? nodes->nodes[i] : members_at(core->members, i)->id;
		answer->call = rpc_call(core, answer->node, request, question_layout(request),
					question, LANE_CONTROL, take_answer, answer);
	}
}

void survey_clear(struct survey *survey)
{
	for (size_t i = 0; i < survey->count; i++) {
		if (survey->answers[i].call)
			rpc_cancel(survey->answers[i].call);
		if (survey->request == PEER_LIST)
			free(survey->answers[i].list);
	}
	free(survey->answers);
	*survey = (struct survey){0};
}

const struct answer *survey_answer(const struct survey *survey, node_id node)
{
	for (size_t i = 0; i < survey->count; i++)
		if (survey->answers[i].node == node)
			return &survey->answers[i];
	return NULL;
}

size_t survey_successes(const struct survey *survey)
{
	size_t successes = 0;
	for (size_t i = 0; i < survey->count; i++)
		successes += survey->answers[i].error.code == REPLICA_OK;
	return successes;
}

void blame(const struct core *core, struct error *error, node_id node, const char *reason)
{
	fail(error, error->code, "%s; %s: %s", error->text, members_name(core->members, node),
	     reason);
}

void survey_blame(const struct survey *survey, struct error *error)
{
	for (size_t i = 0; i < survey->count; i++)
		if (survey->answers[i].error.code)
			blame(survey->core, error, survey->answers[i].node,
			      survey->answers[i].error.text);
}

void survey_summarise(const struct survey *survey, struct outcome *outcome)
{
	size_t room_for_failures =
		REPLICA_NODES_MAX - MIN(survey_successes(survey), REPLICA_NODES_MAX);
	for (size_t i = 0; i < survey->count && outcome->node_count < REPLICA_NODES_MAX; i++) {
		const struct answer *answer = &survey->answers[i];
		if (answer->error.code && room_for_failures == 0)
			continue;
		room_for_failures -= answer->error.code != REPLICA_OK;
		outcome->nodes[outcome->node_count++] = (struct node_outcome){
			answer->node, answer->error.code, answer->report.info};
	}
}

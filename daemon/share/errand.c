#include "share/errand.h"

#include "base/memory.h"
#include "share/state.h"

#define BACK_OFF_NS (3 * MILLISECOND)

void *errand_new(struct core *core, size_t owner_bytes)
{
	struct errand *errand = must_alloc(owner_bytes);
	errand->core = core;
	LIST_INSERT_HEAD(&core->share->errands, errand, link);
	return errand;
}

void errand_free(struct errand *errand)
{
	if (errand->clear)
		errand->clear(errand);
	timer_stop(errand->core, &errand->timer);
	LIST_REMOVE(errand, link);
	free(errand);
}

static void pause_ended(struct timer *timer)
{
	struct errand *errand = CONTAINER_OF(timer, struct errand, timer);
	errand->next(errand);
}

void errand_pause(struct errand *errand, uint64_t delay_ns, errand_step *next)
{
	errand->next = next;
	timer_start(errand->core, &errand->timer, delay_ns, pause_ended);
}

void errand_back_off(struct errand *errand, unsigned attempt, errand_step *next)
{
	errand_pause(errand, random_below(&errand->core->random, BACK_OFF_NS * (attempt + 1)),
		     next);
}

static void answered(void *context, node_id node, struct message body, const struct error *error)
{
	struct errand *errand = context;
	errand->answer(errand, node, body, error);
	if (--errand->unanswered == 0)
		errand->next(errand);
}

static void ask_one(struct errand *errand, node_id node, const struct question *question,
		    enum lane lane)
{
	errand->answer = question->answer;
	errand->next = question->next;
	errand->unanswered++;
	rpc_call(errand->core, node, (enum peer_request)question->request, question->layout,
		 question->fields, lane, answered, errand);
}

void errand_ask(struct errand *errand, const struct node_set *nodes, struct question question)
{
	for (size_t i = 0; i < nodes->count; i++)
		ask_one(errand, nodes->nodes[i], &question, LANE_CONTROL);
	if (nodes->count == 0)
		errand_pause(errand, 0, question.next);
}

void errand_ask_everyone(struct errand *errand, struct question question)
{
	const struct members *members = errand->core->members;
	for (size_t i = 0; i < members_count(members); i++)
		ask_one(errand, members_at(members, i)->id, &question, LANE_CONTROL);
}

void errand_ask_in_bulk(struct errand *errand, node_id node, struct question question)
{
	ask_one(errand, node, &question, LANE_BULK);
}

void share_serve(struct core *core, enum share_request request, rpc_handler *handler)
{
	rpc_serve(core, (enum peer_request)request, handler);
}

void share_notify(struct core *core, node_id node, enum share_request request, codec_layout *layout,
		  const void *fields)
{
	rpc_notify(core, node, (enum peer_request)request, layout, fields);
}

bool share_decode(struct core *core, codec_layout *layout, struct message message, void *fields)
{
	bool decoded = codec_decode(layout, message, fields);
	core->share->counters.malformed_messages.value += !decoded;
	return decoded;
}

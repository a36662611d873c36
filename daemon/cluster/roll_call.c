#include "cluster/roll_call.h"

#include "base/checksum.h"
#include "base/memory.h"
#include "replicate/replicate.h"
#include "store/store.h"

struct question {
	struct roll_call *roll_call;
	struct rpc_call *call;
};

struct roll_call {
	struct core *core;
	roll_call_done *done;
	void *context;
	uint64_t members_changes;
	bool failed;
	size_t key_count, asked, unanswered;
	struct tally *tally;
	struct question questions[];
};

static int compare_numbers(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

int copy_compare(const struct block_info *a, const struct block_info *b)
{
	if (a->generation != b->generation)
		return compare_numbers(a->generation, b->generation);
	int sealed = compare_numbers(a->state == COPY_SEALED, b->state == COPY_SEALED);
	return sealed ? sealed : compare_numbers(a->length, b->length);
}

const struct block_info *tally_best(const struct tally *tally)
{
	const struct block_info *best = NULL;
	for (size_t i = 0; i < tally->count; i++)
		if (!best || copy_compare(&tally->copies[i].info, best) > 0)
			best = &tally->copies[i].info;
	return best;
}

const struct block_info *tally_on(const struct tally *tally, node_id node)
{
	for (size_t i = 0; i < tally->count; i++)
		if (tally->copies[i].node == node)
			return &tally->copies[i].info;
	return NULL;
}

uint64_t node_rank(const struct block_key *key, node_id node)
{
	uint64_t hash = crc32c(0, key->id, sizeof key->id);
	return random_next(&(struct random){(uint64_t)node << 32 | hash});
}

static void record(struct tally *tally, node_id node, const struct roll_call_answer *answer)
{
	tally->buried = MAX(tally->buried, answer->info.buried);
	tally->being_written |= answer->storing || answer->info.state == COPY_OPEN;
	if (answer->info.state != COPY_ABSENT && tally->count < SIGHTINGS_MAX)
		tally->copies[tally->count++] = (struct sighting){node, answer->info};
}

static void leave_out_buried(struct tally *tally)
{
	size_t kept = 0;
	for (size_t i = 0; i < tally->count; i++)
		if (tally->copies[i].info.generation > tally->buried)
			tally->copies[kept++] = tally->copies[i];
	tally->count = kept;
}

static bool take_reply(struct roll_call *roll_call, node_id node, struct message body)
{
	struct roll_call_reply reply;
	if (!cluster_decode(roll_call->core, roll_call_reply_layout, body, &reply))
		return false;
	for (size_t i = 0; i < reply.count; i++) {
		if (reply.answers[i].index >= roll_call->key_count)
			return false;
		record(&roll_call->tally[reply.answers[i].index], node, &reply.answers[i]);
	}
	return true;
}

static void answered(void *context, node_id node, struct message body, const struct error *error)
{
	struct question *question = context;
	struct roll_call *roll_call = question->roll_call;
	question->call = NULL;
	roll_call->failed |= error || !take_reply(roll_call, node, body);
	if (--roll_call->unanswered)
		return;
	for (size_t i = 0; i < roll_call->key_count; i++)
		leave_out_buried(&roll_call->tally[i]);
	bool complete = !roll_call->failed &&
			roll_call->members_changes == members_changes(roll_call->core);
	roll_call->done(roll_call->context, complete ? roll_call->tally : NULL);
	roll_call_cancel(roll_call);
}

struct roll_call *roll_call_start(struct core *core, const struct roll_call_request *request,
				  roll_call_done *done, void *context)
{
	struct roll_call *roll_call = must_alloc(
		sizeof *roll_call + members_count(core->members) * sizeof(struct question));
	roll_call->core = core;
	roll_call->done = done;
	roll_call->context = context;
	roll_call->members_changes = members_changes(core);
	roll_call->key_count = request->count;
	roll_call->tally = must_alloc(MAX(request->count, 1) * sizeof(struct tally));
	for (size_t i = 0; i < request->count; i++)
		roll_call->tally[i].key = request->keys[i];
	FOR_EACH_PEER (peer, core) {
		if (!peer->member.alive)
			continue;
		struct question *question = &roll_call->questions[roll_call->asked++];
		question->roll_call = roll_call;
		question->call = rpc_call(core, peer->member.id, REQUEST(CLUSTER_ROLL_CALL),
					  roll_call_request_layout, request, LANE_CONTROL, answered,
					  question);
	}
	roll_call->unanswered = roll_call->asked;
	return roll_call;
}

void roll_call_cancel(struct roll_call *roll_call)
{
	for (size_t i = 0; i < roll_call->asked; i++)
		if (roll_call->questions[i].call)
			rpc_cancel(roll_call->questions[i].call);
	free(roll_call->tally);
	free(roll_call);
}

static void serve_roll_call(struct core *core, const struct rpc_caller *caller, struct message body)
{
	struct roll_call_request request;
	if (!rpc_decode(core, caller, roll_call_request_layout, body, &request))
		return;
	struct roll_call_reply reply;
	reply.count = 0;
	for (uint16_t i = 0; i < request.count; i++) {
		struct roll_call_answer answer = {
			.index = i,
			.storing = replicate_is_storing(core, &request.keys[i]),
			.info = store_lookup(core->store, &request.keys[i]),
		};
		if (answer.storing || answer.info.buried || answer.info.state != COPY_ABSENT)
			reply.answers[reply.count++] = answer;
	}
	rpc_reply(core, caller, roll_call_reply_layout, &reply);
}

void roll_call_serve(struct core *core)
{
	rpc_serve(core, REQUEST(CLUSTER_ROLL_CALL), serve_roll_call);
}

/* The sender opens an empty stream, which the transport probes like any other, and then looks. */
#include "replicate/path_test.h"

#include <bsd/sys/queue.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "replicate/client_admin.h"
#include "replicate/rpc.h"
#include "replicate/timer.h"
#include "rmp/rmp.h"
#include "wire/path_test.h"

/* Longer than the transport's longest gap between probes. */
#define TEST_NS (1200 * MILLISECOND)
enum { TESTS_MAX = 64 };

struct path_test {
	LIST_ENTRY(path_test) link;
	struct core *core;
	struct rpc_caller caller;
	node_id receiver;
	struct rmp_stream *stream;
	struct timer timer;
};

struct path_tests {
	LIST_HEAD(, path_test) running;
	size_t count;
};

static void fill_nothing(void *owner UNUSED, struct rmp_frame *frame UNUSED)
{
}

static void end_test(struct path_test *test)
{
	timer_stop(test->core, &test->timer);
	rmp_stream_close(test->stream);
	LIST_REMOVE(test, link);
	test->core->path_tests->count--;
	free(test);
}

static struct path_verdict judge(const struct core *core, node_id receiver)
{
	struct path_verdict verdict = {.why = "the session with it ended during the test"};
	json_t *transport = rmp_describe(core->rmp), *peer;
	size_t index;
	json_array_foreach (json_object_get(transport, "peers"), index, peer) {
		const char *name, *path, *why;
		int datagram_bytes;
		if (json_unpack(peer, "{ss ss ss si}", "name", &name, "path", &path, "why", &why,
				"datagram_bytes", &datagram_bytes) ||
		    node_id_of(name) != receiver || !strcmp(path, "idle"))
			continue;
		verdict.datagram_bytes = strcmp(path, "multicast") ? 0 : datagram_bytes;
		snprintf(verdict.why, sizeof verdict.why, "%s", why);
	}
	json_decref(transport);
	return verdict;
}

static void time_is_up(struct timer *timer)
{
	struct path_test *test = CONTAINER_OF(timer, struct path_test, timer);
	struct path_verdict verdict = judge(test->core, test->receiver);
	rpc_reply(test->core, &test->caller, path_verdict_layout, &verdict);
	end_test(test);
}

static bool can_test(const struct core *core, node_id receiver, struct error *error)
{
	if (core->path_tests->count == TESTS_MAX)
		return fail(error, REPLICA_LIMIT, "%d path tests are running already", TESTS_MAX);
	if (receiver == core->settings->self)
		return fail(error, REPLICA_INVALID, "a path needs two nodes");
	return rpc_can_reach(core, receiver, error);
}

static void serve_peer(struct core *core, const struct rpc_caller *caller, struct message body)
{
	struct path_question question;
	struct error error;
	if (!rpc_decode(core, caller, path_question_layout, body, &question))
		return;
	if (!can_test(core, question.receiver, &error)) {
		rpc_refuse(core, caller, &error);
		return;
	}
	struct path_test *test = NEW(struct path_test);
	*test = (struct path_test){.core = core, .caller = *caller, .receiver = question.receiver};
	test->stream = rmp_stream_open(core->rmp, &(struct node_set){1, {question.receiver}},
				       fill_nothing, test);
	LIST_INSERT_HEAD(&core->path_tests->running, test, link);
	core->path_tests->count++;
	timer_start(core, &test->timer, TEST_NS, time_is_up);
}

static void answered(void *context, node_id node UNUSED, struct message body,
		     const struct error *error)
{
	struct admin_call *call = context;
	struct path_verdict verdict;
	char why[2 * ERROR_TEXT_BYTES];
	if (error)
		admin_refuse(call, error->code, "%s", error->text);
	else if (!codec_decode(path_verdict_layout, body, &verdict))
		admin_refuse(call, REPLICA_INVALID, "the node's answer is malformed");
	else
		admin_reply(call,
			    json_pack("{si ss}", "datagram_bytes", verdict.datagram_bytes, "why",
				      text_make_safe(why, sizeof why, verdict.why,
						     strlen(verdict.why))));
}

static void serve_client(struct core *core, struct admin_call *call, json_t *arguments,
			 void *context UNUSED)
{
	const char *from, *to;
	if (admin_unpack(call, arguments, "{ss ss}", "from", &from, "to", &to))
		rpc_call(core, node_id_of(from), PEER_TEST_PATH, path_question_layout,
			 &(struct path_question){node_id_of(to)}, LANE_CONTROL, answered, call);
}

struct path_tests *path_tests_new(struct core *core)
{
	rpc_serve(core, PEER_TEST_PATH, serve_peer);
	admin_serve(core, "test_path", ADMIN_ANYONE, serve_client, NULL);
	return NEW(struct path_tests);
}

void path_tests_free(struct core *core)
{
	struct path_test *test, *next;
	LIST_FOREACH_SAFE (test, &core->path_tests->running, link, next)
		end_test(test);
	free(core->path_tests);
}

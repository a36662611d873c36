/* Naming the node that failed a write. The client drops it for good, with the bytes that it has. */
#include "hdfs/pipeline.h"

enum { NO_PACKET = -2 };

void pipeline_break(struct session *session, size_t culprit, Pb__Status status, const char *cause)
{
	struct pipeline *pipeline = session->state;
	session->gateway->counters.pipelines_broken.value++;
	if (pipeline->from_client && pipeline->streaming) {
		struct receipt *oldest = STAILQ_FIRST(&pipeline->receipts);
		pipeline_put_ack(session, oldest ? oldest->number : NO_PACKET, culprit, status);
		op_log_refusal(session, cause);
		session_finish(session);
		return;
	}
	bool named = culprit && pipeline->from_client;
	op_refuse(session, status, named ? pipeline->op->targets[culprit - 1]->id : NULL, cause);
}

/*
 * replicad may succeed without one of the nodes. The client must hear of that all the same: it
 * counts on each node in its pipeline to have every acknowledged byte.
 */
bool pipeline_broke(struct session *session, const struct replica_result *result)
{
	struct pipeline *pipeline = session->state;
	for (size_t i = 0; pipeline->from_client && i < pipeline->nodes.count; i++) {
		const struct replica_copy *copy = copy_on(result, pipeline->nodes.names[i]);
		/* When the whole write fails, it is cancelled on the nodes that were sound. */
		if (!copy || !copy->code || copy->code == REPLICA_CANCELLED)
			continue;
		struct error error;
		fail(&error, copy->code, "node %s left the write: %s", copy->node,
		     replica_code_name(copy->code));
		pipeline_break(session, i, PB__STATUS__ERROR,
			       result->code ? result->message : error.text);
		return true;
	}
	if (result->code)
		pipeline_break(session, 0, PB__STATUS__ERROR, result->message);
	return result->code;
}

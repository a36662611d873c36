/* One question to several nodes, and all their answers. */
#pragma once

#include "replicate/outcome.h"
#include "replicate/rpc.h"
#include "wire/replicate.h"

struct survey;

struct answer {
	node_id node;
	struct rpc_call *call; /* until it is in */
	struct error error;
	union {
		struct block_report report;
		struct list_report *list; /* of PEER_LIST */
	};
	struct survey *survey;
};

typedef void survey_done(struct survey *survey);

/* Lives inside its owner, zeroed. */
struct survey {
	struct core *core;
	enum peer_request request;
	survey_done *done;
	struct answer *answers;
	size_t count, pending;
};

/* Asks `nodes` (at least one) or, if NULL, every member. Earlier answers are dropped. */
void survey_start(struct survey *survey, struct core *core, const struct node_set *nodes,
		  enum peer_request request, const void *question, survey_done *done);
/* Cancels and frees. `done` may call it. */
void survey_clear(struct survey *survey);

const struct answer *survey_answer(const struct survey *survey, node_id node); /* or NULL */
size_t survey_successes(const struct survey *survey);
/* Ends the error's text with each failed node and its reason. */
void survey_blame(const struct survey *survey, struct error *error);
/* Each node's code and state, the failed ones last if there are too many. */
void survey_summarise(const struct survey *survey, struct outcome *outcome);

/* Appends "; NODE: REASON". */
void blame(const struct core *core, struct error *error, node_id node, const char *reason);

/* Work that waits on other nodes: one question put to several, and pauses between rounds. */
#pragma once

#include <bsd/sys/queue.h>

#include "replicate/rpc.h"
#include "replicate/timer.h"
#include "wire/share.h"

struct errand;

typedef void errand_step(struct errand *errand);
typedef void errand_answer(struct errand *errand, node_id node, struct message body,
			   const struct error *error);

/* The first member of its owner. One question or pause is under way at a time. */
struct errand {
	struct core *core;
	LIST_ENTRY(errand) link;
	struct timer timer;
	size_t unanswered;
	errand_answer *answer;
	errand_step *next;
	errand_step *clear; /* if set, frees what the owner holds */
};

struct question {
	enum share_request request;
	codec_layout *layout;
	const void *fields;
	errand_answer *answer; /* for each node */
	errand_step *next;     /* after the last; never from within the call that asks */
};

void *errand_new(struct core *core, size_t owner_bytes);
void errand_free(struct errand *errand);

void errand_ask(struct errand *errand, const struct node_set *nodes, struct question question);
void errand_ask_everyone(struct errand *errand, struct question question);
/* May be called again from an answer; `next` comes when none is outstanding. */
void errand_ask_in_bulk(struct errand *errand, node_id node, struct question question);
void errand_pause(struct errand *errand, uint64_t delay_ns, errand_step *next);
/* Pauses for a random time that grows with `attempt`, so that rivals part. */
void errand_back_off(struct errand *errand, unsigned attempt, errand_step *next);

void share_serve(struct core *core, enum share_request request, rpc_handler *handler);
void share_notify(struct core *core, node_id node, enum share_request request, codec_layout *layout,
		  const void *fields);

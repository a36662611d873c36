/* Finds a block's copies, and judges which of them is the block. */
#pragma once

#include "replicate/survey.h"

/* What a survey's reports say, taken together. Pointers lead into the survey. */
struct findings {
	uint64_t fence, buried;
	const struct block_info *best;       /* NULL if no copy is alive */
	const struct attributes *attributes; /* of the best, if they were asked for and readable */
	struct node_set holders;             /* of the best's lineage, in the order to read from */
};

struct findings weigh_reports(const struct survey *survey);

static inline bool copy_is_of(const struct block_info *copy, struct lineage lineage)
{
	return copy->state != COPY_ABSENT && copy->generation == lineage.generation &&
	       copy->origin == lineage.origin;
}

static inline struct lineage lineage_of(const struct block_info *copy)
{
	return (struct lineage){copy->generation, copy->origin};
}

/* Whether a copy speaks for the block, so that no other node need be asked. */
bool copy_is_conclusive(const struct block_info *copy, uint64_t least_generation);

enum locate_reach {
	LOCATE_THESE,      /* only the nodes given */
	LOCATE_NEAR,       /* those and this node; all members unless that is conclusive */
	LOCATE_EVERYWHERE, /* all members */
};

struct locate_request {
	struct block_key key;
	uint64_t least_generation;
	enum locate_reach reach;
	struct node_set nodes;
	bool wants_attributes;
};

struct locate;

/* `error` is NULL if there is a best copy, of the least generation or above. */
typedef void locate_done(struct locate *locate, const struct error *error);

/* Lives inside its owner, zeroed, who ends it with survey_clear(). */
struct locate {
	struct survey survey;
	struct locate_request request;
	locate_done *done;
	struct findings findings;
};

void locate_start(struct locate *locate, struct core *core, const struct locate_request *request,
		  locate_done *done);

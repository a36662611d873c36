/* A page of the cluster's blocks, merged from a page of each node's. */
#include <string.h>

#include "base/memory.h"
#include "replicate/blocks.h"
#include "replicate/survey.h"

struct list_job {
	struct job job;
	struct survey survey;
	uint32_t limit;
	list_done *done;
	void *context;
};

static void free_job(struct job *base)
{
	struct list_job *job = CONTAINER_OF(base, struct list_job, job);
	survey_clear(&job->survey);
	free(job);
}

/* Where the merge stands in one node's page. */
struct cursor {
	const struct listed_block *next, *end;
	bool more;
};

/* NULL at the end, or where a node's page has ended and what follows it is not known. */
static const uint8_t *lowest_id(const struct cursor *cursors, size_t count)
{
	const uint8_t *lowest = NULL;
	for (size_t i = 0; i < count; i++) {
		const struct cursor *cursor = &cursors[i];
		if (cursor->next == cursor->end && cursor->more)
			return NULL;
		if (cursor->next != cursor->end &&
		    (!lowest || memcmp(cursor->next->id, lowest, REPLICA_ID_BYTES) < 0))
			lowest = cursor->next->id;
	}
	return lowest;
}

static void count_copy(struct list_entry *entry, const struct listed_block *copy)
{
	if (copy->state == COPY_ABSENT || copy->generation < entry->generation)
		return;
	if (copy->generation > entry->generation ||
	    (copy->state == COPY_SEALED && entry->state != COPY_SEALED)) {
		entry->generation = copy->generation;
		entry->state = copy->state;
		entry->length = entry->copies = 0;
	} else if (entry->state == COPY_SEALED && copy->state != COPY_SEALED) {
		return;
	}
	entry->length = MAX(entry->length, copy->length);
	entry->copies += entry->copies < UINT8_MAX;
}

/* Takes the block from every page that has it; false if it has no living copy. */
static bool merge_block(struct cursor *cursors, size_t count, const uint8_t *id,
			struct list_entry *entry)
{
	uint64_t buried = 0;
	*entry = (struct list_entry){0};
	memcpy(entry->id, id, sizeof entry->id);
	for (struct cursor *cursor = cursors; cursor < cursors + count; cursor++) {
		if (cursor->next == cursor->end ||
		    memcmp(cursor->next->id, id, REPLICA_ID_BYTES) != 0)
			continue;
		buried = MAX(buried, cursor->next->buried);
		count_copy(entry, cursor->next++);
	}
	return entry->generation > buried;
}

static void merge_pages(struct survey *survey)
{
	struct list_job *job = CONTAINER_OF(survey, struct list_job, survey);
	struct cursor *cursors = must_resize(NULL, survey->count, sizeof *cursors);
	size_t count = 0;
	for (size_t i = 0; i < survey->count; i++) {
		const struct list_report *list = survey->answers[i].list;
		if (!survey->answers[i].error.code)
			cursors[count++] = (struct cursor){list->blocks, list->blocks + list->count,
							   list->more};
	}

	struct list_entry *entries = must_resize(NULL, job->limit, sizeof *entries);
	struct list_page page = {.entries = entries, .absent_nodes = survey->count - count};
	for (const uint8_t *id; page.count < job->limit && (id = lowest_id(cursors, count));) {
		memcpy(page.next, id, sizeof page.next);
		page.count += merge_block(cursors, count, id, &entries[page.count]);
	}
	for (size_t i = 0; i < count; i++)
		page.more |= cursors[i].more || cursors[i].next != cursors[i].end;
	if (count == 0) {
		fail(&page.error, REPLICA_UNREACHABLE, "no node could list its blocks");
		survey_blame(survey, &page.error);
	}
	job->done(job->context, &page);
	free(entries);
	free(cursors);
	free_job(&job->job);
}

struct job *block_list(struct core *core, const struct list_request *request, list_done *done,
		       void *context)
{
	struct list_job *job = NEW(struct list_job);
	job->job.cancel = free_job;
	job->limit = MIN(MAX(request->limit, 1), LIST_PAGE_MAX);
	job->done = done;
	job->context = context;
	struct list_query query = {request->after, request->from_start, job->limit};
	struct node_set self = {1, {core->settings->self}};
	survey_start(&job->survey, core, request->local ? &self : NULL, PEER_LIST, &query,
		     merge_pages);
	return &job->job;
}

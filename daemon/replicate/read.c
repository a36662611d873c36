#include "replicate/read.h"

#include <inttypes.h>

#include "base/memory.h"
#include "replicate/locate.h"
#include "replicate/state.h"
#include "store/store.h"

/* Enough in flight to keep a disk or a link busy; the reader's grants bound the memory. */
enum { FETCH_BYTES = 512 * 1024, FETCHES_MAX = 16 };

/* A range of the block: being fetched, waiting for a source, or waiting for its turn. */
struct fetch {
	STAILQ_ENTRY(fetch) link;
	struct read *read;
	uint64_t offset, end;
	struct rpc_call *call;
	struct node_set tried;
	bool met_damage, arrived;
	struct span span;
};

struct read {
	struct core *core;
	struct read_request request;
	const struct read_events *events;
	void *context;
	struct timer timer;
	struct locate locate;

	struct block_info copy; /* COPY_ABSENT until it is found */
	struct node_set sources, failed_sources;
	bool searched_everywhere, announced, ended, advancing, released;
	struct error error;
	struct error reasons; /* why each source failed */

	uint64_t requested, end, credit_bytes;
	STAILQ_HEAD(, fetch) fetches; /* in the block's order */
	size_t fetch_count;
};

static void advance(struct timer *timer);

static void wake(struct read *read)
{
	timer_ensure(read->core, &read->timer, 0, advance);
}

static struct fetch *new_fetch(struct read *read, uint64_t offset, uint64_t end)
{
	struct fetch *fetch = NEW(struct fetch);
	*fetch = (struct fetch){.read = read, .offset = offset, .end = end};
	read->fetch_count++;
	return fetch;
}

static void split_fetch(struct fetch *fetch, uint64_t at)
{
	struct fetch *rest = new_fetch(fetch->read, at, fetch->end);
	fetch->end = at;
	STAILQ_INSERT_AFTER(&fetch->read->fetches, fetch, rest, link);
}

static void free_first_fetch(struct read *read)
{
	struct fetch *fetch = STAILQ_FIRST(&read->fetches);
	STAILQ_REMOVE_HEAD(&read->fetches, link);
	read->fetch_count--;
	if (fetch->call)
		rpc_cancel(fetch->call);
	span_release(&fetch->span);
	free(fetch);
}

static void stop_fetching(struct read *read)
{
	while (!STAILQ_EMPTY(&read->fetches))
		free_first_fetch(read);
	survey_clear(&read->locate.survey);
}

/* Finding the copy. */

static void choose_copy(struct read *read, const struct block_info *copy,
			const struct node_set *sources)
{
	const struct read_request *request = &read->request;
	struct id_text id = block_id_text(request->key.id);
	if (copy->state != COPY_SEALED && !request->unsealed)
		fail(&read->error, REPLICA_UNSEALED, "block %s is unsealed: %s", id.text,
		     copy->state == COPY_OPEN ? "it is still being written"
					      : "its writer left without committing");
	else if (request->offset > copy->length)
		fail(&read->error, REPLICA_INVALID,
		     "offset %" PRIu64 " is past the end of block %s, which has %" PRIu64 " bytes",
		     request->offset, id.text, copy->length);
	if (read->error.code)
		return;
	read->copy = *copy;
	read->sources = *sources;
	read->requested = request->offset;
	read->end = request->offset + MIN(request->length, copy->length - request->offset);
}

static void take_location(struct locate *locate, const struct error *error)
{
	struct read *read = CONTAINER_OF(locate, struct read, locate);
	read->searched_everywhere |= locate->request.reach == LOCATE_EVERYWHERE;
	if (read->copy.state != COPY_ABSENT) {
		for (size_t i = 0; i < locate->survey.count; i++) {
			const struct answer *answer = &locate->survey.answers[i];
			if (copy_is_of(&answer->report.info, lineage_of(&read->copy)))
				node_set_add(&read->sources, answer->node);
		}
	} else if (error) {
		read->error = *error;
	} else {
		choose_copy(read, locate->findings.best, &locate->findings.holders);
	}
	survey_clear(&locate->survey);
	wake(read);
}

static void search(struct read *read, enum locate_reach reach, const struct node_set *nodes)
{
	struct locate_request request = {read->request.key, read->request.least_generation, reach,
					 *nodes, false};
	locate_start(&read->locate, read->core, &request, take_location);
}

static void find_copy(struct read *read)
{
	struct core *core = read->core;
	const struct read_request *request = &read->request;
	struct node_set self = {1, {core->settings->self}};
	struct block_info own = store_lookup(core->store, &request->key);
	bool will_do = own.state == COPY_SEALED || request->unsealed;
	if (request->copy)
		choose_copy(read, request->copy, &request->hint);
	else if (core->replicate->serving && will_do &&
		 copy_is_conclusive(&own, request->least_generation))
		choose_copy(read, &own, &self);
	else if (request->local)
		search(read, LOCATE_THESE, &self);
	else
		search(read, LOCATE_NEAR, &request->hint);
}

/* Fetching. */

static bool accept_range(struct fetch *fetch, node_id node, struct message body,
			 struct error *error)
{
	struct span span;
	if (!codec_decode(span_layout, body, &span) || span.offset != fetch->offset ||
	    span.data.length == 0 || span_end(&span) > fetch->end)
		return fail(error, REPLICA_INVALID, "its answer was malformed");
	if (node != fetch->read->core->settings->self && !span_is_intact(&span))
		return fail(error, REPLICA_DAMAGED, "its bytes failed their checksum on arrival");
	fetch->span = span_hold(&span);
	fetch->arrived = true;
	if (span_end(&span) < fetch->end)
		split_fetch(fetch, span_end(&span));
	return true;
}

static void take_range(void *context, node_id node, struct message body, const struct error *error)
{
	struct fetch *fetch = context;
	struct read *read = fetch->read;
	struct error refusal;
	fetch->call = NULL;
	wake(read);
	if (!error && accept_range(fetch, node, body, &refusal))
		return;
	error = error ? error : &refusal;
	COUNT(read->core, read_failovers, 1);
	fetch->met_damage |= error->code == REPLICA_DAMAGED;
	if (node_set_add(&read->failed_sources, node))
		blame(read->core, &read->reasons, node, error->text);
	read->reasons.code = error->code;
}

/* A source that has failed is the last resort for later ranges. */
static node_id next_source(const struct read *read, const struct fetch *fetch)
{
	node_id last_resort = 0;
	for (size_t i = 0; i < read->sources.count; i++) {
		node_id source = read->sources.nodes[i];
		if (node_set_has(&fetch->tried, source))
			continue;
		if (!node_set_has(&read->failed_sources, source))
			return source;
		last_resort = last_resort ? last_resort : source;
	}
	return last_resort;
}

/* Copies that are damaged in different places can still give each piece between them. */
static bool narrow(struct fetch *fetch)
{
	uint64_t first = fetch->offset / PIECE_BYTES, last = (fetch->end - 1) / PIECE_BYTES;
	if (!fetch->met_damage || first == last)
		return false;
	split_fetch(fetch, (first + last + 1) / 2 * PIECE_BYTES);
	fetch->tried.count = 0;
	fetch->met_damage = false;
	return true;
}

static void start_fetch(struct read *read, struct fetch *fetch)
{
	node_id source = next_source(read, fetch);
	if (!source && !read->searched_everywhere && !read->request.local) {
		if (!read->locate.survey.count)
			search(read, LOCATE_EVERYWHERE, &read->sources);
		return;
	}
	/* Only the first fails or narrows, so every byte before the damage is delivered. */
	if (!source && fetch != STAILQ_FIRST(&read->fetches))
		return;
	if (!source && narrow(fetch))
		source = next_source(read, fetch);
	if (!source) {
		fail(&read->error, fetch->met_damage ? REPLICA_DAMAGED : read->reasons.code,
		     "no copy of block %s can be read at offset %" PRIu64 "%s",
		     block_id_text(read->request.key.id).text, fetch->offset, read->reasons.text);
		return;
	}
	node_set_add(&fetch->tried, source);
	struct range_query query = {read->request.key, lineage_of(&read->copy), fetch->offset,
				    fetch->end - fetch->offset, read->request.copies_left};
	fetch->call = rpc_call(read->core, source, PEER_READ, range_query_layout, &query, LANE_BULK,
			       take_range, fetch);
}

/* Up to where an extent ends. Less is fetched only when there is nothing else to wait for. */
static uint64_t next_fetch_bytes(const struct read *read)
{
	struct core *core = read->core;
	bool local = read->sources.nodes[0] == core->settings->self;
	uint64_t end = local ? store_read_end(core->store, &read->request.key, read->requested) : 0;
	if (end <= read->requested)
		end = roundup(read->requested + 1, FETCH_BYTES);
	uint64_t length = MIN(end, read->end) - read->requested;
	if (read->fetch_count >= FETCHES_MAX || (read->fetch_count && length > read->credit_bytes))
		return 0;
	return MIN(length, read->credit_bytes);
}

static void fetch_more(struct read *read)
{
	for (uint64_t length; (length = next_fetch_bytes(read));) {
		struct fetch *fetch = new_fetch(read, read->requested, read->requested + length);
		STAILQ_INSERT_TAIL(&read->fetches, fetch, link);
		read->requested += length;
		read->credit_bytes -= length;
	}
	struct fetch *fetch;
	STAILQ_FOREACH (fetch, &read->fetches, link)
		if (!fetch->call && !fetch->arrived && !read->error.code)
			start_fetch(read, fetch);
}

/* Delivering. */

static void deliver(struct read *read)
{
	if (!read->announced && read->events->found) {
		read->announced = true;
		read->events->found(read->context, &read->copy, read->end - read->request.offset);
	}
	struct fetch *fetch;
	while (!read->released && (fetch = STAILQ_FIRST(&read->fetches)) && fetch->arrived) {
		struct span span = span_hold(&fetch->span);
		free_first_fetch(read);
		COUNT(read->core, read_bytes, span.data.length);
		read->events->data(read->context, &span);
		span_release(&span);
	}
}

static void make_progress(struct read *read)
{
	bool found = read->copy.state != COPY_ABSENT;
	if (found && !read->ended)
		deliver(read);
	if (read->released || read->ended)
		return;
	if (found)
		fetch_more(read);
	if (read->error.code || (found && read->requested == read->end && !read->fetch_count)) {
		read->ended = true;
		stop_fetching(read);
		read->events->ended(read->context, read->error.code ? &read->error : NULL);
	}
}

static void advance(struct timer *timer)
{
	struct read *read = CONTAINER_OF(timer, struct read, timer);
	read->advancing = true;
	make_progress(read);
	read->advancing = false;
	if (read->released)
		free(read);
}

struct read *read_open(struct core *core, const struct read_request *request,
		       const struct read_events *events, void *context)
{
	struct read *read = NEW(struct read);
	read->core = core;
	read->request = *request;
	read->events = events;
	read->context = context;
	STAILQ_INIT(&read->fetches);
	find_copy(read);
	wake(read);
	return read;
}

void read_grant(struct read *read, uint64_t bytes)
{
	read->credit_bytes += MIN(bytes, REPLICA_BLOCK_MAX);
	wake(read);
}

void read_release(struct read *read)
{
	stop_fetching(read);
	timer_stop(read->core, &read->timer);
	read->released = true;
	if (!read->advancing)
		free(read);
}

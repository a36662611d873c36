/* A write from its client's calls to its replicas' answers. */
#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "cluster/cluster.h"
#include "cluster/members.h"
#include "replicate/channel.h"
#include "replicate/fence.h"
#include "replicate/state.h"
#include "replicate/write_state.h"

enum { BARRIERS_AWAITED_MAX = 4096 };

static void advance(struct timer *timer);

void write_wake(struct write *write)
{
	timer_ensure(write->core, &write->timer, 0, advance);
}

void write_fail(struct write *write, const struct error *error)
{
	if (!write->error.code && !write->finished)
		write->error = *error;
	write_wake(write);
}

void write_resume(struct write *write)
{
	write_wake(write);
}

void write_refuse(struct write *write, const struct error *error)
{
	write_fail(write, error);
}

/* Replicas. */

static struct write_replica *find_replica(struct write *write, node_id node)
{
	for (size_t i = 0; i < write->opening.replicas.count; i++)
		if (write->replicas[i].node == node)
			return &write->replicas[i];
	return NULL;
}

struct node_set write_live_replicas(const struct write *write)
{
	struct node_set live = {0};
	for (size_t i = 0; i < write->opening.replicas.count; i++)
		if (!write->replicas[i].lost)
			live.nodes[live.count++] = write->replicas[i].node;
	return live;
}

/* One node's word that the block has moved on outweighs the others' acceptance. */
static bool dooms_write(const struct write *write, enum replica_code code)
{
	return code == REPLICA_DELETED ||
	       ((code == REPLICA_FENCED || code == REPLICA_CONFLICT) && !write->ready) ||
	       (code == REPLICA_FENCED && !block_is_managed(&write->opening.key));
}

void write_lose_replica(struct write *write, node_id node, const struct error *why)
{
	struct write_replica *replica = find_replica(write, node);
	if (!replica || replica->lost || (write->ending && replica->reached == write->barriers))
		return;
	replica->lost = why->code;
	blame(write->core, &write->reasons, node, why->text);

	struct error error;
	size_t left = write_live_replicas(write).count;
	if (dooms_write(write, why->code))
		fail(&error, why->code, "%s: %s", members_name(write->core->members, node),
		     why->text);
	else
		fail(&error, why->code, "it needs %zu of its nodes and has %zu%s", write->needed,
		     left, write->reasons.text);
	if (left < write->needed || dooms_write(write, why->code))
		write_fail(write, &error);
	write_wake(write);
}

void write_begin(struct write *write)
{
	for (size_t i = 0; i < write->opening.replicas.count && !write->already_sealed; i++) {
		struct error why;
		if (!channel_can_use(write->core, write->replicas[i].node, &why))
			write_lose_replica(write, write->replicas[i].node, &why);
	}
	write_wake(write);
	if (write->error.code)
		return;
	write->ready = true;
	struct node_set live = write_live_replicas(write);
	if (!write->already_sealed)
		channel_join(write, &live);
}

static void take_progress(struct core *core, node_id node, const struct write_progress *progress)
{
	struct write *write;
	HASH_FIND(hh, core->replicate->writes, &progress->write, sizeof progress->write, write);
	struct write_replica *replica = write ? find_replica(write, node) : NULL;
	if (!replica || replica->lost)
		return;
	if (progress->error.code)
		write_lose_replica(write, node, &progress->error);
	else if (progress->barrier <= write->barriers_passed)
		replica->reached = MAX(replica->reached, progress->barrier);
	if (write->flow && write->committing && replica->reached == write->barriers)
		share_committed(write->flow, node);
	write_wake(write);
}

static void serve_progress(struct core *core, const struct rpc_caller *caller, struct message body)
{
	struct codec codec = codec_decoder(body);
	while (codec.position < body.head.length) {
		struct write_progress progress;
		write_progress_layout(&codec, &progress);
		if (codec.failed) {
			COUNT(core, malformed_messages, 1);
			return;
		}
		take_progress(core, caller->node, &progress);
	}
}

/* Events. */

static void describe(const struct write *write, uint64_t barrier, enum copy_state state,
		     uint64_t length, struct outcome *outcome)
{
	outcome->error = write->error;
	outcome->key = write->opening.key;
	outcome->generation = write->opening.lineage.generation;
	outcome->length = length;
	outcome->state = state;
	outcome->attributes.length = 0;
	outcome->node_count = write->opening.replicas.count;
	for (size_t i = 0; i < outcome->node_count; i++) {
		const struct write_replica *replica = &write->replicas[i];
		bool reached = !replica->lost || (barrier && replica->reached >= barrier);
		struct node_outcome *node = &outcome->nodes[i];
		*node = (struct node_outcome){.node = replica->node, .code = replica->lost};
		if (reached) {
			node->code = write->error.code ? REPLICA_CANCELLED : REPLICA_OK;
			node->info.state = state;
			node->info.generation = outcome->generation;
			node->info.length = length;
		}
	}
}

static void report_failure(struct write *write)
{
	write->finished = true;
	COUNT(write->core, writes_failed, 1);
	write_prepare_free(write);
	write_queue_clear(write);
	if (write->opening_sent && !write->end_sent)
		write_queue_mark(write, MARK_CLOSE);

	const struct write_events *events = write->events;
	write->events = NULL;
	if (!events)
		return;
	struct outcome outcome;
	describe(write, 0, COPY_ABSENT, 0, &outcome);
	fail(&outcome.error, write->error.code, "the write of block %s failed: %s",
	     block_id_text(write->opening.key.id).text, write->error.text);
	events->failed(write->context, &outcome);
}

static bool is_reached(const struct write *write, const struct awaited *barrier)
{
	if (barrier->number > write->barriers_passed)
		return false;
	for (size_t i = 0; i < write->opening.replicas.count && !write->already_sealed; i++)
		if (!write->replicas[i].lost && write->replicas[i].reached < barrier->number)
			return false;
	return true;
}

static void note_commit(struct write *write)
{
	struct node_set holders = write_live_replicas(write);
	COUNT(write->core, writes_committed, 1);
	if (holders.count == write->opening.replicas.count)
		return;
	COUNT(write->core, writes_degraded, 1);
	if (block_is_managed(&write->opening.key))
		cluster_write_degraded(write->core, &write->opening.key, &write->opening.replicas,
				       &holders);
}

/* A replica that was left out, and is back in reach, must not go on serving its older copy. */
static void fence_lost_replicas(struct write *write)
{
	const struct write_opening *opening = &write->opening;
	for (size_t i = 0; i < opening->replicas.count; i++)
		if (write->replicas[i].lost)
			send_fence(write->core, write->replicas[i].node, &opening->key,
				   opening->lineage.generation);
}

static void report_barrier(struct write *write)
{
	static const enum copy_state states[] = {[WRITE_FLUSH] = COPY_OPEN,
						 [WRITE_SYNC] = COPY_OPEN,
						 [WRITE_COMMIT] = COPY_SEALED,
						 [WRITE_ABORT] = COPY_ABSENT};
	struct awaited *first = STAILQ_FIRST(&write->awaited);
	struct awaited barrier = *first;
	STAILQ_REMOVE_HEAD(&write->awaited, link);
	free(first);
	write->barriers_answered++;

	const struct write_events *events = write->events;
	if ((barrier.kind == WRITE_SYNC || barrier.kind == WRITE_COMMIT) &&
	    !block_is_managed(&write->opening.key))
		fence_lost_replicas(write);
	if (barrier.kind == WRITE_COMMIT)
		note_commit(write);
	if (barrier.kind >= WRITE_COMMIT) {
		write->finished = true;
		write->events = NULL;
	}
	struct outcome outcome;
	describe(write, barrier.number, states[barrier.kind],
		 barrier.length == REOPEN_AT_END ? write->start_length : barrier.length, &outcome);
	if (events)
		events->reached(write->context, barrier.kind, &outcome);
}

static void report_progress(struct write *write)
{
	if (write->events && !write->told_opened) {
		struct outcome outcome;
		write->told_opened = true;
		describe(write, 0, COPY_OPEN, write->start_length, &outcome);
		write->events->opened(write->context, &outcome);
	}
	size_t drained_bytes = write->drained_bytes;
	write->drained_bytes = 0;
	if (write->events && drained_bytes)
		write->events->drained(write->context, drained_bytes);
	while (!write->error.code && !STAILQ_EMPTY(&write->awaited) &&
	       is_reached(write, STAILQ_FIRST(&write->awaited)))
		report_barrier(write);
}

/* A retry may stop short of, or go past, the bytes that its generation already holds. */
static void check_retry_length(struct write *write)
{
	if ((write->committing && write->length < write->compared_length) ||
	    (write->already_sealed && write->length > write->compared_length))
		fail(&write->error, REPLICA_CONFLICT,
		     "that generation already holds other bytes, %" PRIu64 " of them",
		     write->compared_length);
}

static void settle(struct write *write)
{
	channel_leave(write);
	write_prepare_free(write);
	write_queue_clear(write);
	if (write->flow)
		share_settle(write->flow,
			     write->flushed || (write->finished && !write->error.code));
	write->flow = NULL;
}

static void free_write(struct write *write)
{
	struct replicate *replicate = write->core->replicate;
	settle(write);
	struct awaited *barrier, *next;
	STAILQ_FOREACH_SAFE (barrier, &write->awaited, link, next)
		free(barrier);
	replicate->orphan_bytes -= write->orphan_bytes;
	timer_stop(write->core, &write->timer);
	HASH_DEL(replicate->writes, write);
	free(write);
}

static void advance(struct timer *timer)
{
	struct write *write = CONTAINER_OF(timer, struct write, timer);
	if (write->ready && !write->finished && !write->error.code)
		check_retry_length(write);
	if (write->ready && !write->finished && !write->error.code) {
		write_compare_more(write);
		if (write->already_sealed)
			write_queue_pass_barriers(write);
		report_progress(write);
	}
	if (write->error.code && !write->finished)
		report_failure(write);
	if (write->channel)
		channel_offer(write);

	/* Replicas do not answer a flush or a sync that a close has overtaken. */
	bool vanished = write->released && write->ready && !write->ending;
	bool has_sent_all = STAILQ_EMPTY(&write->queue) || (write->finished && !write->channel);
	if (!(write->finished || vanished) || !has_sent_all)
		return;
	if (write->released)
		free_write(write);
	else
		settle(write);
}

/* The client's calls. */

/* The record keeps the wanted number of copies, so absent members stand in for missing ones. */
static void add_absent_replicas(struct write *write, bool even_draining)
{
	struct core *core = write->core;
	struct node_set *replicas = &write->opening.replicas;
	for (size_t i = 0;
	     i < members_count(core->members) && replicas->count < core->settings->replicas; i++) {
		const struct member *member = members_at(core->members, i);
		if ((member->duty == DUTY_DRAINING && !even_draining) ||
		    !node_set_add(replicas, member->id))
			continue;
		struct error why = {REPLICA_NO_SPACE, "it is full or being drained"};
		channel_can_use(core, member->id, &why);
		write->replicas[replicas->count - 1] =
			(struct write_replica){member->id, why.code, 0};
		blame(core, &write->reasons, member->id, why.text);
	}
}

static bool check_request(struct core *core, const struct write_request *request,
			  struct error *error)
{
	if (core->replicate->stopping)
		return fail(error, REPLICA_NO_DAEMON, "the daemon is stopping");
	if (request->managed)
		return !request->reopen ||
		       fail(error, REPLICA_INVALID, "a reopen needs a block's ID and a generation");
	if (block_is_managed(&request->key))
		return fail(error, REPLICA_INVALID, "that ID is reserved for managed blocks");
	if (request->generation == 0)
		return fail(error, REPLICA_INVALID, "generations start at 1");
	if (request->reopen && request->reopen_length != REOPEN_AT_END &&
	    request->reopen_length > REPLICA_BLOCK_MAX)
		return fail(error, REPLICA_LIMIT, "a block holds at most 4 GiB");
	return request->nodes.count ||
	       fail(error, REPLICA_INVALID, "a caller-owned block needs its nodes named");
}

static void name_block(struct write *write, const struct write_request *request)
{
	struct core *core = write->core;
	struct replicate *replicate = core->replicate;
	struct write_opening *opening = &write->opening;
	opening->key = request->key;
	opening->attributes = request->attributes;
	if (!request->managed) {
		opening->lineage.generation = request->generation;
		opening->lineage.origin = 1 + random_below(&core->random, UINT32_MAX);
		return;
	}
	if (replicate->minted == 0)
		replicate->id_series = random_next(&core->random);
	block_id_mint(opening->key.id, replicate->id_series, replicate->minted++);
	opening->lineage.generation = MANAGED_GENERATION;
}

struct write *write_open(struct core *core, const struct write_request *request,
			 const struct write_events *events, void *context)
{
	struct write *write = NEW(struct write);
	write->number = ++core->replicate->last_write;
	write->core = core;
	write->events = events;
	write->context = context;
	write->length = write->start_length = request->reopen ? request->reopen_length : 0;
	write->flushed = !request->managed;
	write->patience_ns = request->patience_ns;
	STAILQ_INIT(&write->queue);
	STAILQ_INIT(&write->awaited);
	HASH_ADD(hh, core->replicate->writes, number, sizeof write->number, write);
	name_block(write, request);
	write_wake(write);

	struct node_set nodes = request->nodes;
	if (check_request(core, request, &write->error))
		write->flow = share_admit(core, request->key.pool, &request->terms, &nodes, write,
					  &write->error);
	if (!write->flow)
		return write;
	write->error = (struct error){0};
	write->opening.replicas = nodes;
	for (size_t i = 0; i < nodes.count; i++)
		write->replicas[i].node = nodes.nodes[i];
	write->needed = MIN(nodes.count, core->settings->min_replicas);
	if (request->nodes.count == 0) {
		add_absent_replicas(write, false);
		add_absent_replicas(write, true);
	}
	if (request->managed)
		write_begin(write);
	else
		write_prepare(write, request);
	return write;
}

static bool may_go_on(struct write *write)
{
	write_wake(write);
	if (write->finished || write->error.code)
		return false;
	return !write->ending || fail(&write->error, REPLICA_INVALID, "it has already ended");
}

static bool may_append(struct write *write, const struct span *span, struct error *error)
{
	if (span->offset != write->length)
		return fail(error, REPLICA_INVALID,
			    "an append does not start where the last ended");
	if (span_end(span) > REPLICA_BLOCK_MAX)
		return fail(error, REPLICA_LIMIT, "a block holds at most 4 GiB");
	if (!span_is_intact(span))
		return fail(error, REPLICA_DAMAGED,
			    "the bytes from offset %" PRIu64 " do not match their checksums; "
			    "was the buffer changed while it was being written?",
			    span->offset);
	return share_grow(write->flow, span->data.length, error);
}

void write_append(struct write *write, const struct span *span)
{
	if (!may_go_on(write) || !span->data.length || !may_append(write, span, &write->error))
		return;
	write->length = span_end(span);
	write_queue_bytes(write, span);
	COUNT(write->core, written_bytes, span->data.length);
}

void write_barrier(struct write *write, enum write_barrier kind)
{
	static const enum write_mark marks[] = {[WRITE_FLUSH] = MARK_FLUSH,
						[WRITE_SYNC] = MARK_SYNC,
						[WRITE_COMMIT] = MARK_COMMIT,
						[WRITE_ABORT] = MARK_ABORT};
	if (!may_go_on(write))
		return;
	if (write->barriers - write->barriers_answered == BARRIERS_AWAITED_MAX) {
		fail(&write->error, REPLICA_LIMIT, "more than %d flushes and syncs are waiting",
		     BARRIERS_AWAITED_MAX);
		return;
	}
	struct awaited *barrier = NEW(struct awaited);
	*barrier = (struct awaited){.kind = kind, ++write->barriers, write->length};
	STAILQ_INSERT_TAIL(&write->awaited, barrier, link);
	write_queue_mark(write, marks[kind]);
	write->ending = kind >= WRITE_COMMIT;
	write->committing = kind == WRITE_COMMIT;
	write->flushed |= !write->ending;
}

void write_release(struct write *write)
{
	struct core *core = write->core;
	write->events = NULL;
	write->released = true;
	write_wake(write);
	if (write->finished)
		return;
	/* What was received is still sent if it will be kept, as far as the buffer goes. */
	write->orphan_bytes = sizeof *write + write->queued_bytes;
	core->replicate->orphan_bytes += write->orphan_bytes;
	bool worth_sending =
		write->ending || (write->flushed && (write->ready || !STAILQ_EMPTY(&write->queue)));
	if (!worth_sending || core->replicate->orphan_bytes > core->settings->buffer_bytes)
		write_fail(write, &(struct error){REPLICA_CANCELLED, "its writer vanished"});
	else if (!write->ending)
		write_queue_mark(write, MARK_CLOSE);
}

void writes_start(struct core *core)
{
	core->replicate->last_write = random_next(&core->random) >> 1;
	rpc_serve(core, PEER_WRITE_PROGRESS, serve_progress);
}

bool write_is_minting(const struct core *core, const struct block_key *key)
{
	uint8_t first[REPLICA_ID_BYTES];
	block_id_mint(first, core->replicate->id_series, 0);
	if (memcmp(key->id, first, sizeof first - sizeof core->replicate->minted) != 0)
		return false;
	for (const struct write *write = core->replicate->writes; write; write = write->hh.next)
		if (!write->finished && memcmp(write->opening.key.id, key->id, sizeof key->id) == 0)
			return true;
	return false;
}

void writes_free(struct core *core)
{
	struct write *write, *next;
	HASH_ITER (hh, core->replicate->writes, write, next)
		free_write(write);
}

#include "sim/fluid.h"

#include <math.h>
#include <stdio.h>

#include "base/memory.h"
#include "replicate/client_admin.h"
#include "replicate/events.h"
#include "replicate/timer.h"
#include "replicate/write.h"
#include "rmp/rmp.h"
#include "store/store.h"

#define ROUND_TRIP_NS (200 * MICROSECOND)
#define FRAME_BYTES (64 * KIB)

struct rmp_stream {
	LIST_ENTRY(rmp_stream) link;
	struct fluid_node *from;
	struct node_set nodes;
	struct share_queue *queue;
	double weight, bytes;
	bool growing;
};

struct notice {
	STAILQ_ENTRY(notice) link;
	node_id from, to;
	enum peer_request request;
	struct message body;
};

/* What the scheduler asks of the rest of the core. */

size_t members_count(const struct members *members)
{
	return members->count;
}

const struct member *members_at(const struct members *members, size_t index)
{
	return &members->all[index];
}

const struct member *members_find(const struct members *members, node_id id)
{
	return id - 1 < members->count ? &members->all[id - 1] : NULL;
}

const char *members_name(const struct members *members, node_id id)
{
	return members->all[id - 1].name;
}

bool rmp_is_loaded(const struct rmp *rmp UNUSED)
{
	return false;
}

struct rmp_path rmp_path(const struct rmp *rmp, node_id id)
{
	const struct fluid_node *node = (const struct fluid_node *)rmp;
	uint64_t rate = (uint64_t)fluid_node(node->fluid, id)->bytes_per_s;
	return (struct rmp_path){true, 0, id == node->settings.self ? 0 : ROUND_TRIP_NS, rate,
				 rate};
}

void rmp_stream_set_claim(struct rmp_stream *stream, double weight, uint64_t reserved UNUSED)
{
	stream->weight = weight;
}

void rpc_serve(struct core *core, enum peer_request request, rpc_handler *handler)
{
	CONTAINER_OF(core, struct fluid_node, core)->handlers[request] = handler;
}

void rpc_notify(struct core *core, node_id node, enum peer_request request, codec_layout *layout,
		const void *fields)
{
	struct fluid *fluid = CONTAINER_OF(core, struct fluid_node, core)->fluid;
	struct notice *notice = NEW(struct notice);
	*notice = (struct notice){
		{0}, core->settings->self, node, request, codec_encode(layout, fields)};
	STAILQ_INSERT_TAIL(&fluid->mail, notice, link);
	fluid->notices++;
}

void admin_serve(struct core *core UNUSED, const char *command UNUSED,
		 enum admin_access access UNUSED, admin_handler *handler UNUSED,
		 void *context UNUSED)
{
}

struct slice store_note(const struct store *store UNUSED, const char *name UNUSED)
{
	return (struct slice){0};
}

void store_notes(const struct store *store UNUSED, const char *prefix UNUSED,
		 store_note_visitor *visit UNUSED, void *context UNUSED)
{
}

/* Quotas, reservations and commands are tested on whole nodes. Here, to reach one is a bug. */
#define UNREACHED(name) __asm__(".globl " #name "\n.set " #name ", fluid_unreached");

static void __attribute__((used)) fluid_unreached(void)
{
	abort();
}

UNREACHED(admin_caller)
UNREACHED(admin_identity)
UNREACHED(admin_refuse)
UNREACHED(admin_reply)
UNREACHED(admin_unpack)
UNREACHED(events_post)
UNREACHED(rmp_disconnect)
UNREACHED(rmp_frame_add)
UNREACHED(rmp_frame_room)
UNREACHED(rmp_stream_close)
UNREACHED(rmp_stream_open)
UNREACHED(rmp_stream_wake)
UNREACHED(rpc_call)
UNREACHED(rpc_encode_reply)
UNREACHED(rpc_receive)
UNREACHED(rpc_decode)
UNREACHED(rpc_refuse)
UNREACHED(rpc_reply)
UNREACHED(store_load)
UNREACHED(store_pool_bytes)
UNREACHED(store_set_note)
UNREACHED(write_refuse)
UNREACHED(write_resume)

/* Transfers. */

static struct rmp_stream *stream_to(struct fluid_node *from, const struct node_set *nodes)
{
	struct rmp_stream *stream;
	LIST_FOREACH (stream, &from->fluid->streams, link)
		if (stream->from == from && node_set_equal(&stream->nodes, nodes))
			return stream;
	stream = NEW(struct rmp_stream);
	*stream = (struct rmp_stream){.from = from, .nodes = *nodes, .weight = 1};
	stream->queue = share_queue_new(&from->core, stream);
	LIST_INSERT_HEAD(&from->fluid->streams, stream, link);
	return stream;
}

bool fluid_write(struct transfer *transfer, struct fluid_node *from, const char *pool,
		 struct share_terms terms)
{
	*transfer = (struct transfer){.nodes = transfer->nodes, .bytes = terms.expected_bytes};
	transfer->flow = share_admit(&from->core, pool, &terms, &transfer->nodes, transfer,
				     &transfer->error);
	if (!transfer->flow)
		return false;
	struct node_set receivers = transfer->nodes;
	node_set_remove(&receivers, from->settings.self);
	transfer->stream = stream_to(from, &receivers);
	share_grow(transfer->flow, transfer->bytes, &transfer->error);
	share_offer(transfer->flow, transfer->stream->queue, transfer->bytes);
	TAILQ_INSERT_TAIL(&from->fluid->transfers, transfer, link);
	return true;
}

static void end(struct transfer *transfer, bool stored)
{
	struct fluid *fluid = transfer->stream->from->fluid;
	share_settle(transfer->flow, stored);
	transfer->flow = NULL;
	transfer->ended_ns = fluid->now_ns;
	TAILQ_REMOVE(&fluid->transfers, transfer, link);
}

void fluid_abort(struct transfer *transfer)
{
	end(transfer, false);
}

static uint64_t advance(struct transfer *transfer, uint64_t bytes)
{
	bytes = MIN(bytes, transfer->bytes - transfer->sent_bytes);
	transfer->sent_bytes += bytes;
	share_sent(transfer->flow, bytes);
	if (transfer->sent_bytes == transfer->bytes)
		end(transfer, true);
	else
		share_offer(transfer->flow, transfer->stream->queue,
			    transfer->bytes - transfer->sent_bytes);
	return bytes;
}

struct transfer *fluid_send(struct rmp_stream *stream, uint64_t bytes)
{
	struct transfer *transfer = share_next(stream->queue);
	if (transfer)
		advance(transfer, bytes);
	return transfer;
}

/* Dividing the links. */

static struct fluid_node *receiver(const struct rmp_stream *stream, size_t index)
{
	return fluid_node(stream->from->fluid, stream->nodes.nodes[index]);
}

static double room_for(const struct rmp_stream *stream)
{
	double room = stream->from->free_out;
	for (size_t i = 0; i < stream->nodes.count; i++)
		room = fmin(room, receiver(stream, i)->free_in);
	return room;
}

static void take(struct rmp_stream *stream, double bytes)
{
	stream->from->free_out -= bytes;
	for (size_t i = 0; i < stream->nodes.count; i++)
		receiver(stream, i)->free_in -= bytes;
}

static void serve_oldest_first(struct fluid *fluid)
{
	struct transfer *transfer, *next;
	TAILQ_FOREACH_SAFE (transfer, &fluid->transfers, link, next)
		take(transfer->stream,
		     (double)advance(transfer, (uint64_t)room_for(transfer->stream)));
}

/* How far every growing stream can rise, for each unit of weight, before some link is full. */
static double next_level(struct fluid *fluid)
{
	struct rmp_stream *stream;
	for (size_t i = 0; i < fluid->members.count; i++)
		fluid->nodes[i].weight_in = fluid->nodes[i].weight_out = 0;
	LIST_FOREACH (stream, &fluid->streams, link) {
		stream->growing = stream->growing && room_for(stream) >= 1;
		if (!stream->growing)
			continue;
		stream->from->weight_out += stream->weight;
		for (size_t i = 0; i < stream->nodes.count; i++)
			receiver(stream, i)->weight_in += stream->weight;
	}
	double level = INFINITY;
	for (size_t i = 0; i < fluid->members.count; i++) {
		const struct fluid_node *node = &fluid->nodes[i];
		if (node->weight_in > 0)
			level = fmin(level, node->free_in / node->weight_in);
		if (node->weight_out > 0)
			level = fmin(level, node->free_out / node->weight_out);
	}
	return level;
}

static void serve_by_claims(struct fluid *fluid)
{
	struct rmp_stream *stream;
	LIST_FOREACH (stream, &fluid->streams, link)
		stream->growing = share_next(stream->queue) != NULL;
	for (double level; isfinite(level = next_level(fluid));) {
		LIST_FOREACH (stream, &fluid->streams, link) {
			double bytes = stream->growing ? level * stream->weight : 0;
			stream->bytes += bytes;
			take(stream, bytes);
		}
	}
	LIST_FOREACH (stream, &fluid->streams, link) {
		struct transfer *transfer;
		while (stream->bytes >= 1 && (transfer = share_next(stream->queue)))
			stream->bytes -= (double)advance(transfer,
							 MIN((uint64_t)stream->bytes, FRAME_BYTES));
		stream->bytes = 0;
	}
}

static void deliver_mail(struct fluid *fluid)
{
	struct notice *notice, *next;
	STAILQ_FOREACH_SAFE (notice, &fluid->mail, link, next) {
		struct fluid_node *to = fluid_node(fluid, notice->to);
		to->handlers[notice->request](&to->core, &(struct rpc_caller){.node = notice->from},
					      notice->body);
		message_release(&notice->body);
		free(notice);
	}
	STAILQ_INIT(&fluid->mail);
}

void fluid_run(struct fluid *fluid, uint64_t duration_ns)
{
	for (uint64_t until_ns = fluid->now_ns + duration_ns; fluid->now_ns < until_ns;) {
		deliver_mail(fluid);
		fluid->now_ns += FLUID_STEP_NS;
		for (size_t i = 0; i < fluid->members.count; i++) {
			struct fluid_node *node = &fluid->nodes[i];
			timers_run(&node->core);
			node->core.now_ns = fluid->now_ns;
			node->free_in = node->free_out = node->bytes_per_s * FLUID_STEP_NS / SECOND;
		}
		if (fluid->first_come_first_served)
			serve_oldest_first(fluid);
		else
			serve_by_claims(fluid);
	}
}

/* The cluster. */

static void lay_out_node(struct fluid *fluid, node_id id, uint64_t seed, size_t per_rack)
{
	struct fluid_node *node = fluid_node(fluid, id);
	node->fluid = fluid;
	node->bytes_per_s = GIGABIT_BYTES_PER_S;
	node->member = &fluid->members.all[id - 1];
	*node->member = (struct member){.id = id,
					.alive = true,
					.disks_usable = true,
					.capacity_bytes = 100 * GIB,
					.free_bytes = 100 * GIB};
	snprintf(node->member->name, NAME_BYTES, "n%u", id);
	snprintf(node->member->rack, NAME_BYTES, "r%zu", (id - 1) / per_rack);
	node->settings = (struct settings){
		.replicas = 3, .min_replicas = 2, .self = id, .peer_count = fluid->members.count};
	node->core = (struct core){.settings = &node->settings,
				   .random = {seed * FLUID_NODES_MAX + id},
				   .now_ns = fluid->now_ns,
				   .timers = timers_new(),
				   .rmp = (struct rmp *)node,
				   .members = &fluid->members};
}

struct fluid *fluid_new(uint64_t seed, size_t count, size_t per_rack)
{
	struct fluid *fluid = NEW(struct fluid);
	fluid->now_ns = 1000 * SECOND;
	fluid->members.count = count;
	TAILQ_INIT(&fluid->transfers);
	STAILQ_INIT(&fluid->mail);
	for (node_id id = 1; id <= count; id++)
		lay_out_node(fluid, id, seed, per_rack);
	for (size_t i = 0; i < count; i++)
		fluid->nodes[i].core.share = share_new(&fluid->nodes[i].core);
	return fluid;
}

void fluid_set_pools(struct fluid *fluid, struct pool_settings *pools, size_t count)
{
	for (size_t i = 0; i < fluid->members.count; i++) {
		fluid->nodes[i].settings.pools = pools;
		fluid->nodes[i].settings.pool_count = count;
		share_reconfigure(&fluid->nodes[i].core);
	}
}

void fluid_free(struct fluid *fluid)
{
	deliver_mail(fluid);
	while (!TAILQ_EMPTY(&fluid->transfers))
		fluid_abort(TAILQ_FIRST(&fluid->transfers));
	struct rmp_stream *stream, *next;
	LIST_FOREACH_SAFE (stream, &fluid->streams, link, next) {
		share_queue_free(stream->queue);
		free(stream);
	}
	for (size_t i = 0; i < fluid->members.count; i++) {
		share_free(&fluid->nodes[i].core);
		timers_free(fluid->nodes[i].core.timers);
	}
	free(fluid);
}

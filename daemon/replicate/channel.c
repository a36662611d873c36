#include "replicate/channel.h"

#include "base/memory.h"
#include "cluster/members.h"
#include "replicate/intake.h"
#include "replicate/state.h"
#include "replicate/write_state.h"
#include "rmp/rmp.h"
#include "store/store.h"

#define WATCH_PERIOD_NS (50 * MILLISECOND)
#define IDLE_WATCH_PERIOD_NS (10 * SECOND)
#define IDLE_LIMIT_NS (60 * SECOND)
/* When losing a silent node would fail the writes, it gets this much longer to come back. */
#define LAST_CHANCE_NS (2 * SECOND)
#define LOCAL_STEP_BYTES (256 * KIB)

enum { CHANNELS_KEPT = 256 };

struct channel {
	TAILQ_ENTRY(channel) link;
	struct core *core;
	uint64_t id; /* what the local replica knows it by */
	struct node_set nodes, live;
	struct rmp_stream *stream; /* NULL if this node is the only replica */
	struct share_queue *queue;
	LIST_HEAD(, write) writes;
	uint64_t patience_ns, used_ns, silent_since_ns;
	bool waits_for_disk;
};

static bool is_local(const struct channel *channel)
{
	return node_set_has(&channel->live, channel->core->settings->self);
}

static bool has_receivers(const struct channel *channel)
{
	return channel->live.count > is_local(channel);
}

/*
 * Peers fill the buffer to its brim. Past half of it, this node's own writes get a share of what
 * the disks write, so that neither they nor the peers' starve.
 */
static bool disk_has_room(struct core *core)
{
	struct replicate *replicate = core->replicate;
	struct store_load load = store_load(core->store);
	uint64_t buffer_bytes = core->settings->buffer_bytes;
	replicate->local_credit_bytes =
		MIN(buffer_bytes / 8, replicate->local_credit_bytes +
					      (load.written_bytes - replicate->written_bytes) / 3);
	replicate->written_bytes = load.written_bytes;
	return load.buffered_bytes < buffer_bytes / 2 || replicate->local_credit_bytes > 0;
}

static bool may_send(struct channel *channel)
{
	channel->waits_for_disk = is_local(channel) && !disk_has_room(channel->core);
	return !channel->waits_for_disk;
}

/* Sends the most urgent write's next step, if it fits. `frame` is NULL if there is no receiver. */
static bool send_step(struct channel *channel, struct rmp_frame *frame)
{
	struct core *core = channel->core;
	struct write *write = share_next(channel->queue);
	struct write_step step;
	if (!write ||
	    !write_take_step(write, frame ? rmp_frame_room(frame) : LOCAL_STEP_BYTES, &step))
		return false;
	size_t bytes = step.span.data.length;
	if (frame) {
		struct message message = codec_encode(write_step_layout, &step);
		rmp_frame_add(frame, message);
		message_release(&message);
	}
	if (is_local(channel)) {
		intake_step(core, core->settings->self, channel->id, &step);
		core->replicate->local_credit_bytes -=
			MIN(bytes, core->replicate->local_credit_bytes);
	}
	span_release(&step.span);
	if (step.mark == MARK_FLUSH || step.mark == MARK_SYNC)
		share_keep(write->flow, write->opening.kept_length);
	share_sent(write->flow, bytes);
	channel_offer(write);
	return true;
}

static void fill_frame(void *owner, struct rmp_frame *frame)
{
	struct channel *channel = owner;
	if (has_receivers(channel) && may_send(channel))
		while (send_step(channel, frame))
			;
}

void channel_offer(struct write *write)
{
	struct channel *channel = write->channel;
	bool ready = write_has_step(write);
	share_offer(write->flow, ready ? channel->queue : NULL, write->queued_bytes);
	if (ready && has_receivers(channel))
		rmp_stream_wake(channel->stream);
}

void channels_poll(struct core *core)
{
	struct channel *channel;
	TAILQ_FOREACH (channel, &core->replicate->channels, link) {
		if (LIST_EMPTY(&channel->writes))
			continue;
		if (!has_receivers(channel))
			while (may_send(channel) && send_step(channel, NULL))
				;
		else if (channel->waits_for_disk && may_send(channel))
			rmp_stream_wake(channel->stream);
	}
}

/* Losing replicas. */

static void close_channel(struct channel *channel)
{
	struct core *core = channel->core;
	struct write *write, *next;
	LIST_FOREACH_SAFE (write, &channel->writes, on_channel, next)
		channel_leave(write);
	share_queue_free(channel->queue);
	if (channel->stream)
		rmp_stream_close(channel->stream);
	if (is_local(channel))
		intake_stream_ended(core, core->settings->self, channel->id);
	TAILQ_REMOVE(&core->replicate->channels, channel, link);
	core->replicate->channel_count--;
	free(channel);
}

static size_t needed(const struct channel *channel)
{
	return MIN(channel->nodes.count, channel->core->settings->min_replicas);
}

static void leave_behind(struct channel *channel, node_id node, const struct error *why)
{
	struct core *core = channel->core;
	node_set_remove(&channel->live, node);
	if (node == core->settings->self)
		intake_stream_ended(core, node, channel->id);
	else
		rmp_stream_leave_behind(channel->stream, node);
	if (!LIST_EMPTY(&channel->writes)) {
		COUNT(core, replicas_left_behind, 1);
		log_line(core->log, LOG_LEVEL_WARNING,
			 (struct log_fields){.peer = members_name(core->members, node)},
			 "writes go on without this replica: %s", why->text);
	}
	struct write *write;
	LIST_FOREACH (write, &channel->writes, on_channel)
		write_lose_replica(write, node, why);
}

bool channel_can_use(const struct core *core, node_id node, struct error *error)
{
	const struct member *member = members_find(core->members, node);
	return rpc_can_reach(core, node, error) &&
	       ((member && member->disks_usable) ||
		fail(error, REPLICA_DISK_FAILED, "its disks have failed or stalled"));
}

static void leave_silent_behind(struct channel *channel)
{
	struct core *core = channel->core;
	struct error why;
	struct node_set silent = {0};
	for (size_t i = 0; i < channel->live.count; i++)
		if (!channel_can_use(core, channel->live.nodes[i], &why))
			node_set_add(&silent, channel->live.nodes[i]);
	if (silent.count == 0 || !channel->silent_since_ns)
		channel->silent_since_ns = silent.count ? core->now_ns : 0;
	bool enough_remain = channel->live.count >= needed(channel) + silent.count;
	uint64_t patience_ns = MAX(channel->patience_ns, enough_remain ? 0 : LAST_CHANCE_NS);
	if (core->now_ns - channel->silent_since_ns < patience_ns)
		return;
	for (size_t i = 0; i < silent.count; i++) {
		channel_can_use(core, silent.nodes[i], &why);
		leave_behind(channel, silent.nodes[i], &why);
	}
}

static bool is_spent(const struct channel *channel)
{
	const struct core *core = channel->core;
	if (!LIST_EMPTY(&channel->writes))
		return channel->live.count == 0;
	return channel->live.count < channel->nodes.count ||
	       core->now_ns - channel->used_ns >= IDLE_LIMIT_NS ||
	       core->replicate->channel_count > CHANNELS_KEPT;
}

static void watch_channels(struct timer *timer)
{
	struct replicate *replicate = CONTAINER_OF(timer, struct replicate, channel_timer);
	struct channel *channel, *next;
	bool busy = false;
	TAILQ_FOREACH_SAFE (channel, &replicate->channels, link, next) {
		busy |= !LIST_EMPTY(&channel->writes);
		if (!LIST_EMPTY(&channel->writes))
			leave_silent_behind(channel);
		if (is_spent(channel))
			close_channel(channel);
	}
	if (replicate->channel_count)
		timer_start(replicate->core, timer, busy ? WATCH_PERIOD_NS : IDLE_WATCH_PERIOD_NS,
			    watch_channels);
}

void channels_session_ended(struct core *core, node_id peer)
{
	struct error why = {REPLICA_UNREACHABLE, "unreachable (the connection was lost)"};
	rpc_can_reach(core, peer, &why);
	struct channel *channel;
	TAILQ_FOREACH (channel, &core->replicate->channels, link)
		if (node_set_has(&channel->live, peer))
			leave_behind(channel, peer, &why);
}

/* Joining and leaving. */

static struct channel *open_channel(struct core *core, const struct node_set *nodes)
{
	struct channel *channel = NEW(struct channel);
	channel->core = core;
	channel->id = random_next(&core->random);
	channel->nodes = channel->live = *nodes;
	struct node_set receivers = *nodes;
	node_set_remove(&receivers, core->settings->self);
	if (receivers.count)
		channel->stream = rmp_stream_open(core->rmp, &receivers, fill_frame, channel);
	channel->queue = share_queue_new(core, channel->stream);
	TAILQ_INSERT_TAIL(&core->replicate->channels, channel, link);
	core->replicate->channel_count++;
	return channel;
}

void channel_join(struct write *write, const struct node_set *nodes)
{
	struct core *core = write->core;
	struct replicate *replicate = core->replicate;
	struct channel *channel;
	TAILQ_FOREACH (channel, &replicate->channels, link)
		if (channel->live.count == channel->nodes.count &&
		    channel->patience_ns == write->patience_ns &&
		    node_set_equal(&channel->nodes, nodes))
			break;
	if (!channel)
		channel = open_channel(core, nodes);
	if (LIST_EMPTY(&channel->writes))
		channel->silent_since_ns = 0;
	channel->patience_ns = write->patience_ns;
	LIST_INSERT_HEAD(&channel->writes, write, on_channel);
	write->channel = channel;

	struct timer *watch = &replicate->channel_timer;
	if (!watch->fire || watch->due_ns > core->now_ns + WATCH_PERIOD_NS)
		timer_start(core, watch, WATCH_PERIOD_NS, watch_channels);
}

void channel_leave(struct write *write)
{
	if (!write->channel)
		return;
	write->channel->used_ns = write->core->now_ns;
	share_offer(write->flow, NULL, 0);
	LIST_REMOVE(write, on_channel);
	write->channel = NULL;
	write_wake(write);
}

void channels_free(struct core *core)
{
	struct channel *channel, *next;
	TAILQ_FOREACH_SAFE (channel, &core->replicate->channels, link, next)
		close_channel(channel);
	timer_stop(core, &core->replicate->channel_timer);
}

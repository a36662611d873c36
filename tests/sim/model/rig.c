#include "sim/model/rig.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"

#define DISK_BATCH_BYTES (2 * MIB)

enum { SOURCE_BYTES = 256 * 1024, PAYLOAD_MAX = 64 * 1024, LEAST_PAYLOAD_BYTES = 512 };

struct rig_head {
	uint64_t flow, number, offered_ns, is_last;
};

static void poll_now(struct happening *happening)
{
	struct station *station = CONTAINER_OF(happening, struct station, wake);
	struct world *world = &station->rig->world;
	if (!station->rmp || station->paused)
		return;
	port_collect(station->port);
	station->polls++;
	uint64_t wake_ns = rmp_poll(station->rmp, world->now_ns);
	uint64_t doze_end_ns = port_doze(station->port, rmp_doze_ns(station->rmp));
	world_schedule(world, happening, MIN(wake_ns, doze_end_ns), poll_now);
}

struct rmp *station_enter(struct station *station)
{
	world_schedule(&station->rig->world, &station->wake, 0, poll_now);
	return station->rmp;
}

static struct rmp *host_wake(struct network_host *host)
{
	return CONTAINER_OF(host, struct station, host)->rmp;
}

static void host_poll(struct network_host *host)
{
	station_enter(CONTAINER_OF(host, struct station, host));
}

static void run_disk(struct happening *happening)
{
	struct station *station = CONTAINER_OF(happening, struct station, disk_done);
	struct world *world = &station->rig->world;
	station->sink.buffered_bytes -= station->writing_bytes;
	station->sink.written_bytes += station->writing_bytes;
	station->writing_bytes = MIN(station->sink.buffered_bytes, DISK_BATCH_BYTES);
	if (station->writing_bytes)
		world_schedule(world, happening,
			       world->now_ns +
				       station->writing_bytes * SECOND / station->disk_bytes_per_s,
			       run_disk);
	station_enter(station);
}

static void store(struct station *station, size_t bytes)
{
	if (!station->disk_bytes_per_s) {
		station->sink.written_bytes += bytes;
		return;
	}
	station->sink.buffered_bytes += bytes;
	station->peak_buffered_bytes =
		MAX(station->peak_buffered_bytes, station->sink.buffered_bytes);
	if (!station->writing_bytes)
		run_disk(&station->disk_done);
}

static struct slice payload_of(const struct flow *flow, uint64_t number, size_t length)
{
	const struct rig *rig = flow->sender->rig;
	return slice_part(flow->text ? rig->text : rig->noise,
			  number * 4099 % (SOURCE_BYTES - PAYLOAD_MAX), length);
}

static void on_stream_message(void *context, node_id sender, uint64_t stream_id UNUSED,
			      struct message message)
{
	struct station *station = context;
	struct world *world = &station->rig->world;
	struct rig_head head;
	EXPECT(world, message.head.length == sizeof head, "a head of %zu bytes",
	       message.head.length);
	memcpy(&head, message.head.data, sizeof head);
	struct flow *flow = &station->rig->flows[head.flow];
	EXPECT(world, sender == flow->sender->settings.self, "a message from the wrong sender");
	for (struct flow_end *end = flow->receivers; end < flow->receivers + flow->receiver_count;
	     end++) {
		if (end->station != station)
			continue;
		EXPECT(world, head.number == end->messages,
		       "message %" PRIu64 " in place of %" PRIu64, head.number, end->messages);
		size_t length = message.payload.length;
		EXPECT(world,
		       !memcmp(message.payload.data, payload_of(flow, head.number, length).data,
			       length),
		       "message %" PRIu64 " has other bytes", head.number);
		if (end->messages++)
			end->longest_gap_ns =
				MAX(end->longest_gap_ns, world->now_ns - end->last_ns);
		end->longest_delay_ns = MAX(end->longest_delay_ns, world->now_ns - head.offered_ns);
		end->last_ns = world->now_ns;
		end->bytes += length;
	}
	if (head.is_last)
		rmp_hurry(station->rmp);
	store(station, message.payload.length);
}

static void on_peer_up(void *station, node_id peer UNUSED)
{
	((struct station *)station)->sessions++;
}

static void on_peer_down(void *station, node_id peer UNUSED, const char *why UNUSED)
{
	((struct station *)station)->sessions--;
}

static void on_message(void *context, node_id peer UNUSED, struct message message)
{
	struct station *station = context;
	station->link_messages++;
	station->link_bytes += message.payload.length;
}

static size_t write_gossip(void *station, uint8_t *gossip)
{
	memcpy(gossip, &((struct station *)station)->settings.self, sizeof(node_id));
	return sizeof(node_id);
}

static void on_gossip(void *context, node_id peer, struct slice gossip)
{
	struct station *station = context;
	EXPECT(&station->rig->world,
	       gossip.length == sizeof peer && !memcmp(gossip.data, &peer, sizeof peer),
	       "gossip from the wrong peer");
	station->gossips++;
}

static void on_stream_ended(void *station, node_id sender UNUSED, uint64_t stream_id UNUSED)
{
	((struct station *)station)->streams_ended++;
}

static struct rmp_sink sink_of(void *station)
{
	return ((struct station *)station)->sink;
}

void station_start(struct station *station)
{
	static const struct rmp_events events = {on_peer_up,      on_peer_down, on_message,
						 write_gossip,    on_gossip,    on_stream_message,
						 on_stream_ended, sink_of};
	struct world *world = &station->rig->world;
	station->rmp = rmp_new(&station->settings, port_net(station->port), &world->log, &events,
			       station, world->now_ns);
	port_start(station->port, &station->settings, &station->host);
	station_enter(station);
}

void station_stop(struct station *station, bool silently)
{
	port_stop(station->port, silently);
	rmp_free(station->rmp);
	station->rmp = NULL;
	station->paused = false;
	station->sessions = 0;
}

void station_pause(struct station *station, bool paused)
{
	station->paused = paused;
	port_pause(station->port, paused);
}

static struct peer_settings peer_at(size_t index)
{
	struct peer_settings peer = {.endpoint = {0x0a000001 + (uint32_t)index, 7400}};
	snprintf(peer.name, sizeof peer.name, "n%zu", index);
	peer.id = node_id_of(peer.name);
	return peer;
}

static void add_station(struct rig *rig, size_t index, struct port_shape shape, size_t reach)
{
	struct station *station = &rig->stations[index];
	struct peer_settings self = peer_at(index);
	*station = (struct station){
		.rig = rig,
		.settings = {.cluster = "rig",
			     .multicast_base = 0xef800000, /* the default, 239.128.0.0/10 */
			     .multicast_count = 1 << 22,
			     .multicast_port = 7401,
			     .self = self.id,
			     .buffer_bytes = RIG_BUFFER_BYTES,
			     .peer_count = reach ? 2 * reach + 1 : rig->count},
		.port = network_add_port(rig->network, self.endpoint, shape),
		.host = {host_wake, host_poll},
	};
	struct settings *settings = &station->settings;
	memcpy(settings->name, self.name, sizeof self.name);
	settings->peers = must_resize(NULL, settings->peer_count, sizeof self);
	for (size_t i = 0; i < settings->peer_count; i++)
		settings->peers[i] = peer_at((rig->count + index - reach + i) % rig->count);
}

static struct slice new_text(struct random *random)
{
	static const char *const words[] = {"replica synced ", "block sealed ", "segment written ",
					    "the node answered "};
	struct slice text = slice_new(SOURCE_BYTES);
	for (size_t at = 0, length; at < text.length; at += length) {
		const char *word = words[random_below(random, COUNT_OF(words))];
		length = MIN(strlen(word), text.length - at);
		memcpy(text.data + at, word, length);
	}
	return text;
}

struct rig *rig_new(uint64_t seed, size_t count, struct port_shape shape,
		    uint64_t shared_buffer_bytes, size_t reach)
{
	struct rig *rig = NEW(struct rig);
	world_init(&rig->world, seed);
	rig->network = network_new(&rig->world, shared_buffer_bytes);
	rig->count = count;
	rig->noise = slice_new(SOURCE_BYTES);
	random_fill(&rig->world.random, rig->noise.data, SOURCE_BYTES);
	rig->text = new_text(&rig->world.random);
	for (size_t i = 0; i < count; i++)
		add_station(rig, i, shape, reach);
	for (size_t i = 0; i < count; i++)
		station_start(&rig->stations[i]);
	rig_run(rig, 250 * MILLISECOND);
	return rig;
}

void rig_free(struct rig *rig)
{
	for (struct station *station = rig->stations; station < rig->stations + rig->count;
	     station++) {
		if (station->rmp)
			station_stop(station, true);
		free(station->settings.peers);
	}
	network_free(rig->network);
	slice_release(&rig->noise);
	slice_release(&rig->text);
	free(rig);
}

void rig_run(struct rig *rig, uint64_t duration_ns)
{
	world_run(&rig->world, duration_ns);
}

static uint64_t least_bytes(const struct flow *flow)
{
	uint64_t least = flow->bytes;
	for (size_t i = 0; i < flow->receiver_count; i++)
		least = MIN(least, flow->receivers[i].bytes);
	return least;
}

void rig_deliver(struct rig *rig, uint64_t limit_ns)
{
	uint64_t until_ns = rig->world.now_ns + limit_ns;
	for (struct flow *flow = rig->flows; flow < rig->flows + rig->flow_count; flow++)
		while (flow->left_bytes || least_bytes(flow) < flow->bytes)
			EXPECT(&rig->world, world_step(&rig->world, until_ns),
			       "flow %td has delivered %" PRIu64 " of %" PRIu64 " bytes",
			       flow - rig->flows, least_bytes(flow),
			       flow->bytes + flow->left_bytes);
}

uint64_t station_counter(const struct station *station, const char *name)
{
	struct counter_list list = rmp_counters(station->rmp);
	for (size_t i = 0; i < list.count; i++)
		if (!strcmp(list.counters[i].name, name))
			return list.counters[i].value;
	world_fail(&station->rig->world, __FILE__, __LINE__, "no counter is named %s", name);
}

uint64_t rig_counter(const struct rig *rig, const char *name)
{
	uint64_t sum = 0;
	for (size_t i = 0; i < rig->count; i++)
		sum += rig->stations[i].rmp ? station_counter(&rig->stations[i], name) : 0;
	return sum;
}

json_t *station_describe(struct station *station, const struct station *peer)
{
	json_t *all = rmp_describe(station->rmp), *row, *found = NULL;
	size_t i;
	json_array_foreach (json_object_get(all, "peers"), i, row)
		if (!strcmp(json_string_value(json_object_get(row, "name")), peer->settings.name))
			found = json_incref(row);
	json_decref(all);
	return found;
}

bool station_path_is(struct station *station, const struct station *peer, const char *path,
		     const char *part_of_why)
{
	json_t *row = station_describe(station, peer);
	bool is = !strcmp(json_string_value(json_object_get(row, "path")), path) &&
		  strstr(json_string_value(json_object_get(row, "why")), part_of_why);
	json_decref(row);
	return is;
}

static void fill(void *owner, struct rmp_frame *frame)
{
	struct flow *flow = owner;
	struct rig_head head = {(uint64_t)(flow - flow->sender->rig->flows),
				.offered_ns = flow->offered_ns};
	while (flow->left_bytes && rmp_frame_room(frame) >= sizeof head + LEAST_PAYLOAD_BYTES) {
		size_t length = MIN(flow->left_bytes, rmp_frame_room(frame) - sizeof head);
		head.number = flow->messages++;
		head.is_last = length == flow->left_bytes;
		rmp_frame_add(frame, (struct message){slice_view(&head, sizeof head),
						      payload_of(flow, head.number, length)});
		flow->left_bytes -= length;
		flow->bytes += length;
	}
}

struct flow *flow_open(struct rig *rig, size_t sender, const int *receivers)
{
	EXPECT(&rig->world, rig->flow_count < RIG_FLOWS_MAX, "too many flows");
	struct flow *flow = &rig->flows[rig->flow_count++];
	*flow = (struct flow){.sender = &rig->stations[sender], .marked_ns = rig->world.now_ns};
	struct node_set set = {0};
	for (; *receivers >= 0; receivers++) {
		flow->receivers[flow->receiver_count++].station = &rig->stations[*receivers];
		node_set_add(&set, rig->stations[*receivers].settings.self);
	}
	flow->stream = rmp_stream_open(station_enter(flow->sender), &set, fill, flow);
	return flow;
}

struct flow *flow_offer(struct flow *flow, uint64_t bytes)
{
	flow->left_bytes = bytes;
	flow->offered_ns = flow->sender->rig->world.now_ns;
	station_enter(flow->sender);
	rmp_stream_wake(flow->stream);
	return flow;
}

void flow_close(struct flow *flow)
{
	flow->left_bytes = 0;
	station_enter(flow->sender);
	rmp_stream_close(flow->stream);
}

void flow_leave_behind(struct flow *flow, const struct station *receiver)
{
	station_enter(flow->sender);
	rmp_stream_leave_behind(flow->stream, receiver->settings.self);
	for (size_t i = 0; i < flow->receiver_count; i++)
		if (flow->receivers[i].station == receiver)
			flow->receivers[i] = flow->receivers[--flow->receiver_count];
}

void rig_mark(struct rig *rig)
{
	for (struct flow *flow = rig->flows; flow < rig->flows + rig->flow_count; flow++) {
		flow->marked_bytes = least_bytes(flow);
		flow->marked_ns = rig->world.now_ns;
	}
}

double flow_rate(const struct flow *flow)
{
	return (double)(least_bytes(flow) - flow->marked_bytes) * SECOND /
	       (double)(flow->sender->rig->world.now_ns - flow->marked_ns);
}

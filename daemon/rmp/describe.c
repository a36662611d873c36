/* What the transport knows, for the layers above and for `replicactl stats`. */
#include "rmp/group.h"
#include "rmp/inbound.h"
#include "rmp/outbound.h"
#include "rmp/session.h"

struct rmp_path rmp_path(const struct rmp *rmp, node_id id)
{
	if (id == rmp->settings->self) {
		/* Links are symmetric, and either direction may be the one that was measured. */
		uint64_t link = (uint64_t)(PAYLOAD_PART * fmax(rmp->uplink.capacity.known,
							       rmp->downlink.capacity.known));
		/* Its share is what its disks take, while they are the limit. */
		uint64_t intake = intake_capacity(rmp);
		bool disk_bound = intake && intake == (uint64_t)rmp->disk.rate;
		return (struct rmp_path){true, rmp->now_ns, 0, link, disk_bound ? intake : link};
	}
	const struct rmp_peer *peer = session_find(rmp, id);
	return peer ? peer->path : (struct rmp_path){0};
}

bool rmp_is_loaded(const struct rmp *rmp)
{
	return rmp->downlink.capacity.busy;
}

struct counter_list rmp_counters(const struct rmp *rmp)
{
	return COUNTER_LIST(rmp->counters);
}

/* All of this node's streams to one peer. */
struct summary {
	const char *path, *why;
	json_int_t datagram_bytes, share, delta_bytes, window_bytes;
};

static struct summary summarise(const struct rmp *rmp, const struct rmp_peer *peer)
{
	if (!peer->path.up)
		return (struct summary){.path = "down", .why = peer->why_down};
	struct summary summary = {.path = "idle", .why = ""};
	const struct rmp_stream *stream;
	TAILQ_FOREACH (stream, &rmp->streams, link) {
		FOR_EACH_RECEIVER (receiver, stream) {
			if (receiver->peer != peer)
				continue;
			if (!*summary.why) {
				summary.path =
					receiver->route == ROUTE_MULTICAST ? "multicast" : "tcp";
				summary.why = route_explain(receiver);
				summary.datagram_bytes = receiver->datagram_bytes;
			}
			summary.share =
				MAX(summary.share, (json_int_t)receiver->report.share_bytes_per_s);
			summary.delta_bytes += (json_int_t)pace_delta_bytes(stream, receiver);
			summary.window_bytes += (json_int_t)pace_window_bytes(stream, receiver);
		}
	}
	return summary;
}

static json_t *describe_peer(const struct rmp *rmp, const struct rmp_peer *peer)
{
	struct summary summary = summarise(rmp, peer);
	double loss = (double)peer->repair_bytes / (double)MAX(peer->multicast_bytes, 1);
	/* clang-format off */
	return json_pack("{ss sb ss so? sI sI sI sI sI sI sf sI sI sI}",
		"name", peer->settings.name,
		"up", peer->path.up,
		"path", summary.path,
		"why", json_string(summary.why),
		"datagram_bytes", summary.datagram_bytes,
		"rate_bytes_per_s", (json_int_t)fading_rate_at(&peer->rate, rmp->now_ns),
		"share_bytes_per_s", summary.share,
		"delta_bytes", summary.delta_bytes,
		"window_bytes", summary.window_bytes,
		"round_trip_us", (json_int_t)(peer->path.round_trip_ns / MICROSECOND),
		"loss", fmin(loss, 1),
		"multicast_bytes", (json_int_t)peer->multicast_bytes,
		"tcp_bytes", (json_int_t)peer->tcp_bytes,
		"repair_bytes", (json_int_t)peer->repair_bytes);
	/* clang-format on */
}

json_t *rmp_describe(const struct rmp *rmp)
{
	json_t *peers = json_array();
	for (const struct rmp_peer *peer = rmp->peers; peer; peer = peer->hh.next)
		json_array_append_new(peers, describe_peer(rmp, peer));
	json_int_t streams = 0;
	const struct rmp_stream *stream;
	TAILQ_FOREACH (stream, &rmp->streams, link)
		streams++;
	/* clang-format off */
	return json_pack("{sI sI sI sI sI so}",
		"groups", (json_int_t)groups_count(rmp),
		"streams_out", streams,
		"streams_in", (json_int_t)HASH_COUNT(rmp->inbounds),
		"send_capacity_bytes_per_s", (json_int_t)(PAYLOAD_PART * rmp->uplink.capacity.known),
		"receive_capacity_bytes_per_s", (json_int_t)intake_capacity(rmp),
		"peers", peers);
	/* clang-format on */
}

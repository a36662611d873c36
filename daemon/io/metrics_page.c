#include "io/metrics_page.h"

#include <limits.h>
#include <string.h>

#include "base/text.h"
#include "cluster/cluster.h"
#include "cluster/members.h"
#include "io/host_status.h"
#include "replicate/clients.h"
#include "rmp/rmp.h"
#include "store/store.h"

#define PREFIX "replicad_"

struct label {
	const char *name, *value;
};

static double seconds(uint64_t duration_ns)
{
	return (double)duration_ns / SECOND;
}

static void family(struct evbuffer *out, const char *name, const char *type, const char *help)
{
	evbuffer_add_printf(out, "# HELP " PREFIX "%s %s\n# TYPE " PREFIX "%s %s\n", name, help,
			    name, type);
}

static void write_label(struct evbuffer *out, struct label label, char opener)
{
	char safe[4 * PATH_MAX];
	text_make_safe(safe, sizeof safe, label.value, strlen(label.value));
	evbuffer_add_printf(out, "%c%s=\"", opener, label.name);
	for (const char *at = safe; *at; at++) {
		if (*at == '"' || *at == '\\')
			evbuffer_add(out, "\\", 1);
		evbuffer_add(out, at, 1);
	}
	evbuffer_add(out, "\"", 1);
}

static void write_sample(struct evbuffer *out, const char *name, double value,
			 const struct label *labels)
{
	evbuffer_add_printf(out, PREFIX "%s", name);
	for (const struct label *label = labels; label->name; label++)
		write_label(out, *label, label == labels ? '{' : ',');
	evbuffer_add_printf(out, "%s %.16g\n", labels->name ? "}" : "", value);
}

/* The labels follow the value, each as {name, value}. */
#define SAMPLE(out, name, value, ...) \
	write_sample(out, name, (double)(value), (const struct label[]){__VA_ARGS__, {0}})

static void gauge(struct evbuffer *out, const char *name, const char *help, double value)
{
	family(out, name, "gauge", help);
	SAMPLE(out, name, value, {0});
}

/* `label` may be empty. */
static void write_histogram(struct evbuffer *out, const char *family_name, struct label label,
			    const struct histogram *histogram)
{
	char name[128];
	uint64_t total = 0;
	snprintf(name, sizeof name, "%s_bucket", family_name);
	for (size_t i = 0; i <= HISTOGRAM_BOUNDS; i++) {
		char bound[32] = "+Inf";
		if (i < HISTOGRAM_BOUNDS)
			snprintf(bound, sizeof bound, "%.9g", seconds(histogram_bound_ns(i)));
		total += histogram->counts[i];
		SAMPLE(out, name, total, {"le", bound}, label);
	}
	snprintf(name, sizeof name, "%s_sum", family_name);
	SAMPLE(out, name, seconds(histogram->sum_ns), label);
	snprintf(name, sizeof name, "%s_count", family_name);
	SAMPLE(out, name, total, label);
}

static void write_counters(void *out, const char *module, struct counter_list list)
{
	for (const struct counter *counter = list.counters; counter < list.counters + list.count;
	     counter++) {
		const char *unit = strrchr(counter->name, '_');
		bool is_time = unit && !strcmp(unit, "_ns");
		char name[128];
		snprintf(name, sizeof name, "%s_%.*s%s_total", module,
			 is_time ? (int)(unit - counter->name) : (int)strlen(counter->name),
			 counter->name, is_time ? "_seconds" : "");
		family(out, name, "counter", counter->help);
		SAMPLE(out, name, is_time ? seconds(counter->value) : (double)counter->value, {0});
	}
}

static void write_host(struct evbuffer *out, const struct host *host)
{
	const struct settings *settings = host->core->settings;
	family(out, "info", "gauge", "The version and the names of this node");
	SAMPLE(out, "info", 1, {"version", REPLICAD_VERSION}, {"cluster", settings->cluster},
	       {"node", settings->name});
	gauge(out, "uptime_seconds", "Time since the daemon started",
	      seconds(host->core->now_ns - host->started_ns));
	gauge(out, "reload_refused", "Whether the last reload was refused",
	      host->reload_error.code != REPLICA_OK);
	gauge(out, "replicas", "Copies that a block should have", settings->replicas);
	gauge(out, "min_replicas", "Copies without which a write fails", settings->min_replicas);

	struct counter_list lists[HOST_COUNTER_LISTS];
	host_counters(host, lists);
	for (size_t i = 0; i < HOST_COUNTER_LISTS; i++)
		write_counters(out, "host", lists[i]);
}

static void write_store(struct evbuffer *out, const struct core *core)
{
	struct store_load load = store_load(core->store);
	gauge(out, "capacity_bytes", "Space for blocks on this node", (double)load.capacity_bytes);
	gauge(out, "used_bytes", "Space that blocks take on this node", (double)load.used_bytes);
	gauge(out, "free_bytes", "Space left for blocks on this node", (double)load.free_bytes);
	gauge(out, "buffered_bytes", "Received and not yet on disk", (double)load.buffered_bytes);
	gauge(out, "blocks", "Copies on this node", (double)load.block_count);
	gauge(out, "tombstones", "Deletions that this node remembers",
	      (double)load.tombstone_count);
	gauge(out, "disks", "Disks in the configuration", (double)core->settings->disk_count);
	gauge(out, "disks_working", "Disks that have not failed", load.working_disks);
	gauge(out, "disk_stall_seconds", "How long the worst disk has had work and completed none",
	      seconds(load.stalled_ns));
	family(out, "written_bytes_total", "counter",
	       "Bytes of blocks written to this node's disks");
	SAMPLE(out, "written_bytes_total", load.written_bytes, {0});
}

static void write_peers(struct evbuffer *out, const struct core *core)
{
	static const struct {
		const char *name, *help;
	} families[] = {
		{"peer_up", "Whether the peer is heard"},
		{"peer_in_service", "Whether the peer is neither in maintenance nor draining"},
		{"peer_round_trip_seconds", "The round trip to the peer"},
		{"peer_share_bytes_per_second", "The rate that the peer grants this node"},
	};
	for (size_t f = 0; f < COUNT_OF(families); f++) {
		family(out, families[f].name, "gauge", families[f].help);
		for (size_t i = 0; i < members_count(core->members); i++) {
			const struct member *member = members_at(core->members, i);
			if (member->id == core->settings->self)
				continue;
			struct rmp_path path = rmp_path(core->rmp, member->id);
			double values[COUNT_OF(families)] = {
				member->alive, member->duty == DUTY_IN_SERVICE,
				seconds(path.round_trip_ns), (double)path.share_bytes_per_s};
			SAMPLE(out, families[f].name, values[f], {"peer", member->name});
		}
	}
}

/* A gauge for a number, or a truth, in a module's description. */
struct described {
	const char *key, *name, *help;
};

static double value_of(const json_t *description, const char *key)
{
	const json_t *value = json_object_get(description, key);
	return json_is_true(value) ? 1 : json_number_value(value);
}

static void write_cluster(struct evbuffer *out, const struct core *core)
{
	static const struct described gauges[] = {
		{"healthy", "cluster_healthy", "Whether every node is up and every block whole"},
		{"node_count", "cluster_nodes", "Nodes in the configuration"},
		{"nodes_up", "cluster_nodes_up", "Nodes that are heard, this one included"},
		{"healing_blocks", "cluster_healing_blocks", "Blocks that wait for a new copy"},
		{"stuck_blocks", "cluster_stuck_blocks", "Blocks that cannot be healed"},
	};
	json_t *description = cluster_describe(core);
	for (size_t i = 0; i < COUNT_OF(gauges); i++)
		gauge(out, gauges[i].name, gauges[i].help, value_of(description, gauges[i].key));
	json_decref(description);
}

static void write_disks(struct evbuffer *out, const struct core *core)
{
	static const struct described gauges[] = {
		{"working", "disk_working", "Whether the disk is in service"},
		{"capacity_bytes", "disk_capacity_bytes", "Space for blocks on the disk"},
		{"free_bytes", "disk_free_bytes", "Space left for blocks on the disk"},
		{"blocks", "disk_blocks", "Copies on the disk"},
	};
	json_t *description = store_describe(core->store), *disk;
	json_t *disks = json_object_get(description, "disks");
	size_t index;
	json_array_foreach (disks, index, disk) {
		const char *state = json_string_value(json_object_get(disk, "state"));
		json_object_set_new(disk, "working", json_boolean(!strcmp(state, "working")));
	}
	for (size_t i = 0; i < COUNT_OF(gauges); i++) {
		family(out, gauges[i].name, "gauge", gauges[i].help);
		json_array_foreach (disks, index, disk)
			SAMPLE(out, gauges[i].name, value_of(disk, gauges[i].key),
			       {"disk", json_string_value(json_object_get(disk, "path"))});
	}
	json_decref(description);

	const struct histogram *syncs = store_sync_latency(core->store);
	family(out, "disk_sync_duration_seconds", "histogram",
	       "The syncs of all this node's disks");
	write_histogram(out, "disk_sync_duration_seconds", (struct label){0}, syncs);
}

static void write_clients(struct evbuffer *out, const struct core *core)
{
	struct clients_load load = clients_load(core);
	gauge(out, "clients", "Connected clients", load.clients);
	gauge(out, "clients_limit", "The setting max_clients", core->settings->max_clients);
	gauge(out, "open_blocks", "Blocks that clients are writing", load.open_blocks);
	gauge(out, "open_blocks_limit", "The setting max_open_blocks",
	      core->settings->max_open_blocks);
	family(out, "request_duration_seconds", "histogram",
	       "From a client's request to its reply");
	for (size_t i = 0; i < load.latency_count; i++) {
		const struct operation_latency *latency = &load.latencies[i];
		write_histogram(out, "request_duration_seconds",
				(struct label){"operation", latency->operation},
				&latency->histogram);
	}
	family(out, "request_failures_total", "counter", "Requests that ended in an error");
	for (size_t i = 0; i < load.latency_count; i++)
		SAMPLE(out, "request_failures_total", load.latencies[i].failures,
		       {"operation", load.latencies[i].operation});
}

void metrics_page_write(const struct host *host, struct evbuffer *out)
{
	const struct core *core = host->core;
	write_host(out, host);
	write_store(out, core);
	write_disks(out, core);
	write_peers(out, core);
	write_cluster(out, core);
	write_clients(out, core);
	node_visit_counters(core, write_counters, out);
}

#include "ctl/figures.h"

#include "ctl/health.h"
#include "ctl/output.h"
#include "ctl/table.h"

static double growth(const json_t *now, const json_t *before, const char *key)
{
	return MAX(real_at(now, key) - real_at(before, key), 0);
}

static json_t *disks_of(const json_t *status, const json_t *before, double seconds)
{
	json_t *disks = json_array(), *disk;
	size_t index;
	json_array_foreach (status_part(status, "store", "disks"), index, disk) {
		const json_t *earlier = element_named(status_part(before, "store", "disks"), "path",
						      text_at(disk, "path"));
		json_t *row = json_copy(disk);
		json_object_set_new(row, "written_bytes_per_s",
				    json_real(growth(disk, earlier, "written_bytes") / seconds));
		json_array_append_new(disks, row);
	}
	return disks;
}

static double bucket_growth(const json_t *now, const json_t *before, size_t bucket)
{
	return json_number_value(json_array_get(json_object_get(now, "buckets"), bucket)) -
	       json_number_value(json_array_get(json_object_get(before, "buckets"), bucket));
}

/* Interpolated within the histogram's bucket. */
static json_int_t quantile_ns(const json_t *now, const json_t *before, const json_t *bounds,
			      double quantile)
{
	double rank = quantile * growth(now, before, "count"), lower_ns = 0;
	size_t bucket;
	json_t *bound;
	json_array_foreach (bounds, bucket, bound) {
		double count = bucket_growth(now, before, bucket),
		       upper_ns = json_number_value(bound);
		if (count > 0 && rank <= count)
			return (json_int_t)(lower_ns + (upper_ns - lower_ns) * rank / count);
		rank -= count;
		lower_ns = upper_ns;
	}
	return (json_int_t)lower_ns;
}

static json_t *operations_of(const json_t *status, const json_t *before, double seconds)
{
	const json_t *bounds = json_object_get(status, "latency_bounds_ns");
	json_t *operations = json_array(), *now;
	const char *name;
	json_object_foreach (json_object_get(status, "latency"), name, now) {
		const json_t *earlier = status_part(before, "latency", name);
		double count = growth(now, earlier, "count");
		if (count > 0)
			json_array_append_new(
				operations,
				json_pack("{ss sI sf sI sI sI sI}", "name", name, "count",
					  (json_int_t)count, "per_s", count / seconds, "failures",
					  (json_int_t)growth(now, earlier, "failures"), "mean_ns",
					  (json_int_t)(growth(now, earlier, "sum_ns") / count),
					  "p50_ns", quantile_ns(now, earlier, bounds, 0.5),
					  "p99_ns", quantile_ns(now, earlier, bounds, 0.99)));
	}
	return operations;
}

json_t *figures_of(const json_t *status, const json_t *before, double seconds)
{
	return json_pack("{sf sO? so so}", "seconds", seconds, "peers",
			 status_part(status, "transport", "peers"), "disks",
			 disks_of(status, before, seconds), "operations",
			 operations_of(status, before, seconds));
}

static void print_peers(const json_t *peers)
{
	struct table *table = table_new("PEER,PATH,>RATE,>SHARE,>DELTA,>WINDOW,>RTT,>LOSS");
	size_t index;
	json_t *peer;
	json_array_foreach (peers, index, peer) {
		table_text(table, text_at(peer, "name"));
		table_text(table, text_at(peer, "path"));
		table_rate(table, real_at(peer, "rate_bytes_per_s"));
		table_rate(table, real_at(peer, "share_bytes_per_s"));
		table_size(table, number_at(peer, "delta_bytes"));
		table_size(table, number_at(peer, "window_bytes"));
		table_duration(table, (uint64_t)(real_at(peer, "round_trip_us") * MICROSECOND));
		table_cell(table, "%.2f%%", 100 * real_at(peer, "loss"));
	}
	table_print(table);
	json_array_foreach (peers, index, peer)
		if (*text_at(peer, "why"))
			say("%s: %s", text_at(peer, "name"), text_at(peer, "why"));
}

static void print_disks(const json_t *disks)
{
	struct table *table = table_new("DISK,STATE,>USED,>FREE,>WRITING,>SYNC");
	size_t index;
	json_t *disk;
	json_array_foreach (disks, index, disk) {
		table_text(table, text_at(disk, "path"));
		table_text(table, text_at(disk, "state"));
		table_size(table, number_at(disk, "used_bytes"));
		table_size(table, number_at(disk, "free_bytes"));
		table_rate(table, real_at(disk, "written_bytes_per_s"));
		table_duration(table, number_at(disk, "sync_us") * MICROSECOND);
	}
	table_print(table);
}

static void print_operations(const json_t *operations)
{
	struct table *table = table_new("OPERATION,>COUNT,>A SECOND,>FAILED,>MEAN,>P50,>P99");
	size_t index;
	json_t *operation;
	json_array_foreach (operations, index, operation) {
		table_text(table, text_at(operation, "name"));
		table_number(table, number_at(operation, "count"));
		table_cell(table, "%.1f", real_at(operation, "per_s"));
		table_number(table, number_at(operation, "failures"));
		table_duration(table, number_at(operation, "mean_ns"));
		table_duration(table, number_at(operation, "p50_ns"));
		table_duration(table, number_at(operation, "p99_ns"));
	}
	table_print(table);
}

void print_figures(const json_t *figures)
{
	print_peers(json_object_get(figures, "peers"));
	putchar('\n');
	print_disks(json_object_get(figures, "disks"));
	putchar('\n');
	print_operations(json_object_get(figures, "operations"));
}

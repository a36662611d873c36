/*
 * Durable writes of random data, the same for every system:
 *   load-SYSTEM PLACE bulk NAME MIB                         4 MiB writes, synced at the end
 *   load-SYSTEM PLACE create|append NAME BYTES STREAMS MS   each write synced
 * PLACE is a directory, a pool or a socket. The figures come out as JSON.
 */
#include "bench/load.h"

#include <err.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/units.h"
#include "bench/measure.h"

enum { BULK_WRITE_BYTES = 4 << 20, BULK_OBJECTS = 16, WRITES_MAX = 1 << 22, STREAMS_MAX = 1000 };

static struct {
	const char *name;
	const uint8_t *data;
	size_t write_bytes, writes_max, streams;
	bool create, sync_each;
	double deadline_s, *latencies_s;
	atomic_size_t begun;
} load;

static void *run_stream(void *stream)
{
	for (;;) {
		double began_s = now_s();
		size_t number = began_s < load.deadline_s ? load.begun++ : SIZE_MAX;
		if (number >= load.writes_max)
			return NULL;
		char name[256];
		(void)snprintf(name, sizeof name, "%s.%zu", load.name, number);
		if (load.create)
			stream_create(stream, name, load.data, load.write_bytes);
		else
			stream_append(stream, name, load.data, load.write_bytes,
				      load.sync_each || number + 1 == load.writes_max);
		load.latencies_s[number] = now_s() - began_s;
	}
}

/* Returns how long to go on. */
static double plan(int argc, char **argv)
{
	if (argc == 5 && strcmp(argv[2], "bulk") == 0) {
		load.write_bytes = BULK_WRITE_BYTES;
		load.writes_max =
			howmany(number_argument(argv[4], WRITES_MAX) * MIB, BULK_WRITE_BYTES);
		load.create = !bulk_is_one_file;
		load.streams = bulk_is_one_file ? 1 : BULK_OBJECTS;
		return 3600;
	}
	if (argc != 7)
		errx(2, "usage: see tests/bench/load.c");
	load.create = strcmp(argv[2], "create") == 0;
	load.sync_each = true;
	load.write_bytes = number_argument(argv[4], BULK_WRITE_BYTES);
	load.writes_max = WRITES_MAX;
	load.streams = number_argument(argv[5], STREAMS_MAX);
	return (double)number_argument(argv[6], 3600000) / 1000;
}

int main(int argc, char **argv)
{
	static struct stream *streams[STREAMS_MAX];
	static pthread_t threads[STREAMS_MAX];
	double duration_s = plan(argc, argv);
	load.name = argv[3];
	load.data = random_bytes(load.write_bytes);
	load.latencies_s = must_alloc(load.writes_max * sizeof(double));
	for (size_t i = 0; i < load.streams; i++)
		streams[i] = stream_new(argv[1]);

	double began_s = now_s();
	load.deadline_s = began_s + duration_s;
	for (size_t i = 0; i < load.streams; i++)
		if (pthread_create(&threads[i], NULL, run_stream, streams[i]))
			errx(1, "cannot start a thread");
	for (size_t i = 0; i < load.streams; i++)
		pthread_join(threads[i], NULL);
	double took_s = now_s() - began_s;

	size_t writes = MIN(load.begun, load.writes_max);
	if (!writes)
		errx(1, "nothing was written in that time");
	printf("{\"seconds\": %f, \"ops_per_s\": %f, \"p50_us\": %f, \"p99_us\": %f}\n", took_s,
	       (double)writes / took_s, percentile(load.latencies_s, writes, 50) * 1e6,
	       percentile(load.latencies_s, writes, 99) * 1e6);
	for (size_t i = 0; i < load.streams; i++)
		stream_free(streams[i]);
	return 0;
}

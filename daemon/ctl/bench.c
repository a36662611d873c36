/* replicactl bench: keeps a fixed number of durable writes, or of reads, in flight. */
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "ctl/bench_data.h"
#include "ctl/output.h"
#include "ctl/progress.h"
#include "ctl/session.h"

enum {
	DEPTH_MAX = 4096,
	DELETES_IN_FLIGHT = 256,
	READ_SET_BLOCKS = 4096,
	READ_SET_BYTES = 256 * MIB,
};

struct written {
	struct replica_id id;
	const uint8_t *data; /* NULL if the write failed, with an unknown outcome */
};

/* One of the operations in flight. When it ends, the next takes its place. */
struct lane {
	struct bench *bench;
	uint64_t began_ns;
	const uint8_t *data; /* being written, or expected from the read */
	bool differs;
};

struct phase {
	replica_call (*begin)(struct lane *lane);
	uint64_t count_max, duration_ns;
	bool outlasts_interrupt;

	uint64_t began_ns, ended_ns, begun, in_flight, succeeded, errors;
	bool stopped;
	struct replica_result first_error;
	float *latencies_us;
};

struct bench {
	struct replica *replica;
	struct replica_write request;
	uint64_t size_bytes, range_bytes;
	struct bench_data *data;
	struct random random;
	struct written *blocks;
	size_t block_count;
	struct phase *phase;
};

/* Doubles the array whenever `count` reaches a power of two. */
static void *with_room(void *array, size_t count, size_t item_bytes)
{
	return powerof2(count) ? must_resize(array, MAX(2 * count, 1), item_bytes) : array;
}

static void begin_next(struct lane *lane)
{
	struct phase *phase = lane->bench->phase;
	lane->began_ns = clock_ns();
	if (phase->stopped || phase->begun == phase->count_max ||
	    (phase->begun && lane->began_ns - phase->began_ns >= phase->duration_ns) ||
	    (interrupted() && !phase->outlasts_interrupt))
		return;
	if (!phase->begin(lane))
		die(REPLICA_SYSTEM, "out of memory");
	phase->begun++;
	phase->in_flight++;
}

static bool would_fail_again(enum replica_code code)
{
	return code == REPLICA_INVALID || code == REPLICA_NO_DAEMON || code == REPLICA_DENIED;
}

static void ended(struct lane *lane, const struct replica_result *result)
{
	struct phase *phase = lane->bench->phase;
	phase->ended_ns = clock_ns();
	phase->in_flight--;
	if (!result->code) {
		phase->latencies_us =
			with_room(phase->latencies_us, phase->succeeded, sizeof(float));
		phase->latencies_us[phase->succeeded++] =
			(float)(phase->ended_ns - lane->began_ns) / MICROSECOND;
	} else if (!phase->errors++) {
		phase->first_error = *result;
	}
	phase->stopped |= would_fail_again(result->code);
	begin_next(lane);
}

static void write_ended(void *context, const struct replica_result *result)
{
	struct lane *lane = context;
	struct bench *bench = lane->bench;
	if (memcmp(&result->id, &(struct replica_id){0}, sizeof(result->id)) != 0) {
		bench->blocks =
			with_room(bench->blocks, bench->block_count, sizeof(struct written));
		bench->blocks[bench->block_count++] =
			(struct written){result->id, result->code ? NULL : lane->data};
	}
	ended(lane, result);
}

static replica_call begin_write(struct lane *lane)
{
	struct bench *bench = lane->bench;
	lane->data = bench_data_next(bench->data);
	return replica_put_async(bench->replica, &bench->request, lane->data, bench->size_bytes,
				 write_ended, lane);
}

static enum replica_flow compare(void *context, const struct replica_result *block,
				 const void *data, size_t length)
{
	struct lane *lane = context;
	lane->differs |= block->read_bytes + length > lane->bench->range_bytes ||
			 memcmp(data, lane->data + block->read_bytes, length) != 0;
	return REPLICA_CONTINUE;
}

static void read_ended(void *context, const struct replica_result *result)
{
	static const struct replica_result wrong = {.code = REPLICA_DAMAGED,
						    .message = "a read returned other bytes"};
	struct lane *lane = context;
	bool right = !lane->differs && result->read_bytes == lane->bench->range_bytes;
	ended(lane, result->code || right ? result : &wrong);
}

static replica_call begin_read(struct lane *lane)
{
	struct bench *bench = lane->bench;
	const struct written *block =
		&bench->blocks[random_below(&bench->random, bench->block_count)];
	struct replica_read request = {.block = bench->request.block, .length = bench->range_bytes};
	request.block.id = block->id;
	if (bench->range_bytes)
		request.offset =
			bench->range_bytes *
			random_below(&bench->random, bench->size_bytes / bench->range_bytes);
	lane->data = block->data + request.offset;
	lane->differs = false;
	return replica_stream_async(bench->replica, &request, compare, read_ended, lane);
}

static void delete_ended(void *context, const struct replica_result *result)
{
	static const struct replica_result gone = {0};
	bool absent = result->code == REPLICA_NOT_FOUND || result->code == REPLICA_DELETED;
	ended(context, absent ? &gone : result);
}

static replica_call begin_delete(struct lane *lane)
{
	struct bench *bench = lane->bench;
	struct replica_block block = {.pool = bench->request.block.pool,
				      .id = bench->blocks[bench->phase->begun].id};
	return replica_delete_async(bench->replica, &block, delete_ended, lane);
}

static void run_phase(struct bench *bench, struct phase *phase, size_t depth, const char *label)
{
	struct lane *lanes = must_alloc(depth * sizeof(*lanes));
	bench->phase = phase;
	phase->began_ns = phase->ended_ns = clock_ns();
	progress_begin(label, "operations");
	for (size_t i = 0; i < depth; i++) {
		lanes[i].bench = bench;
		begin_next(&lanes[i]);
	}
	while (phase->in_flight) {
		replica_wait(bench->replica, -1);
		progress_update(phase->succeeded, phase->count_max == NEVER ? 0 : phase->count_max);
	}
	bench->phase = NULL;
	free(lanes);
}

static int compare_floats(const void *a, const void *b)
{
	float first = *(const float *)a, second = *(const float *)b;
	return (first > second) - (first < second);
}

/* By nearest rank, of sorted latencies. */
static double percentile_us(const struct phase *phase, unsigned percent)
{
	return phase->succeeded ? phase->latencies_us[howmany(phase->succeeded * percent, 100) - 1]
				: 0;
}

static void report(const struct phase *phase, uint64_t bytes_each, bool json)
{
	if (phase->succeeded)
		qsort(phase->latencies_us, phase->succeeded, sizeof(float), compare_floats);
	double seconds = (double)MAX(phase->ended_ns - phase->began_ns, 1) / SECOND;
	double per_s = (double)phase->succeeded / seconds;
	double mb_per_s = per_s * (double)bytes_each / 1e6;
	if (json) {
		print_json(json_pack("{sf sf sf sf sf sI sI sf}", "mb_per_s", mb_per_s, "ops_per_s",
				     per_s, "p50_us", percentile_us(phase, 50), "p99_us",
				     percentile_us(phase, 99), "max_us", percentile_us(phase, 100),
				     "errors", (json_int_t)phase->errors, "ops",
				     (json_int_t)phase->succeeded, "seconds", seconds));
	} else {
		say("%" PRIu64 " %s%s of %s in %.2f s, and %" PRIu64 " error%s", phase->succeeded,
		    phase->begin == begin_read ? "read" : "durable write", plural(phase->succeeded),
		    size_text(bytes_each).text, seconds, phase->errors, plural(phase->errors));
		say("rate     %.1f MB/s, %.0f a second", mb_per_s, per_s);
		say("latency  p50 %.0f us, p99 %.0f us, most %.0f us", percentile_us(phase, 50),
		    percentile_us(phase, 99), percentile_us(phase, 100));
	}
	(void)fflush(stdout);
}

/* Frees the phase's samples, and complains if it had errors. */
static enum exit_code conclude(struct phase *phase, const char *what)
{
	free(phase->latencies_us);
	if (!phase->errors)
		return EXIT_OK;
	return complain(phase->first_error.code, "%" PRIu64 " %s failed; the first: %s",
			phase->errors, what, phase->first_error.message);
}

static enum exit_code write_read_set(struct bench *bench)
{
	uint64_t blocks = howmany(READ_SET_BYTES, MAX(bench->size_bytes, 1));
	struct phase phase = {.begin = begin_write,
			      .count_max = MIN(blocks, READ_SET_BLOCKS),
			      .duration_ns = 5 * SECOND};
	run_phase(bench, &phase, bench->size_bytes < MIB ? 32 : 2, "preparing");
	return conclude(&phase, "of the writes before the reads");
}

static enum exit_code remove_blocks(struct bench *bench)
{
	struct phase phase = {.begin = begin_delete,
			      .count_max = bench->block_count,
			      .duration_ns = NEVER,
			      .outlasts_interrupt = true};
	run_phase(bench, &phase, DELETES_IN_FLIGHT, "cleaning up");
	return conclude(&phase, "of the deletes afterwards");
}

static struct bench bench_from(const struct call *call)
{
	struct bench bench = {.replica = call->replica,
			      .request = write_named(call, NULL),
			      .size_bytes = flag_size(call, "size", 4 * KIB),
			      .random = {clock_ns()}};
	bench.range_bytes = flag_size(call, "range", bench.size_bytes);
	if (bench.size_bytes > REPLICA_BLOCK_MAX)
		die(REPLICA_INVALID, "--size is at most %s", size_text(REPLICA_BLOCK_MAX).text);
	if (flag_is_set(call, "range") && (!flag_is_set(call, "read") || !bench.range_bytes ||
					   bench.range_bytes > bench.size_bytes))
		die(REPLICA_INVALID, "--range goes with --read, and is from 1 byte up to --size");
	const char *kind = flag_text(call, "data", "random");
	if (strcmp(kind, "random") != 0 && strcmp(kind, "text") != 0)
		die(REPLICA_INVALID, "--data is random or text, not \"%s\"", kind);
	bench.data = bench_data_new(bench.size_bytes, !strcmp(kind, "text"), &bench.random);
	return bench;
}

static enum exit_code run_bench(struct call *call)
{
	bool reading = flag_is_set(call, "read");
	uint64_t depth = flag_number(call, "depth", 32);
	struct phase phase = {
		.begin = reading ? begin_read : begin_write,
		.count_max = flag_number(call, "count", NEVER),
		.duration_ns = flag_duration_ns(call, "time",
						flag_is_set(call, "count") ? NEVER : 5 * SECOND),
	};
	if (depth < 1 || depth > DEPTH_MAX)
		die(REPLICA_INVALID, "--depth is from 1 to %d", DEPTH_MAX);
	if (!phase.duration_ns || !phase.count_max)
		die(REPLICA_INVALID, "--time and --count must be more than 0");
	struct bench bench = bench_from(call);

	/* Connecting is not part of the first write's latency. */
	struct replica_result result;
	replica_usage(call->replica, bench.request.block.pool, &result);
	die_if_failed(&result);

	catch_interrupts(NULL);
	enum exit_code code = reading ? write_read_set(&bench) : EXIT_OK;
	if (!code) {
		run_phase(&bench, &phase, depth, reading ? "reading" : "writing");
		report(&phase, bench.range_bytes, call->json || !isatty(STDOUT_FILENO));
		code = conclude(&phase, reading ? "of the reads" : "of the writes");
	}
	enum exit_code cleaning = flag_is_set(call, "keep") ? EXIT_OK : remove_blocks(&bench);
	free(bench.blocks);
	bench_data_free(bench.data);
	return code ? code : cleaning;
}

COMMAND(bench) = {
	.name = "bench",
	.group = GROUP_SETUP,
	.summary = "measure durable writes, or reads",
	.details = "It writes new blocks, counts each once it is durable, and removes them "
		   "afterwards.\n"
		   "The result is JSON unless it goes to a terminal.",
	.flags = {{"size", "SIZE", "of each block (4K)"},
		  {"depth", "N", "operations in flight (32)"},
		  {"time", "DURATION", "how long to run (5s)"},
		  {"count", "N", "stop after this many operations"},
		  {"data", "random|text", "text shrinks under LZ4 (random)"},
		  {"read", NULL, "write up to 256 MiB, then read blocks at random"},
		  {"range", "SIZE", "with --read: read this much of a block at a time"},
		  {"keep", NULL, "leave the blocks in place"},
		  WRITE_FLAGS},
	.run = run_bench,
};

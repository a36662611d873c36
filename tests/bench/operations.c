/*
 * operations HOLDER OTHER NODES BYTES COUNT: the median time of each blocking call on blocks of
 * that size, in seconds, as JSON. HOLDER is the socket of one of NODES, and OTHER is not.
 */
#include <err.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/units.h"
#include "bench/measure.h"
#include "libreplica/replica.h"

struct trial {
	struct replica *holder, *other;
	struct replica_write write;
	const uint8_t *data;
	uint8_t *buffer;
	size_t length;
	struct replica_writer *writer;
	struct replica_result result;
};

typedef void operation(struct trial *trial, struct replica_block *block);

static void put(struct trial *trial, struct replica_block *block)
{
	replica_put(trial->holder, &trial->write, trial->data, trial->length, &trial->result);
	block->id = trial->result.id;
}

static void append(struct trial *trial, struct replica_block *block UNUSED)
{
	if (!replica_append(trial->writer, trial->data, trial->length, &trial->result))
		replica_sync(trial->writer, &trial->result);
}

static void get(struct trial *trial, struct replica *replica, const struct replica_block *block)
{
	struct replica_read read = {*block, .length = trial->length};
	replica_read(replica, &read, trial->buffer, &trial->result);
}

static void get_local(struct trial *trial, struct replica_block *block)
{
	get(trial, trial->holder, block);
}

static void get_remote(struct trial *trial, struct replica_block *block)
{
	get(trial, trial->other, block);
}

static void stat_block(struct trial *trial, struct replica_block *block)
{
	replica_stat(trial->holder, block, &trial->result);
}

static void remove_block(struct trial *trial, struct replica_block *block)
{
	replica_delete(trial->holder, block, &trial->result);
}

static double median_s(struct trial *trial, operation *operate, struct replica_block *blocks,
		       size_t count)
{
	double *samples = must_alloc(count * sizeof *samples);
	for (size_t i = 0; i < count; i++) {
		double began_s = now_s();
		operate(trial, &blocks[i]);
		samples[i] = now_s() - began_s;
		if (trial->result.code)
			errx(1, "%s", trial->result.message);
		if (trial->result.read_bytes &&
		    memcmp(trial->buffer, trial->data, trial->length) != 0)
			errx(1, "a read returned other bytes");
	}
	double median = percentile(samples, count, 50);
	free(samples);
	return median;
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		operation *operate;
	} operations[] = {
		{"put", put},         {"get_local", get_local}, {"get_remote", get_remote},
		{"stat", stat_block}, {"rm", remove_block},     {"append", append}};
	static struct trial trial;
	if (argc != 6)
		errx(2, "usage: see tests/bench/operations.c");
	trial.holder = replica_open(argv[1]);
	trial.other = replica_open(argv[2]);
	trial.write.block.nodes = argv[3];
	trial.length = number_argument(argv[4], REPLICA_BLOCK_MAX);
	trial.data = random_bytes(trial.length);
	trial.buffer = random_bytes(trial.length + 1); /* so that no page fault is timed */
	size_t count = number_argument(argv[5], REPLICA_BLOCK_MAX / trial.length);
	struct replica_block *blocks = must_alloc(count * sizeof *blocks);
	trial.writer = replica_writer_open(trial.holder, &trial.write, &trial.result);
	if (!trial.writer)
		errx(1, "%s", trial.result.message);

	for (size_t i = 0; i < COUNT_OF(operations); i++)
		printf("%s\"%s\": %.7f", i ? ", " : "{", operations[i].name,
		       median_s(&trial, operations[i].operate, blocks, count));
	puts("}");
	free(blocks);
	return replica_abort(trial.writer, NULL) != REPLICA_OK;
}

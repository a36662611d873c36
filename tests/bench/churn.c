/*
 * churn SOCKET BYTES DEPTH COUNT KEPT: puts COUNT blocks, DEPTH at a time. Once it has KEPT, each
 * put is followed by the deletion of a random one. Prints the puts per second.
 */
#include <err.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/random.h"
#include "base/units.h"
#include "bench/measure.h"
#include "libreplica/replica.h"

static struct {
	struct replica *replica;
	const uint8_t *data;
	size_t length, count, begun, calls, kept_count, kept_max;
	struct replica_id *kept;
	struct random random;
} churn;

static replica_done on_put;

static void put_next(void)
{
	if (churn.begun == churn.count)
		return;
	churn.begun++;
	churn.calls++;
	replica_put_async(churn.replica, &(struct replica_write){0}, churn.data, churn.length,
			  on_put, NULL);
}

static void end_call(void *context UNUSED, const struct replica_result *result)
{
	if (result->code)
		errx(1, "%s", result->message);
	churn.calls--;
}

static void on_put(void *context, const struct replica_result *result)
{
	end_call(context, result);
	if (churn.kept_count < churn.kept_max) {
		churn.kept[churn.kept_count++] = result->id;
	} else {
		struct replica_id *victim =
			&churn.kept[random_below(&churn.random, churn.kept_count)];
		churn.calls++;
		replica_delete_async(churn.replica, &(struct replica_block){.id = *victim},
				     end_call, NULL);
		*victim = result->id;
	}
	put_next();
}

int main(int argc, char **argv)
{
	if (argc != 6)
		errx(2, "usage: churn SOCKET BYTES DEPTH COUNT KEPT");
	churn.replica = replica_open(argv[1]);
	churn.length = number_argument(argv[2], REPLICA_BLOCK_MAX);
	churn.data = random_bytes(churn.length);
	churn.count = number_argument(argv[4], UINT32_MAX);
	churn.kept_max = number_argument(argv[5], UINT32_MAX);
	churn.kept = must_resize(NULL, churn.kept_max, sizeof *churn.kept);

	double began_s = now_s();
	for (size_t depth = number_argument(argv[3], 4096); depth > 0; depth--)
		put_next();
	while (churn.calls)
		replica_wait(churn.replica, -1);
	printf("%.1f\n", (double)churn.count / (now_s() - began_s));
	replica_close(churn.replica);
	return 0;
}

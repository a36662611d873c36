/* Whole clusters under every fault at once, and proof that the checks would notice a bug. */
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "replicate/locate.h"
#include "replicate/replicate.h"
#include "sim/model/chaos.h"
#include "unit/runner.h"

enum { SEEDS = 200, EXIT_CAUGHT = 42 };

enum bug { BUG_NONE, BUG_EARLY_ACKNOWLEDGEMENT, BUG_DROPPED_TOMBSTONE, BUG_NO_FENCING, BUG_COUNT };

static enum bug planted;

/* chaos.mk has the linker put each planted_NAME() between the core and its NAME(). */
#define WRAP(name) \
	typeof(name) real_##name __asm__("__real_" #name); \
	typeof(name) planted_##name __asm__("__wrap_" #name)

WRAP(store_write_barrier);
WRAP(replicate_bury);
WRAP(store_lookup);
WRAP(store_write_open);
WRAP(weigh_reports);
WRAP(world_fail);

/* A sync is answered as soon as the bytes can be read. */
void planted_store_write_barrier(struct store_writer *writer, enum store_barrier kind,
				 uint64_t barrier)
{
	bool early = planted == BUG_EARLY_ACKNOWLEDGEMENT && kind == STORE_SYNC;
	real_store_write_barrier(writer, early ? STORE_FLUSH : kind, barrier);
}

/* A node that catches up acknowledges a tombstone without applying it. */
void planted_replicate_bury(struct core *core, const struct block_key *key, uint64_t generation,
			    store_done *done, void *context)
{
	if (planted != BUG_DROPPED_TOMBSTONE || done)
		real_replicate_bury(core, key, generation, done, context);
}

/* No check sees a fence, and an old writer's bytes go in as the present generation. */
struct block_info planted_store_lookup(const struct store *store, const struct block_key *key)
{
	struct block_info info = real_store_lookup(store, key);
	if (planted == BUG_NO_FENCING)
		info.fence = 0;
	return info;
}

struct findings planted_weigh_reports(const struct survey *survey)
{
	struct findings findings = real_weigh_reports(survey);
	if (planted == BUG_NO_FENCING)
		findings.fence = 0;
	return findings;
}

struct store_writer *planted_store_write_open(struct store *store, const struct store_write *write,
					      store_progressed *progressed, void *context,
					      struct error *error)
{
	struct store_write unfenced = *write;
	if (planted == BUG_NO_FENCING)
		unfenced.generation =
			MAX(write->generation, real_store_lookup(store, &write->key).fence);
	return real_store_write_open(store, &unfenced, progressed, context, error);
}

PRINTF_LIKE(4)
void planted_world_fail(const struct world *world, const char *file, int line, const char *format,
			...)
{
	char reason[1024];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(reason, sizeof reason, format, arguments);
	va_end(arguments);
	if (planted)
		_exit(strstr(reason,
			     planted == BUG_EARLY_ACKNOWLEDGEMENT ? "contract 1" : "contract 4")
			      ? EXIT_CAUGHT
			      : EXIT_FAILURE);
	real_world_fail(world, file, line, "%s", reason);
}

START_TEST(the_contracts_hold_and_everything_heals)
{
	ck_assert_uint_gt(chaos_run(_i), 0);
}

static bool is_caught(enum bug bug, uint64_t seed)
{
	pid_t child = fork();
	ck_assert_int_ge(child, 0);
	if (child == 0) {
		planted = bug;
		chaos_run(seed);
		_exit(EXIT_SUCCESS);
	}
	int status = 0;
	ck_assert_int_eq(waitpid(child, &status, 0), child);
	return WIFEXITED(status) && WEXITSTATUS(status) == EXIT_CAUGHT;
}

START_TEST(a_planted_bug_breaks_its_contract)
{
	uint64_t seed = 1;
	while (seed <= SEEDS && !is_caught(_i, seed))
		seed++;
	ck_assert_msg(seed <= SEEDS, "planted bug %d passed %d seeds", _i, SEEDS);
}

void add_tests(TCase *tests)
{
	add_seeded_test(tests, the_contracts_hold_and_everything_heals, SEEDS);
	if (!getenv("SIM_SEED"))
		tcase_add_loop_test(tests, a_planted_bug_breaks_its_contract, BUG_NONE + 1,
				    BUG_COUNT);
}

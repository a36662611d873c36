/* The simulated clock and its agenda. Everything random in a run comes from its one seed. */
#pragma once

#include <bsd/sys/tree.h>

#include "base/random.h"
#include "host/log.h"
#include "unit/runner.h"

/* Lives inside its owner; zeroed, it is not scheduled. */
struct happening {
	RB_ENTRY(happening) link;
	void (*happen)(struct happening *happening); /* NULL unless scheduled */
	uint64_t at_ns, order;
};

struct world {
	uint64_t seed, now_ns, scheduled;
	struct random random;
	struct log log; /* printed if SIM_LOG is set */
	RB_HEAD(agenda, happening) agenda;
};

void world_init(struct world *world, uint64_t seed);
/* Moves it if it is already scheduled. Ties keep the order of scheduling. */
void world_schedule(struct world *world, struct happening *happening, uint64_t at_ns,
		    void (*happen)(struct happening *happening));
void world_cancel(struct world *world, struct happening *happening);
bool world_step(struct world *world, uint64_t until_ns); /* false: nothing was due by then */
void world_run(struct world *world, uint64_t duration_ns);

/* Runs `test` with `_i` as each of `count` seeds. SIM_SEED picks one; SIM_SEEDS, how many. */
void add_seeded_test(TCase *tests, const TTest *test, int count);

void world_fail(const struct world *world, const char *file, int line, const char *format, ...)
	PRINTF_LIKE(4) __attribute__((noreturn));

/* Unlike ck_assert(), it costs nothing when it holds, and it names the seed when it does not. */
#define EXPECT(world, condition, ...) \
	((condition) ? (void)0 : world_fail(world, __FILE__, __LINE__, __VA_ARGS__))

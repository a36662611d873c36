#include "sim/model/world.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static int sooner(const struct happening *a, const struct happening *b)
{
	if (a->at_ns != b->at_ns)
		return a->at_ns < b->at_ns ? -1 : 1;
	return (a->order > b->order) - (a->order < b->order);
}

RB_GENERATE_INTERNAL(agenda, happening, link, sooner, UNUSED static) // NOLINT: library code

__attribute__((format(printf, 4, 0))) static void print_log(struct log *log,
							    enum log_level level UNUSED,
							    struct log_fields fields,
							    const char *format, va_list arguments)
{
	if (!getenv("SIM_LOG"))
		return;
	char line[1024];
	vsnprintf(line, sizeof line, format, arguments);
	fprintf(stderr, "%11.6f %s %s %s: %s\n",
		(double)CONTAINER_OF(log, struct world, log)->now_ns / SECOND,
		fields.peer ? fields.peer : "-", fields.disk ? fields.disk : "-",
		fields.block ? block_id_text(fields.block->id).text : "-", line);
}

void world_init(struct world *world, uint64_t seed)
{
	*world = (struct world){
		.seed = seed, .now_ns = SECOND, .random = {seed}, .log = {print_log}};
}

void world_cancel(struct world *world, struct happening *happening)
{
	if (happening->happen)
		RB_REMOVE(agenda, &world->agenda, happening);
	happening->happen = NULL;
}

void world_schedule(struct world *world, struct happening *happening, uint64_t at_ns,
		    void (*happen)(struct happening *happening))
{
	world_cancel(world, happening);
	happening->happen = happen;
	happening->at_ns = MAX(at_ns, world->now_ns);
	happening->order = world->scheduled++;
	RB_INSERT(agenda, &world->agenda, happening);
}

bool world_step(struct world *world, uint64_t until_ns)
{
	struct happening *next = RB_MIN(agenda, &world->agenda);
	if (!next || next->at_ns > until_ns)
		return false;
	void (*happen)(struct happening *) = next->happen;
	world_cancel(world, next);
	world->now_ns = next->at_ns;
	happen(next);
	return true;
}

void world_run(struct world *world, uint64_t duration_ns)
{
	uint64_t until_ns = world->now_ns + duration_ns;
	while (world_step(world, until_ns))
		;
	world->now_ns = until_ns;
}

static int number_in(const char *variable, int otherwise)
{
	const char *text = getenv(variable);
	return text ? (int)strtol(text, NULL, 10) : otherwise;
}

void add_seeded_test(TCase *tests, const TTest *test, int count)
{
	int first = number_in("SIM_SEED", 1);
	count = number_in("SIM_SEEDS", getenv("SIM_SEED") ? 1 : count);
	tcase_add_loop_test(tests, test, first, first + count);
}

void world_fail(const struct world *world, const char *file, int line, const char *format, ...)
{
	char reason[1024];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(reason, sizeof reason, format, arguments);
	va_end(arguments);
	ck_abort_msg("%s:%d: at %.6f s: %s; replay with SIM_SEED=%" PRIu64, file, line,
		     (double)world->now_ns / SECOND, reason, world->seed);
	abort();
}

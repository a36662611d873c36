#include "replicate/timer.h"

#include "base/memory.h"

struct timers {
	RB_HEAD(timer_tree, timer) tree;
	uint64_t started;
};

static int sooner(const struct timer *a, const struct timer *b)
{
	if (a->due_ns != b->due_ns)
		return a->due_ns < b->due_ns ? -1 : 1;
	return (a->order > b->order) - (a->order < b->order);
}

RB_GENERATE_INTERNAL(timer_tree, timer, link, sooner, UNUSED static) // NOLINT: library code

struct timers *timers_new(void)
{
	return NEW(struct timers);
}

void timers_free(struct timers *timers)
{
	free(timers);
}

void timer_stop(struct core *core, struct timer *timer)
{
	if (timer->fire)
		RB_REMOVE(timer_tree, &core->timers->tree, timer);
	timer->fire = NULL;
}

void timer_start(struct core *core, struct timer *timer, uint64_t delay_ns,
		 void (*fire)(struct timer *timer))
{
	timer_stop(core, timer);
	timer->fire = fire;
	timer->due_ns = core->now_ns + MIN(delay_ns, NEVER - core->now_ns);
	timer->order = core->timers->started++;
	RB_INSERT(timer_tree, &core->timers->tree, timer);
}

void timer_ensure(struct core *core, struct timer *timer, uint64_t delay_ns,
		  void (*fire)(struct timer *timer))
{
	if (!timer->fire)
		timer_start(core, timer, delay_ns, fire);
}

void timers_run(struct core *core)
{
	struct timer *timer;
	while ((timer = RB_MIN(timer_tree, &core->timers->tree)) && timer->due_ns <= core->now_ns) {
		void (*fire)(struct timer *) = timer->fire;
		timer_stop(core, timer);
		fire(timer);
	}
}

uint64_t timers_next_ns(const struct core *core)
{
	const struct timer *timer = RB_MIN(timer_tree, &core->timers->tree);
	return timer ? timer->due_ns : NEVER;
}

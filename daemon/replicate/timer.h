/* The core's timers. They live inside their owners, and fire from node_poll(). */
#pragma once

#include <bsd/sys/tree.h>

#include "core.h"

struct timer {
	RB_ENTRY(timer) link;
	void (*fire)(struct timer *timer); /* NULL while stopped */
	uint64_t due_ns, order;
};

/* Restarts a running timer. With no delay it fires in this turn, after those started earlier. */
void timer_start(struct core *core, struct timer *timer, uint64_t delay_ns,
		 void (*fire)(struct timer *timer));
/* Leaves a running timer as it is. */
void timer_ensure(struct core *core, struct timer *timer, uint64_t delay_ns,
		  void (*fire)(struct timer *timer));
void timer_stop(struct core *core, struct timer *timer);

struct timers *timers_new(void);
void timers_run(struct core *core);
uint64_t timers_next_ns(const struct core *core);
void timers_free(struct timers *timers);

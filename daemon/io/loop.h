/* The event loop. It runs in turns: every event that is ready, then one call that does the work. */
#pragma once

#include <event2/event.h>

#include "base/error.h"

struct loop;

/* Returns when the next turn must come at the latest; 0 for at once. */
typedef uint64_t loop_turn(void *context);

struct loop *loop_new(struct error *error); /* NULL on failure */
struct event_base *loop_base(struct loop *loop);
void loop_run(struct loop *loop, loop_turn *turn, void *context); /* until loop_stop() */
void loop_stop(struct loop *loop);
void loop_free(struct loop *loop);

uint64_t monotonic_ns(void);
/* Makes a libevent timer fire after that long, to the millisecond. */
void event_add_ns(struct event *event, uint64_t delay_ns);
/* Frees the event, then closes its descriptor. */
void event_close(struct event *event);

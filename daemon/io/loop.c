#include "io/loop.h"

#include <assert.h>
#include <errno.h>
#include <string.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#include "base/memory.h"

/*
 * Pacing needs microseconds. libevent's own precise timer costs a system call in every turn; this
 * alarm costs one only when it has rung or must ring sooner.
 */
struct loop {
	struct event_base *base;
	struct event *alarm;
	uint64_t alarm_ns;
	bool rang, stopped;
};

uint64_t monotonic_ns(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * SECOND + now.tv_nsec;
}

void event_add_ns(struct event *event, uint64_t delay_ns)
{
	event_add(event, &(struct timeval){delay_ns / SECOND, delay_ns % SECOND / MICROSECOND});
}

void event_close(struct event *event)
{
	int fd = event_get_fd(event);
	event_free(event);
	close(fd);
}

static void ring(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
	struct loop *loop = context;
	loop->rang = true;
}

/* Setting a timerfd also clears it, so it is never read. */
static void set_alarm(struct loop *loop, uint64_t wake_ns)
{
	if (!loop->rang && wake_ns >= loop->alarm_ns)
		return;
	struct itimerspec setting = {0};
	if (wake_ns != NEVER)
		setting.it_value = (struct timespec){wake_ns / SECOND, wake_ns % SECOND};
	timerfd_settime(event_get_fd(loop->alarm), TFD_TIMER_ABSTIME, &setting, NULL);
	loop->alarm_ns = wake_ns;
	loop->rang = false;
}

struct loop *loop_new(struct error *error)
{
	struct event_base *base = event_base_new();
	int fd = base ? timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC) : -1;
	if (fd < 0) {
		fail(error, REPLICA_SYSTEM, "cannot start the event loop: %s", strerror(errno));
		if (base)
			event_base_free(base);
		return NULL;
	}
	struct loop *loop = NEW(struct loop);
	*loop = (struct loop){.base = base, .alarm_ns = NEVER};
	loop->alarm = event_new(base, fd, EV_READ | EV_PERSIST, ring, loop);
	event_add(loop->alarm, NULL);
	return loop;
}

struct event_base *loop_base(struct loop *loop)
{
	return loop->base;
}

void loop_run(struct loop *loop, loop_turn *turn, void *context)
{
	for (uint64_t wake_ns = turn(context); !loop->stopped; wake_ns = turn(context)) {
		bool due = wake_ns <= monotonic_ns();
		if (!due)
			set_alarm(loop, wake_ns);
		int result = event_base_loop(loop->base, EVLOOP_ONCE | (due ? EVLOOP_NONBLOCK : 0));
		assert(result == 0);
	}
}

void loop_stop(struct loop *loop)
{
	loop->stopped = true;
}

void loop_free(struct loop *loop)
{
	event_close(loop->alarm);
	event_base_free(loop->base);
	free(loop);
}

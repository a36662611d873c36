/* The handle, and the two ways to drive it: from the caller's own loop, or by waiting. */
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "libreplica/handle.h"

enum { RECEIVES_PER_TURN = 8 };

struct replica *replica_open(const char *socket_path)
{
	const char *path = socket_path ? socket_path : secure_getenv("REPLICAD_SOCKET");
	struct replica *replica = malloc(sizeof *replica);
	if (!replica)
		return NULL;
	*replica = (struct replica){
		.path = strdup(path && path[0] ? path : REPLICA_DEFAULT_SOCKET),
		.timeout_ns = REPLICA_DEFAULT_TIMEOUT_MS * MILLISECOND,
		.socket = -1,
		.connect_ns = NEVER,
		.waiting = TAILQ_HEAD_INITIALIZER(replica->waiting),
		.ended = TAILQ_HEAD_INITIALIZER(replica->ended),
		.expiry_ns = NEVER,
		.fresh_writers = TAILQ_HEAD_INITIALIZER(replica->fresh_writers),
		.busy_writers = TAILQ_HEAD_INITIALIZER(replica->busy_writers),
		.interrupt_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC),
		.epoll_fd = -1,
		.timer_fd = -1,
		.armed_ns = NEVER,
	};
	if (replica->path && replica->interrupt_fd >= 0)
		return replica;
	replica_close(replica);
	return NULL;
}

static void close_descriptor(int *fd)
{
	int cause = errno;
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
	errno = cause;
}

void replica_close(struct replica *replica)
{
	if (!replica)
		return;
	replica->closing = true;
	fail(&replica->fault, REPLICA_CANCELLED, "the handle was closed");
	calls_fail(replica, true, &replica->fault);
	calls_fail(replica, false, &replica->fault);
	if (replica->in_turn)
		return;
	replica->in_turn = true;
	connection_drop(replica);
	while (!TAILQ_EMPTY(&replica->ended))
		calls_run_callbacks(replica);
	writers_free(replica);
	close_descriptor(&replica->interrupt_fd);
	close_descriptor(&replica->epoll_fd);
	close_descriptor(&replica->timer_fd);
	free(replica->path);
	free(replica);
}

const char *replica_error(const struct replica *replica)
{
	return replica ? replica->error : "the handle is NULL";
}

void replica_set_timeout(struct replica *replica, unsigned timeout_ms)
{
	if (replica)
		replica->timeout_ns = timeout_ms * MILLISECOND;
}

void replica_interrupt(struct replica *replica)
{
	int cause = errno;
	if (replica)
		eventfd_write(replica->interrupt_fd, 1);
	errno = cause;
}

/* When a turn is needed even if the socket stays quiet. */
static uint64_t due_ns(const struct replica *replica)
{
	if (!TAILQ_EMPTY(&replica->ended))
		return 1;
	uint64_t due = MIN(replica->connect_ns, subscription_due_ns(replica));
	return MAX(1, MIN(due, replica->expiry_ns));
}

static bool wants_to_write(const struct replica *replica)
{
	return replica->full && !replica->hung_up;
}

void loop_watch_socket(struct replica *replica, bool watch)
{
	struct epoll_event event = {0};
	if (watch)
		event.events = EPOLLIN | (wants_to_write(replica) ? EPOLLOUT : 0);
	if (replica->epoll_fd < 0 || event.events == replica->watched_events)
		return;
	int change = replica->watched_events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
	if (epoll_ctl(replica->epoll_fd, watch ? change : EPOLL_CTL_DEL, replica->socket, &event) &&
	    watch)
		fail(&replica->fault, REPLICA_SYSTEM, "cannot watch the socket: %m");
	else
		replica->watched_events = event.events;
}

/* The timer is moved only to an earlier time or after it fires, which spares most system calls. */
static void update_descriptor(struct replica *replica)
{
	if (replica->epoll_fd < 0)
		return;
	loop_watch_socket(replica, replica->socket >= 0);
	uint64_t due = replica->fault.code ? 1 : due_ns(replica);
	if (due == replica->armed_ns || (due > replica->armed_ns && replica->armed_ns > clock_ns()))
		return;
	struct itimerspec setting = {0};
	if (due != NEVER)
		setting.it_value = (struct timespec){due / SECOND, due % SECOND};
	timerfd_settime(replica->timer_fd, TFD_TIMER_ABSTIME, &setting, NULL);
	replica->armed_ns = due;
}

int replica_fd(struct replica *replica)
{
	if (!replica) {
		errno = EINVAL;
		return -1;
	}
	if (replica->epoll_fd >= 0)
		return replica->epoll_fd;
	replica->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	replica->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
	if (replica->epoll_fd < 0 || replica->timer_fd < 0 ||
	    epoll_ctl(replica->epoll_fd, EPOLL_CTL_ADD, replica->timer_fd,
		      &(struct epoll_event){.events = EPOLLIN})) {
		close_descriptor(&replica->epoll_fd);
		close_descriptor(&replica->timer_fd);
	}
	update_descriptor(replica);
	return replica->epoll_fd;
}

void loop_kick(struct replica *replica)
{
	if (replica->in_turn || replica->corks)
		return;
	connection_push(replica);
	update_descriptor(replica);
}

void replica_cork(struct replica *replica)
{
	if (replica)
		replica->corks++;
}

void replica_uncork(struct replica *replica)
{
	if (!replica || !replica->corks)
		return;
	replica->corks--;
	loop_kick(replica);
}

/* False if a callback closed the handle, which is then gone. */
static bool run_turn(struct replica *replica, bool readable)
{
	replica->in_turn = true;
	/* Replies that are waiting count as progress, however late the caller is. */
	uint64_t now_ns = clock_ns();
	readable |= now_ns >= replica->expiry_ns;
	for (int i = 0; readable && i < RECEIVES_PER_TURN; i++)
		readable = connection_receive(replica);
	if (!readable)
		calls_expire(replica, now_ns);
	calls_run_callbacks(replica);
	if (now_ns >= subscription_due_ns(replica))
		subscription_renew(replica);
	connection_push(replica);
	if (!TAILQ_EMPTY(&replica->ended)) { /* appends that have just gone out */
		calls_run_callbacks(replica);
		connection_push(replica);
	}
	replica->in_turn = false;
	if (replica->closing) {
		replica_close(replica);
		return false;
	}
	update_descriptor(replica);
	return true;
}

void replica_process(struct replica *replica)
{
	if (replica && !replica->in_turn)
		run_turn(replica, true);
}

bool loop_wait(struct replica *replica, uint64_t until_ns, replica_call interruptible)
{
	if (replica->corks)
		connection_push(replica);
	uint64_t now_ns = clock_ns(), wake_ns = MIN(until_ns, due_ns(replica));
	uint64_t sleep_ms = wake_ns > now_ns ? (wake_ns - now_ns - 1) / MILLISECOND + 1 : 0;
	struct pollfd watched[] = {
		{replica->socket, POLLIN | (wants_to_write(replica) ? POLLOUT : 0), 0},
		{interruptible ? replica->interrupt_fd : -1, POLLIN, 0},
	};
	poll(watched, COUNT_OF(watched), (int)MIN(sleep_ms, INT_MAX));
	if (watched[1].revents && call_find(replica, interruptible)) {
		eventfd_read(replica->interrupt_fd, &(eventfd_t){0});
		replica_cancel(replica, interruptible);
	}
	return run_turn(replica, watched[0].revents & ~POLLOUT);
}

bool replica_wait(struct replica *replica, int timeout_ms)
{
	if (!replica || replica->in_turn)
		return false;
	uint64_t until_ns = timeout_ms < 0 ? NEVER : clock_ns() + timeout_ms * MILLISECOND;
	uint64_t callbacks = replica->callbacks;
	do {
		if (timeout_ms < 0 && !replica->calls && TAILQ_EMPTY(&replica->ended) &&
		    !replica->subscription.subscriber.listener)
			return false;
		if (!loop_wait(replica, until_ns, 0) || replica->callbacks != callbacks)
			return true;
	} while (clock_ns() < until_ns);
	return false;
}

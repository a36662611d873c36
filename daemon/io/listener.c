#include "io/listener.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "io/address.h"

enum { ACCEPTS_PER_TURN = 16 };
#define REST_NS (100 * MILLISECOND)

struct listener {
	struct event *readable, *rest;
	struct log *log;
	listener_accepted *accepted;
	void *context;
};

int listen_on_tcp(struct endpoint endpoint, struct error *error)
{
	struct sockaddr_in address = endpoint_to_socket(endpoint);
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd >= 0 && !evutil_make_listen_socket_reuseable(fd) &&
	    !bind(fd, (struct sockaddr *)&address, sizeof address) && !listen(fd, SOMAXCONN))
		return fd;
	fail(error, REPLICA_SYSTEM, "cannot listen on %s: %s", endpoint_text(endpoint).text,
	     errno == EADDRNOTAVAIL ? "no interface of this host has that address"
				    : strerror(errno));
	if (fd >= 0)
		close(fd);
	return -1;
}

static void resume(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
	struct listener *listener = context;
	event_add(listener->readable, NULL);
}

static void rest(struct listener *listener)
{
	log_line(listener->log, LOG_LEVEL_WARNING, (struct log_fields){0},
		 "cannot accept a connection: %s", strerror(errno));
	event_del(listener->readable);
	event_add_ns(listener->rest, REST_NS);
}

static void accept_some(evutil_socket_t listening, UNUSED short what, void *context)
{
	struct listener *listener = context;
	for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
		struct sockaddr_storage from;
		int fd = accept4(listening, (struct sockaddr *)&from, &(socklen_t){sizeof from},
				 SOCK_NONBLOCK | SOCK_CLOEXEC);
		if (fd < 0) {
			if (errno != EAGAIN && errno != ECONNABORTED && errno != EINTR)
				rest(listener);
			return;
		}
		listener->accepted(listener->context, fd, (struct sockaddr *)&from);
	}
}

struct listener *listener_new(struct event_base *base, int fd, struct log *log,
			      listener_accepted *accepted, void *context)
{
	struct listener *listener = NEW(struct listener);
	*listener =
		(struct listener){event_new(base, fd, EV_READ | EV_PERSIST, accept_some, listener),
				  evtimer_new(base, resume, listener), log, accepted, context};
	event_add(listener->readable, NULL);
	return listener;
}

void listener_free(struct listener *listener)
{
	if (!listener)
		return;
	event_close(listener->readable);
	event_free(listener->rest);
	free(listener);
}

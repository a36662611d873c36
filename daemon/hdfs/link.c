#include "hdfs/link.h"

#include <assert.h>
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"

#define FIRST_BUFFER_BYTES (16 * KIB)
#define BULK_BUFFER_BYTES MIB

enum { LINGER_S = 10 };

struct link {
	int fd;
	struct event *readable, *writable, *idle;
	const struct link_events *events;
	void *context;

	struct slice buffer;
	size_t start, end;   /* of the input within it */
	size_t buffer_bytes; /* for the next one; grows while reads fill the room that they have */
	struct evbuffer *output;
	int send_error; /* the socket tells it only once */
	bool stirred, blocked, resumed, finishing;
};

struct slice link_input(const struct link *link)
{
	return slice_part(link->buffer, link->start, link->end - link->start);
}

void link_keep(struct link *link, struct slice rest)
{
	assert(rest.length <= link->end - link->start);
	link->start = link->end - rest.length;
}

static void make_room(struct link *link)
{
	struct slice input = link_input(link);
	bool lent = link->buffer.buffer->references > 1;
	if (!input.length && !lent)
		link->start = link->end = 0;
	if (link->buffer.length - link->end >= link->buffer_bytes / 4)
		return;
	struct slice fresh = slice_new(MAX(link->buffer_bytes, 2 * input.length));
	memcpy(fresh.data, input.data, input.length);
	slice_release(&link->buffer);
	link->buffer = fresh;
	link->start = 0;
	link->end = input.length;
}

static void on_readable(int fd, short what UNUSED, void *context)
{
	struct link *link = context;
	/* What came before a pause is offered first, or the peer's close would overtake it. */
	if (link->resumed && !link->finishing) {
		link->resumed = false;
		link->events->input(link->context);
		return;
	}
	if (link->finishing)
		link->start = link->end;
	make_room(link);
	ssize_t length =
		recv(fd, link->buffer.data + link->end, link->buffer.length - link->end, 0);
	if (length == 0 || (length < 0 && errno != EAGAIN)) {
		link->events->closed(link->context, length ? errno : link->send_error);
		return;
	}
	if (length > 0) {
		link->end += length;
		if ((size_t)length >= link->buffer_bytes / 2)
			link->buffer_bytes = MIN(2 * link->buffer_bytes, BULK_BUFFER_BYTES);
	}
	if (link->finishing)
		return;
	link->stirred |= length > 0;
	link->events->input(link->context);
}

/* Returns 0 when all is sent, or else why not. */
static int send_output(struct link *link)
{
	while (!link->send_error && evbuffer_get_length(link->output)) {
		if (evbuffer_write(link->output, link->fd) >= 0)
			link->stirred = true;
		else if (errno == EAGAIN)
			return EAGAIN;
		else
			link->send_error = errno;
	}
	if (link->finishing)
		shutdown(link->fd, SHUT_WR);
	return link->send_error;
}

static void on_writable(int fd UNUSED, short what UNUSED, void *context)
{
	struct link *link = context;
	int error = send_output(link);
	if (error == EAGAIN)
		return;
	if (error) {
		link->events->closed(link->context, error);
		return;
	}
	link->blocked = false;
	event_del(link->writable);
	if (link->events->drained && !link->finishing)
		link->events->drained(link->context);
}

static void on_idle(int fd UNUSED, short what UNUSED, void *context)
{
	struct link *link = context;
	if (link->stirred)
		link->stirred = false;
	else
		link->events->closed(link->context, ETIMEDOUT);
}

struct link *link_new(struct event_base *base, int fd, unsigned idle_s,
		      const struct link_events *events, void *context)
{
	struct link *link = NEW(struct link);
	*link = (struct link){
		.fd = fd,
		.readable = event_new(base, fd, EV_READ | EV_PERSIST, on_readable, link),
		.writable = event_new(base, fd, EV_WRITE | EV_PERSIST, on_writable, link),
		.idle = event_new(base, -1, EV_PERSIST, on_idle, link),
		.events = events,
		.context = context,
		.buffer = slice_new(FIRST_BUFFER_BYTES),
		.buffer_bytes = FIRST_BUFFER_BYTES,
		.output = evbuffer_new(),
	};
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
	event_add(link->readable, NULL);
	event_add(link->idle, &(struct timeval){.tv_sec = idle_s});
	return link;
}

void link_free(struct link *link)
{
	event_free(link->readable);
	event_free(link->writable);
	event_free(link->idle);
	evbuffer_free(link->output);
	slice_release(&link->buffer);
	close(link->fd);
	free(link);
}

void link_pause(struct link *link)
{
	event_del(link->readable);
}

void link_resume(struct link *link)
{
	link->resumed = true;
	event_add(link->readable, NULL);
	event_active(link->readable, EV_READ, 0);
}

struct evbuffer *link_output(struct link *link)
{
	return link->output;
}

void link_send(struct link *link)
{
	/* An error comes up again from the loop, where the owner can take it. */
	if (!link->blocked && send_output(link)) {
		link->blocked = true;
		event_add(link->writable, NULL);
	}
}

void link_finish(struct link *link)
{
	link->finishing = true;
	link_send(link);
	link_resume(link);
	if (!link->blocked)
		event_add(link->idle, &(struct timeval){.tv_sec = LINGER_S});
}

/*
 * A TCP connection. Unlike a bufferevent, which reads 4 KiB at a time, it reads in bulk into one
 * counted buffer, so that a packet is parsed in place and lent to libreplica without a copy.
 */
#pragma once

#include <event2/buffer.h>
#include <event2/event.h>

#include "base/slice.h"

struct link;

/* They come only from the event loop, and may free the link. */
struct link_events {
	/* It must consume, pause, or refuse a frame that is too long: nothing else bounds input. */
	void (*input)(void *context);
	void (*drained)(void *context); /* output that had to wait has gone; may be NULL */
	void (*closed)(void *context, int error); /* 0: by the peer */
};

/* Takes `fd`, which may still be connecting. Silence for one to two `idle_s` closes it. */
struct link *link_new(struct event_base *base, int fd, unsigned idle_s,
		      const struct link_events *events, void *context);
void link_free(struct link *link);

struct slice link_input(const struct link *link); /* borrowed */
/* Consumes all that comes before `rest`, which is a tail of the input. */
void link_keep(struct link *link, struct slice rest);
void link_pause(struct link *link);
void link_resume(struct link *link); /* `input` follows, also if nothing new comes */

struct evbuffer *link_output(struct link *link);
void link_send(struct link *link);
/* Sends the rest and discards input until the peer closes: a reset could destroy our last words. */
void link_finish(struct link *link);

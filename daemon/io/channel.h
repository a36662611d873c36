/* One lane of a link: frames over a TLS session. All that a turn sends goes in one system call. */
#pragma once

#include "io/loop.h"
#include "io/tls.h"
#include "wire/link.h"

struct channel;

/* None may free the channel. `broken` may also come from within a send or a flush. */
struct channel_events {
	/* Returns false to hear no more. */
	bool (*frame)(void *context, enum link_frame_kind kind, struct message message);
	void (*broken)(void *context, const char *why);
	/* The kernel has room again: channel_flush() is due. */
	void (*writable)(void *context);
};

/* Takes over the session and its descriptor. Nothing is read before channel_start(). */
struct channel *channel_new(struct event_base *base, SSL *ssl, const struct channel_events *events,
			    void *context);
void channel_start(struct channel *channel);
void channel_free(struct channel *channel);

/* The same at both ends, and different for each session. */
void channel_secret(const struct channel *channel, const char *label, uint8_t *secret,
		    size_t length);

void channel_send(struct channel *channel, enum link_frame_kind kind, struct message message);
size_t channel_backlog(const struct channel *channel);
/* Returns whether any bytes went. */
bool channel_flush(struct channel *channel);

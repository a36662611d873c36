/* One lane of a link: frames over a TLS session. All that a turn sends goes in one system call. */
#pragma once

#include "io/loop.h"
#include "io/tls.h"
#include "wire/link.h"

struct tls_channel;

/* None may free the channel. `broken` may also come from within a send or a flush. */
struct tls_channel_events {
	/* Returns false to hear no more. */
	bool (*frame)(void *context, enum link_frame_kind kind, struct message message);
	void (*broken)(void *context, const char *why);
	/* The kernel has room again: tls_channel_flush() is due. */
	void (*writable)(void *context);
};

/* Takes over the session and its descriptor. Nothing is read before tls_channel_start(). */
struct tls_channel *tls_channel_new(struct event_base *base, SSL *ssl,
				    const struct tls_channel_events *events, void *context);
void tls_channel_start(struct tls_channel *channel);
void tls_channel_free(struct tls_channel *channel);

/* The same at both ends, and different for each session. */
void tls_channel_secret(const struct tls_channel *channel, const char *label, uint8_t *secret,
			size_t length);

void tls_channel_send(struct tls_channel *channel, enum link_frame_kind kind,
		      struct message message);
size_t tls_channel_backlog(const struct tls_channel *channel);
/* Returns whether any bytes went. */
bool tls_channel_flush(struct tls_channel *channel);

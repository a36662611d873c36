/* Accepts connections, and rests instead of spinning when the process is out of descriptors. */
#pragma once

#include <sys/socket.h>

#include "host/log.h"
#include "io/loop.h"
#include "settings.h"

struct listener;

/* `fd` does not block, and is the callee's to close. */
typedef void listener_accepted(void *context, int fd, const struct sockaddr *from);

/* A listening socket that does not block; -1 on failure. */
int listen_on_tcp(struct endpoint endpoint, struct error *error);

/* Takes over `fd`. */
struct listener *listener_new(struct event_base *base, int fd, struct log *log,
			      listener_accepted *accepted, void *context);
void listener_free(struct listener *listener);

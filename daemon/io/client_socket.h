/* The Unix socket: the host's side of replicate/clients.h. */
#pragma once

#include "core.h"
#include "io/loop.h"

struct client_socket;

/*
 * Takes the socket that systemd passed, or makes one at `path`. Clients wait in its queue until
 * client_socket_serve(). `wake` is called before each call into the core. NULL on failure.
 */
struct client_socket *client_socket_open(struct event_base *base, const char *path, struct log *log,
					 void (*wake)(void *context), void *context,
					 struct error *error);
void client_socket_serve(struct client_socket *server, struct core *core);
/* Takes no new clients. Under socket activation they wait for the next daemon. */
void client_socket_shut(struct client_socket *server);
void client_socket_close(struct client_socket *server); /* after node_free() */

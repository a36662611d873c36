/* Takes one TCP connection from its first packet to an authenticated TLS session. */
#pragma once

#include "io/config.h"
#include "io/loop.h"
#include "io/tls.h"

#define CONNECT_TIMEOUT_NS (2 * SECOND)
#define HANDSHAKE_TIMEOUT_NS (5 * SECOND)

struct handshake;

/* What a node's handshakes share. */
struct handshake_setup {
	struct event_base *base;
	SSL_CTX *tls;
	const struct config *config;
	uint64_t incarnation;
};

struct handshake_result {
	struct link_hello hello;   /* all zero if none came */
	struct link_answer answer; /* likewise */
	SSL *ssl;                  /* the callee's, with its descriptor; NULL on failure */
	struct error error;
};

/* Comes from the event loop, once. The handshake is already freed. */
typedef void handshake_done(void *context, const struct handshake_result *result);

struct handshake *handshake_dial(const struct handshake_setup *setup, struct endpoint to,
				 const struct link_hello *hello, handshake_done *done,
				 void *context);
struct handshake *handshake_accept(const struct handshake_setup *setup, int fd,
				   uint32_t from_address, handshake_done *done, void *context);
bool handshake_is_connecting(const struct handshake *handshake);
void handshake_cancel(struct handshake *handshake);

/* For a session that will not be used. */
void handshake_discard(SSL *ssl);

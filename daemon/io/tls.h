/* TLS 1.3 with a pre-shared key and a fresh key exchange; no certificates and no tickets. */
#pragma once

#include <openssl/ssl.h>

#include "base/error.h"

enum { TLS_PSK_BYTES = 32 };

SSL_CTX *tls_context_new(struct error *error); /* NULL on failure */
/* `psk` must last until the handshake is over. The descriptor stays the caller's to close. */
SSL *tls_begin(SSL_CTX *context, int fd, bool dialing, const uint8_t psk[TLS_PSK_BYTES]);
/* Why a call gave `result`, or NULL if it only has to wait. */
const char *tls_failure(const SSL *ssl, int result);

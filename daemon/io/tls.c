#include "io/tls.h"

#include <assert.h>
#include <errno.h>
#include <openssl/err.h>
#include <string.h>

#define CIPHER_SUITE "TLS_AES_128_GCM_SHA256"
#define PSK_IDENTITY "replicad"

enum { READ_BUFFER_BYTES = 128 * 1024 };

static SSL_SESSION *session_for(SSL *ssl)
{
	static const uint8_t cipher_suite_number[] = {0x13, 0x01};
	SSL_SESSION *session = SSL_SESSION_new();
	if (session && SSL_SESSION_set1_master_key(session, SSL_get_app_data(ssl), TLS_PSK_BYTES) &&
	    SSL_SESSION_set_cipher(session, SSL_CIPHER_find(ssl, cipher_suite_number)) &&
	    SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION))
		return session;
	SSL_SESSION_free(session);
	return NULL;
}

static int offer_psk(SSL *ssl, UNUSED const EVP_MD *digest, const unsigned char **identity,
		     size_t *length, SSL_SESSION **session)
{
	*identity = (const unsigned char *)PSK_IDENTITY;
	*length = strlen(PSK_IDENTITY);
	*session = session_for(ssl);
	return *session != NULL;
}

/* The greeting has already chosen the key, so the identity says nothing. */
static int find_psk(SSL *ssl, UNUSED const unsigned char *identity, UNUSED size_t length,
		    SSL_SESSION **session)
{
	*session = session_for(ssl);
	return *session != NULL;
}

SSL_CTX *tls_context_new(struct error *error)
{
	SSL_CTX *context = SSL_CTX_new(TLS_method());
	if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
	    !SSL_CTX_set_ciphersuites(context, CIPHER_SUITE)) {
		fail(error, REPLICA_SYSTEM, "OpenSSL does not offer TLS 1.3 with %s", CIPHER_SUITE);
		SSL_CTX_free(context);
		return NULL;
	}
	SSL_CTX_set_psk_use_session_callback(context, offer_psk);
	SSL_CTX_set_psk_find_session_callback(context, find_psk);
	SSL_CTX_set_num_tickets(context, 0);
	SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
	/* Frames carry their length, so a cut cannot pass for an end. */
	SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
	SSL_CTX_clear_options(context, SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
	SSL_CTX_set_default_read_buffer_len(context, READ_BUFFER_BYTES);
	return context;
}

SSL *tls_begin(SSL_CTX *context, int fd, bool dialing, const uint8_t psk[TLS_PSK_BYTES])
{
	SSL *ssl = SSL_new(context);
	bool made = ssl && SSL_set_fd(ssl, fd) && SSL_set_app_data(ssl, (void *)psk);
	assert(made);
	if (dialing) {
		/* No authority is trusted, so a server that answers with a certificate is refused.
		 */
		SSL_set_verify(ssl, SSL_VERIFY_PEER, NULL);
		SSL_set_connect_state(ssl);
	} else {
		SSL_set_accept_state(ssl);
	}
	return ssl;
}

const char *tls_failure(const SSL *ssl, int result)
{
	int saved_errno = errno, kind = SSL_get_error(ssl, result);
	if (kind == SSL_ERROR_WANT_READ || kind == SSL_ERROR_WANT_WRITE)
		return NULL;
	const char *reason = ERR_reason_error_string(ERR_peek_error());
	ERR_clear_error(); /* or it would be blamed on the next connection */
	if (kind == SSL_ERROR_SSL)
		return reason ?: "a TLS error";
	return kind == SSL_ERROR_SYSCALL && saved_errno ? strerror(saved_errno)
							: "it closed the connection";
}

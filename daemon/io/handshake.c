#include "io/handshake.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "io/address.h"
#include "io/greeting.h"

#define UNREACHABLE(...) fail(&handshake->result.error, REPLICA_UNREACHABLE, __VA_ARGS__)

enum { ETHERNET_SEGMENT_BYTES = 1460 };
enum { OPTION_RTO_MIN_US = 45, OPTION_DELACK_MAX_US = 46, RETRANSMIT_US = 20000 };

enum stage { CONNECTING, AWAITING_HELLO, AWAITING_ANSWER, SECURING, SECURED };

struct handshake {
	const struct handshake_setup *setup;
	enum stage stage;
	int fd;
	uint32_t from_address;
	struct event *ready, *deadline;
	uint8_t greeting[LINK_HELLO_BYTES + LINK_ANSWER_BYTES];
	size_t greeting_bytes;
	uint8_t psk[TLS_PSK_BYTES];
	struct handshake_result result;
	handshake_done *done;
	void *context;
};

static void advance(evutil_socket_t fd, short what, void *context);

static void wait_for(struct handshake *handshake, short what)
{
	event_del(handshake->ready);
	event_assign(handshake->ready, handshake->setup->base, handshake->fd, what, advance,
		     handshake);
	event_add(handshake->ready, NULL);
}

static void release(struct handshake *handshake, bool keep_connection)
{
	event_free(handshake->ready);
	event_free(handshake->deadline);
	if (!keep_connection) {
		SSL_free(handshake->result.ssl);
		if (handshake->fd >= 0)
			close(handshake->fd);
	}
	explicit_bzero(handshake->psk, sizeof handshake->psk);
	free(handshake);
}

static void finish(struct handshake *handshake)
{
	struct handshake ended = *handshake;
	explicit_bzero(ended.psk, sizeof ended.psk);
	release(handshake, ended.stage == SECURED);
	if (ended.stage != SECURED)
		ended.result.ssl = NULL;
	ended.done(ended.context, &ended.result);
}

/* A new connection always has room for its first few bytes. */
static bool send_greeting(struct handshake *handshake, codec_layout *layout, void *fields)
{
	struct codec codec = codec_encoder(slice_view(
		handshake->greeting + handshake->greeting_bytes, codec_measure(layout, fields)));
	layout(&codec, fields);
	handshake->greeting_bytes += codec.position;
	ssize_t sent = send(handshake->fd, codec.head.data, codec.position, MSG_NOSIGNAL);
	return sent == (ssize_t)codec.position || UNREACHABLE("%s", strerror(errno));
}

/* Reads the greeting from `start` up to `end`. False while it waits, and on failure. */
static bool receive_greeting(struct handshake *handshake, size_t start, size_t end,
			     codec_layout *layout, void *fields)
{
	ssize_t got = recv(handshake->fd, handshake->greeting + handshake->greeting_bytes,
			   end - handshake->greeting_bytes, 0);
	if (got == 0 || (got < 0 && errno != EAGAIN))
		return UNREACHABLE("%s", got ? strerror(errno) : "it closed the connection");
	handshake->greeting_bytes += MAX(got, 0);
	if (handshake->greeting_bytes < end) {
		wait_for(handshake, EV_READ);
		return false;
	}
	struct message message = {.head = slice_view(handshake->greeting + start, end - start)};
	return codec_decode(layout, message, fields) ||
	       UNREACHABLE("it does not speak replicad's protocol");
}

static void secure(struct handshake *handshake)
{
	SSL *ssl = handshake->result.ssl;
	int result = SSL_do_handshake(ssl);
	if (result == 1 && SSL_session_reused(ssl)) {
		handshake->stage = SECURED;
		return;
	}
	const char *why = result == 1 ? "it did not use the key" : tls_failure(ssl, result);
	if (why)
		UNREACHABLE("the TLS handshake with the cluster key failed: %s", why);
	else
		wait_for(handshake, SSL_want_write(ssl) ? EV_WRITE : EV_READ);
}

static void begin_tls(struct handshake *handshake, const struct key *key, bool dialing)
{
	key_derive(key, "replicad link psk",
		   slice_view(handshake->greeting, sizeof handshake->greeting), handshake->psk,
		   sizeof handshake->psk);
	handshake->result.ssl =
		tls_begin(handshake->setup->tls, handshake->fd, dialing, handshake->psk);
	handshake->stage = SECURING;
	secure(handshake);
}

static void say_hello(struct handshake *handshake)
{
	int failure = 0;
	getsockopt(handshake->fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){sizeof failure});
	if (failure) {
		UNREACHABLE("%s%s", strerror(failure),
			    failure == ECONNREFUSED ? " (is replicad running there?)" : "");
	} else if (send_greeting(handshake, link_hello_layout, &handshake->result.hello)) {
		handshake->stage = AWAITING_ANSWER;
		event_add_ns(handshake->deadline, HANDSHAKE_TIMEOUT_NS);
		wait_for(handshake, EV_READ);
	}
}

static void take_hello(struct handshake *handshake)
{
	const struct config *config = handshake->setup->config;
	struct handshake_result *result = &handshake->result;
	struct link_hello hello = {0};
	if (!receive_greeting(handshake, 0, LINK_HELLO_BYTES, link_hello_layout, &hello))
		return;
	result->hello = hello;
	result->answer = greeting_judge(config, &hello, handshake->from_address,
					handshake->setup->incarnation, &result->error);
	if (send_greeting(handshake, link_answer_layout, &result->answer) && !result->error.code)
		begin_tls(handshake, keyring_find(&config->keyring, result->answer.key_id), false);
}

static void take_answer(struct handshake *handshake)
{
	struct handshake_result *result = &handshake->result;
	if (!receive_greeting(handshake, LINK_HELLO_BYTES, sizeof handshake->greeting,
			      link_answer_layout, &result->answer))
		return;
	const struct key *key =
		greeting_outcome(handshake->setup->config, &result->answer, &result->error);
	if (key)
		begin_tls(handshake, key, true);
}

static void advance(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
	static void (*const steps[])(struct handshake *) = {[CONNECTING] = say_hello,
							    [AWAITING_HELLO] = take_hello,
							    [AWAITING_ANSWER] = take_answer,
							    [SECURING] = secure};
	struct handshake *handshake = context;
	steps[handshake->stage](handshake);
	if (handshake->result.error.code || handshake->stage == SECURED)
		finish(handshake);
}

static void expire(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
	struct handshake *handshake = context;
	if (!handshake->result.error.code)
		UNREACHABLE("%s",
			    handshake->stage == CONNECTING
				    ? "no answer (is the host down, or the port behind a firewall?)"
				    : "it is connected but silent (is it stopped, or overloaded?)");
	finish(handshake);
}

static struct handshake *begin(const struct handshake_setup *setup, int fd, enum stage stage,
			       handshake_done *done, void *context)
{
	struct handshake *handshake = NEW(struct handshake);
	*handshake = (struct handshake){.setup = setup,
					.stage = stage,
					.fd = fd,
					.ready = evtimer_new(setup->base, advance, handshake),
					.deadline = evtimer_new(setup->base, expire, handshake),
					.done = done,
					.context = context};
	if (fd >= 0) {
		setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
		/* From Linux 6.15, a lost last segment need not cost 200 ms. */
		setsockopt(fd, IPPROTO_TCP, OPTION_RTO_MIN_US, &(int){RETRANSMIT_US}, sizeof(int));
		setsockopt(fd, IPPROTO_TCP, OPTION_DELACK_MAX_US, &(int){RETRANSMIT_US / 2},
			   sizeof(int));
	}
	return handshake;
}

/*
 * A switch port with a smaller MTU than its hosts drops large packets without a word, and TCP would
 * stall for good. The dialler's limit binds both directions, and offloading makes it cheap.
 */
static void avoid_jumbo_segments(int fd, struct endpoint to)
{
	if (!address_is_loopback(to.address))
		setsockopt(fd, IPPROTO_TCP, TCP_MAXSEG, &(int){ETHERNET_SEGMENT_BYTES},
			   sizeof(int));
}

/* From the node's own address, which the peer checks. */
static bool start_connecting(int fd, struct endpoint from, struct endpoint to)
{
	struct sockaddr_in source = endpoint_to_socket((struct endpoint){from.address, 0});
	struct sockaddr_in target = endpoint_to_socket(to);
	avoid_jumbo_segments(fd, to);
	return !setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &(int){1}, sizeof(int)) &&
	       !bind(fd, (struct sockaddr *)&source, sizeof source) &&
	       (!connect(fd, (struct sockaddr *)&target, sizeof target) || errno == EINPROGRESS);
}

struct handshake *handshake_dial(const struct handshake_setup *setup, struct endpoint to,
				 const struct link_hello *hello, handshake_done *done,
				 void *context)
{
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	bool started = fd >= 0 && start_connecting(fd, config_own_endpoint(setup->config), to);
	int failure = errno;
	struct handshake *handshake = begin(setup, fd, CONNECTING, done, context);
	handshake->result.hello = *hello;
	if (started)
		wait_for(handshake, EV_WRITE);
	else
		UNREACHABLE("%s", strerror(failure));
	event_add_ns(handshake->deadline, started ? CONNECT_TIMEOUT_NS : 0);
	return handshake;
}

struct handshake *handshake_accept(const struct handshake_setup *setup, int fd,
				   uint32_t from_address, handshake_done *done, void *context)
{
	struct handshake *handshake = begin(setup, fd, AWAITING_HELLO, done, context);
	handshake->from_address = from_address;
	wait_for(handshake, EV_READ);
	event_add_ns(handshake->deadline, HANDSHAKE_TIMEOUT_NS);
	return handshake;
}

bool handshake_is_connecting(const struct handshake *handshake)
{
	return handshake->stage == CONNECTING;
}

void handshake_cancel(struct handshake *handshake)
{
	release(handshake, false);
}

void handshake_discard(SSL *ssl)
{
	int fd = SSL_get_fd(ssl);
	SSL_free(ssl);
	close(fd);
}

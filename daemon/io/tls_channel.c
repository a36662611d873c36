#include "io/tls_channel.h"

#include <assert.h>
#include <errno.h>
#include <event2/buffer.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>

#include "base/memory.h"
#include "host/net.h"
#include "io/frame_reader.h"

enum {
	RECORD_BYTES = SSL3_RT_MAX_PLAIN_LENGTH,
	/* RFC 8446 allows AES-GCM some 2^24 records on one key, and OpenSSL does not count them. */
	RECORDS_PER_KEY = 1 << 22,
	READS_PER_TURN = 4,
	/* What waits beyond this stays in the backlog, where the core can see it. */
	KERNEL_UNSENT_BYTES = 128 * 1024,
};

struct tls_channel {
	SSL *ssl;
	BIO_METHOD *method;
	struct event *readable, *writable;
	const struct tls_channel_events *events;
	void *context;

	struct frame_reader reader;
	unsigned reads_left;

	struct evbuffer *sealed;
	bool blocked;
	uint64_t record_count;
	size_t staged_bytes;
	uint8_t staged[RECORD_BYTES];
};

/* A short read has emptied the socket, which saves the call that would only say so. */
static int read_socket(BIO *bio, char *bytes, int capacity)
{
	struct tls_channel *channel = BIO_get_data(bio);
	ssize_t got = -1;
	errno = EAGAIN;
	if (channel->reads_left) {
		got = recv(event_get_fd(channel->readable), bytes, capacity, 0);
		channel->reads_left = got == capacity ? channel->reads_left - 1 : 0;
	}
	BIO_clear_retry_flags(bio);
	if (got < 0 && errno == EAGAIN)
		BIO_set_retry_read(bio);
	if (got == 0)
		errno = 0;
	return (int)got;
}

static int queue_sealed(BIO *bio, const char *bytes, int length)
{
	struct tls_channel *channel = BIO_get_data(bio);
	return evbuffer_add(channel->sealed, bytes, length) ? -1 : length;
}

static long control_bio(UNUSED BIO *bio, int command, UNUSED long number, UNUSED void *pointer)
{
	return command == BIO_CTRL_FLUSH;
}

static void break_off(struct tls_channel *channel, const char *why)
{
	event_del(channel->readable);
	channel->events->broken(channel->context, why);
}

static bool deliver(struct tls_channel *channel)
{
	bool more = channel->events->frame(channel->context, channel->reader.header.kind,
					   frame_reader_message(&channel->reader));
	frame_reader_reset(&channel->reader);
	return more;
}

static void read_frames(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
	struct tls_channel *channel = context;
	channel->reads_left = READS_PER_TURN;
	for (enum frame_state state = FRAME_PARTIAL; state != FRAME_MALFORMED;) {
		struct slice space = frame_reader_space(&channel->reader);
		int got = SSL_read(channel->ssl, space.data, (int)space.length);
		if (got <= 0) {
			const char *why = tls_failure(channel->ssl, got);
			if (why)
				break_off(channel, why);
			return;
		}
		state = frame_reader_fill(&channel->reader, got);
		if (state == FRAME_WHOLE && !deliver(channel))
			return;
	}
	break_off(channel, "it sent a malformed frame");
}

static void unblock(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
	struct tls_channel *channel = context;
	channel->blocked = false;
	channel->events->writable(channel->context);
}

static void attach_bio(struct tls_channel *channel)
{
	channel->method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "channel");
	assert(channel->method);
	BIO_meth_set_read(channel->method, read_socket);
	BIO_meth_set_write(channel->method, queue_sealed);
	BIO_meth_set_ctrl(channel->method, control_bio);
	BIO *bio = BIO_new(channel->method);
	assert(bio);
	BIO_set_data(bio, channel);
	SSL_set_bio(channel->ssl, bio, bio);
	/* Only from now on, so that the handshake has left no frame unread in a buffer. */
	SSL_set_read_ahead(channel->ssl, 1);
}

struct tls_channel *tls_channel_new(struct event_base *base, SSL *ssl,
				    const struct tls_channel_events *events, void *context)
{
	struct tls_channel *channel = NEW(struct tls_channel);
	int fd = SSL_get_fd(ssl);
	channel->ssl = ssl;
	channel->readable = event_new(base, fd, EV_READ | EV_PERSIST, read_frames, channel);
	channel->writable = event_new(base, fd, EV_WRITE, unblock, channel);
	channel->events = events;
	channel->context = context;
	channel->sealed = evbuffer_new();
	setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){KERNEL_UNSENT_BYTES}, sizeof(int));
	attach_bio(channel);
	return channel;
}

void tls_channel_start(struct tls_channel *channel)
{
	event_add(channel->readable, NULL);
}

void tls_channel_free(struct tls_channel *channel)
{
	SSL_free(channel->ssl);
	BIO_meth_free(channel->method);
	event_free(channel->writable);
	event_close(channel->readable);
	evbuffer_free(channel->sealed);
	frame_reader_reset(&channel->reader);
	free(channel);
}

void tls_channel_secret(const struct tls_channel *channel, const char *label, uint8_t *secret,
			size_t length)
{
	int result = SSL_export_keying_material(channel->ssl, secret, length, label, strlen(label),
						NULL, 0, 0);
	assert(result == 1);
}

static void seal_record(struct tls_channel *channel, const uint8_t *bytes, size_t length)
{
	if (++channel->record_count % RECORDS_PER_KEY == 0)
		SSL_key_update(channel->ssl, SSL_KEY_UPDATE_NOT_REQUESTED);
	int result = SSL_write(channel->ssl, bytes, (int)length);
	if (result <= 0)
		break_off(channel, tls_failure(channel->ssl, result) ?: "TLS refused to write");
}

static void seal_staged(struct tls_channel *channel)
{
	if (channel->staged_bytes)
		seal_record(channel, channel->staged, channel->staged_bytes);
	channel->staged_bytes = 0;
}

/* Small parts gather into one record. Whole records are sealed from where they lie. */
static void append(struct tls_channel *channel, struct slice part)
{
	for (size_t at = 0, taken; at < part.length; at += taken) {
		taken = MIN(part.length - at, RECORD_BYTES - channel->staged_bytes);
		if (taken == RECORD_BYTES) {
			seal_record(channel, part.data + at, taken);
			continue;
		}
		memcpy(channel->staged + channel->staged_bytes, part.data + at, taken);
		channel->staged_bytes += taken;
		if (channel->staged_bytes == RECORD_BYTES)
			seal_staged(channel);
	}
}

void tls_channel_send(struct tls_channel *channel, enum link_frame_kind kind,
		      struct message message)
{
	assert(message.head.length <= LINK_HEAD_MAX && message.payload.length <= LINK_PAYLOAD_MAX);
	struct link_frame_header header = {kind, message.head.length, message.payload.length};
	uint8_t encoded[LINK_FRAME_HEADER_BYTES] = {0};
	struct codec codec = codec_encoder(slice_view(encoded, sizeof encoded));
	link_frame_header_layout(&codec, &header);
	append(channel, codec.head);
	append(channel, message.head);
	append(channel, message.payload);
}

size_t tls_channel_backlog(const struct tls_channel *channel)
{
	return channel->staged_bytes + evbuffer_get_length(channel->sealed);
}

bool tls_channel_flush(struct tls_channel *channel)
{
	if (channel->blocked || !tls_channel_backlog(channel))
		return false;
	seal_staged(channel);
	int sent = evbuffer_write(channel->sealed, event_get_fd(channel->writable));
	if (sent < 0 && errno != EAGAIN) {
		break_off(channel, strerror(errno));
	} else if (evbuffer_get_length(channel->sealed)) {
		channel->blocked = true;
		event_add(channel->writable, NULL);
	}
	return sent > 0;
}

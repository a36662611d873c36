/* The socket: connecting, gathering and sending requests, and cutting replies apart. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "libreplica/handle.h"

enum {
	GATHER_BYTES = 64 * 1024, /* sent as soon as there is this much */
	DIRECT_BYTES = 16 * 1024, /* a payload this large goes from the caller's own buffer */
	RECEIVE_BYTES = 64 * 1024,
	SEND_BUFFER_BYTES = 1024 * 1024,
};

uint64_t clock_ns(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * SECOND + now.tv_nsec;
}

static size_t bytes_length(const struct bytes *bytes)
{
	return bytes->end - bytes->start;
}

/* Room for `length` more at the end, or NULL. */
static uint8_t *bytes_reserve(struct bytes *bytes, size_t length)
{
	size_t kept = bytes_length(bytes);
	if (bytes->start && (!kept || length > bytes->capacity - bytes->end)) {
		memmove(bytes->data, bytes->data + bytes->start, kept);
		bytes->start = 0;
		bytes->end = kept;
	}
	if (length > bytes->capacity - bytes->end) {
		size_t capacity = MAX(kept + length, kept * 2);
		uint8_t *data = realloc(bytes->data, capacity);
		if (!data)
			return NULL;
		bytes->data = data;
		bytes->capacity = capacity;
	}
	return bytes->data + bytes->end;
}

static bool bytes_add(struct bytes *bytes, const uint8_t *data, size_t length)
{
	if (!length)
		return true;
	uint8_t *place = bytes_reserve(bytes, length);
	if (!place)
		return false;
	memcpy(place, data, length);
	bytes->end += length;
	return true;
}

static bool bytes_add_head(struct bytes *bytes, const struct client_message *message)
{
	size_t length = client_measure(message);
	uint8_t *place = bytes_reserve(bytes, length);
	if (!place)
		return false;
	client_encode(message, slice_view(place, length));
	bytes->end += length;
	return true;
}

bool bytes_add_message(struct bytes *bytes, const struct client_message *message)
{
	return bytes_add_head(bytes, message) &&
	       bytes_add(bytes, message->payload.data, message->payload.length);
}

static void bytes_free(struct bytes *bytes)
{
	free(bytes->data);
	*bytes = (struct bytes){0};
}

static bool has_memory(struct replica *replica, bool allocated)
{
	return allocated || fail(&replica->fault, REPLICA_SYSTEM, "out of memory");
}

static bool can_send(const struct replica *replica)
{
	return replica->socket >= 0 && !replica->hung_up && !replica->fault.code;
}

static void count_socket_payload(struct replica *replica, size_t length)
{
	if (length >= DIRECT_BYTES)
		replica->sharing.socket_bytes += length;
}

/* Sends what has gathered and then `payload`; returns the part of that which did not go. */
static struct slice transmit(struct replica *replica, struct slice payload)
{
	struct bytes *output = &replica->output;
	size_t gathered = bytes_length(output);
	if (!can_send(replica) || replica->full || !gathered)
		return payload;
	struct iovec parts[] = {{output->data + output->start, gathered},
				{payload.data, payload.length}};
	struct msghdr header = {.msg_iov = parts, .msg_iovlen = COUNT_OF(parts)};
	ssize_t result = sendmsg(replica->socket, &header, MSG_NOSIGNAL);
	if (result < 0 && (errno == EPIPE || errno == ECONNRESET))
		replica->hung_up = true;
	else if (result < 0 && errno != EAGAIN && errno != EINTR)
		fail(&replica->fault, REPLICA_SYSTEM, "cannot send to replicad: %m");
	size_t sent = MAX(result, 0), payload_sent = sent - MIN(sent, gathered);
	replica->full = sent < gathered + payload.length;
	output->start += sent - payload_sent;
	return slice_part(payload, payload_sent, payload.length - payload_sent);
}

void connection_send(struct replica *replica, const struct client_message *message)
{
	struct client_message sent = *message;
	sent.in_ring = can_send(replica) && ring_put(&replica->sharing.requests, sent.payload);
	if (!can_send(replica) || !has_memory(replica, bytes_add_head(&replica->output, &sent)))
		return;
	struct slice rest = sent.in_ring ? (struct slice){0} : sent.payload;
	count_socket_payload(replica, rest.length);
	if (rest.length >= DIRECT_BYTES)
		rest = transmit(replica, rest);
	has_memory(replica, bytes_add(&replica->output, rest.data, rest.length));
}

void connection_send_encoded(struct replica *replica, struct bytes *message)
{
	has_memory(replica, bytes_add(&replica->output, message->data, message->end));
	bytes_free(message);
}

/* A path too long for an address is reached through a descriptor. */
static int connect_path(int fd, const char *path)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	int file = -1;
	if (strlen(path) < sizeof address.sun_path)
		memcpy(address.sun_path, path, strlen(path));
	else if ((file = open(path, O_PATH | O_CLOEXEC)) >= 0)
		snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d", file);
	else
		return errno;
	int cause = connect(fd, (struct sockaddr *)&address, sizeof address) ? errno : 0;
	if (file >= 0)
		close(file);
	return cause;
}

static void fail_to_connect(struct replica *replica, int cause)
{
	bool denied = cause == EACCES || cause == EPERM;
	bool exhausted = cause == EMFILE || cause == ENFILE || cause == ENOMEM;
	struct error error;
	errno = cause;
	fail(&error,
	     exhausted ? REPLICA_SYSTEM
	     : denied  ? REPLICA_DENIED
		       : REPLICA_NO_DAEMON,
	     "cannot connect to replicad at %s: %m%s", replica->path,
	     exhausted ? ""
	     : denied  ? " (is this user in the socket's group?)"
		       : " (is the daemon running?)");
	calls_fail(replica, false, &error);
}

static void connect_to_daemon(struct replica *replica)
{
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	int cause = fd < 0 ? errno : connect_path(fd, replica->path);
	if (cause) {
		if (fd >= 0)
			close(fd);
		if (cause == EAGAIN) /* the daemon's backlog is full */
			replica->connect_ns = clock_ns() + 10 * MILLISECOND;
		else
			fail_to_connect(replica, cause);
		return;
	}
	setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){SEND_BUFFER_BYTES}, sizeof(int));
	replica->socket = fd;
	struct client_hello hello = {CLIENT_MAGIC, CLIENT_VERSION};
	connection_send(replica, &(struct client_message){CLIENT_HELLO, 0, client_hello_layout,
							  .fields = &hello});
}

void connection_drop(struct replica *replica)
{
	if (replica->socket < 0)
		return;
	loop_watch_socket(replica, false);
	close(replica->socket);
	replica->socket = -1;
	calls_fail(replica, true, &replica->fault);
	sharing_end(replica);
	bytes_free(&replica->input);
	bytes_free(&replica->output);
	replica->welcomed = replica->full = replica->hung_up = false;
	replica->fault.code = REPLICA_OK;
	replica->subscription.established = 0;
}

/* A daemon that went away during a lull must not cost the next call: that one can reconnect. */
static void notice_hang_up(struct replica *replica)
{
	struct pollfd socket = {replica->socket, POLLRDHUP, 0};
	if (replica->welcomed && clock_ns() - replica->heard_ns > MILLISECOND &&
	    poll(&socket, 1, 0) > 0)
		replica->hung_up = true;
}

void connection_push(struct replica *replica)
{
	replica->connect_ns = NEVER;
	sharing_ask_if_worthwhile(replica);
	if (!TAILQ_EMPTY(&replica->waiting) || writers_have_work(replica)) {
		if (replica->socket < 0)
			connect_to_daemon(replica);
		else
			notice_hang_up(replica);
	}
	replica->full = false;
	if (can_send(replica))
		calls_admit(replica);
	while (can_send(replica) && !replica->full && writers_have_work(replica)) {
		if (bytes_length(&replica->output) >= GATHER_BYTES)
			transmit(replica, (struct slice){0});
		else
			writers_send_next(replica);
	}
	transmit(replica, (struct slice){0});
	if (replica->fault.code)
		connection_drop(replica);
}

static bool take_reply(struct replica *replica, const struct client_header *header,
		       struct message message)
{
	if (header->type == CLIENT_GOODBYE)
		return codec_decode(client_error_layout, message, &replica->fault) &&
		       replica->fault.code;
	if (!replica->welcomed) {
		struct client_hello hello;
		replica->welcomed = header->type == CLIENT_WELCOME &&
				    codec_decode(client_hello_layout, message, &hello) &&
				    hello.version == CLIENT_VERSION;
		return replica->welcomed;
	}
	if (header->type == CLIENT_EVENT)
		return subscription_receive(replica, header->call, message);
	struct call *call = call_find(replica, header->call);
	return !call || call_receive(call, header->type, message);
}

static bool take_body(struct replica *replica, const struct client_header *header,
		      struct slice body)
{
	struct ring *ring = &replica->sharing.replies;
	if (!header->in_ring) {
		count_socket_payload(replica, header->payload_bytes);
		return take_reply(replica, header, client_split(header, body));
	}
	if (!ring->bytes || header->payload_bytes > ring->size)
		return false;
	bool sound = take_reply(replica, header,
				(struct message){body, ring_take(ring, header->payload_bytes)});
	ring_give_room(ring);
	return sound;
}

/* The whole length of the message that comes next, as far as it is known. */
static uint64_t next_message_bytes(const struct bytes *input, struct client_header *header)
{
	if (bytes_length(input) < CLIENT_HEADER_BYTES)
		return CLIENT_HEADER_BYTES;
	*header = client_header_decode(input->data + input->start);
	return CLIENT_HEADER_BYTES + client_body_bytes(header);
}

static void take_replies(struct replica *replica)
{
	struct bytes *input = &replica->input;
	while (!replica->fault.code && !replica->closing) {
		struct client_header header = {0};
		uint64_t length = next_message_bytes(input, &header);
		bool sound = length <= CLIENT_HEADER_BYTES + CLIENT_REPLY_MAX;
		if (sound && length > bytes_length(input))
			return;
		if (sound) {
			struct slice body =
				slice_view(input->data + input->start + CLIENT_HEADER_BYTES,
					   length - CLIENT_HEADER_BYTES);
			input->start += length;
			sound = take_body(replica, &header, body);
		}
		if (!sound)
			fail(&replica->fault, REPLICA_NO_DAEMON,
			     "what listens at %s does not speak replicad's protocol %d",
			     replica->path, CLIENT_VERSION);
		calls_run_callbacks(replica);
	}
}

/* A large message is read to just past its end, so that little is left to move to the front. */
static size_t bytes_to_receive(const struct bytes *input)
{
	struct client_header header;
	size_t length = next_message_bytes(input, &header);
	size_t missing = length - MIN(length, bytes_length(input));
	return length >= RECEIVE_BYTES ? missing + 512 : missing + RECEIVE_BYTES;
}

bool connection_receive(struct replica *replica)
{
	if (replica->socket < 0)
		return false;
	size_t wanted = bytes_to_receive(&replica->input);
	uint8_t *place = bytes_reserve(&replica->input, wanted);
	ssize_t received = has_memory(replica, place) ? sharing_receive(replica, place, wanted) : 0;
	if (received > 0) {
		replica->input.end += received;
		replica->heard_ns = clock_ns();
		take_replies(replica);
	} else if (place && (received == 0 || (errno != EAGAIN && errno != EINTR))) {
		fail(&replica->fault, REPLICA_NO_DAEMON, "replicad at %s closed the connection",
		     replica->path);
	}
	if (replica->fault.code)
		connection_drop(replica);
	return (size_t)received == wanted;
}

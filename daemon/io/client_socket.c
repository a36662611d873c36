#include "io/client_socket.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/memory.h"
#include "io/listener.h"
#include "replicate/clients.h"

enum {
	READS_PER_TURN = 4,
	SEND_BUFFER_BYTES = 1024 * 1024, /* or as much as net.core.wmem_max allows */
	SOCKET_MODE = 0660,
};

struct client_socket {
	struct event_base *base;
	struct log *log;
	void (*wake)(void *context);
	void *context;
	struct core *core;

	struct sockaddr_un address;
	bool inherited;
	int fd; /* until the listener takes it */
	struct listener *listener;
};

struct connection {
	struct client_link link;
	struct client_socket *server;
	struct client *client;
	struct event *readable, *writable;
	bool paused, ended;
	struct iovec shared;
	int shared_fd; /* until it has been sent */
};

static size_t total_bytes(const struct iovec *parts, size_t count)
{
	size_t bytes = 0;
	for (size_t i = 0; i < count; i++)
		bytes += parts[i].iov_len;
	return bytes;
}

/* The seals keep a client from shrinking the memory, which would raise SIGBUS here. */
static uint8_t *share_memory(struct client_link *link, size_t bytes)
{
	struct connection *connection = CONTAINER_OF(link, struct connection, link);
	int fd = memfd_create("replicad-client", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (fd < 0)
		return NULL;
	void *memory = MAP_FAILED;
	if (!ftruncate(fd, (off_t)bytes) &&
	    !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
		memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (memory == MAP_FAILED) {
		close(fd);
		return NULL;
	}
	connection->shared = (struct iovec){memory, bytes};
	connection->shared_fd = fd;
	return memory;
}

static void close_shared_fd(struct connection *connection)
{
	if (connection->shared_fd >= 0)
		close(connection->shared_fd);
	connection->shared_fd = -1;
}

static ssize_t send_with_shared_fd(struct connection *connection, struct msghdr message)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(int))];
	} control = {.bytes = {0}};
	if (connection->shared_fd >= 0) {
		control.header.cmsg_len = CMSG_LEN(sizeof(int));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(control.bytes + CMSG_LEN(0), &connection->shared_fd, sizeof(int));
		message.msg_control = &control;
		message.msg_controllen = sizeof control;
	}
	ssize_t sent = sendmsg(event_get_fd(connection->writable), &message, MSG_NOSIGNAL);
	if (sent > 0)
		close_shared_fd(connection);
	return sent;
}

static size_t write_parts(struct client_link *link, const struct iovec *parts, size_t count)
{
	struct connection *connection = CONTAINER_OF(link, struct connection, link);
	struct msghdr message = {.msg_iov = (struct iovec *)parts,
				 .msg_iovlen = MIN(count, UIO_MAXIOV)};
	size_t bytes = total_bytes(parts, count);
	ssize_t sent = send_with_shared_fd(connection, message);
	if (sent < 0 && errno != EAGAIN) {
		/* With bytes missing the connection is useless, so both ends must see it end. */
		shutdown(event_get_fd(connection->writable), SHUT_RDWR);
		return bytes;
	}
	sent = MAX(sent, 0);
	if ((size_t)sent < bytes)
		event_add(connection->writable, NULL);
	return sent;
}

static void pause_reading(struct client_link *link, bool paused)
{
	struct connection *connection = CONTAINER_OF(link, struct connection, link);
	connection->paused = paused;
	if (paused || connection->ended)
		event_del(connection->readable);
	else
		event_add(connection->readable, NULL);
}

static void close_connection(struct client_link *link)
{
	struct connection *connection = CONTAINER_OF(link, struct connection, link);
	close_shared_fd(connection);
	if (connection->shared.iov_base)
		munmap(connection->shared.iov_base, connection->shared.iov_len);
	event_free(connection->writable);
	event_close(connection->readable);
	free(connection);
}

static void read_requests(evutil_socket_t fd, UNUSED short what, void *context)
{
	struct connection *connection = context;
	connection->server->wake(connection->server->context);
	for (int i = 0; i < READS_PER_TURN && !connection->paused; i++) {
		struct iovec parts[2];
		size_t count = client_input(connection->client, parts);
		size_t room = total_bytes(parts, count);
		ssize_t got = readv(fd, parts, (int)count);
		if (got > 0) {
			client_received(connection->client, got);
		} else if (got == 0 || errno != EAGAIN) {
			connection->ended = true;
			event_del(connection->readable);
			client_hung_up(connection->client);
		}
		if (got <= 0 || (size_t)got < room)
			return;
	}
}

static void has_room(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
	struct connection *connection = context;
	connection->server->wake(connection->server->context);
	client_writable(connection->client);
}

/* The caller frees the result. Asking with no room tells how much is needed. */
static uint32_t *groups_of(int fd, size_t *count)
{
	socklen_t bytes = 0;
	getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &bytes);
	uint32_t *groups = must_alloc(bytes);
	bool known = bytes && !getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, groups, &bytes);
	*count = known ? bytes / sizeof *groups : 0;
	return groups;
}

static void accepted(void *context, int fd, UNUSED const struct sockaddr *from)
{
	struct client_socket *server = context;
	struct ucred peer;
	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer})) {
		close(fd);
		return;
	}
	setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){SEND_BUFFER_BYTES}, sizeof(int));
	struct connection *connection = NEW(struct connection);
	*connection = (struct connection){
		.link = {write_parts, pause_reading, close_connection, share_memory},
		.shared_fd = -1,
		.server = server,
		.readable = event_new(server->base, fd, EV_READ | EV_PERSIST, read_requests,
				      connection),
		.writable = event_new(server->base, fd, EV_WRITE, has_room, connection)};
	event_add(connection->readable, NULL);

	struct credentials credentials = {.pid = peer.pid,
					  .uid = peer.uid,
					  .gid = peer.gid,
					  .privileged = peer.uid == 0 || peer.uid == geteuid()};
	uint32_t *groups = groups_of(fd, &credentials.group_count);
	credentials.groups = groups;
	server->wake(server->context);
	connection->client = client_accept(server->core, &connection->link, &credentials);
	free(groups);
}

static int new_socket(void)
{
	return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

/* Removes the socket of a daemon that died, and nothing else. */
static bool clear_path(const struct sockaddr_un *address, struct error *error)
{
	struct stat status;
	if (lstat(address->sun_path, &status))
		return true;
	if (!S_ISSOCK(status.st_mode))
		return fail(error, REPLICA_SYSTEM, "%s exists and is not a socket",
			    address->sun_path);
	int probe = new_socket();
	int failure = connect(probe, (const struct sockaddr *)address, sizeof *address) ? errno : 0;
	close(probe);
	if (!failure || failure == EAGAIN)
		return fail(error, REPLICA_SYSTEM,
			    "the socket %s is in use by another daemon, or by replicad.socket",
			    address->sun_path);
	if (failure == ECONNREFUSED)
		unlink(address->sun_path);
	return true;
}

static bool make_socket(struct client_socket *server, struct error *error)
{
	const char *path = server->address.sun_path;
	struct sockaddr_un folder = server->address;
	if (mkdir(dirname(folder.sun_path), 0755) && errno != EEXIST)
		return fail(error, REPLICA_SYSTEM, "cannot make the folder of the socket %s: %s",
			    path, strerror(errno));
	if (!clear_path(&server->address, error))
		return false;
	server->fd = new_socket();
	if (server->fd >= 0 &&
	    !bind(server->fd, (struct sockaddr *)&server->address, sizeof server->address) &&
	    !chmod(path, SOCKET_MODE) && !listen(server->fd, SOMAXCONN))
		return true;
	fail(error, REPLICA_SYSTEM, "cannot make the socket %s: %s", path, strerror(errno));
	if (server->fd >= 0)
		close(server->fd);
	return false;
}

/* Clients would look for the daemon in vain if the two paths differed. */
static bool inherit_socket(struct client_socket *server, struct error *error)
{
	const char *path = server->address.sun_path;
	int count = sd_listen_fds(true);
	for (int fd = SD_LISTEN_FDS_START; fd < SD_LISTEN_FDS_START + count; fd++) {
		if (sd_is_socket_unix(fd, SOCK_STREAM, true, path, 0) > 0) {
			server->fd = fd;
			server->inherited = true;
			evutil_make_socket_nonblocking(fd);
		}
	}
	return count <= 0 || server->inherited ||
	       fail(error, REPLICA_INVALID,
		    "the configured socket, %s, is not the one that systemd listens on; "
		    "give replicad.socket the same ListenStream=",
		    path);
}

struct client_socket *client_socket_open(struct event_base *base, const char *path, struct log *log,
					 void (*wake)(void *context), void *context,
					 struct error *error)
{
	struct client_socket *server = NEW(struct client_socket);
	*server = (struct client_socket){.base = base,
					 .log = log,
					 .wake = wake,
					 .context = context,
					 .address = {AF_UNIX, ""}};
	snprintf(server->address.sun_path, sizeof server->address.sun_path, "%s", path);
	if (inherit_socket(server, error) && (server->inherited || make_socket(server, error)))
		return server;
	free(server);
	return NULL;
}

void client_socket_serve(struct client_socket *server, struct core *core)
{
	server->core = core;
	server->listener = listener_new(server->base, server->fd, server->log, accepted, server);
}

void client_socket_shut(struct client_socket *server)
{
	if (server->fd < 0)
		return;
	if (!server->inherited)
		unlink(server->address.sun_path);
	if (server->listener)
		listener_free(server->listener);
	else
		close(server->fd);
	server->listener = NULL;
	server->fd = -1;
}

void client_socket_close(struct client_socket *server)
{
	client_socket_shut(server);
	free(server);
}

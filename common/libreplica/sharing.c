/* Gets shared memory for a connection that carries bulk. Without it, all goes through the socket.
 */
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libreplica/handle.h"

/* Less would not repay the page faults. */
#define WORTHWHILE_BYTES (16 * MIB)

void sharing_ask_if_worthwhile(struct replica *replica)
{
	struct sharing *sharing = &replica->sharing;
	if (sharing->offered || sharing->socket_bytes < WORTHWHILE_BYTES ||
	    call_find(replica, sharing->asking))
		return;
	sharing->socket_bytes = 0;
	struct call *call = call_new(replica, "share", NULL, NULL, NULL);
	if (!call)
		return;
	sharing->asking = call->id;
	call->timeout_ns = 0;
	call_move(call, &replica->waiting);
	call_prepare(call, (struct client_message){CLIENT_SHARE, .layout = client_empty_layout});
}

static void map_memory(struct sharing *sharing, int fd)
{
	struct stat status;
	if (sharing->memory || fstat(fd, &status) || status.st_size != RING_MEMORY_BYTES)
		return;
	uint8_t *memory = mmap(NULL, RING_MEMORY_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (memory == MAP_FAILED)
		return;
	sharing->memory = memory;
	sharing->requests = ring_of_requests(memory);
	sharing->replies = ring_of_replies(memory);
	ring_give_room(&sharing->replies);
}

ssize_t sharing_receive(struct replica *replica, void *place, size_t length)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(int))];
	} control = {.bytes = {0}};
	struct msghdr message = {.msg_iov = &(struct iovec){place, length},
				 .msg_iovlen = 1,
				 .msg_control = &control,
				 .msg_controllen = CMSG_LEN(sizeof(int))};
	ssize_t received = recvmsg(replica->socket, &message, MSG_CMSG_CLOEXEC);
	if (received <= 0)
		return received;
	replica->sharing.offered |= message.msg_controllen || (message.msg_flags & MSG_CTRUNC);
	if (message.msg_controllen && control.header.cmsg_type == SCM_RIGHTS) {
		int fd;
		memcpy(&fd, control.bytes + CMSG_LEN(0), sizeof fd);
		map_memory(&replica->sharing, fd);
		close(fd);
	}
	return received;
}

void sharing_end(struct replica *replica)
{
	if (replica->sharing.memory)
		munmap(replica->sharing.memory, RING_MEMORY_BYTES);
	replica->sharing = (struct sharing){0};
}

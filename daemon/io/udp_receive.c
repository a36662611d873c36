#include <errno.h>
#include <event2/event.h>
#include <netinet/udp.h>
#include <stdalign.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "io/udp_state.h"

enum {
	BATCH_BURSTS = 16,
	BATCHES_PER_TURN = 4,
	BUFFER_BYTES = 64 * 1024,
	CONTROL_BYTES = CMSG_SPACE(sizeof(struct timespec)) + CMSG_SPACE(sizeof(int)),
};

#define PLAUSIBLE_WAIT_NS (2 * SECOND)

/* The kernel stamps with the wall clock. */
struct clocks {
	uint64_t wall_ns, monotonic_ns;
};

static void pass_on(struct udp *udp, struct mmsghdr *received, struct clocks now)
{
	struct slice burst = slice_view(received->msg_hdr.msg_iov->iov_base, received->msg_len);
	int datagram_bytes = (int)burst.length;
	uint64_t waited_ns = 0;
	for (struct cmsghdr *control = CMSG_FIRSTHDR(&received->msg_hdr); control;
	     control = CMSG_NXTHDR(&received->msg_hdr, control)) {
		struct timespec stamp;
		if (control->cmsg_level == SOL_UDP && control->cmsg_type == UDP_GRO) {
			memcpy(&datagram_bytes, CMSG_DATA(control), sizeof datagram_bytes);
		} else if (control->cmsg_level == SOL_SOCKET &&
			   control->cmsg_type == SCM_TIMESTAMPNS) {
			memcpy(&stamp, CMSG_DATA(control), sizeof stamp);
			waited_ns = now.wall_ns - udp_nanoseconds(stamp);
		}
	}
	if (datagram_bytes <= 0)
		return;
	udp->other.ours.in_bytes +=
		burst.length + howmany(burst.length, datagram_bytes) * UDP_PACKET_HEADERS_BYTES;
	udp->options.receive(udp->options.context, burst, (size_t)datagram_bytes,
			     now.monotonic_ns - (waited_ns < PLAUSIBLE_WAIT_NS ? waited_ns : 0));
}

static int receive_batch(struct udp_listener *listener)
{
	struct udp *udp = listener->udp;
	struct mmsghdr batch[BATCH_BURSTS];
	struct iovec buffers[BATCH_BURSTS];
	alignas(struct cmsghdr) char controls[BATCH_BURSTS][CONTROL_BYTES];
	for (size_t i = 0; i < BATCH_BURSTS; i++) {
		buffers[i] = (struct iovec){udp->buffers + i * BUFFER_BYTES, BUFFER_BYTES};
		batch[i].msg_hdr = (struct msghdr){.msg_iov = &buffers[i],
						   .msg_iovlen = 1,
						   .msg_control = controls[i],
						   .msg_controllen = CONTROL_BYTES};
	}
	int count = recvmmsg(listener->socket, batch, BATCH_BURSTS, 0, NULL);
	/* In this order, a pause between the two can only make a datagram look late. */
	struct timespec wall;
	clock_gettime(CLOCK_REALTIME, &wall);
	struct clocks now = {udp_nanoseconds(wall), monotonic_ns()};
	for (int i = 0; i < count; i++)
		pass_on(udp, &batch[i], now);
	if (listener != udp->unicast)
		udp_measure_other_traffic(udp, now.monotonic_ns);
	return count;
}

static void on_readable(evutil_socket_t socket UNUSED, short what UNUSED, void *listener)
{
	for (int i = 0; i < BATCHES_PER_TURN && receive_batch(listener) == BATCH_BURSTS; i++)
		;
}

static void watch(struct udp_listener *listener)
{
	if (listener->udp->dozing)
		event_del(listener->readable);
	else
		event_add(listener->readable, NULL);
}

void udp_doze(struct udp *udp, bool dozing)
{
	if (udp->dozing == dozing)
		return;
	udp->dozing = dozing;
	struct udp_listener *listener;
	LIST_FOREACH (listener, &udp->multicast, link)
		watch(listener);
	watch(udp->unicast);
}

void udp_collect(struct udp *udp)
{
	if (!udp->dozing)
		return;
	struct udp_listener *listener;
	LIST_FOREACH (listener, &udp->multicast, link)
		on_readable(listener->socket, EV_READ, listener);
	on_readable(udp->unicast->socket, EV_READ, udp->unicast);
}

static bool prepare(struct udp *udp, int socket, struct endpoint endpoint, bool multicast)
{
	udp_ask_for_buffer(socket, SO_RCVBUFFORCE, SO_RCVBUF, udp->options.receive_buffer_bytes);
	int granted = 0;
	socklen_t length = sizeof granted;
	struct sockaddr_in address = endpoint_to_socket(endpoint);
	bool ready = getsockopt(socket, SOL_SOCKET, SO_RCVBUF, &granted, &length) == 0 &&
		     udp_set_option(socket, SOL_SOCKET, SO_TIMESTAMPNS, 1) &&
		     udp_set_option(socket, SOL_SOCKET, SO_REUSEADDR, multicast) &&
		     udp_set_option(socket, SOL_UDP, UDP_GRO, multicast) &&
		     udp_set_option(socket, IPPROTO_IP, IP_MULTICAST_ALL, 0) &&
		     bind(socket, (struct sockaddr *)&address, sizeof address) == 0;
	/* The kernel doubles the figure, to cover its own overhead. */
	udp->granted_buffer_bytes = (uint32_t)granted / 2;
	return ready;
}

struct udp_listener *udp_listen(struct udp *udp, struct endpoint endpoint, bool multicast)
{
	int descriptor = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (descriptor < 0)
		return NULL;
	if (!prepare(udp, descriptor, endpoint, multicast)) {
		int cause = errno;
		close(descriptor);
		errno = cause;
		return NULL;
	}
	if (!udp->buffers)
		udp->buffers = must_resize(NULL, BATCH_BURSTS, BUFFER_BYTES);
	struct udp_listener *listener = NEW(struct udp_listener);
	*listener = (struct udp_listener){.udp = udp, .socket = descriptor};
	listener->readable =
		event_new(udp->base, descriptor, EV_READ | EV_PERSIST, on_readable, listener);
	watch(listener);
	return listener;
}

void udp_stop_listening(struct udp_listener *listener)
{
	if (!listener)
		return;
	event_free(listener->readable);
	close(listener->socket);
	free(listener);
}

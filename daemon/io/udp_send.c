#include "io/udp_state.h"

#include <errno.h>
#include <linux/errqueue.h>
#include <linux/net_tstamp.h>
#include <netinet/udp.h>
#include <stdalign.h>
#include <string.h>

#define TIMING_GAP_NS (400 * MICROSECOND)
#define UNANSWERED_NS (100 * MILLISECOND)

enum {
	SEND_BUFFER_BYTES = 4 * 1024 * 1024,
	STAMPS_PER_READ = 16,
	STAMP_CONTROL_BYTES =
		CMSG_SPACE(sizeof(struct scm_timestamping)) +
		CMSG_SPACE(sizeof(struct sock_extended_err) + sizeof(struct sockaddr_in)),
};

void udp_aim_data_socket(struct udp *udp)
{
	struct ip_mreqn request = {.imr_ifindex = (int)interface_now(udp->interface).index};
	setsockopt(udp->data_socket, IPPROTO_IP, IP_MULTICAST_IF, &request, sizeof request);
}

bool udp_open_data_socket(struct udp *udp)
{
	int data = udp->data_socket = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (data < 0)
		return false;
	udp_ask_for_buffer(data, SO_SNDBUFFORCE, SO_SNDBUF, SEND_BUFFER_BYTES);
	udp_aim_data_socket(udp);
	struct sockaddr_in address =
		endpoint_to_socket((struct endpoint){udp->options.self.address, 0});
	return udp_set_option(data, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO) &&
	       udp_set_option(data, IPPROTO_IP, IP_RECVERR, 1) &&
	       udp_set_option(data, SOL_SOCKET, SO_TIMESTAMPING,
			      SOF_TIMESTAMPING_SOFTWARE | SOF_TIMESTAMPING_OPT_ID |
				      SOF_TIMESTAMPING_OPT_TSONLY) &&
	       bind(data, (struct sockaddr *)&address, sizeof address) == 0;
}

/* Stacked devices stamp a burst again: only the first stamp of each kind counts. */
static void take_stamp(struct udp *udp, struct msghdr *message, uint64_t now_ns)
{
	struct scm_timestamping stamp = {0};
	struct sock_extended_err about = {0};
	for (struct cmsghdr *control = CMSG_FIRSTHDR(message); control;
	     control = CMSG_NXTHDR(message, control)) {
		if (control->cmsg_level == SOL_SOCKET && control->cmsg_type == SCM_TIMESTAMPING)
			memcpy(&stamp, CMSG_DATA(control), sizeof stamp);
		else if (control->cmsg_level == IPPROTO_IP && control->cmsg_type == IP_RECVERR)
			memcpy(&about, CMSG_DATA(control), sizeof about);
	}
	if (about.ee_origin != SO_EE_ORIGIN_TIMESTAMPING)
		return;
	uint32_t burst = about.ee_data;
	struct timed_burst *timed = &udp->timing.bursts[burst % UDP_TIMED_BURSTS];
	uint64_t at_ns = udp_nanoseconds(stamp.ts[0]);
	if (about.ee_info == SCM_TSTAMP_SCHED && (int32_t)(burst - udp->timing.next_queued) >= 0) {
		udp->timing.next_queued = burst + 1;
		*timed = (struct timed_burst){now_ns, at_ns, udp->timing.wire_bytes};
	} else if (about.ee_info == SCM_TSTAMP_SND &&
		   (int32_t)(burst - udp->timing.next_left) >= 0) {
		udp->timing.next_left = burst + 1;
		uint64_t wait_ns =
			at_ns - timed->queued_wall_ns < SECOND ? at_ns - timed->queued_wall_ns : 0;
		udp->timing.latest =
			(struct departure){timed->sent_ns + wait_ns, wait_ns, timed->wire_bytes};
		udp->timing.answered_ns = now_ns;
	}
}

static int read_stamps(struct udp *udp, uint64_t now_ns)
{
	struct mmsghdr stamps[STAMPS_PER_READ];
	alignas(struct cmsghdr) char controls[STAMPS_PER_READ][STAMP_CONTROL_BYTES];
	for (size_t i = 0; i < STAMPS_PER_READ; i++)
		stamps[i].msg_hdr = (struct msghdr){.msg_control = controls[i],
						    .msg_controllen = STAMP_CONTROL_BYTES};
	int count = recvmmsg(udp->data_socket, stamps, STAMPS_PER_READ, MSG_ERRQUEUE, NULL);
	for (int i = 0; i < count; i++)
		take_stamp(udp, &stamps[i].msg_hdr, now_ns);
	return count;
}

static void time_departure(struct udp *udp, uint64_t now_ns)
{
	udp->timing.asked_ns = now_ns;
	while (read_stamps(udp, now_ns) == STAMPS_PER_READ)
		;
	/* With a driver that stamps nothing, bursts are taken to leave at once. */
	if (now_ns > udp->timing.answered_ns + UNANSWERED_NS)
		udp->timing.latest = (struct departure){now_ns, 0, udp->timing.wire_bytes};
}

static void add_control(struct msghdr *message, int level, int type, const void *value,
			size_t bytes)
{
	struct cmsghdr *control = (void *)((char *)message->msg_control + message->msg_controllen);
	*control = (struct cmsghdr){
		.cmsg_len = CMSG_LEN(bytes), .cmsg_level = level, .cmsg_type = type};
	memcpy(CMSG_DATA(control), value, bytes);
	message->msg_controllen += CMSG_SPACE(bytes);
}

static int send_whole(int socket, struct msghdr message, uint16_t segment_bytes, bool timed)
{
	uint32_t stamps = SOF_TIMESTAMPING_TX_SCHED | SOF_TIMESTAMPING_TX_SOFTWARE;
	alignas(struct cmsghdr) char controls[2 * CMSG_SPACE(sizeof stamps)] = {0};
	message.msg_control = controls;
	if (segment_bytes)
		add_control(&message, SOL_UDP, UDP_SEGMENT, &segment_bytes, sizeof segment_bytes);
	if (timed)
		add_control(&message, SOL_SOCKET, SO_TIMESTAMPING, &stamps, sizeof stamps);
	return sendmsg(socket, &message, 0) < 0 ? -errno : 0;
}

static int send_one_by_one(int socket, struct msghdr message, size_t datagram_bytes, bool timed)
{
	uint8_t bytes[UINT16_MAX];
	size_t length = 0;
	for (size_t i = 0; i < message.msg_iovlen; length += message.msg_iov[i++].iov_len)
		memcpy(bytes + length, message.msg_iov[i].iov_base, message.msg_iov[i].iov_len);
	int result = 0;
	for (size_t at = 0; at < length && result == 0; at += datagram_bytes) {
		struct iovec datagram = {bytes + at, MIN(datagram_bytes, length - at)};
		message.msg_iov = &datagram;
		message.msg_iovlen = 1;
		result = send_whole(socket, message, 0, timed && at == 0);
	}
	return result;
}

static int send_segmented(struct udp *udp, int socket, struct msghdr message, size_t datagram_bytes,
			  bool timed)
{
	if (udp->segments_by_hand)
		return send_one_by_one(socket, message, datagram_bytes, timed);
	int result = send_whole(socket, message, (uint16_t)datagram_bytes, timed);
	if (result != -EIO && result != -EINVAL && result != -EMSGSIZE)
		return result;
	/* Offload is to blame only if the same datagrams go out without it. */
	int by_hand = send_one_by_one(socket, message, datagram_bytes, false);
	if (by_hand == 0) {
		udp->segments_by_hand = true;
		udp->counters.segmentation_refusals.value++;
		log_line(udp->log, LOG_LEVEL_WARNING, (struct log_fields){0},
			 "the device refuses UDP segmentation (%s); sending plain datagrams, at "
			 "more CPU",
			 strerror(-result));
	}
	return by_hand;
}

int udp_send_burst(struct udp *udp, struct endpoint to, const struct iovec *parts,
		   size_t part_count, size_t datagram_bytes)
{
	/* Routing would find another interface. */
	if (!interface_now(udp->interface).up)
		return -ENETDOWN;
	size_t length = 0;
	for (size_t i = 0; i < part_count; i++)
		length += parts[i].iov_len;
	struct sockaddr_in address = endpoint_to_socket(to);
	struct msghdr message = {.msg_name = &address,
				 .msg_namelen = sizeof address,
				 .msg_iov = (struct iovec *)parts,
				 .msg_iovlen = part_count};
	bool multicast = IN_MULTICAST(to.address);
	int socket = multicast ? udp->data_socket : udp->unicast->socket;
	uint64_t now_ns = monotonic_ns();
	bool timed = multicast && now_ns >= udp->timing.asked_ns + TIMING_GAP_NS;
	int result = length > datagram_bytes
			     ? send_segmented(udp, socket, message, datagram_bytes, timed)
			     : send_whole(socket, message, 0, timed);
	udp->counters.local_drops.value += result == -ENOBUFS || result == -EAGAIN;
	size_t wire_bytes =
		result ? 0 : length + howmany(length, datagram_bytes) * UDP_PACKET_HEADERS_BYTES;
	udp->other.ours.out_bytes += wire_bytes;
	udp->timing.wire_bytes += multicast ? wire_bytes : 0;
	if (timed) {
		time_departure(udp, now_ns);
		udp_measure_other_traffic(udp, now_ns);
	}
	return result;
}

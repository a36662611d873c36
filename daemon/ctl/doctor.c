/* replicactl doctor: tries what the daemon depends on, and says what to change. */
#include <errno.h>
#include <inttypes.h>
#include <linux/io_uring.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ctl/health.h"
#include "ctl/output.h"
#include "ctl/session.h"

enum { PATHS_AT_ONCE = 32, IP_AND_UDP_BYTES = 28, WRITES_PER_DISK = 8 };
#define SLOW_SYNC_NS (50 * MILLISECOND)

/* Each of these adds one to `findings`, and takes `summary`. */

static void pass(json_t *findings, const char *check, json_t *summary)
{
	json_array_append_new(
		findings, json_pack("{ss sb so}", "check", check, "ok", true, "summary", summary));
}

static void fault(json_t *findings, const char *check, json_t *summary, const char *cause,
		  const char *next_step)
{
	json_array_append_new(findings,
			      json_pack("{ss sb so so ss}", "check", check, "ok", false, "summary",
					summary, "cause", text_json(cause, strlen(cause)),
					"next_step", next_step));
}

/* Only for when the daemon is absent: one that runs has io_uring. */
static void check_io_uring(json_t *findings)
{
	int ring = (int)syscall(SYS_io_uring_setup, 8, &(struct io_uring_params){0});
	if (ring < 0) {
		fault(findings, "io_uring", json_string("io_uring cannot be used"), strerror(errno),
		      "set the sysctl kernel.io_uring_disabled to 0; in a container, allow the "
		      "io_uring system calls in its seccomp profile");
		return;
	}
	close(ring);
	pass(findings, "io_uring", json_string("io_uring works for this user"));
}

static void check_buffers(json_t *findings, const json_t *host)
{
	uint64_t granted = number_at(host, "receive_buffer_bytes");
	uint64_t wanted = number_at(host, "wanted_receive_buffer_bytes");
	json_t *summary =
		json_sprintf("the socket's receive buffer is %s", size_text(granted).text);
	char step[128];
	(void)snprintf(step, sizeof(step),
		       "run `sysctl net.core.rmem_max=%" PRIu64 "`, and restart replicad", wanted);
	/* The kernel keeps half of a buffer for its own accounts. */
	if (granted >= wanted / 2)
		pass(findings, "buffers", summary);
	else
		fault(findings, "buffers", summary,
		      "the kernel granted less than the daemon asked for, which limits fast links",
		      step);
}

struct path {
	const char *from, *to;
	uint64_t mtu;
	json_t *findings;
	bool pending;
};

static void judge_path(const struct path *path, const json_t *verdict)
{
	uint64_t packet_bytes = number_at(verdict, "datagram_bytes") + IP_AND_UDP_BYTES;
	if (packet_bytes == IP_AND_UDP_BYTES) {
		fault(path->findings, "multicast",
		      json_sprintf("multicast from %s does not reach %s", path->from, path->to),
		      text_at(verdict, "why"), MULTICAST_ADVICE);
		return;
	}
	json_t *summary =
		json_sprintf("multicast from %s reaches %s, in packets of %" PRIu64 " bytes",
			     path->from, path->to, packet_bytes);
	if (packet_bytes >= path->mtu)
		pass(path->findings, "multicast", summary);
	else
		fault(path->findings, "mtu", summary,
		      "this node's MTU is larger than the peer's, or than the switch's",
		      "give every node and switch port the same MTU");
}

static void path_tested(void *context, const struct replica_result *result)
{
	struct path *path = context;
	path->pending = false;
	if (result->code) {
		fault(path->findings, "multicast",
		      json_sprintf("the path from %s to %s could not be tested", path->from,
				   path->to),
		      result->message, "run `replicactl status` on both");
		return;
	}
	json_t *verdict = json_loads(result->json, 0, NULL);
	judge_path(path, verdict);
	json_decref(verdict);
}

static void test_paths(struct replica *replica, struct path *paths, size_t count, json_t *findings)
{
	for (struct path *path = paths; path < paths + count; path++) {
		json_t *ends = json_pack("{ss ss}", "from", path->from, "to", path->to);
		char *arguments = json_dumps(ends, 0);
		path->findings = json_array();
		path->pending =
			replica_admin_async(replica, "test_path", arguments, path_tested, path);
		free(arguments);
		json_decref(ends);
	}
	for (struct path *path = paths; path < paths + count; path++) {
		while (path->pending)
			replica_wait(replica, -1);
		json_array_extend(findings, path->findings);
		json_decref(path->findings);
	}
}

static void check_peers(json_t *findings, struct replica *replica, const json_t *status)
{
	enum { LARGEST_PROBE_BYTES = 9000 };
	const char *self = text_at(status, "node");
	uint64_t mtu = MIN(number_at(json_object_get(status, "host"), "mtu"), LARGEST_PROBE_BYTES);
	struct path paths[PATHS_AT_ONCE];
	size_t count = 0, index;
	json_t *member;
	json_array_foreach (json_object_get(status, "members"), index, member) {
		const char *name = text_at(member, "name");
		if (is_true_at(member, "self"))
			continue;
		if (!is_true_at(member, "alive")) {
			fault(findings, "peer", json_sprintf("%s is down", name),
			      text_at(member, "absence"),
			      "check that it runs with the same key, and that its port is open for "
			      "TCP and UDP");
			continue;
		}
		paths[count++] = (struct path){.from = self, .to = name, .mtu = mtu};
		paths[count++] = (struct path){.from = name, .to = self, .mtu = mtu};
		if (count == PATHS_AT_ONCE) {
			test_paths(replica, paths, count, findings);
			count = 0;
		}
	}
	test_paths(replica, paths, count, findings);
}

/* They leave each disk with a fresh measure of its sync time. */
static void make_local_writes(json_t *findings, const struct call *call, const json_t *status)
{
	static const uint8_t data[4 * KIB];
	struct replica_write request = {.block = block_named(call, NULL)};
	request.block.nodes = text_at(status, "node");
	size_t count = WRITES_PER_DISK * json_array_size(status_part(status, "store", "disks"));
	struct replica_result result = {0};
	for (size_t i = 0; i < count && !result.code; i++)
		if (!replica_put(call->replica, &request, data, sizeof(data), &result))
			replica_delete(call->replica,
				       &(struct replica_block){request.block.pool, .id = result.id},
				       &result);
	if (result.code)
		fault(findings, "write", json_string("a test write to this node failed"),
		      result.message, "see `replicactl status`, or name another pool with --pool");
}

static void check_disks(json_t *findings, const json_t *status)
{
	size_t index;
	json_t *disk;
	json_array_foreach (status_part(status, "store", "disks"), index, disk) {
		if (strcmp(text_at(disk, "state"), "working") != 0)
			continue;
		uint64_t sync_ns = number_at(disk, "sync_us") * MICROSECOND;
		json_t *summary = json_sprintf("disk %s syncs in %s", text_at(disk, "path"),
					       duration_text(sync_ns).text);
		if (sync_ns < SLOW_SYNC_NS)
			pass(findings, "disk", summary);
		else
			fault(findings, "disk", summary,
			      "it is overloaded or failing, and each write waits at least that "
			      "long",
			      "look for other users of it with iostat, and read its SMART data");
	}
}

static void check_daemon(json_t *findings, const struct call *call, const json_t *status)
{
	pass(findings, "daemon",
	     json_sprintf("replicad %s answers, as node %s", text_at(status, "version"),
			  text_at(status, "node")));
	pass(findings, "io_uring", json_string("io_uring works: the daemon runs on it"));
	check_buffers(findings, json_object_get(status, "host"));
	make_local_writes(findings, call, status);

	json_t *after = ask(call, "status", NULL), *warnings = json_array(), *warning;
	check_disks(findings, after);
	add_node_warnings(warnings, after);
	size_t index;
	json_array_foreach (warnings, index, warning)
		fault(findings, text_at(warning, "kind"),
		      json_incref(json_object_get(warning, "summary")), text_at(warning, "cause"),
		      text_at(warning, "next_step"));
	json_decref(warnings);
	json_decref(after);
	check_peers(findings, call->replica, status);
}

static enum exit_code doctor(struct call *call)
{
	struct replica_result result;
	json_t *findings = json_array(), *status = try_to_ask(call, "status", NULL, &result);
	if (status) {
		check_daemon(findings, call, status);
	} else {
		fault(findings, "daemon", json_string("the daemon does not answer"), result.message,
		      result.code == REPLICA_DENIED
			      ? "run this as root, or join the group replicad"
			      : "see `systemctl status replicad`, and run `replicad --check`");
		check_io_uring(findings);
	}

	size_t index, faults = 0;
	json_t *finding;
	json_array_foreach (findings, index, finding) {
		faults += !is_true_at(finding, "ok");
		if (!call->json && is_true_at(finding, "ok"))
			say("ok %s", text_at(finding, "summary"));
		else if (!call->json)
			print_warning(finding);
	}
	if (call->json)
		print_json(json_pack("{sb sO}", "ok", !faults, "findings", findings));
	else
		say("%zu problem%s found.", faults, plural(faults));
	json_decref(findings);
	json_decref(status);
	return faults ? EXIT_FAILED : EXIT_OK;
}

COMMAND(doctor) = {
	.name = "doctor",
	.group = GROUP_SETUP,
	.summary = "test this node's network, kernel and disks, and say what to change",
	.details =
		"It tries multicast to and from each peer, and finds each path's MTU. To time the\n"
		"disks it writes a few small blocks on this node, and deletes them.",
	.flags = {POOL_FLAG},
	.run = doctor,
};

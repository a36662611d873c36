/* The cluster's health, from what the nodes gossip: each warning with its cause and next step. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "cluster/cluster.h"
#include "cluster/healer.h"

struct report {
	const struct core *core;
	json_t *warnings;
};

/* Text from peers and disks may be cut within a character, and JSON takes only UTF-8. */
static json_t *safe_string(const char *text)
{
	char safe[2 * ERROR_TEXT_BYTES];
	return json_string(text_make_safe(safe, sizeof safe, text, strlen(text)));
}

struct warning {
	const char *kind, *cause, *next_step;
	const struct peer *peer;
};

PRINTF_LIKE(3)
static void warn(struct report *report, struct warning warning, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	json_t *summary = json_vsprintf(format, arguments);
	va_end(arguments);
	json_array_append_new(report->warnings,
			      json_pack("{ss ss? so so ss}", "kind", warning.kind, "node",
					warning.peer ? warning.peer->member.name : NULL, "summary",
					summary, "cause", safe_string(warning.cause), "next_step",
					warning.next_step));
}

static uint64_t grace_left_ns(const struct peer *peer)
{
	uint64_t end_ns = peer->grace_since_ns + peer->core->settings->rebuild_after_ns;
	return end_ns - MIN(end_ns, peer->core->now_ns);
}

static void warn_of_absence(struct report *report, const struct peer *peer)
{
	char step[256];
	if (peer->member.duty == DUTY_MAINTENANCE)
		snprintf(step, sizeof step, "it is in maintenance: start it when the work is done");
	else if (peer->member.duty == DUTY_DRAINING)
		snprintf(step, sizeof step, "it is drained: remove it from [peers] and reload");
	else if (peer->held)
		snprintf(step, sizeof step,
			 "so many nodes vanished at once that rebuilding waits: check the network, "
			 "or drain the nodes that are gone for good");
	else if (peer->lost)
		snprintf(step, sizeof step,
			 "start it, or remove it from [peers]; its blocks go to other nodes as far "
			 "as there are any");
	else
		snprintf(step, sizeof step,
			 "start it or check the network; its blocks are rebuilt elsewhere in %s",
			 duration_text(roundup(grace_left_ns(peer), SECOND)).text);
	warn(report, (struct warning){"node_down", peer->member.absence, step, peer}, "%s is down",
	     peer->member.name);
}

static void warn_of_disks(struct report *report, const struct peer *peer)
{
	bool failed = !peer->gossip.has_disks;
	warn(report,
	     (struct warning){"disks_unusable",
			      failed ? "all its disks have failed" : "a disk has stopped answering",
			      "see `replicactl status` and the kernel's log on that node", peer},
	     "%s cannot store blocks", peer->member.name);
}

static void warn_of_node(struct report *report, const struct peer *peer)
{
	const char *name = peer->member.name;
	if (!peer->member.alive) {
		warn_of_absence(report, peer);
		return;
	}
	if (!peer->member.disks_usable)
		warn_of_disks(report, peer);
	if (peer->gossip.unheard.count)
		warn(report,
		     (struct warning){"one_way", "heartbeats between two nodes are lost",
				      "see `replicactl status` on that node", peer},
		     "%s does not hear %s", name,
		     members_name(report->core->members, peer->gossip.unheard.nodes[0]));
	if (peer->gossip.catching_up)
		warn(report,
		     (struct warning){"catching_up", "it is new, was away, or has lost a disk",
				      "wait", peer},
		     "%s is catching up", name);
	if (peer->gossip.list_digest != report->core->cluster->self->gossip.list_digest)
		warn(report,
		     (struct warning){"lists_differ",
				      peer->difference[0] ? peer->difference : "not known yet",
				      "give every node the same [peers], and reload", peer},
		     "%s has another [peers] than this node", name);
}

static struct gossip totals(const struct core *core)
{
	struct gossip sum = {0};
	FOR_EACH_PEER (peer, core) {
		if (!peer->member.alive)
			continue;
		sum.searching |= peer->gossip.searching;
		sum.busy |= peer->gossip.busy;
		sum.healing_blocks += peer->gossip.healing_blocks;
		sum.healing_bytes += peer->gossip.healing_bytes;
		sum.stuck_blocks += peer->gossip.stuck_blocks;
		sum.exposed_blocks += peer->gossip.exposed_blocks;
		sum.moving_bytes += peer->gossip.moving_bytes;
		sum.fetched_bytes += peer->gossip.fetched_bytes;
	}
	return sum;
}

static struct short_text blocks_text(uint64_t count)
{
	struct short_text made;
	snprintf(made.text, sizeof made.text, "%" PRIu64 " block%s", count, count == 1 ? "" : "s");
	return made;
}

static void warn_of_blocks(struct report *report, const struct gossip *sum)
{
	const struct healer_figures *own = healer_figures(report->core);
	if (sum->stuck_blocks) {
		char cause[ERROR_TEXT_BYTES + 128] = "see the logs of the other nodes";
		if (own->stuck_blocks)
			snprintf(cause, sizeof cause, "block %s in pool %s: %s",
				 block_id_text(own->failed_key.id).text, own->failed_key.pool,
				 own->failure.text);
		warn(report,
		     (struct warning){"healing_stuck", cause, "run `replicactl fsck`", NULL},
		     "%s cannot be healed", blocks_text(sum->stuck_blocks).text);
	}
	if (sum->exposed_blocks)
		warn(report,
		     (struct warning){"blocks_exposed",
				      "a replica is down, or is leaving and no spare node has room",
				      "bring the node back, or add one", NULL},
		     "%s waiting for a replica", blocks_text(sum->exposed_blocks).text);
	if (sum->healing_blocks > sum->stuck_blocks || sum->searching)
		warn(report,
		     (struct warning){"healing", "copies are missing, damaged or to be moved",
				      sum->busy ? "wait; healing gives way to clients" : "wait",
				      NULL},
		     "healing %s%s (%s)", sum->searching ? "at least " : "",
		     blocks_text(sum->healing_blocks).text, size_text(sum->healing_bytes).text);
}

static json_t *describe_node(const struct peer *peer)
{
	const struct core *core = peer->core;
	const struct gossip *gossip = &peer->gossip;
	bool alive = peer->member.alive;
	uint64_t until_s = peer->member.duty == DUTY_MAINTENANCE ? peer->note.duty.until_wall_s : 0;
	return json_pack("{ss sI sI sb sb sb sb sI sI sI ss}", "name", peer->member.name,
			 "absent_s",
			 (json_int_t)(alive ? 0 : (core->now_ns - peer->absent_since_ns) / SECOND),
			 "maintenance_left_s", (json_int_t)(until_s - MIN(until_s, core->wall_s)),
			 "lost", peer->lost, "rebuild_held", peer->held, "catching_up",
			 alive && gossip->catching_up, "searching", alive && gossip->searching,
			 "healing_blocks", (json_int_t)(alive ? gossip->healing_blocks : 0),
			 "stuck_blocks", (json_int_t)(alive ? gossip->stuck_blocks : 0),
			 "moving_bytes", (json_int_t)(alive ? gossip->moving_bytes : 0),
			 "list_difference", peer->difference);
}

bool cluster_is_healthy(const struct core *core)
{
	cluster_fill_gossip(core->cluster->core, &core->cluster->self->gossip);
	FOR_EACH_PEER (peer, core)
		if (!peer_can_store(peer) || peer->gossip.catching_up || peer->gossip.searching ||
		    peer->gossip.healing_blocks || peer->gossip.exposed_blocks)
			return false;
	return true;
}

json_t *cluster_describe(const struct core *core)
{
	struct report report = {core, json_array()};
	json_t *nodes = json_array();
	json_int_t up = 0;
	bool healthy = cluster_is_healthy(core);
	FOR_EACH_PEER (peer, core) {
		up += peer->member.alive;
		warn_of_node(&report, peer);
		json_array_append_new(nodes, describe_node(peer));
	}
	struct gossip sum = totals(core);
	warn_of_blocks(&report, &sum);
	return json_pack(
		"{sb sb sI sI sI sI sI sI sI sI sb so so}", "healthy", healthy, "serving",
		core->cluster->serving, "nodes_up", up, "node_count",
		(json_int_t)members_count(core->members), "healing_blocks",
		(json_int_t)sum.healing_blocks, "healing_bytes", (json_int_t)sum.healing_bytes,
		"stuck_blocks", (json_int_t)sum.stuck_blocks, "exposed_blocks",
		(json_int_t)sum.exposed_blocks, "moving_bytes", (json_int_t)sum.moving_bytes,
		"fetched_bytes", (json_int_t)sum.fetched_bytes, "searching", sum.searching,
		"warnings", report.warnings, "nodes", nodes);
}

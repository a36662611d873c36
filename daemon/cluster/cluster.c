/* Builds the parts of this folder, and tells each of what concerns it. */
#include "cluster/cluster.h"

#include "base/memory.h"
#include "cluster/admin.h"
#include "cluster/catch_up.h"
#include "cluster/census.h"
#include "cluster/chores.h"
#include "cluster/collector.h"
#include "cluster/healer.h"
#include "cluster/rebalance.h"
#include "cluster/roster.h"
#include "cluster/sweep.h"
#include "cluster/throttle.h"
#include "share/share.h"

struct cluster *cluster_new(struct core *core)
{
	struct cluster *cluster = core->cluster = NEW(struct cluster);
	cluster->core = core;
	cluster->counters = (struct cluster_counters){CLUSTER_COUNTERS(COUNTER_VALUE)};
	roster_start(core);
	feed_start(core);
	roll_call_serve(core);
	throttle_start(core);
	chores_start(core);
	healer_start(core);
	sweep_start(core);
	rebalance_start(core);
	catch_up_start(core);
	collector_start(core);
	census_start(core);
	cluster_admin_start(core);
	members_start(core);
	return cluster;
}

void cluster_reconfigure(struct core *core)
{
	members_reconfigure(core);
}

void cluster_free(struct core *core)
{
	FOR_EACH_PEER (peer, core)
		roster_stop(peer);
	cluster_admin_free(core);
	census_free(core);
	collector_free(core);
	catch_up_free(core);
	rebalance_free(core);
	sweep_free(core);
	healer_free(core);
	chores_free(core);
	throttle_free(core);
	members_free(core);
	free(core->cluster);
	core->cluster = NULL;
}

void cluster_peer_added(struct peer *peer)
{
	roster_load(peer);
	catch_up_load(peer);
}

void cluster_peer_removed(struct peer *peer)
{
	roster_peer_removed(peer);
	catch_up_peer_removed(peer);
}

void cluster_liveness_changed(struct peer *peer)
{
	catch_up_liveness_changed(peer);
	cluster_outlook_changed(peer->core, false);
}

void cluster_outlook_changed(struct core *core, bool given_up)
{
	sweep_request(core, given_up);
	healer_wake(core);
}

void cluster_fill_gossip(struct core *core, struct gossip *gossip)
{
	const struct healer_figures *healer = healer_figures(core);
	gossip->busy = throttle_sees_clients(core);
	gossip->probed_bytes_per_s = share_probed_bytes_per_s(core);
	gossip->catching_up = catch_up_is_behind(core) || share_is_measuring(core);
	gossip->searching = sweep_is_searching(core);
	gossip->healing_blocks = healer->blocks;
	gossip->healing_bytes = healer->bytes;
	gossip->stuck_blocks = healer->stuck_blocks;
	gossip->exposed_blocks = sweep_exposed_blocks(core);
	gossip->fetched_bytes = core->cluster->counters.fetched_bytes.value;
	gossip->moving_bytes = healer->moving_bytes + rebalance_unqueued_bytes(core);
}

void cluster_write_degraded(struct core *core, const struct block_key *key,
			    const struct node_set *replicas, const struct node_set *holders)
{
	COUNT(core, degraded_writes);
	struct heal_request request = {
		.key = *key,
		.cause = HEAL_ACCIDENT,
		.length = store_lookup(core->store, key).length,
		.last_copy = holders->count == 1,
	};
	/* An absent replica is known to lack the block, so there is no reason to wait for it. */
	for (size_t i = 0; i < replicas->count; i++) {
		const struct peer *peer = peer_find(core, replicas->nodes[i]);
		if (peer && !peer->member.alive && !node_set_has(holders, peer->member.id))
			node_set_add(&request.wishes.avoided, peer->member.id);
	}
	bool all_absent = request.wishes.avoided.count + holders->count == replicas->count;
	/* What is not queued here is found by the replica when it catches up. */
	if (!all_absent || share_spare(core, key, holders))
		healer_add(core, &request);
}

void cluster_block_damaged(struct core *core, const struct block_key *key)
{
	struct heal_request request = {
		.key = *key,
		.cause = HEAL_ACCIDENT,
		.length = store_lookup(core->store, key).length,
	};
	if (!healer_add(core, &request))
		sweep_request(core, false);
}

void cluster_disk_failed(struct core *core)
{
	catch_up_check_epoch(core);
	members_refresh(core);
}

struct counter_list cluster_counters(const struct core *core)
{
	return COUNTER_LIST(core->cluster->counters);
}

bool cluster_decode(struct core *core, codec_layout *layout, struct message body, void *fields)
{
	if (codec_decode(layout, body, fields))
		return true;
	COUNT(core, malformed_messages);
	return false;
}

bool cluster_read_note(const struct core *core, const char *name, codec_layout *layout,
		       void *fields)
{
	return codec_decode(layout, (struct message){.head = store_note(core->store, name)},
			    fields);
}

void cluster_write_note(struct core *core, const char *name, codec_layout *layout,
			const void *fields, store_done *done, void *context)
{
	struct message encoded = codec_encode(layout, fields);
	store_set_note(core->store, name, encoded.head, done, context);
	message_release(&encoded);
}

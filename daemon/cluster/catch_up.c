#include "cluster/catch_up.h"

#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "cluster/cluster.h"
#include "cluster/healer.h"
#include "replicate/replicate.h"
#include "store/store.h"

#define POLL_NS SECOND
/* How soon to look again when the healer's queue or the disks have no room for another page. */
#define CROWDED_NS (100 * MILLISECOND)
#define SAVE_NS (2 * SECOND)
/* Peers redial every 2 s at most, so one that has not connected by now is unreachable. */
#define CONNECT_WAIT_NS (2500 * MILLISECOND)

struct catch_up {
	struct core *core;
	uint64_t epoch; /* of this node's store */
	struct timer connect_wait, save;
	unsigned notes_in_flight;
	bool save_failed;
	struct {
		node_id peer;
		struct cursor_note note;
	} * saving;
	size_t saving_count;
	struct changes_page page; /* scratch */
};

struct note_name {
	char text[STORE_NOTE_NAME_MAX + 1];
};

static struct note_name note_name(const struct peer *peer)
{
	struct note_name name;
	snprintf(name.text, sizeof name.text, "cluster/cursor/%s", peer->member.name);
	return name;
}

static bool is_followed(const struct peer *peer)
{
	return peer->member.alive && !peer_is_self(peer);
}

bool catch_up_is_behind(const struct core *core)
{
	FOR_EACH_PEER (peer, core)
		if (is_followed(peer) && !peer->follower.caught_up)
			return true;
	return !core->cluster->serving;
}

static void begin_serving_if_current(struct core *core)
{
	if (core->cluster->serving)
		return;
	bool waiting = core->cluster->catch_up->connect_wait.fire;
	FOR_EACH_PEER (peer, core)
		if (!peer_is_self(peer) && !peer->follower.current_ns &&
		    (peer->member.alive || waiting))
			return;
	core->cluster->serving = true;
	replicate_begin_serving(core);
	cluster_outlook_changed(core, false);
}

static void connect_wait_over(struct timer *timer)
{
	begin_serving_if_current(CONTAINER_OF(timer, struct catch_up, connect_wait)->core);
}

/* Applying changes */

static void learn_tombstone(struct core *core, const struct change *change)
{
	if (store_lookup(core->store, &change->key).buried >= change->generation)
		return;
	COUNT(core, tombstones_learnt);
	replicate_bury(core, &change->key, change->generation, NULL, NULL);
}

/* A stale copy stays, for its owner to drop. Under a higher fence, reads look for a newer one. */
static struct block_info learn_generation(struct core *core, const struct change *change)
{
	struct block_info local = store_lookup(core->store, &change->key);
	if (local.state != COPY_ABSENT && MAX(local.fence, local.generation) < change->generation) {
		COUNT(core, stale_copies_fenced);
		store_fence(core->store, &change->key, change->generation, NULL, NULL);
	}
	return local;
}

static void serve_superseded(struct core *core, const struct rpc_caller *caller UNUSED,
			     struct message body)
{
	struct change change;
	if (cluster_decode(core, change_layout, body, &change) &&
	    change.kind == CHANGE_GENERATION && !block_is_managed(&change.key))
		learn_generation(core, &change);
}

/* To all, since a copy that its owner ordered is not in the set that the others record. */
void cluster_generation_opened(struct core *core, const struct block_key *key, uint64_t generation,
			       const struct node_set *replicas)
{
	struct change change = {.key = *key, .kind = CHANGE_GENERATION, .generation = generation};
	FOR_EACH_PEER (peer, core)
		if (!node_set_has(replicas, peer->member.id))
			rpc_notify(core, peer->member.id, REQUEST(CLUSTER_SUPERSEDED),
				   change_layout, &change);
}

/* The peer may have come by its stale copy after it read of the newer one here. */
static void compare_generation(struct peer *peer, const struct change *change)
{
	struct block_info local = learn_generation(peer->core, change);
	if (local.state == COPY_ABSENT || local.generation <= change->generation)
		return;
	struct change newer = *change;
	newer.generation = local.generation;
	rpc_notify(peer->core, peer->member.id, REQUEST(CLUSTER_SUPERSEDED), change_layout, &newer);
}

static bool copy_differs(const struct block_info *local, const struct change *change)
{
	if (local->buried)
		return false;
	if (local->state == COPY_ABSENT)
		return change->names_asker;
	return (local->state == COPY_SEALED) != change->sealed || local->length != change->length ||
	       node_set_digest(&local->replicas) != change->replicas_digest;
}

static void compare_copy(struct peer *peer, const struct change *change, uint64_t cursor)
{
	struct block_info local = store_lookup(peer->core->store, &change->key);
	if (!copy_differs(&local, change))
		return;
	/* Between nodes that are in step, a difference is most often a write still on its way. */
	healer_add(peer->core, &(struct heal_request){
				       .key = change->key,
				       .cause = HEAL_CATCH_UP,
				       .length = change->length,
				       .doubtful = peer->follower.caught_up,
				       .source = peer->member.id,
				       .cursor = cursor,
			       });
}

static void apply_page(struct peer *peer, const struct changes_page *page, uint64_t from)
{
	struct core *core = peer->core;
	struct follower *follower = &peer->follower;
	bool take_copies =
		from == follower->queued && healer_room(core, HEAL_CATCH_UP) >= page->count;
	core->cluster->counters.changes_read.value += page->count;
	for (size_t i = 0; i < page->count; i++) {
		const struct change *change = &page->changes[i];
		bool managed = block_is_managed(&change->key);
		if (change->kind == CHANGE_TOMBSTONE)
			learn_tombstone(core, change);
		else if (change->kind == CHANGE_GENERATION && !managed)
			compare_generation(peer, change);
		else if (change->kind == CHANGE_COPY && managed && take_copies)
			compare_copy(peer, change, from);
	}
	follower->applied = MAX(follower->applied, page->cursor);
	if (take_copies)
		follower->queued = page->cursor;
	if (page->more)
		return;
	follower->current_ns = follower->asked_ns;
	follower->caught_up |= take_copies;
}

/* Following */

static void poll_peer(struct timer *timer);

static void stop_following(struct peer *peer)
{
	struct follower *follower = &peer->follower;
	timer_stop(peer->core, &follower->timer);
	if (follower->call)
		rpc_cancel(follower->call);
	follower->call = NULL;
	follower->caught_up = false;
}

static void rewind_to_start(struct peer *peer, uint64_t epoch)
{
	struct follower *follower = &peer->follower;
	follower->epoch = epoch;
	follower->applied = follower->queued = 0;
	follower->caught_up = false;
	follower->saved = (struct cursor_note){0};
	healer_rewind(peer->core, peer->member.id);
}

static void changes_answered(void *context, node_id node UNUSED, struct message body,
			     const struct error *error)
{
	struct peer *peer = context;
	struct core *core = peer->core;
	struct follower *follower = &peer->follower;
	struct changes_page *page = &core->cluster->catch_up->page;
	follower->call = NULL;
	uint64_t pause_ns = POLL_NS;
	if (!error && cluster_decode(core, changes_page_layout, body, page)) {
		uint64_t from = follower->asked.cursor;
		if (page->epoch != follower->epoch) {
			rewind_to_start(peer, page->epoch);
			from = 0;
		}
		follower->caught_up &= !page->was_apart;
		apply_page(peer, page, from);
		if (page->more)
			pause_ns = 0;
		else if (follower->queued < follower->applied)
			pause_ns = CROWDED_NS;
		begin_serving_if_current(core);
	}
	if (is_followed(peer))
		timer_start(core, &follower->timer, pause_ns, poll_peer);
}

/* Tombstones never wait for copies: when the healer is full, they run ahead on their own. */
static void poll_peer(struct timer *timer)
{
	struct peer *peer = CONTAINER_OF(timer, struct peer, follower.timer);
	struct core *core = peer->core;
	struct follower *follower = &peer->follower;
	if (core->cluster->serving &&
	    store_load(core->store).buffered_bytes > 2 * core->settings->buffer_bytes) {
		timer_start(core, timer, CROWDED_NS, poll_peer);
		return;
	}
	bool room = healer_room(core, HEAL_CATCH_UP) >= CHANGES_PAGE_MAX;
	follower->asked = (struct changes_request){
		.epoch = follower->epoch,
		.cursor = room ? follower->queued : follower->applied,
		.acknowledged =
			follower->saved.peer_epoch == follower->epoch ? follower->saved.applied : 0,
		/* A copy here may have been replaced elsewhere while the two were apart. */
		.all_copies = !follower->caught_up,
	};
	follower->asked_ns = core->now_ns;
	follower->call =
		rpc_call(core, peer->member.id, REQUEST(CLUSTER_CHANGES), changes_request_layout,
			 &follower->asked, LANE_CONTROL, changes_answered, peer);
}

void catch_up_liveness_changed(struct peer *peer)
{
	stop_following(peer);
	peer->was_apart = true;
	if (is_followed(peer))
		timer_start(peer->core, &peer->follower.timer, 0, poll_peer);
	else
		begin_serving_if_current(peer->core);
}

void catch_up_read_again(struct peer *peer, uint64_t cursor)
{
	peer->follower.queued = MIN(peer->follower.queued, cursor);
}

void catch_up_check_epoch(struct core *core)
{
	struct catch_up *catch_up = core->cluster->catch_up;
	if (catch_up->epoch == store_epoch(core->store))
		return;
	catch_up->epoch = store_epoch(core->store);
	FOR_EACH_PEER (peer, core) {
		peer->acknowledged = 0;
		rewind_to_start(peer, 0);
		catch_up_liveness_changed(peer);
	}
}

/* Cursors. A note is synced after the tombstones before it, so a saved cursor acknowledges them. */

static void cursor_saved(void *context, const struct error *error)
{
	struct catch_up *catch_up = context;
	catch_up->save_failed |= error != NULL;
	if (--catch_up->notes_in_flight || catch_up->save_failed)
		return;
	for (size_t i = 0; i < catch_up->saving_count; i++) {
		struct peer *peer = peer_find(catch_up->core, catch_up->saving[i].peer);
		if (peer &&
		    catch_up->saving[i].note.own_epoch == store_epoch(catch_up->core->store))
			peer->follower.saved = catch_up->saving[i].note;
	}
}

static void save_cursor(struct catch_up *catch_up, struct peer *peer)
{
	const struct follower *follower = &peer->follower;
	struct cursor_note note = {
		.own_epoch = catch_up->epoch,
		.peer_epoch = follower->epoch,
		.applied = follower->applied,
		.healed = MIN(follower->queued, healer_oldest_cursor(peer->core, peer->member.id)),
	};
	if (!note.applied || memcmp(&note, &follower->saved, sizeof note) == 0)
		return;
	catch_up->saving =
		must_resize(catch_up->saving, catch_up->saving_count + 1, sizeof *catch_up->saving);
	catch_up->saving[catch_up->saving_count].peer = peer->member.id;
	catch_up->saving[catch_up->saving_count++].note = note;
	catch_up->notes_in_flight++;
	cluster_write_note(peer->core, note_name(peer).text, cursor_note_layout, &note,
			   cursor_saved, catch_up);
}

static void save_cursors(struct timer *timer)
{
	struct catch_up *catch_up = CONTAINER_OF(timer, struct catch_up, save);
	struct core *core = catch_up->core;
	timer_start(core, timer, SAVE_NS, save_cursors);
	catch_up_check_epoch(core);
	if (catch_up->notes_in_flight)
		return;
	catch_up->saving_count = 0;
	catch_up->save_failed = false;
	FOR_EACH_PEER (peer, core)
		save_cursor(catch_up, peer);
}

void catch_up_load(struct peer *peer)
{
	struct follower *follower = &peer->follower;
	struct cursor_note note;
	if (!cluster_read_note(peer->core, note_name(peer).text, cursor_note_layout, &note) ||
	    note.own_epoch != store_epoch(peer->core->store))
		return;
	follower->saved = note;
	follower->epoch = note.peer_epoch;
	follower->applied = note.applied;
	follower->queued = note.healed;
}

void catch_up_peer_removed(struct peer *peer)
{
	stop_following(peer);
	store_set_note(peer->core->store, note_name(peer).text, (struct slice){0}, NULL, NULL);
}

void catch_up_start(struct core *core)
{
	struct catch_up *catch_up = core->cluster->catch_up = NEW(struct catch_up);
	catch_up->core = core;
	catch_up->epoch = store_epoch(core->store);
	rpc_serve(core, REQUEST(CLUSTER_SUPERSEDED), serve_superseded);
	timer_start(core, &catch_up->connect_wait,
		    core->settings->peer_count > 1 ? CONNECT_WAIT_NS : 0, connect_wait_over);
	timer_start(core, &catch_up->save, SAVE_NS, save_cursors);
}

void catch_up_free(struct core *core)
{
	struct catch_up *catch_up = core->cluster->catch_up;
	FOR_EACH_PEER (peer, core)
		stop_following(peer);
	timer_stop(core, &catch_up->connect_wait);
	timer_stop(core, &catch_up->save);
	free(catch_up->saving);
	free(catch_up);
}

/* Tells a peer what has changed in this node's store. */
#include "base/memory.h"
#include "cluster/catch_up.h"
#include "store/store.h"

/*
 * A peer is told only of the copies that name it, unless it may have been taken out of a replica
 * set. That change shows once every disk has synced it, which this leaves time for.
 */
#define OUSTED_NS (3 * SECOND)

/* Bounds the time that one page takes when most changes are of no concern to the asker. */
enum { VISITS_MAX = 4 * CHANGES_PAGE_MAX, CHANGES_PER_KEY = 2 };

struct paging {
	node_id asker;
	bool all_copies;
	size_t visits;
	struct changes_page page;
};

static void add_copy(struct paging *paging, const struct block_key *key,
		     const struct block_info *info)
{
	bool names_asker = node_set_has(&info->replicas, paging->asker);
	if (names_asker || paging->all_copies)
		paging->page.changes[paging->page.count++] = (struct change){
			.key = *key,
			.kind = CHANGE_COPY,
			.length = info->length,
			.replicas_digest = node_set_digest(&info->replicas),
			.sealed = info->state == COPY_SEALED,
			.names_asker = names_asker,
		};
}

static bool add_changes(void *context, const struct block_key *key, const struct block_info *info)
{
	struct paging *paging = context;
	struct changes_page *page = &paging->page;
	if (info->buried)
		page->changes[page->count++] = (struct change){
			.key = *key, .kind = CHANGE_TOMBSTONE, .generation = info->buried};
	if (!block_is_managed(key) && info->fence > info->buried)
		page->changes[page->count++] = (struct change){
			.key = *key, .kind = CHANGE_GENERATION, .generation = info->fence};
	else if (block_is_managed(key) && info->state != COPY_ABSENT)
		add_copy(paging, key, info);
	page->more =
		++paging->visits == VISITS_MAX || page->count + CHANGES_PER_KEY > CHANGES_PAGE_MAX;
	return !page->more;
}

static void serve_changes(struct core *core, const struct rpc_caller *caller, struct message body)
{
	struct changes_request request;
	if (!rpc_decode(core, caller, changes_request_layout, body, &request))
		return;
	uint64_t epoch = store_epoch(core->store);
	if (request.epoch != epoch)
		request.cursor = request.acknowledged = 0;
	struct peer *asker = peer_find(core, caller->node);
	bool was_apart =
		asker && (asker->was_apart ||
			  (asker->ousted_ns && core->now_ns - asker->ousted_ns < OUSTED_NS));
	if (asker) {
		asker->acknowledged = request.acknowledged;
		asker->was_apart = !asker->member.alive;
	}

	/* Not zeroed: it is large, and nearly always stays empty. */
	struct paging *paging = must_resize(NULL, 1, sizeof *paging);
	paging->asker = caller->node;
	paging->all_copies = request.all_copies || was_apart || request.epoch != epoch;
	paging->visits = paging->page.count = paging->page.more = false;
	paging->page.epoch = epoch;
	paging->page.was_apart = was_apart;
	paging->page.cursor = store_changes(core->store, request.cursor, add_changes, paging);
	rpc_reply(core, caller, changes_page_layout, &paging->page);
	free(paging);
}

void feed_note_relabel(struct core *core, const struct node_set *former,
		       const struct node_set *replicas)
{
	for (size_t i = 0; i < former->count; i++) {
		struct peer *peer = peer_find(core, former->nodes[i]);
		if (!peer || node_set_has(replicas, former->nodes[i]))
			continue;
		peer->ousted_ns = core->now_ns;
		peer->was_apart = true;
	}
}

void feed_start(struct core *core)
{
	rpc_serve(core, REQUEST(CLUSTER_CHANGES), serve_changes);
}

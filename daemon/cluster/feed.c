/* Tells a peer what has changed in this node's store. */
#include "base/memory.h"
#include "cluster/catch_up.h"
#include "store/store.h"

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
	struct change change = {.key = *key, .kind = CHANGE_GENERATION};
	if (block_is_managed(key)) {
		change.kind = CHANGE_COPY;
		change.names_asker = node_set_has(&info->replicas, paging->asker);
		if (!change.names_asker && !paging->all_copies)
			return;
		change.length = info->length;
		change.sealed = info->state == COPY_SEALED;
		change.replicas_digest = node_set_digest(&info->replicas);
	}
	change.generation = info->generation;
	paging->page.changes[paging->page.count++] = change;
}

static bool add_changes(void *context, const struct block_key *key, const struct block_info *info)
{
	struct paging *paging = context;
	struct changes_page *page = &paging->page;
	if (info->buried)
		page->changes[page->count++] = (struct change){
			.key = *key, .kind = CHANGE_TOMBSTONE, .generation = info->buried};
	if (info->state != COPY_ABSENT)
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
	if (asker)
		asker->acknowledged = request.acknowledged;

	/* Not zeroed: it is large, and nearly always stays empty. */
	struct paging *paging = must_resize(NULL, 1, sizeof *paging);
	paging->asker = caller->node;
	paging->all_copies = request.all_copies || request.epoch != epoch;
	paging->visits = paging->page.count = paging->page.more = false;
	paging->page.epoch = epoch;
	paging->page.cursor = store_changes(core->store, request.cursor, add_changes, paging);
	rpc_reply(core, caller, changes_page_layout, &paging->page);
	free(paging);
}

void feed_start(struct core *core)
{
	rpc_serve(core, REQUEST(CLUSTER_CHANGES), serve_changes);
}

#include "cluster/plan.h"

#include <stdlib.h>

#include "share/share.h"

/* A node's claim to a place in the replica set, weakest first. Spares come before CLAIM_LEAVER. */
enum claim {
	CLAIM_NONE,     /* it is named, which keeps the set at its size when nothing better can */
	CLAIM_LEAVER,   /* it has the block, and is to give it up */
	CLAIM_EXPECTED, /* it can fetch the block, or is away and will be waited for */
	CLAIM_DAMAGED,
	CLAIM_HOLDER,
};

struct candidate {
	node_id node;
	enum claim claim;
	unsigned votes; /* how many copies name it: the latest decision has reached the most */
	uint64_t rank;
};

struct ballot {
	size_t count;
	struct candidate candidates[3 * SIGHTINGS_MAX];
};

static void nominate(struct ballot *ballot, node_id node, unsigned votes)
{
	size_t at = 0;
	while (at < ballot->count && ballot->candidates[at].node != node)
		at++;
	if (at == COUNT_OF(ballot->candidates))
		return;
	if (at == ballot->count)
		ballot->candidates[ballot->count++] = (struct candidate){.node = node};
	ballot->candidates[at].votes += votes;
}

static enum claim claim_of(const struct core *core, const struct tally *tally,
			   const struct plan_wishes *wishes, node_id node)
{
	const struct block_info *copy = tally_on(tally, node);
	bool unwanted = node_is_given_up(core, node) || node_set_has(&wishes->avoided, node);
	if (copy && copy_compare(copy, tally_best(tally)) == 0) {
		if (unwanted)
			return CLAIM_LEAVER;
		return copy->damaged ? CLAIM_DAMAGED : CLAIM_HOLDER;
	}
	const struct peer *peer = peer_find(core, node);
	bool unable = peer && peer->member.alive && !peer->member.disks_usable;
	return unwanted || unable ? CLAIM_NONE : CLAIM_EXPECTED;
}

static int strongest_first(const void *left, const void *right)
{
	const struct candidate *a = left, *b = right;
	if (a->claim != b->claim)
		return (int)b->claim - (int)a->claim;
	if (a->votes != b->votes)
		return (int)b->votes - (int)a->votes;
	return (a->rank < b->rank) - (a->rank > b->rank);
}

static node_id find_spare(struct core *core, const struct block_key *key,
			  const struct node_set *chosen, const struct plan_wishes *wishes)
{
	if (wishes->preferred && !node_set_has(chosen, wishes->preferred) &&
	    !node_set_has(&wishes->avoided, wishes->preferred) &&
	    peer_can_store(peer_find(core, wishes->preferred)) &&
	    !node_is_given_up(core, wishes->preferred))
		return wishes->preferred;
	struct node_set excluded = *chosen;
	for (;;) {
		node_id spare = share_spare(core, key, &excluded);
		if (!node_set_has(&wishes->avoided, spare))
			return spare;
		if (!node_set_add(&excluded, spare))
			return 0;
	}
}

static struct node_set choose_replicas(struct core *core, const struct tally *tally,
				       const struct plan_wishes *wishes)
{
	struct ballot ballot;
	ballot.count = 0;
	size_t wanted = 1;
	for (size_t i = 0; i < tally->count; i++)
		nominate(&ballot, tally->copies[i].node, 0);
	for (size_t i = 0; i < tally->count; i++) {
		const struct node_set *named = &tally->copies[i].info.replicas;
		wanted = MAX(wanted, named->count);
		for (size_t k = 0; k < named->count; k++)
			nominate(&ballot, named->nodes[k], 1);
	}
	for (struct candidate *c = ballot.candidates; c < ballot.candidates + ballot.count; c++) {
		c->claim = claim_of(core, tally, wishes, c->node);
		c->rank = node_rank(&tally->key, c->node);
	}
	qsort(ballot.candidates, ballot.count, sizeof(struct candidate), strongest_first);

	struct node_set chosen = {0};
	for (size_t next = 0; chosen.count < wanted && next < ballot.count;) {
		node_id spare = ballot.candidates[next].claim < CLAIM_EXPECTED
					? find_spare(core, &tally->key, &chosen, wishes)
					: 0;
		if (!spare || !node_set_add(&chosen, spare))
			node_set_add(&chosen, ballot.candidates[next++].node);
	}
	return chosen;
}

static void plan_fetches(const struct core *core, const struct tally *tally,
			 const struct plan_wishes *wishes, struct plan *plan, bool *whole)
{
	for (size_t i = 0; i < plan->replicas.count; i++) {
		node_id node = plan->replicas.nodes[i];
		if (node_set_has(&plan->sources, node) && !tally_on(tally, node)->damaged)
			continue;
		*whole = false;
		const struct peer *peer = peer_find(core, node);
		if (peer_can_store(peer) && !node_set_has(&wishes->avoided, node))
			node_set_add(&plan->fetch, node);
		else
			plan->blocked |= peer && peer->member.alive && !peer->lost;
	}
}

struct plan plan_block(struct core *core, const struct tally *tally,
		       const struct plan_wishes *wishes)
{
	struct plan plan = {.replicas = choose_replicas(core, tally, wishes)};
	const struct block_info *best = tally_best(tally);
	for (size_t i = 0; i < tally->count; i++)
		if (copy_compare(&tally->copies[i].info, best) == 0)
			node_set_add(&plan.sources, tally->copies[i].node);
	bool whole = true;
	plan_fetches(core, tally, wishes, &plan, &whole);

	for (size_t i = 0; i < tally->count; i++) {
		const struct sighting *copy = &tally->copies[i];
		bool shed = whole && !node_set_has(&plan.replicas, copy->node);
		if (!shed && !copy->info.leaving &&
		    node_set_equal(&copy->info.replicas, &plan.replicas))
			continue;
		if (peer_can_store(peer_find(core, copy->node)))
			node_set_add(shed ? &plan.shed : &plan.relabel, copy->node);
		else
			plan.blocked = true;
	}
	return plan;
}

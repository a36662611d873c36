#include "share/slot.h"

#include "base/memory.h"

void slot_search_clear(struct slot_search *search)
{
	for (size_t i = 0; i < search->asked.count; i++) {
		free(search->calendars[i]);
		search->calendars[i] = NULL;
	}
	search->asked.count = 0;
	search->saw_holds = false;
	search->measuring = NOT_MEASURING;
}

/* A promise needs every copy, not just min_replicas of them. */
static bool gather(struct core *core, struct placement *placement, struct error *error)
{
	placement_gather(core, &(struct tender){0}, placement);
	return placement->candidate_count >= quota_copies(core) ||
	       placement_refuse(core, placement, "a reservation", quota_copies(core), error);
}

bool slot_search_begin(struct core *core, struct slot_search *search, struct node_set *candidates,
		       struct error *error)
{
	struct placement placement;
	slot_search_clear(search);
	search->core = core;
	if (!gather(core, &placement, error))
		return false;
	node_set_add(&search->asked, core->settings->self);
	for (size_t i = 0; i < placement.candidate_count; i++)
		node_set_add(&search->asked, placement.candidates[i].seller->id);
	*candidates = search->asked;
	return true;
}

static struct calendar **calendar_of(struct slot_search *search, node_id node)
{
	for (size_t i = 0; i < search->asked.count; i++)
		if (search->asked.nodes[i] == node)
			return &search->calendars[i];
	return NULL;
}

void slot_search_note(struct slot_search *search, node_id node, struct message body)
{
	struct calendar *calendar = NEW(struct calendar);
	if (!share_decode(search->core, calendar_layout, body, calendar)) {
		free(calendar);
		return;
	}
	*calendar_of(search, node) = calendar;
	search->measuring = MAX(search->measuring, calendar->measuring);
	search->saw_holds |= calendar->count > calendar->confirmed_count;
}

static bool fits(struct slot_search *search, node_id node, const struct booking *booking,
		 struct error *error)
{
	const char *name = members_name(search->core->members, node);
	struct calendar **calendar = calendar_of(search, node);
	if (!calendar || !*calendar)
		return fail(error, REPLICA_UNREACHABLE, "%s did not answer", name);
	return calendar_fits(*calendar, node, name, booking, search->core->wall_s, error);
}

static bool try_start(struct slot_search *search, struct placement *placement, uint64_t start_s,
		      struct booking *booking, struct error *error)
{
	booking->start_s = start_s;
	booking->end_s = start_s + search->duration_s;
	for (size_t i = 0; i < placement->candidate_count; i++) {
		struct candidate *candidate = &placement->candidates[i];
		booking->nodes = (struct node_set){1, {candidate->seller->id}};
		candidate->feasible = fits(search, candidate->seller->id, booking, error);
		/* Today's backlog says nothing about the slot, but a slow node stays slow. */
		bool present = node_set_has(&search->present_nodes, candidate->seller->id);
		candidate->price = present ? 0 : GIB / candidate->ask.bytes_per_s;
	}
	placement_choose(search->core, placement);
	booking->nodes = placement->nodes;
	for (size_t i = 0; i < booking->nodes.count; i++)
		if (!fits(search, booking->nodes.nodes[i], booking, error))
			return false;
	return fits(search, booking->writer, booking, error);
}

/* Room appears only when a booking ends. */
static uint64_t next_end_s(const struct slot_search *search, uint64_t after_s)
{
	uint64_t next_s = UINT64_MAX;
	for (size_t i = 0; i < search->asked.count; i++) {
		const struct calendar *calendar = search->calendars[i];
		for (size_t k = 0; calendar && k < calendar->count; k++)
			if (calendar->bookings[k].end_s > after_s)
				next_s = MIN(next_s, calendar->bookings[k].end_s);
	}
	return next_s;
}

bool slot_search_run(struct slot_search *search, struct booking *booking, struct error *error)
{
	struct placement placement;
	struct error why = {0};
	if (!gather(search->core, &placement, error))
		return false;
	for (uint64_t start_s = search->earliest_s; start_s <= search->latest_s;
	     start_s = next_end_s(search, start_s))
		if (try_start(search, &placement, start_s, booking, &why))
			return true;
	return fail(error, why.code, "no slot ends by the deadline: %s", why.text);
}

#include "share/negotiation.h"

#include "share/errand.h"
#include "share/reservations.h"
#include "share/slot.h"

enum { ATTEMPTS_MAX = 8 };
#define GAUGE_POLL_NS (2 * MILLISECOND)
/* How long a booking waits for a link's better figure, and for its first. */
#define REMEASURE_PATIENCE_NS (32 * MILLISECOND)
#define MEASURE_PATIENCE_NS (2 * SECOND)
#define TURN_POLL_NS (2 * MILLISECOND)

struct negotiation {
	struct errand errand;
	struct proposal proposal;
	negotiated *done;
	void *context;

	struct reservation *reservation; /* NULL until a new one is decided */
	struct hold hold;                /* on the quota, for what the booking grows by */
	struct slot_search search;
	struct booking booking;
	struct error error;
	unsigned attempts;
	uint64_t asked_ns;
};

static void clear(struct errand *errand)
{
	struct negotiation *negotiation = (struct negotiation *)errand;
	if (negotiation->hold.account)
		hold_close(&negotiation->hold);
	slot_search_clear(&negotiation->search);
}

static void finish(struct negotiation *negotiation)
{
	struct reservation *reservation = negotiation->reservation;
	bool failed = negotiation->error.code != REPLICA_OK;
	if (reservation) {
		reservation->negotiating = false;
		if (failed && negotiation->proposal.kind == PROPOSE_MOVE)
			reservation_report_loss(reservation, &negotiation->error);
		if (reservation->booking.released && !reservation->unannounced &&
		    !reservation->uninformed.count)
			calendar_erase(reservation);
	}
	if (negotiation->done)
		negotiation->done(negotiation->errand.core, negotiation->context,
				  failed ? NULL : &negotiation->booking,
				  failed ? &negotiation->error : NULL);
	errand_free(&negotiation->errand);
}

/* The second phase. */

static void note_informed(struct errand *errand, node_id node, struct message body UNUSED,
			  const struct error *error)
{
	struct reservation *reservation = ((struct negotiation *)errand)->reservation;
	if (!error || !members_find(errand->core->members, node)) {
		node_set_remove(&reservation->booking.former_nodes, node);
		return;
	}
	node_set_add(&reservation->uninformed, node);
	if (error->code != REPLICA_UNREACHABLE && node_set_has(&reservation->booking.nodes, node))
		reservation->rejected = true;
}

static void informed(struct errand *errand)
{
	finish((struct negotiation *)errand);
}

static void decision_synced(void *context, const struct error *error)
{
	struct negotiation *negotiation = context;
	struct reservation *reservation = negotiation->reservation;
	const struct booking *booking = &negotiation->booking;
	if (error) {
		negotiation->error = *error;
		reservation->unannounced = true;
		/* Its maker hears of a failure, so a new booking must not stand. */
		reservation->booking.released |= negotiation->proposal.kind == PROPOSE_NEW;
		finish(negotiation);
		return;
	}
	struct question question = {SHARE_DECIDE, booking_layout, booking, note_informed, informed};
	struct node_set others = booking->nodes;
	node_set_remove(&others, booking->writer);
	if (booking->former_nodes.count)
		errand_ask(&negotiation->errand, &booking->former_nodes, question);
	if (others.count || !booking->former_nodes.count)
		errand_ask(&negotiation->errand, &others, question);
}

/* Nodes that the booking leaves are remembered until they have heard so. */
static void carry_over(struct booking *booking, const struct booking *earlier)
{
	booking->spent_bytes = MIN(earlier->spent_bytes, booking->bytes);
	booking->former_nodes = earlier->former_nodes;
	for (size_t i = 0; i < earlier->nodes.count; i++)
		node_set_add(&booking->former_nodes, earlier->nodes.nodes[i]);
	for (size_t i = 0; i < booking->nodes.count; i++)
		node_set_remove(&booking->former_nodes, booking->nodes.nodes[i]);
	node_set_remove(&booking->former_nodes, booking->writer);
}

static void decide(struct negotiation *negotiation)
{
	struct core *core = negotiation->errand.core;
	struct booking *booking = &negotiation->booking;
	if (negotiation->reservation)
		carry_over(booking, &negotiation->reservation->booking);
	hold_set(&negotiation->hold, 0);
	struct reservation *reservation =
		calendar_record(core, booking, decision_synced, negotiation);
	negotiation->reservation = reservation;
	reservation->negotiating = true;
	reservation->unannounced = reservation->rejected = false;
	reservation->uninformed.count = 0;
	if (booking->released)
		reservation_detach_writes(reservation);
}

/* The first phase. */

static void read_calendars(struct errand *errand);

static struct node_set parties(const struct booking *booking)
{
	struct node_set nodes = booking->nodes;
	node_set_add(&nodes, booking->writer);
	return nodes;
}

static void try_again(struct negotiation *negotiation)
{
	if (++negotiation->attempts == ATTEMPTS_MAX) {
		finish(negotiation);
		return;
	}
	negotiation->errand.core->share->counters.booking_races.value++;
	errand_back_off(&negotiation->errand, negotiation->attempts, read_calendars);
}

static void note_held(struct errand *errand, node_id node UNUSED, struct message body UNUSED,
		      const struct error *error)
{
	if (error)
		((struct negotiation *)errand)->error = *error;
}

static void held(struct errand *errand)
{
	struct negotiation *negotiation = (struct negotiation *)errand;
	struct core *core = errand->core;
	const struct booking *booking = &negotiation->booking;
	if (negotiation->error.code == REPLICA_OK) {
		if (negotiation->proposal.kind == PROPOSE_MOVE)
			core->share->counters.reservations_moved.value++;
		decide(negotiation);
		return;
	}
	struct node_set nodes = parties(booking);
	for (size_t i = 0; i < nodes.count; i++)
		share_notify(core, nodes.nodes[i], SHARE_UNHOLD, booking_layout, booking);
	try_again(negotiation);
}

static void note_calendar(struct errand *errand, node_id node, struct message body,
			  const struct error *error)
{
	if (!error)
		slot_search_note(&((struct negotiation *)errand)->search, node, body);
}

static bool is_worth_waiting(const struct negotiation *negotiation, bool found)
{
	const struct slot_search *search = &negotiation->search;
	uint64_t waited_ns = negotiation->errand.core->now_ns - negotiation->asked_ns;
	if (!search->measuring || (found && negotiation->booking.start_s == search->earliest_s))
		return false;
	return waited_ns < (!found && search->measuring == MEASURING_FIRST ? MEASURE_PATIENCE_NS
									   : REMEASURE_PATIENCE_NS);
}

static void hold_slot(struct errand *errand)
{
	struct negotiation *negotiation = (struct negotiation *)errand;
	struct booking *booking = &negotiation->booking;
	bool found = slot_search_run(&negotiation->search, booking, &negotiation->error);
	if (is_worth_waiting(negotiation, found)) {
		errand_pause(errand, GAUGE_POLL_NS, read_calendars);
	} else if (found) {
		struct node_set nodes = parties(booking);
		errand_ask(errand, &nodes,
			   (struct question){SHARE_HOLD, booking_layout, booking, note_held, held});
	} else if (negotiation->search.saw_holds) {
		try_again(negotiation);
	} else {
		finish(negotiation);
	}
}

static void read_calendars(struct errand *errand)
{
	struct negotiation *negotiation = (struct negotiation *)errand;
	struct node_set candidates;
	negotiation->error.code = REPLICA_OK;
	if (slot_search_begin(errand->core, &negotiation->search, &candidates, &negotiation->error))
		errand_ask(errand, &candidates,
			   (struct question){SHARE_CALENDAR, byte_count_layout,
					     &negotiation->booking.bytes_per_s, note_calendar,
					     hold_slot});
	else
		finish(negotiation);
}

static void quota_decided(struct hold *hold, const struct error *error)
{
	struct negotiation *negotiation = CONTAINER_OF(hold, struct negotiation, hold);
	if (error) {
		negotiation->error = *error;
		finish(negotiation);
	} else {
		read_calendars(&negotiation->errand);
	}
}

/* The terms. */

static uint64_t either(uint64_t preferred, uint64_t otherwise)
{
	return preferred ? preferred : otherwise;
}

/* Sets the booking that is wanted, and the range in which it may start. */
static bool draft(struct negotiation *negotiation)
{
	struct core *core = negotiation->errand.core;
	const struct proposal *proposal = &negotiation->proposal;
	struct booking *booking = &negotiation->booking;
	struct slot_search *search = &negotiation->search;
	bool running = negotiation->reservation && booking->start_s <= core->wall_s;
	booking->bytes = either(proposal->bytes, booking->bytes);
	booking->bytes_per_s = either(proposal->bytes_per_s, booking->bytes_per_s);
	booking->deadline_s = either(proposal->deadline_s, booking->deadline_s);
	search->duration_s = either(proposal->duration_s, booking->end_s - booking->start_s);
	search->present_nodes = booking->nodes;
	search->earliest_s =
		running ? booking->start_s : either(proposal->earliest_s, booking->start_s);
	if (booking->bytes < booking->spent_bytes)
		return fail(&negotiation->error, REPLICA_INVALID, "%s of it is spent already",
			    size_text(booking->spent_bytes).text);
	if (running && proposal->earliest_s)
		return fail(&negotiation->error, REPLICA_INVALID, "it has started already");
	if (search->earliest_s + search->duration_s <= core->wall_s && running)
		return fail(&negotiation->error, REPLICA_INVALID,
			    "it would have ended already: release it instead");
	if (search->earliest_s + search->duration_s > booking->deadline_s)
		return fail(&negotiation->error, REPLICA_DEADLINE,
			    "a slot of %s cannot end by the deadline, even if it starts at once",
			    duration_text(search->duration_s * SECOND).text);
	search->latest_s = running || proposal->kind == PROPOSE_MOVE
				   ? search->earliest_s
				   : booking->deadline_s - search->duration_s;
	return true;
}

/* False if it must wait for its turn, or has failed. */
static bool take_turn(struct negotiation *negotiation, errand_step *again)
{
	struct core *core = negotiation->errand.core;
	const struct proposal *proposal = &negotiation->proposal;
	struct reservation *reservation =
		proposal->kind == PROPOSE_REPEAT
			? calendar_find(core, proposal->id)
			: reservation_of_writer(core, proposal->id, &negotiation->error);
	if (!reservation) {
		finish(negotiation);
		return false;
	}
	if (reservation->negotiating) {
		errand_pause(&negotiation->errand, TURN_POLL_NS, again);
		return false;
	}
	reservation->negotiating = true;
	negotiation->reservation = reservation;
	negotiation->booking = reservation->booking;
	return true;
}

static void begin(struct errand *errand)
{
	struct negotiation *negotiation = (struct negotiation *)errand;
	struct core *core = errand->core;
	const struct proposal *proposal = &negotiation->proposal;
	struct booking *booking = &negotiation->booking;
	if (proposal->kind == PROPOSE_NEW) {
		booking->id = MAX(random_next(&core->random), 1);
		booking->user = proposal->user;
		booking->writer = core->settings->self;
		memcpy(booking->pool, proposal->pool, NAME_BYTES);
	} else if (!take_turn(negotiation, begin)) {
		return;
	}
	hold_open(core, &negotiation->hold, account_of(core, booking->pool), quota_decided);
	uint64_t earlier_bytes = booking->bytes;
	if (proposal->kind == PROPOSE_RELEASE || proposal->kind == PROPOSE_REPEAT) {
		booking->released |= proposal->kind == PROPOSE_RELEASE;
		decide(negotiation);
	} else if (!draft(negotiation)) {
		finish(negotiation);
	} else if (hold_raise(&negotiation->hold,
			      (booking->bytes - MIN(booking->bytes, earlier_bytes)) *
				      quota_copies(core))) {
		read_calendars(errand);
	}
}

void negotiate(struct core *core, const struct proposal *proposal, negotiated *done, void *context)
{
	struct negotiation *negotiation = errand_new(core, sizeof *negotiation);
	negotiation->errand.clear = clear;
	negotiation->proposal = *proposal;
	negotiation->asked_ns = core->now_ns;
	negotiation->done = done;
	negotiation->context = context;
	errand_pause(&negotiation->errand, 0, begin);
}

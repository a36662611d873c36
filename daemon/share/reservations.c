#include "share/reservations.h"

#include <inttypes.h>
#include <stdio.h>

#include "replicate/events.h"
#include "share/negotiation.h"

#define UPKEEP_PERIOD_NS SECOND
/* Longer than a restart takes to reconnect, so that one moves nothing. */
#define MOVE_AFTER_NS (3 * SECOND)
/* How far it may catch up after a pause. Small writes wait for that, so it is short. */
#define CREDIT_MAX_S 0.02

struct short_text reservation_id_text(uint64_t id)
{
	struct short_text hex;
	snprintf(hex.text, sizeof hex.text, "%016" PRIx64, id);
	return hex;
}

/* Spending. */

struct reservation *reservation_of_writer(struct core *core, uint64_t id, struct error *error)
{
	struct reservation *reservation = calendar_find(core, id);
	if (!reservation || reservation->booking.released ||
	    reservation->booking.end_s <= core->wall_s)
		fail(error, REPLICA_NOT_FOUND,
		     "%s has no reservation %s: it has ended, was released, or is another node's",
		     core->settings->name, reservation_id_text(id).text);
	else if (reservation->booking.writer != core->settings->self)
		fail(error, REPLICA_INVALID, "reservation %s is for writes from %s: use it there",
		     reservation_id_text(id).text,
		     members_name(core->members, reservation->booking.writer));
	else
		return reservation;
	return NULL;
}

bool reservation_covers(const struct reservation *reservation, uint64_t more_bytes,
			struct error *error)
{
	const struct booking *booking = &reservation->booking;
	if (reservation->spending_bytes + more_bytes <= booking_unspent(booking))
		return true;
	return fail(error, REPLICA_QUOTA,
		    "reservation %s has %s left of %s, and its writes need %s",
		    reservation_id_text(booking->id).text, size_text(booking_unspent(booking)).text,
		    size_text(booking->bytes).text,
		    size_text(reservation->spending_bytes + more_bytes).text);
}

bool reservation_can_use(const struct core *core, node_id node)
{
	const struct member *member = members_find(core->members, node);
	return member && member->alive && member->disks_usable && member->duty != DUTY_DRAINING;
}

static struct node_set usable_nodes(const struct reservation *reservation)
{
	const struct node_set *booked = &reservation->booking.nodes;
	struct node_set usable = {0};
	for (size_t i = 0; i < booked->count; i++)
		if (reservation_can_use(reservation->core, booked->nodes[i]))
			node_set_add(&usable, booked->nodes[i]);
	return usable;
}

static bool suits(const struct reservation *reservation, const char *pool,
		  const struct tender *tender, const struct node_set *named, struct error *error)
{
	const struct core *core = reservation->core;
	const struct booking *booking = &reservation->booking;
	struct short_text id = reservation_id_text(booking->id);
	if (strcmp(pool, booking->pool) != 0)
		return fail(error, REPLICA_INVALID, "reservation %s is for pool %s, not %s",
			    id.text, booking->pool, pool);
	if (core->wall_s < booking->start_s)
		return fail(error, REPLICA_INVALID, "reservation %s starts only in %s", id.text,
			    duration_text((booking->start_s - core->wall_s) * SECOND).text);
	for (size_t i = 0; i < named->count; i++)
		if (!node_set_has(&booking->nodes, named->nodes[i]))
			return fail(error, REPLICA_INVALID, "reservation %s does not cover node %s",
				    id.text, members_name(core->members, named->nodes[i]));
	double needed_ns = (double)tender->bytes / (double)booking->bytes_per_s * SECOND;
	if (tender->deadline_ns && needed_ns > (double)tender->deadline_ns)
		return fail(error, REPLICA_DEADLINE,
			    "%s cannot be stored within its deadline of %s at the reserved %s",
			    size_text(tender->bytes).text, duration_text(tender->deadline_ns).text,
			    rate_text((double)booking->bytes_per_s).text);
	return reservation_covers(reservation, tender->bytes, error);
}

struct reservation *reservation_admit(struct core *core, uint64_t id, const char *pool,
				      const struct tender *tender, struct node_set *nodes,
				      struct error *error)
{
	struct reservation *reservation = reservation_of_writer(core, id, error);
	if (!reservation || !suits(reservation, pool, tender, nodes, error))
		return NULL;
	/* With too few of its own nodes left, the write is placed as any other. */
	struct node_set usable = usable_nodes(reservation);
	if (nodes->count == 0 && usable.count >= core->settings->min_replicas)
		*nodes = usable;
	return reservation;
}

void reservation_spend(struct reservation *reservation, uint64_t bytes)
{
	struct booking *booking = &reservation->booking;
	bytes = MIN(bytes, booking_unspent(booking));
	booking->spent_bytes += bytes;
	hold_spend(&reservation->hold, bytes * booking->nodes.count);
	reservation->unannounced |= bytes > 0;
}

bool reservation_is_behind(struct reservation *reservation)
{
	uint64_t now_ns = reservation->core->now_ns;
	double rate = (double)reservation->booking.bytes_per_s;
	double earned = rate * (double)(now_ns - reservation->credited_ns) / SECOND;
	reservation->credit_bytes = MIN(reservation->credit_bytes + earned, rate * CREDIT_MAX_S);
	reservation->credited_ns = now_ns;
	return reservation->credit_bytes > 0;
}

void reservation_detach_writes(struct reservation *reservation)
{
	struct share_flow *flow;
	LIST_FOREACH (flow, &reservation->core->share->flows, among_all)
		if (flow->reservation == reservation)
			flow_lose_reservation(flow);
	reservation->spending_bytes = 0;
}

/* Upkeep. */

void reservation_report_loss(struct reservation *reservation, const struct error *why)
{
	struct core *core = reservation->core;
	struct short_text id = reservation_id_text(reservation->booking.id);
	if (reservation->lost)
		return;
	reservation->lost = true;
	core->share->counters.reservations_lost.value++;
	struct event event = {.kind = EVENT_RESERVATION_LOST};
	memcpy(event.subject, id.text, strlen(id.text));
	events_post(core, &event);
	log_line(core->log, LOG_LEVEL_WARNING, (struct log_fields){0},
		 "reservation %s has lost a node and cannot move: %s", id.text, why->text);
}

static bool is_worth_repeating(const struct reservation *reservation)
{
	for (size_t i = 0; i < reservation->uninformed.count; i++) {
		const struct member *member =
			members_find(reservation->core->members, reservation->uninformed.nodes[i]);
		if (!member || member->alive)
			return true;
	}
	return reservation->unannounced;
}

static void keep_up_own(struct reservation *reservation)
{
	struct core *core = reservation->core;
	bool whole = usable_nodes(reservation).count == reservation->booking.nodes.count;
	if (whole)
		reservation->whole_ns = core->now_ns;
	if (whole && !reservation->rejected)
		reservation->lost = false;
	bool broken =
		reservation->rejected || core->now_ns - reservation->whole_ns >= MOVE_AFTER_NS;
	if (broken && !reservation->booking.released)
		negotiate(core,
			  &(struct proposal){.kind = PROPOSE_MOVE, .id = reservation->booking.id},
			  NULL, NULL);
	if (is_worth_repeating(reservation))
		negotiate(core,
			  &(struct proposal){.kind = PROPOSE_REPEAT, .id = reservation->booking.id},
			  NULL, NULL);
}

static void keep_up(struct timer *timer)
{
	struct core *core = CONTAINER_OF(timer, struct share, reservations.upkeep_timer)->core;
	struct reservation *reservation, *next;
	LIST_FOREACH_SAFE (reservation, &core->share->reservations.all, link, next) {
		const struct booking *booking = &reservation->booking;
		if (reservation->negotiating)
			continue;
		if (reservation->expires_ns) {
			if (core->now_ns >= reservation->expires_ns) {
				core->share->counters.holds_expired.value++;
				calendar_erase(reservation);
			}
		} else if (booking->end_s <= core->wall_s ||
			   !members_find(core->members, booking->writer)) {
			calendar_erase(reservation);
		} else if (booking->writer == core->settings->self) {
			keep_up_own(reservation);
		}
	}
	if (!LIST_EMPTY(&core->share->reservations.all))
		reservations_keep_up(core);
}

void reservations_keep_up(struct core *core)
{
	timer_ensure(core, &core->share->reservations.upkeep_timer, UPKEEP_PERIOD_NS, keep_up);
}

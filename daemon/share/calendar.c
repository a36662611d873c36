#include "share/calendar.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/text.h"
#include "share/errand.h"
#include "share/reservations.h"

#define NOTE_PREFIX "share/booking/"
#define HOLD_NS (10 * SECOND)
/* The rest covers errors of measurement, and keeps ordinary writes moving. */
#define BOOKABLE_FRACTION 0.85

/* Fitting. */

struct usage calendar_usage(const struct calendar *calendar, node_id node, uint64_t at_s,
			    uint64_t except)
{
	struct usage usage = {0};
	for (size_t i = 0; i < calendar->count; i++) {
		const struct booking *booking = &calendar->bookings[i];
		if (booking->id == except)
			continue;
		bool running = booking->start_s <= at_s && at_s < booking->end_s;
		if (node_set_has(&booking->nodes, node)) {
			usage.bytes += booking_unspent(booking);
			usage.in_bytes_per_s += running ? booking->bytes_per_s : 0;
		}
		if (booking->writer == node && running)
			usage.out_bytes_per_s += booking->bytes_per_s;
	}
	return usage;
}

static bool fits_at(const struct calendar *calendar, node_id node, const char *name,
		    const struct booking *booking, uint64_t at_s, struct error *error)
{
	struct usage usage = calendar_usage(calendar, node, at_s, booking->id);
	bool stores = node_set_has(&booking->nodes, node);
	uint64_t free_bytes = calendar->free_bytes - MIN(calendar->free_bytes, usage.bytes);
	if (stores && booking_unspent(booking) > free_bytes)
		return fail(error, REPLICA_NO_SPACE, "%s has only %s free and unbooked", name,
			    size_text(free_bytes).text);
	if (calendar->bytes_per_s == 0)
		return fail(error, REPLICA_LIMIT, "%s could not measure its link", name);
	uint64_t booked = MAX(stores ? usage.in_bytes_per_s : 0,
			      booking->writer == node ? usage.out_bytes_per_s : 0);
	if (booked + booking->bytes_per_s > calendar->bytes_per_s)
		return fail(error, REPLICA_DEADLINE, "%s can promise %s, of which %s is booked",
			    name, rate_text((double)calendar->bytes_per_s).text,
			    rate_text((double)booked).text);
	return true;
}

/* Use peaks only at the booking's start, or where another starts within it. */
bool calendar_fits(const struct calendar *calendar, node_id node, const char *name,
		   const struct booking *booking, uint64_t now_s, struct error *error)
{
	uint64_t from_s = MAX(booking->start_s, now_s);
	size_t others = 0;
	if (!fits_at(calendar, node, name, booking, from_s, error))
		return false;
	for (size_t i = 0; i < calendar->count; i++) {
		uint64_t at_s = calendar->bookings[i].start_s;
		others += calendar->bookings[i].id != booking->id;
		if (at_s > from_s && at_s < booking->end_s &&
		    !fits_at(calendar, node, name, booking, at_s, error))
			return false;
	}
	return others < BOOKINGS_MAX ||
	       fail(error, REPLICA_LIMIT, "%s has %d reservations, which is the limit", name,
		    BOOKINGS_MAX);
}

/* The entries. */

static struct reservation *find(struct core *core, uint64_t id, bool held)
{
	struct reservation *reservation;
	LIST_FOREACH (reservation, &core->share->reservations.all, link)
		if (reservation->booking.id == id && (reservation->expires_ns != 0) == held)
			break;
	return reservation;
}

struct reservation *calendar_find(struct core *core, uint64_t id)
{
	return find(core, id, false);
}

static void hold_quota(struct reservation *reservation)
{
	const struct booking *booking = &reservation->booking;
	bool ours = booking->writer == reservation->core->settings->self;
	bool binding = ours && !reservation->expires_ns && !booking->released;
	hold_set(&reservation->hold, binding ? booking_unspent(booking) * booking->nodes.count : 0);
}

static struct reservation *enter(struct core *core, const struct booking *booking,
				 uint64_t expires_ns)
{
	struct reservation *reservation = find(core, booking->id, expires_ns != 0);
	if (!reservation) {
		reservation = NEW(struct reservation);
		reservation->core = core;
		reservation->whole_ns = core->now_ns;
		hold_open(core, &reservation->hold, account_of(core, booking->pool), NULL);
		LIST_INSERT_HEAD(&core->share->reservations.all, reservation, link);
	}
	reservation->booking = *booking;
	reservation->expires_ns = expires_ns;
	hold_quota(reservation);
	reservations_keep_up(core);
	return reservation;
}

static void forget(struct reservation *reservation)
{
	if (!reservation)
		return;
	reservation_detach_writes(reservation);
	hold_close(&reservation->hold);
	LIST_REMOVE(reservation, link);
	free(reservation);
}

static void set_note(struct core *core, uint64_t id, struct slice value, store_done *done,
		     void *context)
{
	char name[STORE_NOTE_NAME_MAX];
	snprintf(name, sizeof name, NOTE_PREFIX "%016" PRIx64, id);
	store_set_note(core->store, name, value, done, context);
}

struct reservation *calendar_record(struct core *core, const struct booking *booking,
				    store_done *done, void *context)
{
	forget(find(core, booking->id, true));
	struct message record = codec_encode(booking_layout, booking);
	set_note(core, booking->id, record.head, done, context);
	message_release(&record);
	return enter(core, booking, 0);
}

void calendar_erase(struct reservation *reservation)
{
	if (!reservation->expires_ns)
		set_note(reservation->core, reservation->booking.id, (struct slice){0}, NULL, NULL);
	forget(reservation);
}

uint64_t share_booked_bytes(const struct core *core)
{
	uint64_t bytes = 0;
	const struct reservation *reservation;
	if (!core->share)
		return 0;
	LIST_FOREACH (reservation, &core->share->reservations.all, link) {
		const struct booking *booking = &reservation->booking;
		if (!reservation->expires_ns && !booking->released &&
		    node_set_has(&booking->nodes, core->settings->self))
			bytes += booking_unspent(booking);
	}
	return bytes;
}

/* Answering. */

/* A node without peers has no link to share. */
static uint64_t bookable_bytes_per_s(struct core *core)
{
	if (core->settings->peer_count == 1)
		return QUANTITY_MAX;
	gauge_remember(core);
	return (uint64_t)((double)gauge_intake_bytes_per_s(core) * BOOKABLE_FRACTION);
}

static void copy_entries(struct core *core, struct calendar *calendar, bool held)
{
	const struct reservation *reservation;
	LIST_FOREACH (reservation, &core->share->reservations.all, link)
		if ((reservation->expires_ns != 0) == held && !reservation->booking.released &&
		    reservation->booking.end_s > core->wall_s && calendar->count < CALENDAR_MAX)
			calendar->bookings[calendar->count++] = reservation->booking;
}

static void read_calendar(struct core *core, struct calendar *calendar)
{
	calendar->bytes_per_s = bookable_bytes_per_s(core);
	calendar->free_bytes = store_load(core->store).free_bytes;
	calendar->count = 0;
	copy_entries(core, calendar, false);
	calendar->confirmed_count = calendar->count;
	copy_entries(core, calendar, true);
}

static void serve_calendar(struct core *core, const struct rpc_caller *caller, struct message body)
{
	struct calendar calendar;
	uint64_t wanted_bytes_per_s;
	if (!rpc_decode(core, caller, byte_count_layout, body, &wanted_bytes_per_s))
		return;
	read_calendar(core, &calendar);
	calendar.measuring = gauge_probe(core, calendar.bytes_per_s < wanted_bytes_per_s);
	rpc_reply(core, caller, calendar_layout, &calendar);
}

/* Refuses the call unless the booking fits. */
static bool accept_booking(struct core *core, const struct rpc_caller *caller,
			   const struct booking *booking)
{
	struct calendar calendar;
	struct error error;
	read_calendar(core, &calendar);
	if (calendar_fits(&calendar, core->settings->self, core->settings->name, booking,
			  core->wall_s, &error))
		return true;
	rpc_refuse(core, caller, &error);
	return false;
}

static void serve_hold(struct core *core, const struct rpc_caller *caller, struct message body)
{
	struct booking booking;
	if (!rpc_decode(core, caller, booking_layout, body, &booking) ||
	    !accept_booking(core, caller, &booking))
		return;
	enter(core, &booking, core->now_ns + HOLD_NS);
	rpc_reply(core, caller, NULL, NULL);
}

static void serve_unhold(struct core *core, const struct rpc_caller *caller UNUSED,
			 struct message body)
{
	struct booking booking;
	if (share_decode(core, booking_layout, body, &booking))
		forget(find(core, booking.id, true));
}

static bool grants(const struct reservation *reservation, const struct booking *booking)
{
	return reservation && reservation->booking.start_s <= booking->start_s &&
	       reservation->booking.end_s >= booking->end_s &&
	       reservation->booking.bytes_per_s >= booking->bytes_per_s &&
	       reservation->booking.bytes >= booking->bytes;
}

struct decision {
	struct errand errand;
	struct rpc_caller caller;
};

static void decision_synced(void *context, const struct error *error)
{
	struct decision *decision = context;
	if (error)
		rpc_refuse(decision->errand.core, &decision->caller, error);
	else
		rpc_reply(decision->errand.core, &decision->caller, NULL, NULL);
	errand_free(&decision->errand);
}

static void serve_decide(struct core *core, const struct rpc_caller *caller, struct message body)
{
	struct booking booking;
	if (!rpc_decode(core, caller, booking_layout, body, &booking))
		return;
	struct reservation *held = find(core, booking.id, true);
	struct reservation *confirmed = calendar_find(core, booking.id);
	bool binds = !booking.released && node_set_has(&booking.nodes, core->settings->self);
	if (confirmed && confirmed->booking.writer == core->settings->self) {
		struct error error;
		fail(&error, REPLICA_CONFLICT, "%s has a reservation of its own with that ID",
		     core->settings->name);
		rpc_refuse(core, caller, &error);
		return;
	}
	if (binds && !grants(held, &booking) && !grants(confirmed, &booking) &&
	    !accept_booking(core, caller, &booking))
		return;
	struct decision *decision = errand_new(core, sizeof *decision);
	decision->caller = *caller;
	if (binds) {
		calendar_record(core, &booking, decision_synced, decision);
	} else {
		forget(held);
		forget(confirmed);
		set_note(core, booking.id, (struct slice){0}, decision_synced, decision);
	}
}

/* Starting and stopping. */

static void recover(void *context, const char *name UNUSED, struct slice value)
{
	struct booking booking;
	if (share_decode(context, booking_layout, (struct message){.head = value}, &booking))
		enter(context, &booking, 0)->unannounced = true;
}

void calendar_open(struct core *core)
{
	store_notes(core->store, NOTE_PREFIX, recover, core);
	share_serve(core, SHARE_CALENDAR, serve_calendar);
	share_serve(core, SHARE_HOLD, serve_hold);
	share_serve(core, SHARE_UNHOLD, serve_unhold);
	share_serve(core, SHARE_DECIDE, serve_decide);
}

/* A reservation's pool may have gained an account of its own. */
void calendar_reconfigure(struct core *core)
{
	struct reservation *reservation;
	LIST_FOREACH (reservation, &core->share->reservations.all, link) {
		hold_close(&reservation->hold);
		hold_open(core, &reservation->hold, account_of(core, reservation->booking.pool),
			  NULL);
		hold_quota(reservation);
	}
}

void calendar_close(struct core *core)
{
	struct reservation *reservation, *next;
	LIST_FOREACH_SAFE (reservation, &core->share->reservations.all, link, next)
		forget(reservation);
	timer_stop(core, &core->share->reservations.upkeep_timer);
}

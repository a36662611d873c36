#include <inttypes.h>

#include "replicate/client_admin.h"
#include "share/commands.h"
#include "share/errand.h"
#include "share/negotiation.h"
#include "share/reservations.h"

/* Nothing is booked further ahead than this, and it is the deadline when none is given. */
#define HORIZON_S (UINT64_C(366) * 24 * 3600)

static const char *state_of(const struct core *core, const struct booking *booking)
{
	if (booking->released)
		return "released";
	for (size_t i = 0; i < booking->nodes.count; i++)
		if (!reservation_can_use(core, booking->nodes.nodes[i]))
			return "at risk";
	return booking->start_s <= core->wall_s ? "active" : "booked";
}

static json_t *describe_booking(const struct core *core, const struct booking *booking)
{
	json_t *nodes = json_array();
	for (size_t i = 0; i < booking->nodes.count; i++)
		json_array_append_new(
			nodes, json_string(members_name(core->members, booking->nodes.nodes[i])));
	return json_pack("{ss ss ss sI ss so sI sI sI sI sI sI}", "id",
			 reservation_id_text(booking->id).text, "state", state_of(core, booking),
			 "pool", booking->pool, "user", (json_int_t)booking->user, "writer",
			 members_name(core->members, booking->writer), "nodes", nodes, "bytes",
			 (json_int_t)booking->bytes, "spent_bytes",
			 (json_int_t)booking->spent_bytes, "bytes_per_s",
			 (json_int_t)booking->bytes_per_s, "start_s", (json_int_t)booking->start_s,
			 "end_s", (json_int_t)booking->end_s, "deadline_s",
			 (json_int_t)booking->deadline_s);
}

/* Booking, changing and releasing. */

static void answer(struct core *core, void *call, const struct booking *booking,
		   const struct error *error)
{
	if (error)
		admin_refuse(call, error->code, "%s", error->text);
	else
		admin_reply(call, describe_booking(core, booking));
}

/* Leaves `value` alone if the argument is absent. */
static bool read_quantity(json_t *arguments, const char *key, uint64_t most, uint64_t *value,
			  struct error *error)
{
	json_t *given = json_object_get(arguments, key);
	if (!given)
		return true;
	json_int_t number = json_integer_value(given);
	if (number <= 0 || (uint64_t)number > most)
		return fail(error, REPLICA_INVALID, "%s must be a whole number from 1 to %" PRIu64,
			    key, most);
	*value = number;
	return true;
}

/* A time is given as Unix time, or as seconds from now. */
static bool read_time(const struct core *core, json_t *arguments, const char *key,
		      const char *relative_key, uint64_t *time_s, struct error *error)
{
	uint64_t in_s = 0;
	if (!read_quantity(arguments, key, QUANTITY_MAX, time_s, error) ||
	    !read_quantity(arguments, relative_key, QUANTITY_MAX, &in_s, error))
		return false;
	if (in_s)
		*time_s = core->wall_s + in_s;
	return *time_s <= core->wall_s + HORIZON_S ||
	       fail(error, REPLICA_LIMIT, "a reservation reaches at most 366 days ahead");
}

static bool read_terms(const struct core *core, json_t *arguments, struct proposal *proposal,
		       struct error *error)
{
	if (!read_quantity(arguments, "bytes", QUANTITY_MAX, &proposal->bytes, error) ||
	    !read_quantity(arguments, "bytes_per_s", QUANTITY_MAX, &proposal->bytes_per_s, error) ||
	    !read_quantity(arguments, "duration_s", HORIZON_S, &proposal->duration_s, error) ||
	    !read_time(core, arguments, "after_s", "after_in_s", &proposal->earliest_s, error) ||
	    !read_time(core, arguments, "deadline_s", "deadline_in_s", &proposal->deadline_s,
		       error))
		return false;
	if (proposal->earliest_s)
		proposal->earliest_s = MAX(proposal->earliest_s, core->wall_s);
	return !proposal->deadline_s || proposal->deadline_s > core->wall_s ||
	       fail(error, REPLICA_INVALID, "the deadline has passed already");
}

static bool propose_new(struct core *core, const struct admin_call *call, json_t *arguments,
			struct proposal *proposal, struct error *error)
{
	json_t *named = json_object_get(arguments, "pool");
	const char *pool = named ? json_string_value(named) : "default";
	if (!pool || !name_is_valid(pool))
		return fail(error, REPLICA_INVALID, "that is not the name of a pool");
	memcpy(proposal->pool, pool, strlen(pool) + 1);
	proposal->user = admin_identity(call)->user;
	proposal->earliest_s = core->wall_s;
	proposal->deadline_s = core->wall_s + HORIZON_S;
	if (!share_permits(core, pool, admin_identity(call), error) ||
	    !read_terms(core, arguments, proposal, error))
		return false;
	return (proposal->bytes && proposal->bytes_per_s && proposal->duration_s) ||
	       fail(error, REPLICA_INVALID, "a reservation needs a size, a rate and a duration");
}

static bool propose_change(struct core *core, const struct admin_call *call, json_t *arguments,
			   struct proposal *proposal, struct error *error)
{
	const char *id = json_string_value(json_object_get(arguments, "id"));
	uint64_t big_endian;
	if (!id || !parse_hex(id, (uint8_t *)&big_endian, sizeof big_endian))
		return fail(error, REPLICA_INVALID, "a reservation's ID is 16 hex digits");
	proposal->id = be64toh(big_endian);
	const struct reservation *reservation = reservation_of_writer(core, proposal->id, error);
	if (!reservation)
		return false;
	const struct booking *booking = &reservation->booking;
	if (!admin_caller(call)->privileged && admin_identity(call)->user != booking->user)
		return fail(error, REPLICA_DENIED, "reservation %s belongs to user %u", id,
			    booking->user);
	return read_terms(core, arguments, proposal, error);
}

static void propose(struct core *core, struct admin_call *call, json_t *arguments,
		    enum proposal_kind kind)
{
	struct proposal proposal = {.kind = kind};
	struct error error;
	if ((kind == PROPOSE_NEW ? propose_new : propose_change)(core, call, arguments, &proposal,
								 &error))
		negotiate(core, &proposal, answer, call);
	else
		answer(core, call, NULL, &error);
}

static void reserve(struct core *core, struct admin_call *call, json_t *arguments,
		    void *context UNUSED)
{
	propose(core, call, arguments, PROPOSE_NEW);
}

static void modify(struct core *core, struct admin_call *call, json_t *arguments,
		   void *context UNUSED)
{
	propose(core, call, arguments, PROPOSE_CHANGE);
}

static void release(struct core *core, struct admin_call *call, json_t *arguments,
		    void *context UNUSED)
{
	propose(core, call, arguments, PROPOSE_RELEASE);
}

/* Listing: every node's bookings, and what is free on it at one time. */

struct survey {
	struct errand errand;
	struct admin_call *call;
	uint64_t at_s;
	json_t *bookings; /* by ID */
	json_t *nodes;    /* by name */
};

static void clear_survey(struct errand *errand)
{
	json_decref(((struct survey *)errand)->bookings);
	json_decref(((struct survey *)errand)->nodes);
}

static json_int_t left_of(uint64_t total, uint64_t used)
{
	return (json_int_t)MIN(total - MIN(total, used), INT64_MAX);
}

static void note_calendar(struct errand *errand, node_id node, struct message body,
			  const struct error *error)
{
	struct survey *survey = (struct survey *)errand;
	struct core *core = errand->core;
	struct calendar calendar;
	if (error || !share_decode(core, calendar_layout, body, &calendar))
		return;
	struct usage usage = calendar_usage(&calendar, node, survey->at_s, 0);
	json_object_set_new(survey->nodes, members_name(core->members, node),
			    json_pack("{sI sI sI sI si}", "bookable_bytes_per_s",
				      left_of(calendar.bytes_per_s, 0), "free_in_bytes_per_s",
				      left_of(calendar.bytes_per_s, usage.in_bytes_per_s),
				      "free_out_bytes_per_s",
				      left_of(calendar.bytes_per_s, usage.out_bytes_per_s),
				      "free_bytes", left_of(calendar.free_bytes, usage.bytes),
				      "holds", calendar.count - calendar.confirmed_count));
	for (size_t i = 0; i < calendar.confirmed_count; i++) {
		const struct booking *booking = &calendar.bookings[i];
		struct short_text id = reservation_id_text(booking->id);
		/* The writer's copy is the latest. */
		if ((booking->writer == node || !json_object_get(survey->bookings, id.text)) &&
		    share_permits(core, booking->pool, admin_identity(survey->call), NULL))
			json_object_set_new(survey->bookings, id.text,
					    describe_booking(core, booking));
	}
}

static json_int_t start_of(json_t *booking)
{
	return json_integer_value(json_object_get(booking, "start_s"));
}

static void surveyed(struct errand *errand)
{
	struct survey *survey = (struct survey *)errand;
	json_t *bookings = json_array(), *booking;
	const char *id;
	json_object_foreach (survey->bookings, id, booking) {
		size_t place = json_array_size(bookings);
		while (place > 0 &&
		       start_of(json_array_get(bookings, place - 1)) > start_of(booking))
			place--;
		json_array_insert(bookings, place, booking);
	}
	admin_reply(survey->call, json_pack("{so sI sO}", "reservations", bookings, "at_s",
					    (json_int_t)survey->at_s, "nodes", survey->nodes));
	errand_free(errand);
}

static void list(struct core *core, struct admin_call *call, json_t *arguments,
		 void *context UNUSED)
{
	uint64_t at_s = core->wall_s;
	struct error error;
	if (!read_time(core, arguments, "at_s", "at_in_s", &at_s, &error)) {
		answer(core, call, NULL, &error);
		return;
	}
	struct survey *survey = errand_new(core, sizeof *survey);
	survey->errand.clear = clear_survey;
	survey->call = call;
	survey->at_s = at_s;
	survey->bookings = json_object();
	survey->nodes = json_object();
	/* In the order of [peers]; one that does not answer stays null. */
	for (size_t i = 0; i < core->settings->peer_count; i++)
		json_object_set_new(survey->nodes, core->settings->peers[i].name, json_null());
	errand_ask_everyone(&survey->errand,
			    (struct question){SHARE_CALENDAR, byte_count_layout, &(uint64_t){0},
					      note_calendar, surveyed});
}

void reservation_commands_serve(struct core *core)
{
	admin_serve(core, "reserve", ADMIN_ANYONE, reserve, NULL);
	admin_serve(core, "modify", ADMIN_ANYONE, modify, NULL);
	admin_serve(core, "release", ADMIN_ANYONE, release, NULL);
	admin_serve(core, "reservations", ADMIN_ANYONE, list, NULL);
}

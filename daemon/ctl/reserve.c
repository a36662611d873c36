/* replicactl reserve and reservations: booking space and bandwidth ahead. */
#include <inttypes.h>
#include <string.h>
#include <time.h>

#include "ctl/output.h"
#include "ctl/session.h"
#include "ctl/table.h"

#define TERMS_FLAGS \
	{"bytes", "SIZE", "how much will be written"}, {"rate", "RATE", "at how much a second"}, \
		{"duration", "DURATION", "the length of the slot"}, \
		{"after", "TIME", "the slot starts no earlier"}, \
	{ \
		"deadline", "TIME", "the slot ends no later" \
	}

#define TIME_HELP \
	"TIME is +2h, or a date and time such as 2031-05-17T03:00, which is local unless\n" \
	"it ends in Z or an offset."

/* Times. */

static bool parse_date(const char *text, struct tm *date, const char **rest)
{
	static const char *const formats[] = {"%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S",
					      "%Y-%m-%dT%H:%M", "%Y-%m-%d %H:%M"};
	for (size_t i = 0; i < COUNT_OF(formats); i++) {
		*date = (struct tm){.tm_isdst = -1};
		*rest = strptime(text, formats[i], date);
		if (*rest)
			return true;
	}
	return false;
}

static bool parse_time(const char *text, time_t *time_s)
{
	struct tm date, zone = {0};
	const char *rest;
	if (!parse_date(text, &date, &rest))
		return false;
	int day = date.tm_mday;
	if (*rest) {
		rest = strptime(rest, "%z", &zone);
		*time_s = timegm(&date) - zone.tm_gmtoff;
	} else {
		*time_s = mktime(&date);
	}
	/* Both calls turn 30 February into a day in March. */
	return rest && !*rest && date.tm_mday == day && *time_s > 0;
}

static void put_number(json_t *arguments, const char *key, uint64_t number)
{
	json_object_set_new(arguments, key, json_integer((json_int_t)MIN(number, INT64_MAX)));
}

static uint64_t whole_seconds(uint64_t duration_ns)
{
	return duration_ns / SECOND + (duration_ns % SECOND != 0);
}

/* The daemon counts a relative time from its own clock, so no second slips by on the way. */
static void put_time(const struct call *call, json_t *arguments, const char *flag)
{
	const char *text = flag_text(call, flag, NULL);
	char key[32];
	uint64_t in_ns;
	time_t time_s;
	if (!text)
		return;
	snprintf(key, sizeof key, "%s%s_s", flag, *text == '+' ? "_in" : "");
	if (*text == '+' && parse_duration(text + 1, &in_ns) && in_ns)
		put_number(arguments, key, whole_seconds(in_ns));
	else if (parse_time(text, &time_s))
		put_number(arguments, key, (uint64_t)time_s);
	else
		die(REPLICA_INVALID,
		    "--%s takes a time such as +2h or 2031-05-17T03:00, not \"%s\"", flag, text);
}

static struct short_text time_text(const json_t *object, const char *key)
{
	struct short_text local = {"?"};
	time_t time_s = (time_t)number_at(object, key);
	struct tm date;
	if (localtime_r(&time_s, &date))
		strftime(local.text, sizeof local.text, "%Y-%m-%d %H:%M:%S", &date);
	return local;
}

/* Bookings. */

static void put_term(const struct call *call, json_t *terms, const char *flag, const char *key,
		     uint64_t value)
{
	if (!flag_is_set(call, flag))
		return;
	if (value == 0)
		die(REPLICA_INVALID, "--%s must be more than 0", flag);
	put_number(terms, key, value);
}

static json_t *terms_of(const struct call *call)
{
	json_t *terms = json_object();
	put_term(call, terms, "bytes", "bytes", flag_size(call, "bytes", 0));
	put_term(call, terms, "rate", "bytes_per_s", flag_rate(call, "rate", 0));
	put_term(call, terms, "duration", "duration_s",
		 whole_seconds(flag_duration_ns(call, "duration", 0)));
	put_time(call, terms, "after");
	put_time(call, terms, "deadline");
	return terms;
}

struct names {
	char text[REPLICA_NODES_MAX * (REPLICA_NAME_MAX + 1)];
};

static struct names nodes_of(const json_t *booking)
{
	struct names names = {""};
	size_t i;
	const json_t *node;
	json_array_foreach (json_object_get(booking, "nodes"), i, node) {
		size_t length = strlen(names.text);
		snprintf(names.text + length, sizeof names.text - length, "%s%s", i ? "," : "",
			 json_string_value(node));
	}
	return names;
}

/* The ID alone goes to standard output, for scripts. */
static enum exit_code report(const struct call *call, json_t *booking)
{
	if (call->json) {
		print_json(booking);
		return EXIT_OK;
	}
	say("%s", text_at(booking, "id"));
	remark("booked %s at %s on %s, from %s to %s", size_text(number_at(booking, "bytes")).text,
	       rate_text((double)number_at(booking, "bytes_per_s")).text, nodes_of(booking).text,
	       time_text(booking, "start_s").text, time_text(booking, "end_s").text);
	json_decref(booking);
	return EXIT_OK;
}

static enum exit_code reserve(struct call *call)
{
	json_t *terms = terms_of(call);
	uint64_t bytes = number_at(terms, "bytes"), bytes_per_s = number_at(terms, "bytes_per_s");
	if (!bytes || !bytes_per_s)
		die(REPLICA_INVALID, "reserve needs --bytes and --rate");
	/* A slot starts on a whole second, which may be nearly over. */
	if (!flag_is_set(call, "duration"))
		put_number(terms, "duration_s", howmany(bytes, bytes_per_s) + 1);
	const char *pool = block_named(call, NULL).pool;
	json_object_set_new(terms, "pool", json_string(pool ? pool : REPLICA_DEFAULT_POOL));
	return report(call, ask(call, "reserve", terms));
}

COMMAND(reserve) = {
	.name = "reserve",
	.group = GROUP_SHARING,
	.summary = "book space and bandwidth for writes from this node",
	.details = "Books the earliest slot that ends by the deadline, and prints its ID for\n"
		   "put --reservation. Without --duration, the slot is as long as the bytes "
		   "take.\n" TIME_HELP,
	.flags = {POOL_FLAG, TERMS_FLAGS},
	.run = reserve,
};

static void print_bookings(const json_t *bookings)
{
	if (json_array_size(bookings) == 0) {
		say("No reservations.");
		return;
	}
	struct table *table = table_new("ID,STATE,POOL,WRITER,NODES,>SPENT,>BYTES,>RATE,START,END");
	size_t i;
	const json_t *booking;
	json_array_foreach (bookings, i, booking) {
		table_text(table, text_at(booking, "id"));
		table_text(table, text_at(booking, "state"));
		table_text(table, text_at(booking, "pool"));
		table_text(table, text_at(booking, "writer"));
		table_text(table, nodes_of(booking).text);
		table_size(table, number_at(booking, "spent_bytes"));
		table_size(table, number_at(booking, "bytes"));
		table_rate(table, (double)number_at(booking, "bytes_per_s"));
		table_text(table, time_text(booking, "start_s").text);
		table_text(table, time_text(booking, "end_s").text);
	}
	table_print(table);
}

static void print_free_capacity(json_t *answer)
{
	static const char *const rates[] = {"bookable_bytes_per_s", "free_in_bytes_per_s",
					    "free_out_bytes_per_s"};
	say("Free at %s:", time_text(answer, "at_s").text);
	struct table *table = table_new("NODE,>BOOKABLE,>FREE IN,>FREE OUT,>FREE SPACE");
	const char *name;
	json_t *node;
	json_object_foreach (json_object_get(answer, "nodes"), name, node) {
		const char *unknown = json_is_null(node) ? "no answer" : "unmeasured";
		table_text(table, name);
		for (size_t i = 0; i < COUNT_OF(rates); i++) {
			if (number_at(node, rates[0]))
				table_rate(table, (double)number_at(node, rates[i]));
			else
				table_text(table, i == 0 ? unknown : "");
		}
		if (json_is_null(node))
			table_text(table, "");
		else
			table_size(table, number_at(node, "free_bytes"));
	}
	table_print(table);
}

static enum exit_code list(struct call *call)
{
	json_t *arguments = json_object();
	put_time(call, arguments, "at");
	json_t *answer = ask(call, "reservations", arguments);
	if (call->json) {
		print_json(answer);
		return EXIT_OK;
	}
	print_bookings(json_object_get(answer, "reservations"));
	putchar('\n');
	print_free_capacity(answer);
	json_decref(answer);
	return EXIT_OK;
}

static enum exit_code reservations(struct call *call)
{
	const char *action = call->argument_count ? call->arguments[0] : "list";
	bool modify = strcmp(action, "modify") == 0, release = strcmp(action, "release") == 0;
	bool known = modify || release || strcmp(action, "list") == 0;
	if (!known || (call->argument_count == 2) != (modify || release))
		die(REPLICA_INVALID, "reservations takes list, modify ID or release ID");
	json_t *terms = terms_of(call);
	if (modify != (json_object_size(terms) > 0))
		die(REPLICA_INVALID, "%s %s --bytes, --rate, --duration, --after or --deadline",
		    action, modify ? "needs" : "takes no");
	if (!modify && !release) {
		json_decref(terms);
		return list(call);
	}
	json_object_set_new(terms, "id",
			    json_sprintf("%016" PRIx64, reservation_named(call->arguments[1])));
	json_t *booking = ask(call, action, terms);
	if (modify || call->json)
		return report(call, booking);
	json_decref(booking);
	return EXIT_OK;
}

COMMAND(reservations) = {
	.name = "reservations",
	.group = GROUP_SHARING,
	.arguments = "[modify ID|release ID]",
	.max_arguments = 2,
	.summary = "list, change or release reservations",
	.details = "Lists the cluster's reservations, and what is free on each node. Change or\n"
		   "release one on the node that booked it; a change that does not fit leaves it\n"
		   "as it was.\n" TIME_HELP,
	.flags = {{"at", "TIME", "show what is free then (default: now)"}, TERMS_FLAGS},
	.run = reservations,
};

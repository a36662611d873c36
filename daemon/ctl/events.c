/* replicactl events: what happened on this node. */
#include <inttypes.h>
#include <string.h>
#include <time.h>

#include "ctl/output.h"
#include "ctl/session.h"

/* Without --follow, the history is taken to have ended after this much silence. */
enum { QUIET_MS = 200 };

struct watch {
	bool json;
	time_t began_s;
	bool reached_present;
};

static json_t *event_json(const struct replica_event *event)
{
	json_t *object = json_pack("{ss sI}", "kind", replica_event_name(event->kind), "time_s",
				   (json_int_t)event->time_s);
	if (*event->pool)
		json_object_update_new(object, json_pack("{ss so so sI ss}", "pool", event->pool,
							 "id", id_json(&event->id), "generation",
							 unsigned_json(event->generation), "length",
							 (json_int_t)event->length, "state",
							 replica_state_name(event->state)));
	if (*event->subject)
		json_object_set_new(object, "subject",
				    text_json(event->subject, strlen(event->subject)));
	return object;
}

static void print_event(const struct replica_event *event)
{
	char when[32] = "", id[REPLICA_ID_TEXT_BYTES];
	struct tm local;
	if (localtime_r(&(time_t){event->time_s ? (time_t)event->time_s : time(NULL)}, &local))
		(void)strftime(when, sizeof(when), "%F %T", &local);
	const char *kind = replica_event_name(event->kind);
	if (*event->pool)
		say("%s %-11s %s pool %s generation %" PRIu64 " length %" PRIu64, when, kind,
		    replica_id_format(&event->id, id), event->pool, event->generation,
		    event->length);
	else
		say("%s %-11s %s", when, kind,
		    event->kind == REPLICA_EVENT_MISSED ? "some events were lost here"
							: event->subject);
}

static void heard(void *context, const struct replica_event *event)
{
	struct watch *watch = context;
	watch->reached_present |= (time_t)event->time_s > watch->began_s;
	if (watch->json)
		print_json(event_json(event));
	else
		print_event(event);
}

static enum exit_code events(struct call *call)
{
	bool follow = flag_is_set(call, "follow") || flag_is_set(call, "new");
	struct watch watch = {.json = call->json, .began_s = time(NULL)};
	struct replica_subscription request = {.pool = block_named(call, NULL).pool,
					       .history = !flag_is_set(call, "new")};
	struct replica_result result;
	replica_subscribe(call->replica, &request, heard, &watch, &result);
	die_if_failed(&result);

	catch_interrupts(NULL);
	for (bool more = true; more && !interrupted(); flush_output())
		more = (replica_wait(call->replica, QUIET_MS) && !watch.reached_present) || follow;
	return EXIT_OK;
}

COMMAND(events) = {
	.name = "events",
	.group = GROUP_WATCHING,
	.summary = "show what has happened on this node lately",
	.details = "Blocks stored, deleted or damaged, disks that failed, and nodes that came or "
		   "went.\n"
		   "With --json it prints one object a line.",
	.flags = {{"pool", "POOL", "only this pool's blocks"},
		  {"follow", NULL, "go on printing events until Ctrl-C"},
		  {"new", NULL, "follow, and leave the past out"}},
	.run = events,
};

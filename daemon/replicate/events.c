#include "replicate/events.h"

#include "base/memory.h"

enum { EVENTS_KEPT = 8192 };

struct events {
	uint64_t first, next;
	struct event *ring; /* grows to EVENTS_KEPT */
	size_t capacity;
};

struct events *events_new(struct random *random)
{
	struct events *events = NEW(struct events);
	/* Small enough for a JSON number. */
	events->first = events->next = 1 + random_below(random, UINT64_C(1) << 52);
	return events;
}

void events_free(struct events *events)
{
	free(events->ring);
	free(events);
}

void events_post(struct core *core, const struct event *event)
{
	struct events *events = core->events;
	size_t at = (events->next - events->first) % EVENTS_KEPT;
	if (at == events->capacity) {
		events->capacity = MAX(2 * events->capacity, 64);
		events->ring = must_resize(events->ring, events->capacity, sizeof *event);
	}
	events->ring[at] = *event;
	events->ring[at].number = events->next++;
	events->ring[at].wall_s = core->wall_s;
}

void events_post_copy(struct core *core, enum event_kind kind, const struct block_key *key,
		      const struct block_info *copy)
{
	events_post(core, &(struct event){.kind = kind,
					  .key = *key,
					  .generation = copy->generation,
					  .length = copy->length,
					  .state = copy->state});
}

uint64_t events_oldest(const struct events *events)
{
	return events->next - MIN(events->next - events->first, EVENTS_KEPT);
}

uint64_t events_next(const struct events *events)
{
	return events->next;
}

const struct event *events_at(const struct events *events, uint64_t number)
{
	if (number < events_oldest(events) || number >= events->next)
		return NULL;
	return &events->ring[(number - events->first) % EVENTS_KEPT];
}

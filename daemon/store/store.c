/* The store's life, and what waits in it. */
#include <assert.h>

#include "store/internal.h"

#define SETTLE_AFTER_NS (100 * MILLISECOND)
/* Only as it polls anyway. A stale figure would let data eat the reserve that deletes need. */
#define MEASURE_EVERY_NS MILLISECOND
#define MEASURE_EVERY_BYTES MIB

/* A callback that waits for some volumes, or only for the next poll. */
struct join {
	struct store *store;
	store_done *done;
	void *context;
	bool internal;
	size_t pending;
	struct error *error;
	struct join_waiter {
		struct waiter waiter;
		struct join *join;
	} waiters[];
};

struct volume *store_next_working(const struct store *store, size_t from)
{
	for (; from < store->volume_count; from++)
		if (store->volumes[from]->state == VOLUME_WORKING)
			return store->volumes[from];
	return NULL;
}

void store_defer(struct store *store, struct waiter *waiter)
{
	STAILQ_INSERT_TAIL(&store->deferred, waiter, link);
	store->stirred = true;
}

size_t waiters_wake(struct waiters *waiters, uint64_t batch, const struct error *error)
{
	size_t count = 0;
	for (struct waiter *first; (first = STAILQ_FIRST(waiters)) && first->batch <= batch;
	     count++) {
		STAILQ_REMOVE_HEAD(waiters, link);
		first->wake(first, error);
	}
	return count;
}

static void fail_join(struct join *join, const struct error *error)
{
	if (!join->error)
		join->error = NEW(struct error);
	*join->error = *error;
}

static void on_joined(struct waiter *waiter, const struct error *error)
{
	struct join *join = CONTAINER_OF(waiter, struct join_waiter, waiter)->join;
	if (error)
		fail_join(join, error);
	if (--join->pending)
		return;
	if (join->done && (join->internal || !join->store->closing))
		join->done(join->context, join->error);
	free(join->error);
	free(join);
}

static struct join *new_join(struct store *store, size_t waiters, store_done *done, void *context)
{
	struct join *join = must_alloc(sizeof *join + waiters * sizeof(struct join_waiter));
	*join = (struct join){store, done, context, .pending = 0};
	return join;
}

static struct waiter *add_waiter(struct join *join)
{
	struct join_waiter *added = &join->waiters[join->pending++];
	*added = (struct join_waiter){{.wake = on_joined}, join};
	return &added->waiter;
}

void store_fail_later(struct store *store, const struct error *error, store_done *done,
		      void *context)
{
	struct join *join = new_join(store, 1, done, context);
	fail_join(join, error);
	store_defer(store, add_waiter(join));
}

static struct join *await_volumes(struct store *store, struct volume *only, store_done *done,
				  void *context)
{
	struct join *join = new_join(store, only ? 1 : store->volume_count + 1, done, context);
	store->counters.synced_changes.value++;
	FOR_WORKING_VOLUMES (store, volume)
		if (!only || volume == only)
			journal_await(volume, add_waiter(join), true);
	if (!join->pending) {
		fail_join(join, &(struct error){REPLICA_DISK_FAILED, "no disk works"});
		store_defer(store, add_waiter(join));
	}
	return join;
}

void store_after_sync(struct store *store, struct volume *volume, store_done *done, void *context)
{
	await_volumes(store, volume, done, context);
}

void store_join(struct store *store, struct volume *volume, store_done *done, void *context)
{
	await_volumes(store, volume, done, context)->internal = true;
}

struct store *store_new(const struct settings *settings, struct disks *disks, struct log *log,
			const struct store_events *events, void *context, uint64_t seed)
{
	struct store *store = NEW(struct store);
	store->disks = disks;
	store->log = log;
	store->events = *events;
	store->context = context;
	store->random.state = seed;
	store->counters = (struct store_counters){STORE_COUNTERS(COUNTER_VALUE)};
	STAILQ_INIT(&store->deferred);
	store_reconfigure(store, settings);
	return store;
}

void store_reconfigure(struct store *store, const struct settings *settings)
{
	store->settings = settings;
	FOR_WORKING_VOLUMES (store, volume)
		volume_measure(volume);
	store->volumes = must_resize(store->volumes, store->disks->count, sizeof(void *));
	while (store->volume_count < store->disks->count) {
		struct volume *volume = volume_new(store, store->volume_count);
		store->volumes[store->volume_count++] = volume;
		volume_recover(volume);
	}
}

static uint64_t poll_volume(struct volume *volume)
{
	struct journal *journal = &volume->journal;
	uint64_t now_ns = volume->store->now_ns;
	if (now_ns >= volume->measured_ns + MEASURE_EVERY_NS ||
	    volume->unmeasured_bytes >= MEASURE_EVERY_BYTES)
		volume_measure(volume);

	if (volume->measure_error) {
		volume_fail(volume, "its file system does not answer: %s",
			    strerror(volume->measure_error));
		return NEVER;
	}

	bool settle = now_ns >= volume->settle_ns;
	forgettings_poll(volume);
	writers_poll(volume, settle);
	uint64_t wake_ns = upkeep_poll(volume);
	if (volume->state != VOLUME_WORKING)
		return NEVER;
	if (settle) {
		volume->settle_ns = NEVER;
		journal->wanted_durable = journal->placed;
	}
	uint64_t journal_ns = journal_poll(volume);
	if (volume->gathered_bytes || journal->wanted_durable < journal->placed)
		volume->settle_ns = MIN(volume->settle_ns, now_ns + SETTLE_AFTER_NS);
	else
		volume->settle_ns = NEVER;
	return MIN(MIN(wake_ns, journal_ns), volume->settle_ns);
}

uint64_t store_poll(struct store *store, uint64_t now_ns, uint64_t wall_s)
{
	store->now_ns = now_ns;
	store->wall_s = wall_s;
	roster_admit(store);

	/* What these callbacks defer in turn waits for the next poll, so that this one ends. */
	struct waiters deferred = STAILQ_HEAD_INITIALIZER(deferred);
	STAILQ_CONCAT(&deferred, &store->deferred);
	waiters_wake(&deferred, UINT64_MAX, NULL);

	uint64_t wake_ns = NEVER;
	for (int pass = 0; pass < 2 && (pass == 0 || store->stirred); pass++) {
		store->stirred = false;
		wake_ns = NEVER;
		FOR_WORKING_VOLUMES (store, volume) {
			uint64_t volume_ns = poll_volume(volume);
			wake_ns = MIN(wake_ns, volume_ns);
		}
	}
	for (size_t i = 0; i < store->volume_count; i++) {
		uint64_t retry_ns = transfers_poll(store->volumes[i]);
		wake_ns = MIN(wake_ns, retry_ns);
	}
	store->disks->kick(store->disks);
	return store->stirred || !STAILQ_EMPTY(&store->deferred) ? now_ns : wake_ns;
}

void store_free(struct store *store)
{
	store->closing = true;
	store->disks->drain(store->disks);
	for (size_t i = 0; i < store->volume_count; i++) {
		volume_fail(store->volumes[i], "the store is closed");
		transfers_abandon(store->volumes[i]);
	}
	waiters_wake(&store->deferred, UINT64_MAX, NULL);
	for (size_t i = 0; i < store->volume_count; i++)
		volume_free(store->volumes[i]);
	notes_free(&store->notes);
	free(store->volumes);
	free(store);
}

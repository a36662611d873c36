#include "rmp/capacity.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "wire/datagram.h"

#define FIRST_RATE 10e6
#define LEAST_RATE 250e3

#define USED_TO_GROW 0.7   /* a rate that is not being used proves nothing */
#define CONTESTED_PART .45 /* of a link that other traffic would fill */
#define RANDOM_LOSS 0.04   /* the slope of the loss test; it lets 2% through */
#define LOSS_RUNS 8        /* its threshold */

#define QUEUE_NOISE_NS (200 * MICROSECOND)
#define INTERVAL_NS (2 * MILLISECOND)
#define DRAIN_NS (8 * MILLISECOND)
#define IDLE_NS (20 * MILLISECOND)
#define PROBE_NS (100 * MILLISECOND)
#define DOUBT_NS (50 * MILLISECOND)
#define GENTLE_NS (5 * SECOND)
#define REACHED_NS (10 * SECOND)

enum { STEADY_INTERVALS = 4, QUEUE_SAMPLES = 3, OVERFLOW_DATAGRAMS = 3 };

void capacity_init(struct capacity *capacity, double growth)
{
	*capacity =
		(struct capacity){.rate = FIRST_RATE, .growth = growth, .best_rate = FIRST_RATE};
}

static double rate_of(struct tally tally, uint64_t now_ns)
{
	return tally.bytes * SECOND / (double)MAX(now_ns - tally.since_ns, 1);
}

/* Long enough for a change of rate to show. */
static uint64_t interval_ns(const struct capacity *capacity)
{
	return MAX(INTERVAL_NS, 2 * capacity->round_trip_ns);
}

static int ascending(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

static void record(struct capacity *capacity, double measure)
{
	capacity->measures[capacity->measure_count++ % CAPACITY_MEASURES] = measure;
	size_t count = MIN(capacity->measure_count, CAPACITY_MEASURES);
	double sorted[CAPACITY_MEASURES];
	memcpy(sorted, capacity->measures, sizeof sorted);
	qsort(sorted, count, sizeof sorted[0], ascending);
	capacity->known = fmax(sorted[count / 2], LEAST_RATE);
	capacity->measured_ns = capacity->now_ns;
	capacity->probed_ns = 0;
}

/* Just under the capacity, so that the queue empties; then ever faster above it. */
static double probing_rate(const struct capacity *capacity)
{
	double trust = (double)MIN(capacity->measure_count, CAPACITY_MEASURES) / CAPACITY_MEASURES;
	double age =
		(double)capacity->probed_ns / (PROBE_NS * trust * (capacity->gentleness ? 3 : 1));
	return capacity->known * (capacity->gentleness ? 0.97 : 0.99) * exp(0.02 * age * age * age);
}

/* TCP keeps a queue standing whatever we do, so a queue alone never takes our part from us. */
static void yield_to(struct capacity *capacity, double rate)
{
	double ours = CONTESTED_PART * (capacity->known + capacity->other_rate);
	capacity->rate = fmax(fmax(rate, ours), LEAST_RATE);
}

static bool is_draining(const struct capacity *capacity)
{
	return capacity->queue.since_ns && capacity->queue.best_rate > 0;
}

static void end_queue(struct capacity *capacity)
{
	if (is_draining(capacity))
		yield_to(capacity, probing_rate(capacity));
	capacity->queue.since_ns = 0;
}

/* A queue of our own keeps the output steady while it drains. This one does not. */
static bool queue_is_false(const struct capacity *capacity, double output)
{
	return capacity->now_ns - capacity->queue.since_ns > DOUBT_NS &&
	       output < 0.6 * capacity->queue.best_rate && capacity->other_rate < 0.1 * output;
}

static void drain_queue(struct capacity *capacity, double output)
{
	if (queue_is_false(capacity, output)) {
		capacity->baseline_epoch++;
		capacity->measure_count = 0;
		record(capacity, capacity->queue.best_rate);
		end_queue(capacity);
		return;
	}
	capacity->queue.best_rate = fmax(capacity->queue.best_rate, output);
	if (fmin(output, capacity->steady_rate) > 1.15 * capacity->known)
		capacity->measure_count = 0; /* the link has become faster */
	record(capacity, output);
	capacity->best_rate = capacity->known;
	double drain_ns = MAX(DRAIN_NS, 2 * interval_ns(capacity));
	double kept = fmax(0.5, 1 - (double)capacity->queue.least_ns / drain_ns);
	yield_to(capacity, fmin(output, capacity->known) * kept);
}

static void measure_from(struct capacity *capacity, uint64_t at_ns)
{
	capacity->queue.output = (struct tally){at_ns, 0};
	capacity->queue.samples = 0;
	capacity->queue.least_ns = NEVER;
}

static void watch_queue(struct capacity *capacity, uint64_t at_ns, size_t bytes, uint64_t queue_ns)
{
	/* A burst takes time to cross an empty link, too. */
	double crossing_ns = (double)bytes * SECOND / fmax(capacity->rate, capacity->known);
	if (queue_ns >= QUEUE_NOISE_NS)
		capacity->queued_ns = at_ns;
	if ((double)queue_ns <= (QUEUE_NOISE_NS >> MIN(capacity->gentleness, 1)) + crossing_ns) {
		end_queue(capacity);
		return;
	}
	if (!capacity->queue.since_ns) {
		capacity->queue.since_ns = capacity->now_ns;
		capacity->queue.best_rate = 0;
		measure_from(capacity, at_ns);
		return;
	}
	capacity->queue.least_ns = MIN(capacity->queue.least_ns, queue_ns);
	uint64_t span_ns = is_draining(capacity) ? interval_ns(capacity) : INTERVAL_NS / 2;
	if (++capacity->queue.samples < QUEUE_SAMPLES ||
	    at_ns < capacity->queue.output.since_ns + span_ns)
		return;
	if (capacity->busy)
		drain_queue(capacity, rate_of(capacity->queue.output, at_ns));
	measure_from(capacity, at_ns);
}

/* A rate far above what has really arrived would flood the link when the senders catch up. */
static void grow(struct capacity *capacity)
{
	double most = capacity->rate * capacity->growth;
	if (capacity->known > 0) {
		double proven = fmax(capacity->known, capacity->steady_rate);
		most = fmin(fmin(most, probing_rate(capacity)),
			    proven * (capacity->gentleness ? 1.04 : 1.08));
	} else {
		most = fmin(most, 1.1 * capacity->growth * capacity->recent_rate);
	}
	capacity->rate = fmax(capacity->rate, most);
}

static void end_interval(struct capacity *capacity)
{
	uint64_t span_ns = capacity->now_ns - capacity->interval.since_ns;
	capacity->recent_rate = rate_of(capacity->interval, capacity->now_ns);
	capacity->steady_rate += (capacity->recent_rate - capacity->steady_rate) / STEADY_INTERVALS;
	capacity->best_rate = fmax(capacity->best_rate, capacity->steady_rate);
	capacity->interval = (struct tally){capacity->now_ns, 0};
	if (capacity->gentleness && capacity->now_ns > capacity->loss.overflow_ns + GENTLE_NS) {
		capacity->gentleness--;
		capacity->loss.overflow_ns = capacity->now_ns;
	}
	if (capacity->pressed && !is_draining(capacity) &&
	    capacity->recent_rate >= USED_TO_GROW * capacity->rate) {
		capacity->probed_ns += span_ns;
		grow(capacity);
	} else if (!capacity->pressed && !capacity->measure_count) {
		/* It stopped short of being tested, and a newcomer would take it at its word. */
		capacity->rate = fmin(capacity->rate,
				      fmax(0.97 * capacity->rate, 1.08 * capacity->best_rate));
	}
}

void capacity_observe(struct capacity *capacity, uint64_t at_ns, size_t bytes, uint64_t queue_ns)
{
	bool was_idle = at_ns > capacity->now_ns + IDLE_NS;
	capacity->now_ns = MAX(capacity->now_ns, at_ns);
	if (was_idle) {
		end_queue(capacity);
		capacity->interval = (struct tally){at_ns, 0};
		capacity->loss.excess_bytes = 0;
		return;
	}
	capacity->interval.bytes += (double)bytes;
	capacity->queue.output.bytes += (double)bytes;

	capacity->loss.excess_bytes =
		fmax(0, capacity->loss.excess_bytes - RANDOM_LOSS * (double)bytes);
	if (queue_ns != QUEUE_UNKNOWN)
		watch_queue(capacity, at_ns, bytes, queue_ns);
	if (capacity->now_ns >= capacity->interval.since_ns + interval_ns(capacity))
		end_interval(capacity);
}

static void note_overflow(struct capacity *capacity)
{
	capacity->loss.overflow_ns = capacity->now_ns;
	capacity->loss.calm_ns = capacity->now_ns + 2 * interval_ns(capacity);
}

static void be_gentler(struct capacity *capacity)
{
	capacity->gentleness = MIN(capacity->gentleness + 1, GENTLENESS_MAX);
	note_overflow(capacity);
}

/* Too much for chance: the buffer is too shallow to show a queue, or the cable is bad. */
static void cut_for_loss(struct capacity *capacity)
{
	double arrived = capacity->recent_rate;
	double rate = fmin(fmax(arrived, capacity->rate / 2), capacity->rate);
	be_gentler(capacity);
	record(capacity, fmax(rate, capacity->best_rate / 4));
	capacity->rate = fmin(capacity->rate, probing_rate(capacity));
}

void capacity_lose(struct capacity *capacity, size_t datagrams, size_t bytes)
{
	if (capacity->now_ns < capacity->loss.calm_ns)
		return;
	double *mean = &capacity->loss.mean_run_bytes;
	*mean = *mean > 0 ? *mean + ((double)bytes - *mean) / 16 : (double)bytes;

	capacity->loss.excess_bytes += (double)bytes;
	if (capacity->loss.excess_bytes > LOSS_RUNS * *mean) {
		capacity->loss.excess_bytes = 0;
		cut_for_loss(capacity);
		return;
	}
	if (datagrams < OVERFLOW_DATAGRAMS)
		return;
	/* Shorter bursts cost CPU, and are no cure for a rate that is too high. */
	if (!capacity->gentleness || capacity->rate <= capacity->known)
		be_gentler(capacity);
	note_overflow(capacity);
	if (capacity->now_ns >= capacity->queued_ns + 2 * interval_ns(capacity))
		return;
	if (!capacity->measure_count)
		record(capacity, fmax(capacity->best_rate, capacity->recent_rate));
	capacity->probed_ns = 0;
	yield_to(capacity, fmin(capacity->rate, probing_rate(capacity)));
}

void capacity_lose_tail(struct capacity *capacity, size_t datagrams)
{
	if (datagrams >= OVERFLOW_DATAGRAMS && !capacity->gentleness)
		be_gentler(capacity);
}

bool capacity_is_reached(const struct capacity *capacity)
{
	return capacity->known > 0 && capacity->now_ns < capacity->measured_ns + REACHED_NS;
}

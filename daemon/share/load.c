#include "share/load.h"

#include <math.h>

/* Times left fall into steps that end at 20 ms, 26 ms and so on; the last is open-ended. */
#define FIRST_STEP_S 0.02
#define STEP_RATIO 1.3

static size_t due_step(uint64_t left_ns)
{
	double steps = log(MAX((double)left_ns / SECOND / FIRST_STEP_S, 1)) / log(STEP_RATIO);
	return MIN((size_t)ceil(steps), DUE_STEPS - 1);
}

static size_t pool_index(const struct load *load, uint32_t pool)
{
	size_t i = 0;
	while (i < load->pool_count && load->pools[i].pool != pool)
		i++;
	return i;
}

uint32_t load_streams(const struct load *load, uint32_t pool)
{
	size_t i = pool_index(load, pool);
	return i < load->pool_count ? load->pools[i].streams : 0;
}

/* A pool past LOAD_POOLS_MAX goes uncounted, and each of its streams claims its whole part. */
void load_add_streams(struct load *load, uint32_t pool, uint32_t streams)
{
	size_t i = pool_index(load, pool);
	if (i == LOAD_POOLS_MAX)
		return;
	if (i == load->pool_count)
		load->pools[load->pool_count++] = (struct pool_streams){pool, 0};
	load->pools[i].streams += streams;
}

void load_add_due(struct load *load, uint64_t left_ns, uint64_t bytes)
{
	load->due_bytes[due_step(left_ns)] += bytes;
}

void load_add(struct load *sum, const struct load *part)
{
	sum->pending_bytes += part->pending_bytes;
	sum->reserved_bytes_per_s += part->reserved_bytes_per_s;
	for (size_t step = 0; step < DUE_STEPS; step++)
		sum->due_bytes[step] += part->due_bytes[step];
	for (size_t i = 0; i < part->pool_count; i++)
		load_add_streams(sum, part->pools[i].pool, part->pools[i].streams);
}

void load_subtract(struct load *sum, const struct load *part)
{
	sum->pending_bytes -= part->pending_bytes;
	sum->reserved_bytes_per_s -= part->reserved_bytes_per_s;
	for (size_t step = 0; step < DUE_STEPS; step++)
		sum->due_bytes[step] -= part->due_bytes[step];
	size_t kept = 0;
	for (size_t i = 0; i < sum->pool_count; i++) {
		struct pool_streams pool = sum->pools[i];
		pool.streams -= load_streams(part, pool.pool);
		if (pool.streams)
			sum->pools[kept++] = pool;
	}
	sum->pool_count = kept;
}

bool load_admits(const struct load *load, double bytes_per_s, uint64_t bytes, uint64_t left_ns)
{
	size_t own_step = due_step(left_ns);
	double left_s = (double)left_ns / SECOND, step_end_s = FIRST_STEP_S;
	for (size_t step = 0; step < DUE_STEPS; step++) {
		bytes += load->due_bytes[step];
		double needed_s = (double)bytes / bytes_per_s;
		if (step == own_step && needed_s > left_s)
			return false;
		if (step > own_step && step < DUE_STEPS - 1 && needed_s > step_end_s)
			return false;
		step_end_s *= STEP_RATIO;
	}
	return true;
}

double load_urgent_bytes_per_s(const struct load *load)
{
	double bytes = 0, rate = 0, step_end_s = FIRST_STEP_S;
	for (size_t step = 0; step < DUE_STEPS; step++) {
		bytes += (double)load->due_bytes[step];
		rate = MAX(rate, bytes / step_end_s);
		step_end_s *= STEP_RATIO;
	}
	return rate;
}

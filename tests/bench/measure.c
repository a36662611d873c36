#include "bench/measure.h"

#include <err.h>
#include <time.h>

#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"
#include "base/units.h"

double now_s(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / SECOND;
}

static int ascending(const void *a, const void *b)
{
	double first = *(const double *)a, second = *(const double *)b;
	return (first > second) - (first < second);
}

double percentile(double *samples, size_t count, unsigned percent)
{
	qsort(samples, count, sizeof *samples, ascending);
	return samples[howmany(count * percent, 100) - 1];
}

uint64_t number_argument(const char *text, uint64_t most)
{
	uint64_t number;
	if (!parse_number(text, &number) || number < 1 || number > most)
		errx(2, "%s is not a number from 1 to %ju", text, (uintmax_t)most);
	return number;
}

uint8_t *random_bytes(size_t length)
{
	uint8_t *bytes = must_alloc(length);
	random_fill(&(struct random){length}, bytes, length);
	return bytes;
}

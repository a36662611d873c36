/* What the benchmarks' programs share. A failure ends the program. */
#pragma once

#include <stddef.h>
#include <stdint.h>

double now_s(void);
double percentile(double *samples, size_t count, unsigned percent); /* sorts them */
uint64_t number_argument(const char *text, uint64_t most);          /* from 1 */
uint8_t *random_bytes(size_t length);

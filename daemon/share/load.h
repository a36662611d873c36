/* Arithmetic on what waits to go through a link. */
#pragma once

#include "wire/share.h"

void load_add(struct load *sum, const struct load *part);
void load_subtract(struct load *sum, const struct load *part); /* one that was added */
void load_add_streams(struct load *load, uint32_t pool, uint32_t streams);
uint32_t load_streams(const struct load *load, uint32_t pool);
void load_add_due(struct load *load, uint64_t left_ns, uint64_t bytes);

/*
 * Whether the link can carry `bytes` more within `left_ns`, earliest deadline first, without
 * making late what is due after them.
 */
bool load_admits(const struct load *load, double bytes_per_s, uint64_t bytes, uint64_t left_ns);
/* The least steady rate that meets every deadline. */
double load_urgent_bytes_per_s(const struct load *load);

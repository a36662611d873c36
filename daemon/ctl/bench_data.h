/* The contents of bench's blocks: windows onto one buffer, so that making them costs nothing. */
#pragma once

#include <stdbool.h>

#include "base/random.h"

struct bench_data;

struct bench_data *bench_data_new(size_t block_bytes, bool text, struct random *random);
/* Valid until the data is freed. */
const uint8_t *bench_data_next(struct bench_data *data);
void bench_data_free(struct bench_data *data);

/* Allocation for programs whose memory is bounded by design: running out aborts. */
#pragma once

#include <stdlib.h>

void *must_alloc(size_t bytes) __attribute__((malloc, returns_nonnull)); /* zeroed */
void *must_resize(void *memory, size_t count, size_t item_bytes) __attribute__((returns_nonnull));

#define NEW(type) ((type *)must_alloc(sizeof(type)))

/* Allocation for programs whose memory is bounded by design: running out aborts. */
#pragma once

#include <stdlib.h>

void *must_alloc(size_t bytes) __attribute__((malloc, returns_nonnull)); /* zeroed */
void *must_resize(void *memory, size_t count, size_t item_bytes) __attribute__((returns_nonnull));

#define NEW(type) ((type *)must_alloc(sizeof(type)))

/* Frees a uthash table, and each item in it with free(). */
#define FREE_HASH_TABLE(table) \
	do { \
		typeof(table) item_ = (table); \
		HASH_CLEAR(hh, table); \
		while (item_) { \
			typeof(table) next_ = item_->hh.next; \
			free(item_); \
			item_ = next_; \
		} \
	} while (0)

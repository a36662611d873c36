/* The frames that a stream has in flight: a queue of items, looked up by their number. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct frame_ring {
	uint64_t first, end;
	size_t item_bytes, capacity;
	uint8_t *items;
};

/* Pointers last until the next frame_ring_push(). */
void *frame_ring_push(struct frame_ring *ring);                      /* zeroed */
void *frame_ring_at(const struct frame_ring *ring, uint64_t number); /* NULL if outside */

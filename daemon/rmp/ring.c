#include "rmp/ring.h"

#include <string.h>

#include "base/memory.h"
#include "base/units.h"

void *frame_ring_at(const struct frame_ring *ring, uint64_t number)
{
	if (number < ring->first || number >= ring->end)
		return NULL;
	return ring->items + (number & (ring->capacity - 1)) * ring->item_bytes;
}

void *frame_ring_push(struct frame_ring *ring)
{
	if (ring->end - ring->first == ring->capacity) {
		/* With two copies, every item is where the longer mask looks for it. */
		size_t old_bytes = ring->capacity * ring->item_bytes;
		ring->capacity = MAX(2 * ring->capacity, 4);
		ring->items = must_resize(ring->items, ring->capacity, ring->item_bytes);
		memcpy(ring->items + old_bytes, ring->items, old_bytes);
	}
	ring->end++;
	return memset(frame_ring_at(ring, ring->end - 1), 0, ring->item_bytes);
}

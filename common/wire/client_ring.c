#include "wire/client_ring.h"

#include <stdatomic.h>
#include <string.h>

#include "base/units.h"

enum { CACHE_LINE_BYTES = 64, PAYLOAD_MIN_BYTES = 16 * 1024 };

struct ring ring_of_requests(uint8_t *memory)
{
	return (struct ring){memory + RING_CONTROL_BYTES, RING_REQUEST_BYTES, (void *)memory, 0};
}

struct ring ring_of_replies(uint8_t *memory)
{
	return (struct ring){memory + RING_CONTROL_BYTES + RING_REQUEST_BYTES, RING_REPLY_BYTES,
			     (void *)(memory + CACHE_LINE_BYTES), 0};
}

/* A payload never wraps around. */
static uint64_t next_start(const struct ring *ring, size_t length)
{
	uint64_t start = roundup(ring->position, CACHE_LINE_BYTES);
	return start % ring->size + length <= ring->size ? start : roundup(start, ring->size);
}

struct slice ring_take(struct ring *ring, size_t length)
{
	uint64_t start = next_start(ring, length);
	ring->position = start + length;
	return slice_view(ring->bytes + start % ring->size, length);
}

bool ring_put(struct ring *ring, struct slice payload)
{
	if (!ring->bytes || payload.length < PAYLOAD_MIN_BYTES || payload.length > ring->size ||
	    next_start(ring, payload.length) + payload.length > atomic_load(ring->limit))
		return false;
	memcpy(ring_take(ring, payload.length).data, payload.data, payload.length);
	return true;
}

void ring_give_room(struct ring *ring)
{
	atomic_store(ring->limit, ring->position + ring->size);
}

/*
 * Memory that a client shares with the daemon, to spare large payloads the socket. Their headers
 * still go through the socket, which orders them and wakes the other side; a payload that finds
 * no room goes that way too, so neither side ever waits for a ring.
 */
#pragma once

#include <stdbool.h>

#include "base/slice.h"

enum {
	RING_CONTROL_BYTES = 4096,
	RING_REQUEST_BYTES = 2 * 1024 * 1024,
	RING_REPLY_BYTES = 4 * 1024 * 1024,
	RING_MEMORY_BYTES = RING_CONTROL_BYTES + RING_REQUEST_BYTES + RING_REPLY_BYTES,
};

/* One side's view of one direction. Zeroed, it has no memory and takes nothing. */
struct ring {
	uint8_t *bytes;
	size_t size;
	_Atomic uint64_t *limit; /* how far the sender may go; only the receiver writes it */
	uint64_t position;
};

struct ring ring_of_requests(uint8_t *memory);
struct ring ring_of_replies(uint8_t *memory);

/* False if the payload is too small to gain from it, or there is no room. */
bool ring_put(struct ring *ring, struct slice payload);
/* The next payload, which is no longer than the ring. It lasts until ring_give_room(). */
struct slice ring_take(struct ring *ring, size_t length);
/* The first call opens the ring. */
void ring_give_room(struct ring *ring);

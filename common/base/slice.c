#include "base/slice.h"

#include <assert.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "base/units.h"

/* The count follows the bytes in one allocation, so that they keep its alignment. */
struct heap_buffer {
	struct buffer buffer;
	void *memory;
};

static void destroy_heap_buffer(struct buffer *buffer)
{
	free(CONTAINER_OF(buffer, struct heap_buffer, buffer)->memory);
}

struct slice slice_new_aligned(size_t length, size_t alignment)
{
	size_t padded = roundup(length, alignof(struct heap_buffer));
	void *memory = NULL;
	if (posix_memalign(&memory, alignment, padded + sizeof(struct heap_buffer)))
		abort();
	struct heap_buffer *heap = (void *)((uint8_t *)memory + padded);
	*heap = (struct heap_buffer){{1, destroy_heap_buffer}, memory};
	return (struct slice){&heap->buffer, memory, length};
}

struct slice slice_new(size_t length)
{
	return slice_new_aligned(length, alignof(max_align_t));
}

struct slice slice_copy(const void *data, size_t length)
{
	if (!length)
		return (struct slice){0};
	struct slice slice = slice_new(length);
	memcpy(slice.data, data, length);
	return slice;
}

struct slice slice_hold(struct slice slice)
{
	if (!slice.buffer || !slice.length)
		return slice_copy(slice.data, slice.length);
	slice.buffer->references++;
	return slice;
}

void slice_release(struct slice *slice)
{
	struct buffer *buffer = slice->buffer;
	*slice = (struct slice){0};
	if (buffer && --buffer->references == 0)
		buffer->destroy(buffer);
}

struct slice slice_view(const void *data, size_t length)
{
	return (struct slice){NULL, (uint8_t *)data, length};
}

struct slice slice_part(struct slice slice, size_t offset, size_t length)
{
	assert(offset <= slice.length && length <= slice.length - offset);
	return (struct slice){slice.buffer, offset ? slice.data + offset : slice.data, length};
}

struct message message_hold(struct message message)
{
	return (struct message){slice_hold(message.head), slice_hold(message.payload)};
}

void message_release(struct message *message)
{
	slice_release(&message->head);
	slice_release(&message->payload);
}

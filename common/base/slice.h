/*
 * Bytes in a reference-counted buffer. A slice passed to a function is borrowed for that call;
 * the callee keeps it with slice_hold(). Bytes never change once a second holder can see them.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct buffer {
	size_t references;
	void (*destroy)(struct buffer *buffer);
};

struct slice {
	struct buffer *buffer; /* NULL if the bytes are not counted: holding them makes a copy */
	uint8_t *data;
	size_t length;
};

/* What travels between processes: encoded fields, and a block's bytes, which are never copied. */
struct message {
	struct slice head, payload;
};

struct slice slice_new(size_t length); /* uninitialised */
struct slice slice_new_aligned(size_t length, size_t alignment);
struct slice slice_copy(const void *data, size_t length);
struct slice slice_hold(struct slice slice);
void slice_release(struct slice *slice); /* leaves it empty */

struct slice slice_view(const void *data, size_t length);
struct slice slice_part(struct slice slice, size_t offset, size_t length); /* borrowed */

struct message message_hold(struct message message);
void message_release(struct message *message);

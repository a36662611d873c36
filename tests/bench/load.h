/* What load.c asks of a storage system. Each stream is a thread. A failure ends the program. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct stream;

/* Whether bulk data goes into one file, or into objects of their own, 16 in flight. */
extern const bool bulk_is_one_file;

struct stream *stream_new(const char *place);
void stream_free(struct stream *stream);
/* A new file, object or block. It is durable on return. */
void stream_create(struct stream *stream, const char *name, const void *data, size_t length);
/* Adds to the stream's one file, which gets `name` at the first call. */
void stream_append(struct stream *stream, const char *name, const void *data, size_t length,
		   bool sync);

/* replicad. Each stream is a client of its own. */
#include <err.h>

#include "base/memory.h"
#include "base/units.h"
#include "bench/load.h"
#include "libreplica/replica.h"

struct stream {
	struct replica *replica;
	struct replica_writer *writer;
};

const bool bulk_is_one_file = true;

static const struct replica_write managed;

static void check(const struct stream *stream, bool failed)
{
	if (failed)
		errx(1, "%s", replica_error(stream->replica));
}

struct stream *stream_new(const char *place)
{
	struct stream *stream = NEW(struct stream);
	stream->replica = replica_open(place);
	check(stream, replica_usage(stream->replica, NULL, NULL));
	return stream;
}

void stream_free(struct stream *stream)
{
	check(stream, stream->writer && replica_commit(stream->writer, NULL));
	replica_close(stream->replica);
	free(stream);
}

/* A write that left a replica behind would flatter the figures. */
static void check_copies(const struct replica_result *result)
{
	for (size_t i = 0; i < result->copy_count; i++)
		if (result->copies[i].code)
			errx(1, "%s was left behind", result->copies[i].node);
}

void stream_create(struct stream *stream, const char *name UNUSED, const void *data, size_t length)
{
	struct replica_result result;
	check(stream, replica_put(stream->replica, &managed, data, length, &result));
	check_copies(&result);
}

void stream_append(struct stream *stream, const char *name UNUSED, const void *data, size_t length,
		   bool sync)
{
	if (!stream->writer)
		stream->writer = replica_writer_open(stream->replica, &managed, NULL);
	check(stream, !stream->writer);
	if (!sync) {
		check(stream, replica_append(stream->writer, data, length, NULL));
		return;
	}
	struct replica_result result;
	replica_cork(stream->replica);
	check(stream, !replica_append_async(stream->writer, data, length, NULL, NULL));
	check(stream, replica_sync(stream->writer, &result));
	replica_uncork(stream->replica);
	check_copies(&result);
}

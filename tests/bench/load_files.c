/* A mounted file system. */
#include <err.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/memory.h"
#include "bench/load.h"

struct stream {
	int fd;
};

const bool bulk_is_one_file = true;

struct stream *stream_new(const char *place)
{
	if (chdir(place))
		err(1, "%s", place);
	struct stream *stream = NEW(struct stream);
	stream->fd = -1;
	return stream;
}

static void close_file(struct stream *stream)
{
	if (stream->fd >= 0 && close(stream->fd))
		err(1, "close");
	stream->fd = -1;
}

void stream_free(struct stream *stream)
{
	close_file(stream);
	free(stream);
}

void stream_append(struct stream *stream, const char *name, const void *data, size_t length,
		   bool sync)
{
	if (stream->fd < 0)
		stream->fd = open(name, O_WRONLY | O_CREAT | O_EXCL, 0644);
	if (stream->fd < 0 || write(stream->fd, data, length) != (ssize_t)length ||
	    (sync && fsync(stream->fd)))
		err(1, "%s", name);
}

void stream_create(struct stream *stream, const char *name, const void *data, size_t length)
{
	stream_append(stream, name, data, length, true);
	close_file(stream);
}

/* A Ceph pool, through one connection that the streams share. $CEPH_CONF names the cluster. */
#include <err.h>
#include <rados/librados.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/units.h"
#include "bench/load.h"

struct stream {
	char appended[256];
};

const bool bulk_is_one_file = false;

static rados_ioctx_t pool;

struct stream *stream_new(const char *place)
{
	rados_t cluster;
	if (!pool && (rados_create(&cluster, NULL) || rados_conf_read_file(cluster, NULL) ||
		      rados_connect(cluster) || rados_ioctx_create(cluster, place, &pool)))
		errx(1, "cannot open the pool %s", place);
	return NEW(struct stream);
}

void stream_free(struct stream *stream)
{
	free(stream);
}

void stream_create(struct stream *stream UNUSED, const char *name, const void *data, size_t length)
{
	if (rados_write_full(pool, name, data, length))
		errx(1, "cannot write %s", name);
}

void stream_append(struct stream *stream, const char *name, const void *data, size_t length,
		   bool sync UNUSED)
{
	if (!stream->appended[0])
		(void)snprintf(stream->appended, sizeof stream->appended, "%s", name);
	if (rados_append(pool, stream->appended, data, length))
		errx(1, "cannot append to %s", stream->appended);
}

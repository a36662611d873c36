/* All disks share one io_uring, whose completions reach the event loop through an eventfd. */
#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <string.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#include "base/memory.h"
#include "io/disk_directory.h"

/* The kernel keeps the completions that do not fit, so neither bounds the requests in flight. */
enum { SUBMISSION_ENTRIES = 256, COMPLETION_ENTRIES = 2048 };

/* So many start without waiting for the turn's end, and the disk works beside the daemon. */
enum { SUBMISSION_BATCH = 8 };

enum { SYNC_TAG = 1 }; /* in the user data of a sync that is linked to a write */

struct real_disks {
	struct disks disks;
	struct directory *directories;
	struct io_uring ring;
	int event_fd;
	struct event *event;
	size_t in_flight;
	void (*wake)(void *context);
	void *context;
};

static struct real_disks *real(struct disks *disks)
{
	return CONTAINER_OF(disks, struct real_disks, disks);
}

static uint64_t clock_ns(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * SECOND + now.tv_nsec;
}

static struct disk_facts facts(struct disks *disks, size_t disk)
{
	const struct directory *directory = &real(disks)->directories[disk];
	return (struct disk_facts){directory->path, directory->failure, directory->stamp,
				   directory->size_bytes, directory->file_bytes};
}

static struct disk_space space(struct disks *disks, size_t disk)
{
	return directory_space(&real(disks)->directories[disk]);
}

static void kick(struct disks *disks)
{
	struct io_uring *ring = &real(disks)->ring;
	if (io_uring_sq_ready(ring))
		io_uring_submit(ring);
	if (io_uring_sq_ready(ring)) /* the kernel is short of memory: come back */
		eventfd_write(real(disks)->event_fd, 1);
}

/*
 * RWF_DSYNC is a fifth faster, but does not tell a failed sync from a write that found no room. So
 * a write that allocates gets a linked sync. The pair completes once: as the write if that fails or
 * is short, and else as the sync.
 */
static void add_sync(struct io_uring *ring, struct io_uring_sqe *write,
		     struct disk_request *request)
{
	if (request->operation == DISK_OVERWRITE_SYNCED ||
	    !(ring->features & IORING_FEAT_CQE_SKIP)) {
		write->rw_flags = RWF_DSYNC;
		return;
	}
	write->flags |= IOSQE_IO_LINK | IOSQE_CQE_SKIP_SUCCESS;
	struct io_uring_sqe *sync = io_uring_get_sqe(ring);
	io_uring_prep_fsync(sync, write->fd, IORING_FSYNC_DATASYNC);
	io_uring_sqe_set_data(sync, (char *)request + SYNC_TAG);
}

static void submit(struct disks *disks, struct disk_request *request)
{
	struct real_disks *all = real(disks);
	while (io_uring_sq_space_left(&all->ring) < 2)
		kick(disks);
	struct io_uring_sqe *entry = io_uring_get_sqe(&all->ring);
	int fd = all->directories[request->disk].log_fd;
	switch (request->operation) {
	case DISK_READ:
		io_uring_prep_read(entry, fd, request->data, request->length, request->offset);
		break;
	case DISK_WRITE:
	case DISK_WRITE_SYNCED:
	case DISK_OVERWRITE_SYNCED:
		io_uring_prep_write(entry, fd, request->data, request->length, request->offset);
		if (request->operation != DISK_WRITE)
			add_sync(&all->ring, entry, request);
		break;
	case DISK_SYNC:
		io_uring_prep_fsync(entry, fd, IORING_FSYNC_DATASYNC);
		break;
	case DISK_ALLOCATE:
		io_uring_prep_fallocate(entry, fd, 0, (off_t)request->offset,
					(off_t)request->length);
		break;
	case DISK_DISCARD:
		io_uring_prep_fallocate(entry, fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
					(off_t)request->offset, (off_t)request->length);
		break;
	}
	io_uring_sqe_set_data(entry, request);
	request->submitted_ns = clock_ns();
	all->in_flight++;
	if (io_uring_sq_ready(&all->ring) >= SUBMISSION_BATCH)
		kick(disks);
}

static bool should_repeat(struct real_disks *all, const struct disk_request *request, int result)
{
	if (request->operation == DISK_SYNC || request->operation == DISK_ALLOCATE)
		return false;
	if (result == -ENOSPC)
		return directory_spend_reserve(&all->directories[request->disk]);
	return result == -EINTR || result == -EAGAIN;
}

/* A failed sync must not pass for a write that may be tried again. */
static struct disk_request *request_of(const struct io_uring_cqe *completion, int *result)
{
	char *data = io_uring_cqe_get_data(completion);
	*result = completion->res;
	if (!((uintptr_t)data & SYNC_TAG))
		return (struct disk_request *)data;
	struct disk_request *request = (struct disk_request *)(data - SYNC_TAG);
	*result = completion->res < 0 ? -EIO : (int)request->length;
	return request;
}

static void on_completions(evutil_socket_t fd, short what UNUSED, void *context)
{
	struct real_disks *all = context;
	eventfd_t count;
	eventfd_read(fd, &count);
	all->wake(all->context);
	uint64_t now_ns = clock_ns();
	struct io_uring_cqe *completion;
	while (io_uring_peek_cqe(&all->ring, &completion) == 0) {
		int result;
		struct disk_request *request = request_of(completion, &result);
		io_uring_cqe_seen(&all->ring, completion);
		all->in_flight--;
		request->completed_ns = MAX(now_ns, request->submitted_ns);
		if (should_repeat(all, request, result))
			submit(&all->disks, request);
		else
			request->done(request, result);
	}
}

static void release(struct disks *disks, size_t disk)
{
	directory_close(&real(disks)->directories[disk]);
}

static void drain(struct disks *disks)
{
	struct real_disks *all = real(disks);
	while (all->in_flight) {
		struct io_uring_cqe *completion;
		io_uring_submit_and_wait(&all->ring, 1);
		for (; io_uring_peek_cqe(&all->ring, &completion) == 0; all->in_flight--)
			io_uring_cqe_seen(&all->ring, completion);
	}
}

static const char *remedy_for(int cause)
{
	switch (cause) {
	case EPERM:
	case EACCES:
	case ENOSYS:
		return "it is blocked or missing. Set the sysctl kernel.io_uring_disabled to 0; in "
		       "a "
		       "container, allow io_uring_setup, io_uring_enter and io_uring_register in "
		       "its "
		       "seccomp profile";
	case ENOMEM:
		return "raise the limit on locked memory (ulimit -l, LimitMEMLOCK=) to 8 MiB";
	default:
		return "replicad needs Linux 5.10 or later";
	}
}

static bool start_ring(struct real_disks *all, struct event_base *base, struct error *error)
{
	struct io_uring_params parameters = {.flags = IORING_SETUP_CQSIZE,
					     .cq_entries = COMPLETION_ENTRIES};
	int result = io_uring_queue_init_params(SUBMISSION_ENTRIES, &all->ring, &parameters);
	if (result == 0) {
		all->event_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
		result = all->event_fd < 0 ? -errno
					   : io_uring_register_eventfd(&all->ring, all->event_fd);
		if (result)
			io_uring_queue_exit(&all->ring);
	}
	if (result)
		return fail(error, REPLICA_SYSTEM, "cannot use io_uring (%s): %s",
			    strerror(-result), remedy_for(-result));
	all->event = event_new(base, all->event_fd, EV_READ | EV_PERSIST, on_completions, all);
	event_add(all->event, NULL);
	return true;
}

struct disks *disks_open(struct event_base *base, const struct settings *settings,
			 void (*wake)(void *context), void *context, struct error *error)
{
	struct real_disks *all = NEW(struct real_disks);
	all->disks = (struct disks){0, facts, space, submit, kick, release, drain};
	all->event_fd = -1;
	all->wake = wake;
	all->context = context;
	if (start_ring(all, base, error) && disks_reload(&all->disks, settings, error))
		return &all->disks;
	disks_close(&all->disks);
	return NULL;
}

static struct directory *open_at(struct real_disks *all, const char *path)
{
	for (size_t i = 0; i < all->disks.count; i++)
		if (all->directories[i].fd >= 0 && strcmp(all->directories[i].path, path) == 0)
			return &all->directories[i];
	return NULL;
}

static bool all_still_listed(struct real_disks *all, const struct settings *settings,
			     struct error *error)
{
	for (size_t i = 0; i < all->disks.count; i++) {
		const struct directory *directory = &all->directories[i];
		bool listed = directory->fd < 0;
		for (size_t j = 0; j < settings->disk_count; j++)
			listed |= strcmp(settings->disks[j].path, directory->path) == 0;
		if (!listed)
			return fail(error, REPLICA_INVALID,
				    "data directory %s is at work: removing it takes a restart",
				    directory->path);
	}
	return true;
}

static void close_from(struct real_disks *all, size_t first)
{
	for (; all->disks.count > first; all->disks.count--) {
		directory_close(&all->directories[all->disks.count - 1]);
		free(all->directories[all->disks.count - 1].path);
	}
}

/* A failed disk that is still in its place stays out, and does not hold up the reload. */
static bool add_directory(struct real_disks *all, const struct settings *settings,
			  const struct disk_settings *disk, struct error *error)
{
	size_t count = all->disks.count;
	all->directories = must_resize(all->directories, count + 1, sizeof(struct directory));
	struct directory *added = &all->directories[count];
	bool opened = directory_open(added, settings, disk, error);
	all->disks.count += opened;
	for (const struct directory *other = all->directories; other < added; other++) {
		bool works = opened && !added->failure;
		bool same_disk = works && other->stamp.disk_id == added->stamp.disk_id;
		if (same_disk && other->fd >= 0)
			return fail(error, REPLICA_INVALID, "data directory %s is a copy of %s",
				    disk->path, other->path);
		if (same_disk || (!works && strcmp(other->path, disk->path) == 0)) {
			close_from(all, count);
			return true;
		}
	}
	return opened;
}

bool disks_reload(struct disks *disks, const struct settings *settings, struct error *error)
{
	struct real_disks *all = real(disks);
	size_t count = disks->count;
	if (!all_still_listed(all, settings, error))
		return false;
	for (size_t i = 0; i < settings->disk_count; i++)
		if (!open_at(all, settings->disks[i].path) &&
		    !add_directory(all, settings, &settings->disks[i], error)) {
			close_from(all, count);
			return false;
		}
	for (size_t i = 0; i < settings->disk_count; i++) {
		struct directory *directory = open_at(all, settings->disks[i].path);
		if (directory)
			directory->size_bytes = settings->disks[i].size_bytes;
	}
	return true;
}

void disks_close(struct disks *disks)
{
	struct real_disks *all = real(disks);
	if (all->event) {
		drain(disks);
		event_free(all->event);
		io_uring_queue_exit(&all->ring);
	}
	if (all->event_fd >= 0)
		close(all->event_fd);
	close_from(all, 0);
	free(all->directories);
	free(all);
}

#include "io/disk_directory.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/memory.h"

static const char stamp_name[] = "stamp", new_stamp_name[] = "stamp.new", log_name[] = "log",
		  reserve_name[] = "reserve";

enum { STAMP_COPIES = 2 };

#define RESERVE_BYTES MIB
#define EXT4_FILE_MAX_BYTES (16383 * GIB)

static bool system_failure(struct error *error, const char *path, const char *action)
{
	return fail(error, errno == EIO ? REPLICA_DISK_FAILED : REPLICA_SYSTEM,
		    "data directory %s: cannot %s: %s", path, action, strerror(errno));
}

/* Sets `found` unless the directory has no stamp at all. */
static bool read_stamp(int directory_fd, const struct settings *settings, const char *path,
		       struct stamp *stamp, bool *found, struct error *error)
{
	int fd = openat(directory_fd, stamp_name, O_RDONLY | O_CLOEXEC);
	*found = fd >= 0 || errno != ENOENT;
	if (!*found)
		return fail(
			error, REPLICA_INVALID,
			"data directory %s is not formatted: if its disk is not mounted, mount it; "
			"if it is new, run replicad --format",
			path);
	if (fd < 0)
		return system_failure(error, path, "open its stamp");
	enum stamp_verdict verdict = STAMP_DAMAGED;
	uint32_t newer_format = 0;
	for (size_t i = 0; i < STAMP_COPIES && verdict != STAMP_VALID; i++) {
		uint8_t bytes[STAMP_BYTES];
		if (pread(fd, bytes, sizeof bytes, (off_t)(i * sizeof bytes)) == sizeof bytes)
			verdict = stamp_decode(bytes, stamp);
		if (verdict == STAMP_NEWER)
			newer_format = stamp->format;
	}
	close(fd);
	if (verdict != STAMP_VALID && newer_format)
		return fail(error, REPLICA_INVALID,
			    "data directory %s has format version %" PRIu32
			    ", newer than the %d that this "
			    "replicad knows: upgrade replicad",
			    path, newer_format, STORE_FORMAT);
	if (verdict != STAMP_VALID)
		return fail(error, REPLICA_DAMAGED, "data directory %s: its stamp is damaged",
			    path);
	if (strcmp(stamp->cluster, settings->cluster) != 0 ||
	    strcmp(stamp->node, settings->name) != 0)
		return fail(error, REPLICA_INVALID,
			    "data directory %s belongs to node %s of cluster %s, not to node %s of "
			    "cluster %s",
			    path, stamp->node, stamp->cluster, settings->name, settings->cluster);
	return true;
}

static bool lock(int fd, const char *path, struct error *error)
{
	if (flock(fd, LOCK_EX | LOCK_NB) == 0)
		return true;
	if (errno != EWOULDBLOCK)
		return system_failure(error, path, "lock it");
	return fail(error, REPLICA_INVALID,
		    "data directory %s is in use by another replicad, or is listed twice", path);
}

/* Formatting. */

/* What an interrupted format leaves counts as nothing; a log with contents does not. */
static bool is_leftover(int fd, const char *name)
{
	struct stat status;
	if (strcmp(name, log_name) == 0)
		return fstatat(fd, name, &status, 0) == 0 && status.st_size == 0;
	const char *const ignored[] = {".", "..", "lost+found", new_stamp_name, reserve_name};
	for (size_t i = 0; i < COUNT_OF(ignored); i++)
		if (strcmp(name, ignored[i]) == 0)
			return true;
	return false;
}

static bool check_empty(int fd, const char *path, struct error *error)
{
	DIR *listing = opendir(path);
	if (!listing)
		return system_failure(error, path, "list it");
	const struct dirent *entry;
	while ((entry = readdir(listing)) && is_leftover(fd, entry->d_name))
		;
	bool empty =
		!entry || fail(error, REPLICA_INVALID,
			       "data directory %s is not empty: it holds %s", path, entry->d_name);
	closedir(listing);
	return empty;
}

/* The files go to the directory's owner, so that root can format for the service's user. */
static bool create_file(int directory_fd, const char *name, const void *bytes, size_t length)
{
	int fd = openat(directory_fd, name, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC,
			0600);
	if (fd < 0)
		return false;
	/* Copy on write would make every overwrite need space. Only btrfs knows the flag. */
	int flags = FS_NOCOW_FL;
	struct statfs system;
	if (!length && fstatfs(fd, &system) == 0 && system.f_type == BTRFS_SUPER_MAGIC)
		ioctl(fd, FS_IOC_SETFLAGS, &flags);
	struct stat owner;
	errno = ENOSPC;
	bool made = fstat(directory_fd, &owner) == 0 &&
		    (geteuid() != 0 || fchown(fd, owner.st_uid, owner.st_gid) == 0) &&
		    (!length || write(fd, bytes, length) == (ssize_t)length) && fsync(fd) == 0;
	int cause = errno;
	close(fd);
	errno = cause;
	return made;
}

static bool write_stamp(int fd, const struct settings *settings, const struct disk_settings *disk,
			struct error *error)
{
	struct statfs system;
	if (fstatfs(fd, &system))
		return system_failure(error, disk->path, "measure its file system");
	uint64_t bytes =
		MIN(disk->size_bytes ?: UINT64_MAX, (uint64_t)system.f_bavail * system.f_bsize);
	if (bytes < DISK_MIN_BYTES)
		return fail(error, REPLICA_NO_SPACE,
			    "data directory %s has room for %" PRIu64
			    " bytes; a disk needs %" PRIu64,
			    disk->path, bytes, DISK_MIN_BYTES);
	struct stamp stamp = {STORE_FORMAT, .segment_bytes = stamp_segment_bytes(bytes)};
	memcpy(stamp.cluster, settings->cluster, NAME_BYTES);
	memcpy(stamp.node, settings->name, NAME_BYTES);
	if (getentropy(&stamp.disk_id, sizeof stamp.disk_id) ||
	    getentropy(&stamp.secret, sizeof stamp.secret))
		return system_failure(error, disk->path, "make its ID");
	uint8_t copies[STAMP_COPIES][STAMP_BYTES];
	for (size_t i = 0; i < STAMP_COPIES; i++)
		stamp_encode(&stamp, copies[i]);

	int parent_fd = openat(fd, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	bool written = create_file(fd, log_name, NULL, 0) &&
		       create_file(fd, new_stamp_name, copies, sizeof copies) &&
		       renameat(fd, new_stamp_name, fd, stamp_name) == 0 && fsync(fd) == 0 &&
		       (parent_fd < 0 || fsync(parent_fd) == 0);
	if (!written)
		system_failure(error, disk->path, "stamp it");
	if (parent_fd >= 0)
		close(parent_fd);
	return written;
}

bool disk_format(const struct settings *settings, const struct disk_settings *disk, bool *stamped,
		 struct error *error)
{
	*stamped = false;
	if (mkdir(disk->path, 0700) && errno != EEXIST)
		return system_failure(error, disk->path, "make it");
	int fd = open(disk->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0)
		return system_failure(error, disk->path, "open it");
	struct stamp stamp;
	bool found, ours = read_stamp(fd, settings, disk->path, &stamp, &found, error);
	*stamped = !found && lock(fd, disk->path, error) && check_empty(fd, disk->path, error) &&
		   write_stamp(fd, settings, disk, error);
	close(fd);
	if (ours || *stamped)
		error->code = REPLICA_OK;
	return ours || *stamped;
}

/* Use. */

static bool open_log(struct directory *directory, struct error *error)
{
	int fd = openat(directory->fd, log_name, O_RDWR | O_CLOEXEC | O_DIRECT);
	if (fd < 0 && errno == EINVAL) /* the file system has no direct I/O */
		fd = openat(directory->fd, log_name, O_RDWR | O_CLOEXEC);
	directory->log_fd = fd;
	struct stat status;
	struct statfs system;
	if (fd < 0 || fstat(fd, &status) || fstatfs(fd, &system))
		return system_failure(error, directory->path, "open its log");
	/* The kernel holds this lock until a killed daemon's last write has ended. */
	if (flock(fd, LOCK_EX))
		return system_failure(error, directory->path, "lock its log");
	if (fstat(fd, &status))
		return system_failure(error, directory->path, "measure its log");
	directory->file_bytes = status.st_size;
	directory->file_max_bytes =
		system.f_type == EXT4_SUPER_MAGIC ? EXT4_FILE_MAX_BYTES : UINT64_MAX;
	return true;
}

/* Whenever there is room for it: a full disk must start all the same. */
static void keep_reserve(struct directory *directory, uint64_t available_bytes)
{
	if (directory->has_reserve || available_bytes < 4 * RESERVE_BYTES)
		return;
	directory->has_reserve = true;
	int fd = openat(directory->fd, reserve_name, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC,
			0600);
	if (fd < 0)
		return;
	fallocate(fd, 0, 0, RESERVE_BYTES);
	close(fd);
}

bool directory_spend_reserve(struct directory *directory)
{
	directory->has_reserve = false;
	return unlinkat(directory->fd, reserve_name, 0) == 0;
}

static bool open_files(struct directory *directory, const struct settings *settings,
		       struct error *error)
{
	const char *path = directory->path;
	directory->fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (directory->fd < 0 && errno == ENOENT)
		return fail(error, REPLICA_INVALID,
			    "data directory %s does not exist: if its disk is not mounted, mount "
			    "it; if it "
			    "is new, run replicad --format",
			    path);
	if (directory->fd < 0)
		return system_failure(error, path, "open it");
	bool found;
	return read_stamp(directory->fd, settings, path, &directory->stamp, &found, error) &&
	       lock(directory->fd, path, error) && open_log(directory, error);
}

bool directory_open(struct directory *directory, const struct settings *settings,
		    const struct disk_settings *disk, struct error *error)
{
	size_t path_bytes = strlen(disk->path) + 1;
	*directory = (struct directory){memcpy(must_alloc(path_bytes), disk->path, path_bytes),
					.log_fd = -1, .size_bytes = disk->size_bytes};
	if (open_files(directory, settings, error))
		return true;
	directory_close(directory);
	if (error->code != REPLICA_DISK_FAILED) {
		free(directory->path);
		return false;
	}
	error->code = REPLICA_OK;
	directory->failure = "its files cannot be opened: Input/output error";
	directory->stamp = (struct stamp){.segment_bytes = SEGMENT_MIN_BYTES};
	return true;
}

struct disk_space directory_space(struct directory *directory)
{
	struct statfs system;
	struct statx status;
	/* Asking for the times too would make the next write update them, and its sync save them.
	 */
	if (fstatfs(directory->log_fd, &system) ||
	    statx(directory->log_fd, "", AT_EMPTY_PATH, STATX_BLOCKS, &status))
		return (struct disk_space){.error = errno};
	uint64_t allocated = status.stx_blocks * DEV_BSIZE;
	uint64_t available = (uint64_t)system.f_bavail * system.f_bsize;
	keep_reserve(directory, available);
	return (struct disk_space){
		MIN((uint64_t)system.f_blocks * system.f_bsize, directory->file_max_bytes),
		MIN(available, directory->file_max_bytes - allocated), allocated, 0};
}

void directory_close(struct directory *directory)
{
	if (directory->log_fd >= 0)
		close(directory->log_fd);
	if (directory->fd >= 0)
		close(directory->fd);
	directory->fd = directory->log_fd = -1;
}

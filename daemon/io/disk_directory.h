/* One data directory: its stamp, its lock and its files. */
#pragma once

#include "io/disk.h"

struct directory {
	char *path;
	const char *failure;
	int fd, log_fd; /* -1 once closed */
	struct stamp stamp;
	bool has_reserve;
	uint64_t size_bytes, file_bytes, file_max_bytes;
};

/* A disk that answers only with I/O errors counts as opened: it is closed and has a `failure`. */
bool directory_open(struct directory *directory, const struct settings *settings,
		    const struct disk_settings *disk, struct error *error);
struct disk_space directory_space(struct directory *directory);
/* Gives up the space that is kept for a full file system. False if it is already gone. */
bool directory_spend_reserve(struct directory *directory);
void directory_close(struct directory *directory); /* keeps the path */

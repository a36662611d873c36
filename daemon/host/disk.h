/*
 * The disks, as the core sees them: each is one sparse file. No call blocks, except drain(), and
 * none calls back into the core. Requests are aligned to SECTOR_BYTES, and complete in any order.
 */
#pragma once

#include "wire/record.h"
#include "wire/stamp.h"

enum disk_operation {
	DISK_READ,         /* short at the end of the file */
	DISK_WRITE,        /* may be short */
	DISK_WRITE_SYNCED, /* durable, and nothing else is; if short, once its rest has followed */
	DISK_OVERWRITE_SYNCED, /* the same, where the file has been written before */
	DISK_SYNC,             /* makes durable the writes that completed before it was submitted */
	DISK_ALLOCATE,         /* takes space for the range, and changes no byte in it */
	DISK_DISCARD,          /* gives the range back to the file system */
};

struct disk_request {
	enum disk_operation operation;
	size_t disk;
	uint64_t offset;
	size_t length;
	uint8_t *data;
	/* `result` is a count of bytes, or a negative errno. */
	void (*done)(struct disk_request *request, int64_t result);
	uint64_t submitted_ns, completed_ns; /* set by the host */
};

struct disk_facts {
	const char *path;    /* lasts as long as the host */
	const char *failure; /* why it could not be opened, or NULL */
	struct stamp stamp;
	uint64_t size_bytes; /* the configured cap; 0 if there is none */
	uint64_t file_bytes; /* the file's length when it was opened */
};

struct disk_space {
	uint64_t total_bytes, available_bytes; /* of the file system */
	uint64_t allocated_bytes;              /* to the file */
	int error;                             /* an errno if the file system no longer answers */
};

struct disks {
	size_t count; /* only grows; store_reconfigure() takes up the new ones */
	struct disk_facts (*facts)(struct disks *disks, size_t disk);
	struct disk_space (*space)(struct disks *disks, size_t disk);

	/* The request is borrowed until it is done. It starts by the next kick(). */
	void (*submit)(struct disks *disks, struct disk_request *request);
	void (*kick)(struct disks *disks);
	/* The disk has failed and has no request in flight: it can be unmounted and replaced. */
	void (*release)(struct disks *disks, size_t disk);
	/* Returns when no request is borrowed any more. Their `done` is never called. */
	void (*drain)(struct disks *disks);
};

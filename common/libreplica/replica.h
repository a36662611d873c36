/* libreplica: the client library of replicad. See libreplica(3). */
#ifndef REPLICA_H
#define REPLICA_H

#include <stdint.h>

#define REPLICA_ID_BYTES 16
#define REPLICA_NAME_MAX 63 /* bytes in the name of a pool, a node or a cluster */
#define REPLICA_NODES_MAX 16
#define REPLICA_ATTRIBUTES_MAX 256
#define REPLICA_BLOCK_MAX (UINT64_C(4) << 30)

/* The numbers are part of the protocol: new codes go at the end. */
enum replica_code {
	REPLICA_OK,
	REPLICA_INVALID,     /* a malformed request or a bad argument */
	REPLICA_NOT_FOUND,   /* no such block */
	REPLICA_DELETED,     /* that generation is buried */
	REPLICA_FENCED,      /* a higher generation exists */
	REPLICA_CONFLICT,    /* other bytes under the same generation */
	REPLICA_UNSEALED,    /* the block was never committed, and the read did not ask for that */
	REPLICA_STALE,       /* only generations below the one asked for were found */
	REPLICA_DAMAGED,     /* a checksum failed and no good copy was in reach */
	REPLICA_NO_SPACE,    /* the disks are full */
	REPLICA_DISK_FAILED, /* a disk failed or stalled */
	REPLICA_UNREACHABLE, /* too few nodes answered */
	REPLICA_NO_DAEMON,   /* the local daemon is absent or went away */
	REPLICA_TIMEOUT,
	REPLICA_CANCELLED,
	REPLICA_LIMIT, /* past a stated limit */
	REPLICA_DENIED,
	REPLICA_SYSTEM, /* a system call or an allocation failed */
};

#endif

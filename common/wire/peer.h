/* What nodes ask of each other. The numbers are part of the protocol. */
#pragma once

enum peer_request {
	/* wire/replicate.h */
	PEER_WRITE_PROGRESS = 1,
	PEER_STAT,
	PEER_READ,
	PEER_LIST,
	PEER_FENCE,
	PEER_BURY,
	PEER_DROP,
	PEER_PULL,

	PEER_CLUSTER_FIRST = 32, /* wire/cluster.h */
	PEER_SHARE_FIRST = 64,   /* wire/share.h */
	PEER_REQUEST_LIMIT = 96,
};

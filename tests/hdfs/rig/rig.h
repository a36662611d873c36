/* Gateway n1 of cluster "test" on the stub, with the far end of each connection in hand. */
#pragma once

#include "hdfs/frames.h"
#include "hdfs/rig/stub.h"
#include "hdfs/session.h"

#define RIG_POOL "BP-1"

enum { RIG_PEERS_MAX = 2 };

struct far_end {
	int fd;
	struct evbuffer *output; /* goes out at the next turn */
	struct evbuffer *input;
	size_t taken_bytes; /* of `input`, by the test */
	bool closed;
};

struct rig {
	struct options options;
	struct log log;
	char last_warning[1024];
	struct gateway *gateway;
	struct replica *replica;
	struct far_end peers[RIG_PEERS_MAX];
	size_t peer_count;
};

struct rig *rig_new(size_t namenodes);
void rig_free(struct rig *rig);

/* A client of a gateway that counts as registered. */
struct far_end *rig_add_client(struct rig *rig, const struct activity *first);
struct far_end *rig_add_namenode(struct rig *rig); /* the gateway has asked for its version */

void rig_turn(struct rig *rig);   /* until the gateway waits for the stub or a peer */
void rig_settle(struct rig *rig); /* the same, with every call to the stub succeeding */
/* For fuzzing. The first two bytes choose how the rest is cut up, and which calls fail. */
void rig_feed(struct rig *rig, struct far_end *peer, struct slice input);

struct slice far_end_unread(const struct far_end *peer);
void far_end_keep(struct far_end *peer, struct slice rest);

/* The DataNode of that name, at an address that ends in its digit. `storage` holds the parts. */
struct test_node {
	Pb__Node node;
	Pb__NodeId id;
	struct uuid_text uuid;
	char address[16];
};

Pb__Node *test_node(struct test_node *storage, const char *cluster, const char *name);
Pb__PoolBlock test_block(uint64_t id, uint64_t stamp);

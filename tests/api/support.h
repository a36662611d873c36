/* Four real daemons, n1 to n4, which all the tests of a program share. */
#pragma once

#include <string.h>

#include "base/units.h"
#include "libreplica/replica.h"
#include "unit/runner.h"

#define FIRST_THREE "n1,n2,n3"

extern struct replica *n1, *n2, *n3, *n4;
extern struct replica_result result;
extern const uint8_t *data; /* DATA_BYTES of random bytes */

enum { DATA_BYTES = 24 * 1024 * 1024 };

/* Gives each test the handles, the data, and a pool of its own. */
void use_cluster(TCase *tests);
const char *socket_of(int node);
const char *own_pool(void);
/* "kill", "start", "restart", "pause" or "resume"; or "await", until all are healthy. */
void order(const char *action, int node);

struct replica_write managed(void);
struct replica_write owned(uint64_t generation); /* always the same ID, on FIRST_THREE */
struct replica_block put(struct replica_write request, size_t length); /* on n1, from `data` */
struct replica_block block_of(struct replica_id id);
struct replica_writer *open_writer(struct replica *replica, struct replica_write request);
const struct replica_copy *copy_on(const char *node); /* in `result` */
/* Reads the whole block with those options, and compares. */
void expect_bytes(struct replica *replica, struct replica_read request, const void *bytes,
		  size_t length);
void expect_on_first_three(struct replica_block block, const void *bytes, size_t length);

/* What became of an asynchronous call; the context of note_ending(). */
struct ending {
	unsigned count, order;
	struct replica_result result;
};

replica_done note_ending;
void await_ending(struct replica *replica, const struct ending *ending);

#define EXPECT_CODE(call, expected) \
	do { \
		enum replica_code code_ = (call); \
		ck_assert_msg(code_ == (expected), "%s gave %s, not %s: %s", #call, \
			      replica_code_name(code_), replica_code_name(expected), \
			      result.message); \
	} while (0)
#define EXPECT_OK(call) EXPECT_CODE(call, REPLICA_OK)
#define EXPECT_MENTION(text) \
	ck_assert_msg(strstr(result.message, text), "\"%s\" lacks \"%s\"", result.message, text)

/* Repeats until the condition holds. The runner's time limit ends a hang. */
#define EVENTUALLY(condition) \
	while (!(condition)) \
	replica_wait(n1, 5)

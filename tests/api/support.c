#include "api/support.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/random.h"

struct replica *n1, *n2, *n3, *n4;
struct replica_result result;
const uint8_t *data;

static struct replica **const handles[] = {&n1, &n2, &n3, &n4};
static char pool[REPLICA_NAME_MAX + 1];

static const char *setting(const char *name)
{
	const char *value = getenv(name);
	ck_assert_msg(value, "%s is not set: run this through tests/system/test_api.py", name);
	return value;
}

const char *socket_of(int node)
{
	char name[32];
	(void)snprintf(name, sizeof name, "SOCKET_%d", node);
	return setting(name);
}

const char *own_pool(void)
{
	return pool;
}

void order(const char *action, int node)
{
	int control = (int)strtol(setting("CONTROL_FD"), NULL, 10);
	char done;
	ck_assert_int_gt(dprintf(control, "%s %d\n", action, node), 0);
	ck_assert_int_eq(read(control, &done, 1), 1);
}

static void make_data(void)
{
	uint8_t *bytes = must_alloc(DATA_BYTES);
	random_fill(&(struct random){1}, bytes, DATA_BYTES);
	data = bytes;
}

static void free_data(void)
{
	free((void *)data);
}

static void open_handles(void)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL); /* a test that hangs must not outlive its runner */
	(void)snprintf(pool, sizeof pool, "test-%d", getpid());
	for (size_t i = 0; i < COUNT_OF(handles); i++) {
		*handles[i] = replica_open(socket_of((int)i + 1));
		ck_assert_ptr_nonnull(*handles[i]);
		replica_set_timeout(*handles[i], 120000);
	}
}

static void close_handles(void)
{
	for (size_t i = 0; i < COUNT_OF(handles); i++)
		replica_close(*handles[i]);
}

void use_cluster(TCase *tests)
{
	tcase_add_unchecked_fixture(tests, make_data, free_data);
	tcase_add_checked_fixture(tests, open_handles, close_handles);
}

struct replica_write managed(void)
{
	return (struct replica_write){.block.pool = pool, .patience_ms = 60000};
}

struct replica_write owned(uint64_t generation)
{
	struct replica_write request = managed();
	request.block = (struct replica_block){pool, {{1, 2, 3}}, generation, FIRST_THREE};
	return request;
}

struct replica_block block_of(struct replica_id id)
{
	return (struct replica_block){.pool = pool, .id = id};
}

struct replica_block put(struct replica_write request, size_t length)
{
	EXPECT_OK(replica_put(n1, &request, data, length, &result));
	return block_of(result.id);
}

struct replica_writer *open_writer(struct replica *replica, struct replica_write request)
{
	struct replica_writer *writer = replica_writer_open(replica, &request, &result);
	ck_assert_msg(writer, "%s", result.message);
	return writer;
}

const struct replica_copy *copy_on(const char *node)
{
	size_t i = 0;
	while (i < result.copy_count && strcmp(result.copies[i].node, node) != 0)
		i++;
	ck_assert_msg(i < result.copy_count, "the result says nothing of %s", node);
	return &result.copies[i];
}

void expect_bytes(struct replica *replica, struct replica_read request, const void *bytes,
		  size_t length)
{
	uint8_t *buffer = must_alloc(length + 1);
	request.length = length + 1;
	EXPECT_OK(replica_read(replica, &request, buffer, &result));
	ck_assert_uint_eq(result.read_bytes, length);
	ck_assert_msg(memcmp(buffer, bytes, length) == 0, "other bytes came back");
	free(buffer);
}

void expect_on_first_three(struct replica_block block, const void *bytes, size_t length)
{
	for (size_t i = 0; i < 3; i++)
		expect_bytes(*handles[i], (struct replica_read){block, .local = true}, bytes,
			     length);
}

void note_ending(void *context, const struct replica_result *ended)
{
	static unsigned endings;
	struct ending *ending = context;
	ck_assert_msg(ending->count++ == 0, "a call ended twice");
	ending->order = ++endings;
	ending->result = *ended;
}

void await_ending(struct replica *replica, const struct ending *ending)
{
	while (!ending->count)
		ck_assert(replica_wait(replica, -1));
	result = ending->result;
}

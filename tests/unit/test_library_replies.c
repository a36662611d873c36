/* libreplica against a daemon that lies. */
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/random.h"
#include "unit/runner.h"
#include "wire/client.h"

enum { BLOCK_BYTES = 100, FIRST_CALL = 1 };

struct script {
	uint8_t bytes[2048];
	size_t length;
};

static const uint8_t contents[BLOCK_BYTES] = "the bytes that were written";

static void say(struct script *script, unsigned type, uint64_t call, codec_layout *layout,
		const void *fields)
{
	struct client_message message = {type, call, layout, .fields = fields};
	if (type == CLIENT_DATA)
		message.payload = ((const struct span *)fields)->data;
	size_t length = client_measure(&message);
	client_encode(&message, slice_view(script->bytes + script->length, length));
	script->length += length;
	if (message.payload.length)
		memcpy(script->bytes + script->length, message.payload.data,
		       message.payload.length);
	script->length += message.payload.length;
}

static struct script welcome(void)
{
	struct script script = {0};
	say(&script, CLIENT_WELCOME, 0, client_hello_layout,
	    &(struct client_hello){CLIENT_MAGIC, CLIENT_VERSION});
	return script;
}

static struct script read_script(uint64_t promised_bytes, uint64_t offset, size_t sent_bytes)
{
	struct script script = welcome();
	struct span span = span_new(offset, slice_view(contents, sent_bytes));
	say(&script, CLIENT_FOUND, FIRST_CALL, client_found_layout,
	    &(struct client_found){1, promised_bytes, REPLICA_STATE_SEALED, promised_bytes});
	say(&script, CLIENT_DATA, FIRST_CALL, client_data_layout, &span);
	say(&script, CLIENT_END, FIRST_CALL, client_result_layout, &(struct replica_result){0});
	span_release(&span);
	return script;
}

static struct script write_script(void)
{
	struct script script = welcome();
	struct replica_result result = {.copy_count = 2, .attributes_length = 3};
	say(&script, CLIENT_OPENED, FIRST_CALL + 1, client_result_layout, &result);
	say(&script, CLIENT_CREDIT, FIRST_CALL + 1, client_number_layout, &(uint64_t){5});
	say(&script, CLIENT_REACHED, FIRST_CALL + 1, client_result_layout, &result);
	say(&script, CLIENT_END, FIRST_CALL + 1, client_result_layout, &result);
	return script;
}

static void keep(void *context, const struct replica_result *result)
{
	*(struct replica_result *)context = *result;
}

/* Reads into `buffer`, or with NULL writes, from a daemon that says `script` and hangs up. */
static struct replica_result play(const struct script *script, uint8_t *buffer)
{
	char folder[] = "/tmp/replicad-XXXXXX";
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	ck_assert_ptr_nonnull(mkdtemp(folder));
	(void)snprintf(address.sun_path, sizeof address.sun_path, "%s/socket", folder);
	int listener = socket(AF_UNIX, SOCK_STREAM, 0);
	ck_assert(!bind(listener, (struct sockaddr *)&address, sizeof address) &&
		  !listen(listener, 1));

	struct replica *replica = replica_open(address.sun_path);
	struct replica_result result = {.code = REPLICA_SYSTEM};
	if (buffer) {
		replica_read_async(replica, &(struct replica_read){.length = BLOCK_BYTES}, buffer,
				   keep, &result);
	} else {
		struct replica_writer *writer =
			replica_writer_open_async(replica, &(struct replica_write){0}, NULL, NULL);
		replica_append_async(writer, contents, BLOCK_BYTES, NULL, NULL);
		replica_sync_async(writer, NULL, NULL);
		replica_commit_async(writer, keep, &result);
	}
	int daemon = accept(listener, NULL, NULL);
	ck_assert_int_eq(write(daemon, script->bytes, script->length), script->length);
	ck_assert(!close(daemon) && !close(listener) && !unlink(address.sun_path) &&
		  !rmdir(folder));
	while (replica_wait(replica, -1))
		;
	replica_close(replica);
	ck_assert_int_ne(result.code, REPLICA_SYSTEM);
	return result;
}

START_TEST(a_read_that_is_short_long_or_misplaced_fails)
{
	uint8_t buffer[BLOCK_BYTES];
	struct script honest = read_script(BLOCK_BYTES, 0, BLOCK_BYTES);
	struct script lies[] = {read_script(BLOCK_BYTES, 0, 50), read_script(50, 0, BLOCK_BYTES),
				read_script(BLOCK_BYTES + 1, 0, BLOCK_BYTES),
				read_script(BLOCK_BYTES, 1, BLOCK_BYTES)};
	ck_assert_int_eq(play(&honest, buffer).code, REPLICA_OK);
	for (size_t i = 0; i < COUNT_OF(lies); i++)
		ck_assert_int_eq(play(&lies[i], buffer).code, REPLICA_NO_DAEMON);
}
END_TEST

START_TEST(no_flipped_bit_or_cut_gives_other_bytes)
{
	struct script honest = read_script(BLOCK_BYTES, 0, BLOCK_BYTES);
	uint8_t *buffer = must_alloc(BLOCK_BYTES);
	size_t damaged = 0;
	for (size_t at = 0; at < honest.length; at++) {
		struct script flipped = honest, cut = honest;
		flipped.bytes[at] ^= 1 << at % 8;
		cut.length = at;
		ck_assert_int_eq(play(&cut, buffer).code, REPLICA_NO_DAEMON);
		struct replica_result result = play(&flipped, buffer);
		damaged += result.code == REPLICA_DAMAGED;
		ck_assert(result.code || (result.read_bytes == BLOCK_BYTES &&
					  memcmp(buffer, contents, BLOCK_BYTES) == 0));
	}
	ck_assert_uint_ge(damaged, BLOCK_BYTES);
	free(buffer);
}
END_TEST

START_TEST(a_commit_succeeds_only_on_its_own_answer_and_always_ends)
{
	struct script honest = write_script(), early = welcome();
	struct random random = {1};
	say(&early, CLIENT_END, FIRST_CALL + 1, client_result_layout, &(struct replica_result){0});
	ck_assert_int_eq(play(&honest, NULL).code, REPLICA_OK);
	ck_assert_int_eq(play(&early, NULL).code, REPLICA_NO_DAEMON);
	for (size_t at = 0; at < honest.length; at++) {
		struct script cut = honest;
		cut.length = at;
		ck_assert_int_ne(play(&cut, NULL).code, REPLICA_OK);
		cut.bytes[random_below(&random, at + 1)] ^= 1 << random_below(&random, 4);
		ck_assert_int_ne(play(&cut, NULL).code, REPLICA_OK);
	}
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_test(tests, a_read_that_is_short_long_or_misplaced_fails);
	tcase_add_test(tests, no_flipped_bit_or_cut_gives_other_bytes);
	tcase_add_test(tests, a_commit_succeeds_only_on_its_own_answer_and_always_ends);
}

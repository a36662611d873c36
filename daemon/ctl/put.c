/* replicactl put: reads ahead of the daemon through a ring of buffers. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utstring.h>

#include "base/memory.h"
#include "ctl/copies.h"
#include "ctl/explain.h"
#include "ctl/output.h"
#include "ctl/progress.h"
#include "ctl/session.h"

enum { BUFFER_BYTES = 512 * KIB, BUFFERS = 4 };

struct upload {
	const char *name;
	int input;
	struct replica_writer *writer;
	uint8_t *buffers;
	uint64_t appends_begun, appends_ended, read_bytes;
	bool at_end;
};

static void opened(void *context UNUSED, const struct replica_result *result)
{
	die_if_failed(result);
}

static void appended(void *context, const struct replica_result *result)
{
	struct upload *upload = context;
	die_if_failed(result);
	upload->appends_ended++;
}

/* Returns the bytes that are left in it, or 0 if that is unknown. */
static uint64_t open_input(struct upload *upload, const char *path)
{
	bool standard = !strcmp(path, "-");
	upload->name = standard ? "standard input" : path;
	upload->input = standard ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC);
	struct stat status;
	if (upload->input < 0 || fstat(upload->input, &status))
		die(REPLICA_SYSTEM, "cannot open %s: %s", upload->name, strerror(errno));
	if (S_ISDIR(status.st_mode))
		die(REPLICA_SYSTEM, "%s is a directory", upload->name);
	if (S_ISFIFO(status.st_mode))
		fcntl(upload->input, F_SETPIPE_SZ, BUFFER_BYTES);
	if (!S_ISREG(status.st_mode))
		return 0;

	posix_fadvise(upload->input, 0, 0, POSIX_FADV_SEQUENTIAL);
	uint64_t left = MAX(status.st_size - lseek(upload->input, 0, SEEK_CUR), 0);
	if (left > REPLICA_BLOCK_MAX)
		die(REPLICA_LIMIT, "%s is larger than a block can be (%s); split it", upload->name,
		    size_text(REPLICA_BLOCK_MAX).text);
	return left;
}

/* A caller-owned block would otherwise keep the part that was sent. */
_Noreturn static void give_up(struct upload *upload, enum replica_code code, const char *cause)
{
	replica_abort(upload->writer, NULL);
	die(code, "cannot read %s: %s", upload->name, cause);
}

static void read_and_append(struct upload *upload)
{
	uint8_t *buffer = upload->buffers + upload->appends_begun % BUFFERS * BUFFER_BYTES;
	ssize_t length = read(upload->input, buffer, BUFFER_BYTES);
	if (length < 0 && errno != EINTR && errno != EAGAIN)
		give_up(upload, REPLICA_SYSTEM, strerror(errno));
	upload->at_end = length == 0;
	if (length <= 0)
		return;
	upload->read_bytes += length;
	upload->appends_begun++;
	if (!replica_append_async(upload->writer, buffer, length, appended, upload))
		die(REPLICA_SYSTEM, "out of memory");
}

/* Watches the daemon too, so that a failure is reported while the input is silent. */
static void send_all(struct upload *upload, struct replica *replica, uint64_t expected_bytes)
{
	progress_begin("put", NULL);
	while (!upload->at_end) {
		bool has_room = upload->appends_begun - upload->appends_ended < BUFFERS;
		struct pollfd watched[] = {{replica_fd(replica), POLLIN, 0},
					   {has_room ? upload->input : -1, POLLIN, 0}};
		poll(watched, COUNT_OF(watched), 1000);
		if (watched[0].revents)
			replica_process(replica);
		if (watched[1].revents)
			read_and_append(upload);
		/* Ctrl-C ends the pipe's writer too, and that is not the end of the data. */
		if (interrupted())
			give_up(upload, REPLICA_CANCELLED, "interrupted");
		progress_update(upload->read_bytes, expected_bytes);
	}
}

static bool name_booked_nodes(struct call *call, uint64_t reservation, UT_string *nodes)
{
	json_t *answer = ask(call, "reservations", json_object()), *booking, *node;
	size_t i, k;
	json_array_foreach (json_object_get(answer, "reservations"), i, booking) {
		if (reservation_named(text_at(booking, "id")) != reservation)
			continue;
		json_array_foreach (json_object_get(booking, "nodes"), k, node)
			utstring_printf(nodes, "%s%s", k ? "," : "", json_string_value(node));
	}
	json_decref(answer);
	return utstring_len(nodes) > 0;
}

/* For an owner who named no nodes: those that have the block, or are booked, or the cheapest. */
static void name_nodes(struct call *call, const struct replica_write *request, UT_string *nodes)
{
	struct replica_block any = {.pool = request->block.pool, .id = request->block.id};
	struct replica_result found;
	if (replica_stat(call->replica, &any, &found) == REPLICA_OK) {
		for (size_t i = 0; i < found.copy_count; i++)
			utstring_printf(nodes, "%s%s", i ? "," : "", found.copies[i].node);
		return;
	}
	if (request->reservation && name_booked_nodes(call, request->reservation, nodes))
		return;
	json_t *answer = ask_placement(call, request->expected_length);
	if (*text_at(answer, "refusal"))
		die(REPLICA_UNREACHABLE, "%s", text_at(answer, "refusal"));
	size_t i;
	const json_t *node;
	json_array_foreach (json_object_get(answer, "candidates"), i, node)
		if (is_true_at(node, "chosen"))
			utstring_printf(nodes, "%s%s", utstring_len(nodes) ? "," : "",
					text_at(node, "name"));
	json_decref(answer);
}

static enum exit_code put(struct call *call)
{
	if (flag_is_set(call, "id") != flag_is_set(call, "gen"))
		die(REPLICA_INVALID, "--id and --gen go together");
	if (flag_is_set(call, "append") ? !flag_is_set(call, "id") : flag_is_set(call, "offset"))
		die(REPLICA_INVALID,
		    "--append goes with --id and --gen, and --offset with --append");
	struct replica_write request = write_named(call, flag_text(call, "id", NULL));
	request.attributes = flag_text(call, "attributes", NULL);
	request.attributes_length = request.attributes ? strlen(request.attributes) : 0;
	request.reopen = flag_is_set(call, "append");
	request.reopen_length = flag_size(call, "offset", request.reopen ? REPLICA_END : 0);

	struct upload upload = {0};
	request.expected_length = open_input(&upload, call->arguments[0]);
	UT_string nodes;
	utstring_init(&nodes);
	if (request.block.generation && !request.block.nodes) {
		name_nodes(call, &request, &nodes);
		request.block.nodes = utstring_body(&nodes);
	}
	upload.buffers = must_alloc(BUFFERS * BUFFER_BYTES);
	catch_interrupts(NULL);
	upload.writer = replica_writer_open_async(call->replica, &request, opened, NULL);
	utstring_done(&nodes);
	if (!upload.writer)
		die(REPLICA_SYSTEM, "out of memory");
	send_all(&upload, call->replica, request.expected_length);

	struct replica_result result;
	replica_commit(upload.writer, &result);
	die_if_failed(&result);
	replica_writer_close(upload.writer);
	free(upload.buffers);

	char id[REPLICA_ID_TEXT_BYTES];
	warn_of_failed_copies(&result);
	if (call->json)
		print_json(block_json(&request.block, &result));
	else
		say("%s", replica_id_format(&result.id, id));
	return EXIT_OK;
}

COMMAND(put) = {
	.name = "put",
	.group = GROUP_BLOCKS,
	.arguments = "FILE|-",
	.min_arguments = 1,
	.max_arguments = 1,
	.summary = "store a file as one block, and print its ID",
	.details =
		"It returns when the block is durable. With --id and --gen the block is yours to\n"
		"look after; without them the daemons choose its ID and replace lost copies.",
	.flags = {WRITE_FLAGS,
		  {"id", "ID", "the ID of a caller-owned block"},
		  {"gen", "N", "its generation"},
		  {"append", NULL, "keep that block's bytes, and add to them"},
		  {"offset", "SIZE", "with --append: keep only this many"},
		  {"attributes", "TEXT", "up to 256 bytes to keep with the block"}},
	.run = put,
};

/* replicactl get: a file appears under its name only once all of it has arrived. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ctl/copies.h"
#include "ctl/output.h"
#include "ctl/progress.h"
#include "ctl/session.h"

struct download {
	struct replica_read request;
	const char *name;
	int output;
	char target[PATH_MAX];
	char partial[PATH_MAX + 32]; /* empty if the bytes go straight out */
	bool replaces;
	uint64_t written_bytes;
	int write_error;
};

static bool is_standard_output(const struct stat *file)
{
	struct stat output;
	return !fstat(STDOUT_FILENO, &output) && output.st_dev == file->st_dev &&
	       output.st_ino == file->st_ino;
}

/* `existing` is the file to be replaced, or NULL. False, with errno, if it fails. */
static bool open_partial(struct download *download, const struct stat *existing)
{
	const char *path = download->name;
	if (existing && (access(path, W_OK) || !realpath(path, download->target)))
		return false;
	if (!existing)
		(void)snprintf(download->target, sizeof(download->target), "%s", path);
	const char *slash = strrchr(download->target, '/');
	(void)snprintf(download->partial, sizeof(download->partial),
		       "%.*s.replicactl-partial.XXXXXX",
		       slash ? (int)(slash - download->target + 1) : 0, download->target);
	download->output = mkostemp(download->partial, O_CLOEXEC);
	if (download->output < 0)
		return false;

	mode_t mask = umask(0);
	umask(mask);
	mode_t mode = existing ? existing->st_mode & ACCESSPERMS : DEFFILEMODE & ~mask;
	/* The old group's rights must not pass to another group. */
	if (existing && fchown(download->output, existing->st_uid, existing->st_gid) &&
	    fchown(download->output, -1, existing->st_gid))
		mode &= ~S_IRWXG;
	fchmod(download->output, mode);
	download->replaces = existing;
	return true;
}

static bool open_output(struct download *download, const char *path)
{
	download->output = STDOUT_FILENO;
	download->name = "standard output";
	if (!strcmp(path, "-"))
		return true;

	download->name = path;
	struct stat file;
	if (stat(path, &file))
		return errno == ENOENT && *path && open_partial(download, NULL);
	if (is_standard_output(&file))
		return true;
	if (S_ISREG(file.st_mode))
		return open_partial(download, &file);
	download->output = open(path, O_WRONLY | O_CLOEXEC);
	return download->output >= 0;
}

static enum replica_flow write_out(void *context, const struct replica_result *block,
				   const void *data, size_t length)
{
	struct download *download = context;
	for (size_t done = 0; done < length;) {
		ssize_t written = write(download->output, (const char *)data + done, length - done);
		if (written < 0) {
			download->write_error = errno;
			return REPLICA_STOP;
		}
		done += written;
		download->written_bytes += written;
	}
	progress_update(download->written_bytes,
			MIN(download->request.length, block->length - download->request.offset));
	return REPLICA_CONTINUE;
}

/* The old file goes only when the new one would survive a power cut. */
static bool publish(const struct download *download)
{
	return !(download->replaces && fdatasync(download->output)) && !close(download->output) &&
	       !rename(download->partial, download->target);
}

_Noreturn static void give_up(const struct download *download, const struct replica_result *result)
{
	if (*download->partial)
		unlink(download->partial);
	if (download->write_error)
		die(REPLICA_SYSTEM, "cannot write to %s: %s", download->name,
		    strerror(download->write_error));
	if (!*download->partial && download->written_bytes)
		die(result->code, "%s; the output is incomplete, and ends after %" PRIu64 " bytes",
		    result->message, download->written_bytes);
	die(result->code, "%s", result->message);
}

static enum exit_code get(struct call *call)
{
	struct download download = {.request = {
					    .block = block_named(call, call->arguments[0]),
					    .offset = flag_size(call, "offset", 0),
					    .length = flag_size(call, "length", REPLICA_END),
					    .local = flag_is_set(call, "local"),
					    .unsealed = flag_is_set(call, "unsealed"),
				    }};
	if (!open_output(&download, call->argument_count > 1 ? call->arguments[1] : "-"))
		die(REPLICA_SYSTEM, "cannot write to %s: %s", download.name, strerror(errno));
	if (*download.partial)
		catch_interrupts(call->replica);
	(void)signal(SIGXFSZ, SIG_IGN);
	if (!isatty(download.output))
		progress_begin("get", NULL);

	struct replica_result result;
	if (replica_stream(call->replica, &download.request, write_out, &download, &result))
		give_up(&download, &result);
	if (*download.partial && !publish(&download))
		download.write_error = errno;
	if (download.write_error)
		give_up(&download, &result);

	if (call->json) {
		json_t *summary = block_json(&download.request.block, &result);
		json_object_del(summary, "copies");
		json_object_set_new(summary, "read_bytes", unsigned_json(result.read_bytes));
		print_json_to(download.output == STDOUT_FILENO ? stderr : stdout, summary);
	}
	return EXIT_OK;
}

COMMAND(get) = {
	.name = "get",
	.group = GROUP_BLOCKS,
	.arguments = "ID [FILE]",
	.min_arguments = 1,
	.max_arguments = 2,
	.summary = "read a block into a file, or to standard output",
	.details =
		"FILE appears, or is replaced, only once every byte has arrived and been checked.",
	.flags = {POOL_FLAG,
		  {"gen", "N", "accept no generation below this"},
		  {"local", NULL, "ask no peer"},
		  {"nodes", "A,B,C", "try these peers first"},
		  {"offset", "SIZE", "start here"},
		  {"length", "SIZE", "read at most this much"},
		  {"unsealed", NULL, "accept a block that was never committed"}},
	.run = get,
};

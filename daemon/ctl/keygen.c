/* replicactl keygen: makes the key file, and takes it through a rotation. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ctl/output.h"

enum { KEY_BYTES = 32, KEYS_MAX = 4 };

struct keys {
	uint8_t keys[KEYS_MAX][KEY_BYTES];
	size_t count;
};

static void read_keys(const char *path, struct keys *keys)
{
	FILE *file = fopen(path, "re");
	if (!file)
		die(REPLICA_SYSTEM, "cannot read %s: %s", path, strerror(errno));
	char line[LINE_MAX];
	for (unsigned number = 1; fgets(line, sizeof(line), file); number++) {
		char *key = line + strspn(line, " \t");
		key[strcspn(key, "# \t\r\n")] = '\0';
		if (*key && (keys->count == KEYS_MAX ||
			     !parse_hex(key, keys->keys[keys->count++], KEY_BYTES)))
			die(REPLICA_SYSTEM, "%s:%u: expected at most %d keys of %d hex digits",
			    path, number, KEYS_MAX, 2 * KEY_BYTES);
	}
	(void)fclose(file);
	if (!keys->count)
		die(REPLICA_SYSTEM, "%s holds no key", path);
}

static void add_key(struct keys *keys)
{
	if (keys->count == KEYS_MAX)
		die(REPLICA_LIMIT, "the file already holds %d keys; use --retire first", KEYS_MAX);
	if (getrandom(keys->keys[keys->count++], KEY_BYTES, 0) != KEY_BYTES)
		die(REPLICA_SYSTEM, "cannot get random bytes: %s", strerror(errno));
}

static bool write_and_close(int file, const struct keys *keys)
{
	bool written = true;
	for (size_t key = 0; key < keys->count; key++)
		for (size_t i = 0; i < KEY_BYTES; i++)
			written &= dprintf(file, "%02x%s", keys->keys[key][i],
					   i + 1 == KEY_BYTES ? "\n" : "") > 0;
	return written && !fsync(file) && !close(file);
}

static void create_file(const char *path, const struct keys *keys)
{
	int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (file < 0 && errno == EEXIST)
		die(REPLICA_CONFLICT, "%s exists, and was left alone; to rotate the key, see --add",
		    path);
	if (file < 0)
		die(REPLICA_SYSTEM, "cannot create %s: %s", path, strerror(errno));
	if (!write_and_close(file, keys)) {
		int cause = errno;
		unlink(path);
		die(REPLICA_SYSTEM, "cannot write %s: %s", path, strerror(cause));
	}
}

/* In one step, with the same owner and mode: a daemon may be reloading. */
static void replace_file(const char *path, const struct keys *keys)
{
	char target[PATH_MAX], next[PATH_MAX + 8];
	struct stat old;
	if (!realpath(path, target) || stat(target, &old))
		die(REPLICA_SYSTEM, "cannot find %s: %s", path, strerror(errno));
	(void)snprintf(next, sizeof(next), "%s.XXXXXX", target);
	int file = mkostemp(next, O_CLOEXEC);
	if (file < 0 || fchown(file, old.st_uid, old.st_gid) || fchmod(file, old.st_mode & 0770) ||
	    !write_and_close(file, keys) || rename(next, target)) {
		int cause = errno;
		if (file >= 0)
			unlink(next);
		die(REPLICA_SYSTEM, "cannot replace %s: %s", path, strerror(cause));
	}
}

static enum exit_code keygen(struct call *call)
{
	const char *path = call->arguments[0];
	bool add = flag_is_set(call, "add"), retire = flag_is_set(call, "retire");
	if (add && retire)
		die(REPLICA_INVALID, "every node needs the new key between --add and --retire");

	struct keys keys = {0};
	if (add || retire)
		read_keys(path, &keys);
	if (retire) {
		memmove(keys.keys[0], keys.keys[keys.count - 1], KEY_BYTES);
		keys.count = 1;
	} else {
		add_key(&keys);
	}
	(add || retire ? replace_file : create_file)(path, &keys);

	if (call->json)
		print_json(json_pack("{so si}", "file", text_json(path, strlen(path)), "keys",
				     (int)keys.count));
	return EXIT_OK;
}

COMMAND(keygen) = {
	.name = "keygen",
	.group = GROUP_SETUP,
	.arguments = "FILE",
	.min_arguments = 1,
	.max_arguments = 1,
	.summary = "make a new cluster key, with mode 0600",
	.details =
		"Every node needs a copy of the file. To rotate the key with no downtime: --add,\n"
		"copy the file to every node and reload; then --retire, copy and reload again.",
	.flags = {{"add", NULL, "add a new key to an existing file"},
		  {"retire", NULL, "keep only the file's newest key"}},
	.run = keygen,
};

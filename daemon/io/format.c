#include "io/format.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <pwd.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/disk.h"

static bool cannot_give(const char *path, struct error *error)
{
	return fail(error, REPLICA_SYSTEM, "cannot change the owner of %s: %s", path,
		    strerror(errno));
}

/* Changes only what is root's, and follows no link below `path`. */
static bool give_tree(char *path, uid_t user, gid_t group, struct error *error)
{
	FTS *tree = fts_open((char *[]){path, NULL}, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_XDEV, NULL);
	bool given = tree || cannot_give(path, error);
	for (FTSENT *entry; given && (entry = fts_read(tree));) {
		bool own_file = entry->fts_info == FTS_F && entry->fts_statp->st_nlink == 1;
		if (entry->fts_level == 1 && !strcmp(entry->fts_name, "lost+found"))
			fts_set(tree, entry, FTS_SKIP);
		else if ((own_file || entry->fts_info == FTS_D) && entry->fts_statp->st_uid == 0 &&
			 fchownat(AT_FDCWD, entry->fts_accpath, user, group,
				  entry->fts_level ? AT_SYMLINK_NOFOLLOW : 0))
			given = cannot_give(entry->fts_path, error);
	}
	if (tree)
		fts_close(tree);
	return given;
}

/* A directory that the admin has already given to some user stays with that one. */
static bool give_disk(char *path, const struct passwd *service, struct error *error)
{
	struct stat status;
	if (stat(path, &status))
		return cannot_give(path, error);
	if (status.st_uid != 0)
		return give_tree(path, status.st_uid, status.st_gid, error);
	return !service || give_tree(path, service->pw_uid, service->pw_gid, error);
}

/* The group is left alone: the service's group is for clients, who must not read the key. */
static bool give_key(const char *path, const struct passwd *service, FILE *out, struct error *error)
{
	struct stat status;
	if (stat(path, &status) || status.st_uid != 0)
		return true;
	if (chown(path, service->pw_uid, (gid_t)-1))
		return cannot_give(path, error);
	fprintf(out, "%s: now belongs to user %s\n", path, service->pw_name);
	return true;
}

bool format_node(const struct config *config, FILE *out, struct error *error)
{
	const struct settings *settings = &config->settings;
	bool root = geteuid() == 0;
	const struct passwd *service = root ? getpwnam(SERVICE_USER) : NULL;
	for (size_t i = 0; i < settings->disk_count; i++) {
		const struct disk_settings *disk = &settings->disks[i];
		bool stamped;
		if (!disk_format(settings, disk, &stamped, error) ||
		    (root && !give_disk(disk->path, service, error)))
			return false;
		fprintf(out, "%s: %s for node %s of cluster %s\n", disk->path,
			stamped ? "formatted" : "already formatted", settings->name,
			settings->cluster);
	}
	return !service || give_key(config->key_file, service, out, error);
}

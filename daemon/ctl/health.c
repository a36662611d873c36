#include "ctl/health.h"

#include <inttypes.h>
#include <string.h>

#include "ctl/output.h"

enum { NEARLY_FULL_PERCENT = 90, NEAR_LIMIT_PERCENT = 90, SCREEN_COLUMNS = 80 };
#define LOSS_WORTH_A_WARNING 0.02

json_t *status_part(const json_t *status, const char *section, const char *key)
{
	return json_object_get(json_object_get(status, section), key);
}

json_t *element_named(const json_t *array, const char *key, const char *name)
{
	size_t index;
	json_t *element;
	json_array_foreach (array, index, element)
		if (!strcmp(text_at(element, key), name))
			return element;
	return NULL;
}

bool is_healthy(const json_t *status)
{
	return is_true_at(json_object_get(status, "cluster"), "healthy");
}

/* Takes `summary`. */
static void add(json_t *warnings, const char *kind, json_t *summary, const char *cause,
		const char *next_step)
{
	json_array_append_new(warnings, json_pack("{ss so ss ss}", "kind", kind, "summary", summary,
						  "cause", cause, "next_step", next_step));
}

static void check_paths(json_t *warnings, const json_t *status)
{
	size_t index;
	json_t *peer;
	json_array_foreach (status_part(status, "transport", "peers"), index, peer) {
		const char *name = text_at(peer, "name");
		if (!strcmp(text_at(peer, "path"), "tcp"))
			add(warnings, "no_multicast",
			    json_sprintf("%s gets its data by TCP, not multicast", name),
			    text_at(peer, "why"), "run `replicactl doctor`; " MULTICAST_ADVICE);
		else if (is_true_at(peer, "up") && real_at(peer, "loss") > LOSS_WORTH_A_WARNING)
			add(warnings, "loss",
			    json_sprintf("%.1f%% of the datagrams to %s had to be repaired",
					 100 * real_at(peer, "loss"), name),
			    "a bad link, or other traffic that overflows the switch",
			    "check the error and drop counters of that node's port");
	}
}

static void check_space(json_t *warnings, const json_t *status)
{
	size_t index;
	json_t *member;
	json_array_foreach (json_object_get(status, "members"), index, member) {
		double capacity = real_at(member, "capacity_bytes");
		double full_percent = 100 - 100 * real_at(member, "free_bytes") / MAX(capacity, 1);
		if (is_true_at(member, "alive") && capacity > 0 &&
		    full_percent >= NEARLY_FULL_PERCENT)
			add(warnings, "nearly_full",
			    json_sprintf("%s is %.0f%% full", text_at(member, "name"),
					 full_percent),
			    "blocks, or other files on the same file systems, take the space",
			    "delete blocks, add a disk, or run `replicactl rebalance`");
	}
}

static void check_disks(json_t *warnings, const json_t *status)
{
	size_t index;
	json_t *disk;
	json_array_foreach (status_part(status, "store", "disks"), index, disk) {
		const char *path = text_at(disk, "path"), *state = text_at(disk, "state");
		if (!strcmp(state, "failed"))
			add(warnings, "disk_failed", json_sprintf("disk %s has failed", path),
			    text_at(disk, "error"), "replace it: see replicad-operations(7)");
	}
}

static void check_limit(json_t *warnings, const json_t *clients, const char *used_key,
			const char *setting)
{
	uint64_t used = number_at(clients, used_key), limit = number_at(clients, setting);
	if (limit && used * 100 >= limit * NEAR_LIMIT_PERCENT)
		add(warnings, "near_limit",
		    json_sprintf("%s is nearly reached: %" PRIu64 " of %" PRIu64, setting, used,
				 limit),
		    "a busy file server, or a client that does not close what it opens",
		    "raise the setting, and reload");
}

static void check_keys(json_t *warnings, const json_t *host)
{
	const json_t *keys = json_object_get(host, "keys");
	if (json_array_size(keys) < 2)
		return;
	const json_t *newest = json_array_get(keys, json_array_size(keys) - 1);
	const char *lacking =
		json_string_value(json_array_get(json_object_get(newest, "missing_on"), 0));
	add(warnings, "key_rotation",
	    lacking ? json_sprintf("%s has not shown the newest key", lacking)
		    : json_string("every node has the newest key"),
	    "a key rotation is under way",
	    lacking ? "copy the key file there, and reload"
		    : "run `replicactl keygen --retire`, copy the file to every node, and reload");
}

void add_node_warnings(json_t *warnings, const json_t *status)
{
	const json_t *host = json_object_get(status, "host");
	const json_t *clients = json_object_get(status, "clients");
	check_disks(warnings, status);
	check_limit(warnings, clients, "connected", "max_clients");
	check_limit(warnings, clients, "open_blocks", "max_open_blocks");
	check_keys(warnings, host);
	if (*text_at(host, "reload_error"))
		add(warnings, "reload_refused",
		    json_string("the last reload was refused, and the old settings hold"),
		    text_at(host, "reload_error"),
		    "mend the file, run `replicad --check`, and reload");
}

json_t *warnings_of(const json_t *status)
{
	json_t *warnings = json_array();
	json_array_extend(warnings, status_part(status, "cluster", "warnings"));
	add_node_warnings(warnings, status);
	check_paths(warnings, status);
	check_space(warnings, status);
	return warnings;
}

/* Breaks lines between words; one that is too long for a line stays whole. */
static void print_wrapped(const char *label, const char *text)
{
	size_t indent = strlen(label), room = SCREEN_COLUMNS - indent;
	while (*text) {
		size_t length = strlen(text);
		if (length > room) {
			const char *space = memrchr(text, ' ', room + 1);
			length = space ? (size_t)(space - text) : strcspn(text, " ");
		}
		say("%-*s%.*s", (int)indent, label, (int)length, text);
		text += length + strspn(text + length, " ");
		label = "";
	}
}

void print_warning(const json_t *warning)
{
	print_wrapped("! ", text_at(warning, "summary"));
	print_wrapped("    cause: ", text_at(warning, "cause"));
	print_wrapped("    next:  ", text_at(warning, "next_step"));
}

void print_headline(const json_t *status, const json_t *warnings)
{
	size_t count = json_array_size(warnings);
	char warned[32] = "";
	if (count)
		(void)snprintf(warned, sizeof(warned), ", %zu warning%s", count, plural(count));
	say("Cluster %s, seen from %s: %s%s", text_at(status, "cluster_name"),
	    text_at(status, "node"), is_healthy(status) ? "healthy" : "DEGRADED", warned);
}

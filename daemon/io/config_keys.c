#include "io/config_keys.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <strings.h>
#include <sys/un.h>

#include "base/memory.h"
#include "io/address.h"
#include "io/ini_file.h"

#define DAY (86400 * SECOND)

enum { DEFAULT_METRICS_PORT = 9740 };

bool config_copy_name(char name[NAME_BYTES], const char *text, struct error *error)
{
	if (!name_is_valid(text))
		return REFUSE("'%.80s' is not a name of 1 to %d letters, digits and . _ - :", text,
			      REPLICA_NAME_MAX);
	snprintf(name, NAME_BYTES, "%s", text);
	return true;
}

static bool read_name(const struct config_key *key, char *text, struct config_target target,
		      struct error *error)
{
	return config_copy_name(FIELD(char, target.section), text, error);
}

static void print_name(const struct config_key *key, const void *section, FILE *out)
{
	if (*FIELD(char, section))
		fprintf(out, "%s = %s\n", key->name, FIELD(char, section));
}

static bool read_bounded(const struct config_key *key, const char *text, uint64_t *value,
			 struct error *error)
{
	if (!parse_number(text, value) || *value < key->least || *value > key->most)
		return REFUSE("'%.80s' is not a whole number from %" PRIu64 " to %" PRIu64, text,
			      key->least, key->most);
	return true;
}

static bool read_count(const struct config_key *key, char *text, struct config_target target,
		       struct error *error)
{
	uint64_t value;
	if (!read_bounded(key, text, &value, error))
		return false;
	*FIELD(unsigned, target.section) = value;
	return true;
}

static void print_count(const struct config_key *key, const void *section, FILE *out)
{
	fprintf(out, "%s = %u\n", key->name, *FIELD(unsigned, section));
}

static bool read_port(const struct config_key *key, char *text, struct config_target target,
		      struct error *error)
{
	uint64_t value;
	if (!read_bounded(key, text, &value, error))
		return false;
	*FIELD(uint16_t, target.section) = value;
	return true;
}

static void print_port(const struct config_key *key, const void *section, FILE *out)
{
	fprintf(out, "%s = %u\n", key->name, *FIELD(uint16_t, section));
}

struct short_text exact_size_text(uint64_t bytes)
{
	static const char *const units[] = {"", "K", "M", "G", "T", "P"};
	size_t unit = 0;
	for (; bytes && bytes % KIB == 0 && unit + 1 < COUNT_OF(units); unit++)
		bytes /= KIB;
	struct short_text made;
	snprintf(made.text, sizeof made.text, "%" PRIu64 "%s", bytes, units[unit]);
	return made;
}

static bool read_size(const struct config_key *key, char *text, struct config_target target,
		      struct error *error)
{
	uint64_t *bytes = FIELD(uint64_t, target.section);
	if (!parse_size(text, bytes) || *bytes < key->least || *bytes > key->most)
		return REFUSE("'%.80s' is not a size from %s to %s", text,
			      exact_size_text(key->least).text, exact_size_text(key->most).text);
	return true;
}

static void print_size(const struct config_key *key, const void *section, FILE *out)
{
	fprintf(out, "%s = %s\n", key->name, exact_size_text(*FIELD(uint64_t, section)).text);
}

static struct short_text exact_duration_text(uint64_t duration_ns)
{
	static const struct {
		const char *name;
		uint64_t ns;
	} units[] = {{"d", DAY},    {"h", 3600 * SECOND}, {"m", 60 * SECOND},
		     {"s", SECOND}, {"ms", MILLISECOND},  {"us", MICROSECOND}};
	size_t unit = 0;
	while (duration_ns % units[unit].ns && unit + 1 < COUNT_OF(units))
		unit++;
	struct short_text made;
	snprintf(made.text, sizeof made.text, "%" PRIu64 "%s", duration_ns / units[unit].ns,
		 units[unit].name);
	return made;
}

static bool read_duration(const struct config_key *key, char *text, struct config_target target,
			  struct error *error)
{
	uint64_t *duration_ns = FIELD(uint64_t, target.section), bare;
	if (parse_number(text, &bare))
		return REFUSE("'%.80s' needs a unit: s, m, h or d", text);
	if (!parse_duration(text, duration_ns) || *duration_ns < key->least ||
	    *duration_ns > key->most)
		return REFUSE("'%.80s' is not a duration from %s to %s", text,
			      exact_duration_text(key->least).text,
			      exact_duration_text(key->most).text);
	return true;
}

static void print_duration(const struct config_key *key, const void *section, FILE *out)
{
	fprintf(out, "%s = %s\n", key->name, exact_duration_text(*FIELD(uint64_t, section)).text);
}

static char *absolute_path(const char *text, const char *folder, size_t most, struct error *error)
{
	if (!*text || *text == '~') {
		REFUSE("'%.80s' is not a path; write it in full", text);
		return NULL;
	}
	size_t length = strlen(folder) + 1 + strlen(text);
	char *path = must_alloc(length + 1);
	length = snprintf(path, length + 1, "%s%s%s", *text == '/' ? "" : folder,
			  *text == '/' ? "" : "/", text);
	while (length > 1 && path[length - 1] == '/')
		path[--length] = '\0';
	if (length <= most)
		return path;
	free(path);
	REFUSE("the path has %zu bytes, and the system allows %zu", length, most);
	return NULL;
}

static bool read_path(const struct config_key *key, char *text, struct config_target target,
		      struct error *error)
{
	char **path = FIELD(char *, target.section);
	free(*path);
	*path = absolute_path(text, target.folder, key->most, error);
	return *path;
}

static void print_path(const struct config_key *key, const void *section, FILE *out)
{
	fprintf(out, "%s = %s\n", key->name, *FIELD(char *, section));
}

char *config_take_option(char *text, const char *name)
{
	char *equals = strrchr(text, '='), *end = equals;
	if (!equals)
		return NULL;
	while (end > text && strchr(" \t", end[-1]))
		end--;
	size_t length = strlen(name);
	if ((size_t)(end - text) <= length)
		return NULL;
	char *start = end - length;
	if (!strchr(" \t", start[-1]) || strncasecmp(start, name, length) != 0)
		return NULL;
	*start = '\0';
	return ini_unquote(ini_trim(equals + 1));
}

static bool read_disk(const struct config_key *key, char *text, struct config_target target,
		      struct error *error)
{
	struct settings *settings = FIELD(struct settings, target.section);
	struct disk_settings disk = {0};
	const char *size = config_take_option(text, "size");
	if (size && (!parse_size(size, &disk.size_bytes) || disk.size_bytes < key->least))
		return REFUSE("'%.80s' is not a size of %s or more", size,
			      exact_size_text(key->least).text);
	text = ini_trim(text);
	const char *last_word = text + strlen(text);
	while (last_word > text && !strchr(" \t", last_word[-1]))
		last_word--;
	if (last_word > text && strchr(last_word, '=') && !strpbrk(last_word, "/\"'"))
		return REFUSE("unknown option '%.80s'; there is only size=", last_word);
	if (settings->disk_count == DISKS_MAX)
		return REFUSE("a node has at most %d disks", DISKS_MAX);
	disk.path = absolute_path(ini_unquote(text), target.folder, key->most, error);
	if (!disk.path)
		return false;

	settings->disks = must_resize(settings->disks, settings->disk_count + 1, sizeof disk);
	settings->disks[settings->disk_count++] = disk;
	for (size_t i = 0; i + 1 < settings->disk_count; i++)
		if (!strcmp(settings->disks[i].path, disk.path))
			return REFUSE("%s is listed twice", disk.path);
	return true;
}

static void print_disks(const struct config_key *key, const void *section, FILE *out)
{
	const struct settings *settings = FIELD(struct settings, section);
	for (size_t i = 0; i < settings->disk_count; i++) {
		const struct disk_settings *disk = &settings->disks[i];
		fprintf(out, "%s = %s%s%s\n", key->name, disk->path,
			disk->size_bytes ? " size=" : "",
			disk->size_bytes ? exact_size_text(disk->size_bytes).text : "");
	}
}

static bool read_groups(const struct config_key *key, char *text, struct config_target target,
			struct error *error)
{
	struct settings *settings = FIELD(struct settings, target.section);
	char *slash = strchr(text, '/');
	uint64_t prefix = 32;
	struct endpoint base;
	if (slash)
		*slash = '\0';
	if (slash && (!parse_number(slash + 1, &prefix) || prefix < 8 || prefix > 32))
		return REFUSE("'%.80s' is not a prefix length from 8 to 32", slash + 1);
	if (!endpoint_resolve(text, &base, error))
		return false;
	settings->multicast_base = base.address;
	settings->multicast_count = UINT32_C(1) << (32 - prefix);
	if (!IN_MULTICAST(base.address) || base.port)
		return REFUSE("'%.80s' is not a multicast address", text);
	if (base.address % settings->multicast_count)
		return REFUSE("%s is not the first address of a /%" PRIu64, text, prefix);
	/* These share their Ethernet addresses with 224.0.0.*, which snooping must leave alone. */
	if (!(base.address & 0x7fff00) && prefix >= 16) /* in a wide range they are skipped */
		return REFUSE("switches flood x.0.0.* and x.128.0.* to every port; "
			      "choose a range without them, or a wide one such as %s",
			      key->fallback);
	return true;
}

static void print_groups(const struct config_key *key, const void *section, FILE *out)
{
	const struct settings *settings = FIELD(struct settings, section);
	fprintf(out, "%s = %s/%d\n", key->name, address_text(settings->multicast_base).text,
		32 - __builtin_ctz(settings->multicast_count));
}

static bool read_listener(const struct config_key *key, char *text, struct config_target target,
			  struct error *error)
{
	struct endpoint *endpoint = FIELD(struct endpoint, target.section);
	*endpoint = (struct endpoint){0};
	if (!strcasecmp(text, "off"))
		return true;
	char every[32];
	snprintf(every, sizeof every, "0.0.0.0%s", text);
	if (!endpoint_resolve(*text == ':' ? every : text, endpoint, error))
		return false;
	endpoint->port = endpoint->port ?: DEFAULT_METRICS_PORT;
	return true;
}

static void print_listener(const struct config_key *key, const void *section, FILE *out)
{
	struct endpoint endpoint = *FIELD(struct endpoint, section);
	fprintf(out, "%s = %s\n", key->name, endpoint.port ? endpoint_text(endpoint).text : "off");
}

const struct value_type name_type = {read_name, print_name, false};
const struct value_type count_type = {read_count, print_count, false};
const struct value_type size_type = {read_size, print_size, false};
static const struct value_type port_type = {read_port, print_port, false};
static const struct value_type duration_type = {read_duration, print_duration, false};
static const struct value_type path_type = {read_path, print_path, false};
static const struct value_type disk_type = {read_disk, print_disks, true};
static const struct value_type groups_type = {read_groups, print_groups, false};
static const struct value_type listener_type = {read_listener, print_listener, false};

#define AT(field) offsetof(struct config, field)
#define SOCKET_PATH_MAX (sizeof((struct sockaddr_un){0}.sun_path) - 1)

const struct config_key cluster_keys[] = {
	{"name", &name_type, AT(settings.cluster), NULL, 0, 0},
	{"key_file", &path_type, AT(key_file), "cluster.key", 0, PATH_MAX - 1},
	{"replicas", &count_type, AT(settings.replicas), NULL, 1, REPLICA_NODES_MAX},
	{"min_replicas", &count_type, AT(settings.min_replicas), NULL, 1, REPLICA_NODES_MAX},
	{"multicast_groups", &groups_type, AT(settings), "239.128.0.0/10", 0, 0},
	{"multicast_port", &port_type, AT(settings.multicast_port), "7401", 1, UINT16_MAX},
	{"rebuild_after", &duration_type, AT(settings.rebuild_after_ns), "10m", SECOND, 365 * DAY},
	{0},
};

const struct config_key node_keys[] = {
	{"name", &name_type, AT(settings.name), NULL, 0, 0},
	{"socket", &path_type, AT(socket), "/run/replicad/replicad.sock", 0, SOCKET_PATH_MAX},
	{"data", &disk_type, AT(settings), NULL, MIB, PATH_MAX - 1},
	{"buffer", &size_type, AT(settings.buffer_bytes), "16M", MIB, 64 * GIB},
	{"max_clients", &count_type, AT(settings.max_clients), "1024", 1, 65536},
	{"max_open_blocks", &count_type, AT(settings.max_open_blocks), "4096", 1, 1 << 20},
	{"scrub_period", &duration_type, AT(settings.scrub_period_ns), "14d", SECOND, 3650 * DAY},
	{"metrics", &listener_type, AT(metrics), "off", 0, 0},
	{0},
};

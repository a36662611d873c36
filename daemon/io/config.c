#include "io/config.h"

#include <assert.h>
#include <libgen.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "io/address.h"
#include "io/config_keys.h"
#include "io/ini_file.h"

enum { DEFAULT_REPLICAS = 3, DEFAULT_MIN_REPLICAS = 2 };

struct section {
	const char *kind;
	const struct config_key *keys;
	void *fields;
	unsigned lines[CONFIG_KEYS_MAX]; /* where each key was set, or 0 */
};

struct loading {
	struct config *config;
	const char *path;
	char folder[PATH_MAX];
	struct section cluster, node, peers, pool, *current;
	unsigned pool_lines[POOLS_MAX];
};

static void open_section(struct loading *loading, struct section *section, const char *kind,
			 const struct config_key *keys, void *fields)
{
	*section = (struct section){.kind = kind, .keys = keys, .fields = fields};
	for (const struct config_key *key = keys; key->name; key++) {
		assert(key - keys < CONFIG_KEYS_MAX);
		if (!key->fallback)
			continue;
		char text[64];
		struct error unused; /* only a path can fail, and it then stays unset */
		snprintf(text, sizeof text, "%s", key->fallback);
		key->type->read(key, text, (struct config_target){fields, loading->folder},
				&unused);
	}
}

static const struct config_key *find_key(const struct section *section, const char *name)
{
	for (const struct config_key *key = section->keys; key->name; key++)
		if (!strcmp(key->name, name))
			return key;
	return NULL;
}

static unsigned line_of(const struct section *section, const char *name)
{
	return section->lines[find_key(section, name) - section->keys];
}

static bool open_pool(struct loading *loading, const char *name, unsigned line, struct error *error)
{
	struct settings *settings = &loading->config->settings;
	struct pool_settings *pool = config_add_pool(settings, name, error);
	if (!pool)
		return false;
	loading->pool_lines[pool - settings->pools] = line;
	loading->current = &loading->pool;
	open_section(loading, &loading->pool, "pool", pool_keys, pool);
	return true;
}

static bool take_section(void *context, const char *kind, const char *name, unsigned line,
			 struct error *error)
{
	struct loading *loading = context;
	if (!strcmp(kind, "pool"))
		return open_pool(loading, name, line, error);
	struct section *known[] = {&loading->cluster, &loading->node, &loading->peers};
	for (size_t i = 0; i < COUNT_OF(known); i++) {
		loading->current = known[i];
		if (!strcmp(kind, known[i]->kind) && !*name)
			return true;
	}
	return fail(error, REPLICA_INVALID,
		    "unknown section [%.80s%s%.80s]; there are [cluster], [node], [peers] and "
		    "[pool NAME]",
		    kind, *name ? " " : "", name);
}

static bool refuse_key(const struct loading *loading, const char *name, struct error *error)
{
	const struct section *section = loading->current;
	const struct section *other =
		section == &loading->node ? &loading->cluster : &loading->node;
	if (find_key(other, name))
		return fail(error, REPLICA_INVALID, "%s belongs in [%s]", name, other->kind);
	fail(error, REPLICA_INVALID, "unknown key '%.80s'; [%s] takes", name, section->kind);
	for (const struct config_key *key = section->keys; key->name; key++)
		fail(error, REPLICA_INVALID, "%s %s%s", error->text, key->name,
		     key[1].name ? "," : "");
	return false;
}

static bool take_entry(void *context, const char *name, char *value, unsigned line,
		       struct error *error)
{
	struct loading *loading = context;
	struct section *section = loading->current;
	if (!section)
		return fail(error, REPLICA_INVALID, "%.80s comes before any [section]", name);
	if (!*value)
		return fail(error, REPLICA_INVALID, "%.80s has no value", name);

	bool valid;
	if (section == &loading->peers) {
		valid = config_add_peer(&loading->config->settings, name, value, error);
	} else {
		const struct config_key *key = find_key(section, name);
		if (!key)
			return refuse_key(loading, name, error);
		unsigned *set_at = &section->lines[key - section->keys];
		if (*set_at && !key->type->repeats)
			return fail(error, REPLICA_INVALID, "%s is already set on line %u", name,
				    *set_at);
		*set_at = line;
		valid = key->type->read(key, value,
					(struct config_target){section->fields, loading->folder},
					error);
	}
	return valid || fail(error, error->code, "%.80s: %s", name, error->text);
}

const struct peer_settings *config_peer(const struct config *config, node_id id)
{
	for (size_t i = 0; i < config->settings.peer_count; i++)
		if (config->settings.peers[i].id == id)
			return &config->settings.peers[i];
	return NULL;
}

struct endpoint config_own_endpoint(const struct config *config)
{
	return config_peer(config, config->settings.self)->endpoint;
}

static bool take_own_name(struct config *config, const char *name)
{
	const struct peer_settings *peer = config_peer(config, node_id_of(name));
	if (!peer || strcmp(peer->name, name) != 0)
		return false;
	config->settings.self = peer->id;
	memcpy(config->settings.name, peer->name, NAME_BYTES);
	return true;
}

static bool find_self(struct loading *loading, struct error *error)
{
	struct config *config = loading->config;
	char *name = ini_lower(config->settings.name), host[HOST_NAME_MAX + 1] = "";
	if (*name) {
		if (take_own_name(config, name))
			return true;
		fail(error, REPLICA_INVALID, "this node, %s, is not listed in [peers]", name);
		return ini_blame(error, loading->path, line_of(&loading->node, "name"));
	}
	gethostname(host, sizeof host - 1);
	if (take_own_name(config, ini_lower(host)))
		return true;
	host[strcspn(host, ".")] = '\0';
	return take_own_name(config, host) ||
	       fail(error, REPLICA_INVALID,
		    "%s: this host, %s, is not listed in [peers]; list it, or set name in [node]",
		    loading->path, host);
}

static bool settle_replicas(struct loading *loading, struct error *error)
{
	struct settings *settings = &loading->config->settings;
	settings->replicas = settings->replicas ?: MIN(DEFAULT_REPLICAS, settings->peer_count);
	settings->min_replicas =
		settings->min_replicas ?: MIN(DEFAULT_MIN_REPLICAS, settings->replicas);
	if (settings->replicas > settings->peer_count) {
		fail(error, REPLICA_INVALID, "replicas is %u, but [peers] lists only %zu",
		     settings->replicas, settings->peer_count);
		return ini_blame(error, loading->path, line_of(&loading->cluster, "replicas"));
	}
	if (settings->min_replicas > settings->replicas) {
		fail(error, REPLICA_INVALID, "min_replicas is %u, but replicas is only %u",
		     settings->min_replicas, settings->replicas);
		return ini_blame(error, loading->path, line_of(&loading->cluster, "min_replicas"));
	}
	return true;
}

static bool check_complete(const struct loading *loading, struct error *error)
{
	const struct settings *settings = &loading->config->settings;
	const char *missing = !*settings->cluster          ? "[cluster] needs a name"
			      : !loading->config->key_file ? "[cluster] needs a key_file"
			      : !settings->disk_count ? "[node] needs a data line for each disk"
			      : !settings->peer_count ? "[peers] must list every node, this one too"
						      : NULL;
	return !missing || fail(error, REPLICA_INVALID, "%s: %s", loading->path, missing);
}

static bool check_ports(const struct loading *loading, struct error *error)
{
	const struct settings *settings = &loading->config->settings;
	for (size_t i = 0; i < settings->peer_count; i++) {
		if (settings->peers[i].endpoint.port != settings->multicast_port)
			continue;
		fail(error, REPLICA_INVALID, "%s has port %u, which is the multicast_port",
		     settings->peers[i].name, settings->multicast_port);
		return ini_blame(error, loading->path,
				 line_of(&loading->cluster, "multicast_port"));
	}
	return true;
}

static bool check_pools(const struct loading *loading, struct error *error)
{
	const struct settings *settings = &loading->config->settings;
	for (size_t i = 0; i < settings->pool_count; i++)
		if (!config_check_parent(settings, &settings->pools[i], error))
			return ini_blame(error, loading->path, loading->pool_lines[i]);
	return true;
}

struct config *config_load(const char *path, struct error *error)
{
	static const struct ini_visitor visitor = {take_section, take_entry};
	struct config *config = NEW(struct config);
	struct loading loading = {.config = config, .path = path, .peers.kind = "peers"};
	char copy[PATH_MAX];
	snprintf(copy, sizeof copy, "%s", path);
	if (!realpath(dirname(copy), loading.folder))
		*loading.folder = '\0'; /* opening the file will say why */
	open_section(&loading, &loading.cluster, "cluster", cluster_keys, config);
	open_section(&loading, &loading.node, "node", node_keys, config);

	if (ini_file_read(path, &visitor, &loading, error) && check_complete(&loading, error) &&
	    find_self(&loading, error) && settle_replicas(&loading, error) &&
	    check_ports(&loading, error) && check_pools(&loading, error) &&
	    keyring_load(&config->keyring, config->key_file, error))
		return config;
	config_free(config);
	return NULL;
}

void config_free(struct config *config)
{
	if (!config)
		return;
	for (size_t i = 0; i < config->settings.disk_count; i++)
		free(config->settings.disks[i].path);
	for (size_t i = 0; i < config->settings.pool_count; i++) {
		free(config->settings.pools[i].users);
		free(config->settings.pools[i].groups);
	}
	free(config->settings.pools);
	free(config->settings.disks);
	free(config->settings.peers);
	free(config->key_file);
	free(config->socket);
	explicit_bzero(&config->keyring, sizeof config->keyring);
	free(config);
}

static void print_keys(const struct config_key *keys, const void *fields, FILE *out)
{
	for (const struct config_key *key = keys; key->name; key++)
		key->type->print(key, fields, out);
}

void config_print(const struct config *config, FILE *out)
{
	fputs("[cluster]\n", out);
	print_keys(cluster_keys, config, out);
	for (size_t i = 0; i < config->keyring.count; i++)
		fprintf(out, "; key ID %s\n", key_id_text(config->keyring.keys[i].id).text);
	fputs("\n[node]\n", out);
	print_keys(node_keys, config, out);
	fputs("\n[peers]\n", out);
	config_print_peers(&config->settings, out);
	for (size_t i = 0; i < config->settings.pool_count; i++) {
		fprintf(out, "\n[pool %s]\n", config->settings.pools[i].name);
		print_keys(pool_keys, &config->settings.pools[i], out);
	}
}

static const char *fixed_setting_changed(const struct config *running, const struct config *next)
{
	const struct settings *a = &running->settings, *b = &next->settings;
	if (strcmp(a->cluster, b->cluster) != 0)
		return "the cluster's name";
	if (a->self != b->self)
		return "the node's name";
	if (!endpoint_equal(config_own_endpoint(running), config_own_endpoint(next)))
		return "the node's own address";
	if (a->multicast_port != b->multicast_port)
		return "multicast_port";
	if (a->multicast_base != b->multicast_base || a->multicast_count != b->multicast_count)
		return "multicast_groups";
	return strcmp(running->socket, next->socket) != 0 ? "socket" : NULL;
}

bool config_can_follow(const struct config *running, const struct config *next, struct error *error)
{
	const char *changed = fixed_setting_changed(running, next);
	return !changed || fail(error, REPLICA_INVALID, "changing %s needs a restart", changed);
}

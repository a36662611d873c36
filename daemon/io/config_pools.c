/* The [pool NAME] sections. */
#include <grp.h>
#include <inttypes.h>
#include <pwd.h>
#include <string.h>

#include "base/memory.h"
#include "io/config_keys.h"

static const struct pool_settings *find_pool(const struct settings *settings, const char *name)
{
	for (size_t i = 0; i < settings->pool_count; i++)
		if (!strcmp(settings->pools[i].name, name))
			return &settings->pools[i];
	return NULL;
}

struct pool_settings *config_add_pool(struct settings *settings, const char *name,
				      struct error *error)
{
	struct pool_settings pool = {.urgent_bytes_per_s = UINT64_MAX};
	if (!*name) {
		REFUSE("a pool needs a name, as in [pool backups]");
	} else if (find_pool(settings, name)) {
		REFUSE("pool %s already has a section", name);
	} else if (settings->pool_count == POOLS_MAX) {
		REFUSE("at most %d pools can have a section", POOLS_MAX);
	} else if (config_copy_name(pool.name, name, error)) {
		settings->pools =
			must_resize(settings->pools, settings->pool_count + 1, sizeof pool);
		settings->pools[settings->pool_count] = pool;
		return &settings->pools[settings->pool_count++];
	}
	return NULL;
}

bool config_check_parent(const struct settings *settings, const struct pool_settings *pool,
			 struct error *error)
{
	if (*pool->parent && !find_pool(settings, pool->parent))
		return REFUSE("the parent of %s, %s, has no [pool] section", pool->name,
			      pool->parent);
	const struct pool_settings *above = pool;
	for (size_t depth = 0; above && depth < settings->pool_count; depth++)
		if ((above = find_pool(settings, above->parent)) == pool)
			return REFUSE("pool %s is its own ancestor", pool->name);
	return true;
}

static bool read_rate(const struct config_key *key, char *text, struct config_target target,
		      struct error *error)
{
	return parse_rate(text, FIELD(uint64_t, target.section)) ||
	       REFUSE("'%.80s' is not a rate, such as 20M or 20MB/s", text);
}

static void print_rate(const struct config_key *key, const void *section, FILE *out)
{
	uint64_t bytes_per_s = *FIELD(uint64_t, section);
	if (bytes_per_s != UINT64_MAX)
		fprintf(out, "%s = %s/s\n", key->name, exact_size_text(bytes_per_s).text);
}

static bool is_for_users(const struct config_key *key)
{
	return key->offset == offsetof(struct pool_settings, users);
}

static bool look_up_account(const char *name, bool is_user, uint64_t *id)
{
	if (parse_number(name, id))
		return *id < UINT32_MAX;
	const struct passwd *user = is_user ? getpwnam(name) : NULL;
	const struct group *group = is_user ? NULL : getgrnam(name);
	*id = user ? user->pw_uid : group ? group->gr_gid : 0;
	return user || group;
}

static bool read_accounts(const struct config_key *key, char *text, struct config_target target,
			  struct error *error)
{
	struct pool_settings *pool = target.section;
	uint32_t **ids = FIELD(uint32_t *, pool);
	size_t *count = is_for_users(key) ? &pool->user_count : &pool->group_count;
	pool->restricted = true;
	for (const char *name; (name = strsep(&text, ", \t"));) {
		uint64_t id;
		if (!*name)
			continue;
		if (!look_up_account(name, is_for_users(key), &id))
			return REFUSE("'%.80s' is unknown on this host", name);
		*ids = must_resize(*ids, *count + 1, sizeof **ids);
		(*ids)[(*count)++] = id;
	}
	return true;
}

static void print_accounts(const struct config_key *key, const void *section, FILE *out)
{
	const struct pool_settings *pool = section;
	size_t count = is_for_users(key) ? pool->user_count : pool->group_count;
	for (size_t i = 0; i < count; i++)
		fprintf(out, "%s = %" PRIu32 "\n", key->name, (*FIELD(uint32_t *, pool))[i]);
}

static const struct value_type rate_type = {read_rate, print_rate, false};
static const struct value_type accounts_type = {read_accounts, print_accounts, true};

#define AT(field) offsetof(struct pool_settings, field)

const struct config_key pool_keys[] = {
	{"parent", &name_type, AT(parent), NULL, 0, 0},
	{"weight", &count_type, AT(weight), "1", 1, 1000},
	{"quota", &size_type, AT(quota_bytes), "0", 0, UINT64_C(1) << 62},
	{"urgent_rate", &rate_type, AT(urgent_bytes_per_s), NULL, 0, 0},
	{"users", &accounts_type, AT(users), NULL, 0, 0},
	{"groups", &accounts_type, AT(groups), NULL, 0, 0},
	{0},
};

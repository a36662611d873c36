#include "share/accounts.h"

#include <string.h>

#include "base/checksum.h"
#include "base/memory.h"
#include "share/state.h"

/* An idle pool earns a tenth of that time at double weight, up to a bound. */
#define MAKE_UP_DIVISOR 10
#define MAKE_UP_MAX_NS (200 * MILLISECOND)
#define MAKE_UP_BOOST 2.0

#define DEFAULT_URGENT_BYTES_PER_S (10 * MIB)
#define BUDGET_S 60

static const struct pool_settings unconfigured = {.weight = 1, .urgent_bytes_per_s = UINT64_MAX};

static struct account *find(struct accounts *accounts, const char *name)
{
	struct account *account;
	HASH_FIND(by_name, accounts->by_name, name, strlen(name), account);
	return account;
}

static struct account *open_account(struct accounts *accounts, const char *name)
{
	struct account *account = find(accounts, name);
	if (account)
		return account;
	size_t length = strlen(name);
	account = NEW(struct account);
	memcpy(account->name, name, length + 1);
	account->key = crc32c(0, name, length);
	HASH_ADD(by_name, accounts->by_name, name, length, account);
	HASH_ADD(by_key, accounts->by_key, key, sizeof account->key, account);
	return account;
}

void accounts_configure(struct accounts *accounts, const struct settings *settings)
{
	accounts->others.settings = &unconfigured;
	for (struct account *account = accounts->by_name; account;
	     account = account->by_name.next) {
		account->settings = &unconfigured;
		account->parent = NULL;
	}
	for (size_t i = 0; i < settings->pool_count; i++) {
		const struct pool_settings *pool = &settings->pools[i];
		struct account *account = open_account(accounts, pool->name);
		account->settings = pool;
		account->parent = pool->parent[0] ? open_account(accounts, pool->parent) : NULL;
	}
}

void accounts_free(struct accounts *accounts)
{
	struct account *account = accounts->by_name;
	HASH_CLEAR(by_key, accounts->by_key);
	HASH_CLEAR(by_name, accounts->by_name);
	for (struct account *next; account; account = next) {
		next = account->by_name.next;
		free(account);
	}
}

struct account *account_of(struct core *core, const char *pool)
{
	struct accounts *accounts = &core->share->accounts;
	struct account *account = find(accounts, pool);
	return account && account->settings != &unconfigured ? account : &accounts->others;
}

bool account_is_within(const struct account *account, const struct account *ancestor)
{
	while (account && account != ancestor)
		account = account->parent;
	return account != NULL;
}

/* Access. */

static bool lists(const uint32_t *ids, size_t count, uint32_t id)
{
	for (size_t i = 0; i < count; i++)
		if (ids[i] == id)
			return true;
	return false;
}

static bool admits(const struct pool_settings *pool, const struct share_identity *identity)
{
	for (size_t i = 0; i < identity->group_count; i++)
		if (lists(pool->groups, pool->group_count, identity->groups[i]))
			return true;
	return lists(pool->users, pool->user_count, identity->user);
}

bool share_permits(struct core *core, const char *pool, const struct share_identity *identity,
		   struct error *error)
{
	if (core->settings->pool_count == 0 || identity->user == 0)
		return true;
	const struct account *account = account_of(core, pool);
	while (account && !account->settings->restricted)
		account = account->parent;
	if (!account || admits(account->settings, identity))
		return true;
	if (!error)
		return false;
	core->share->counters.access_denied.value++;
	return fail(error, REPLICA_DENIED,
		    "user %u may not use pool %s: see users and groups under [pool %s]",
		    identity->user, pool, account->name);
}

/* Weights. A pool's own writes compete with the pools beneath it as one more, of weight 1. */

static void activate(struct accounts *accounts, struct account *account)
{
	for (uint64_t weight = 1;; account = account->parent) {
		if (!account) {
			accounts->active_weight += weight;
			return;
		}
		if (account->mark == accounts->mark) {
			account->active_weight += weight;
			return;
		}
		account->mark = accounts->mark;
		account->active_weight = weight;
		weight = account->settings->weight;
	}
}

double accounts_fraction(struct accounts *accounts, struct account *account,
			 const struct load *load)
{
	accounts->mark++;
	accounts->active_weight = 0;
	activate(accounts, account);
	for (size_t i = 0; i < load->pool_count; i++) {
		struct account *rival;
		HASH_FIND(by_key, accounts->by_key, &load->pools[i].pool, sizeof(uint32_t), rival);
		if (load->pools[i].pool != account->key && load->pools[i].pool != HEALING_POOL)
			activate(accounts, rival ? rival : &accounts->others);
	}
	double fraction = 1 / (double)accounts->active_weight;
	for (; account; account = account->parent)
		fraction *= account->settings->weight / (double)account->active_weight;
	return fraction;
}

void account_was_busy(struct account *account, uint64_t now_ns, uint64_t span_ns)
{
	if (account->busy_ns == now_ns)
		return;
	uint64_t since_ns = now_ns - account->busy_ns, busy_ns = MIN(span_ns, since_ns);
	uint64_t earned_ns = (since_ns - busy_ns) / MAKE_UP_DIVISOR;
	account->make_up_ns = MIN(account->make_up_ns + earned_ns, MAKE_UP_MAX_NS);
	account->make_up_ns -= MIN(account->make_up_ns, busy_ns);
	account->busy_ns = now_ns;
}

double account_boost(const struct account *account)
{
	return account->make_up_ns ? MAKE_UP_BOOST : 1;
}

/* Urgency. With no pools configured there is no other tenant to protect, and so no limit. */

uint64_t account_funds(struct core *core, struct account *account)
{
	if (core->settings->pool_count == 0) {
		account->owed_bytes = 0;
		return UINT64_MAX;
	}
	uint64_t rate = account->settings->urgent_bytes_per_s;
	rate = rate == UINT64_MAX ? DEFAULT_URGENT_BYTES_PER_S : MIN(rate, QUANTITY_MAX);
	double earned = (double)rate * (double)(core->now_ns - account->owed_at_ns) / SECOND;
	account->owed_bytes -= (uint64_t)MIN(earned, (double)account->owed_bytes);
	account->owed_at_ns = core->now_ns;
	return rate * BUDGET_S - MIN(account->owed_bytes, rate * BUDGET_S);
}

bool account_pay(struct core *core, struct account *account, uint64_t bytes)
{
	if (account_funds(core, account) < MAX(bytes, 1))
		return false;
	account->owed_bytes += bytes;
	return true;
}

void account_refund(struct account *account, uint64_t bytes)
{
	account->owed_bytes -= MIN(account->owed_bytes, bytes);
}

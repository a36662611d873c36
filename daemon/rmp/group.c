#include "rmp/group.h"

#include "base/checksum.h"
#include "base/memory.h"
#include "base/random.h"

#define LINGER_NS (60 * SECOND)

enum { ADDRESS_TRIES = 16, GROUPS_TO_LINGER_MAX = 128 };

struct joined_group {
	UT_hash_handle hh;
	uint32_t address;
	size_t users;
	uint64_t used_ns;
};

/* x.0.0.* and x.128.0.* share their MAC addresses with 224.0.0.*, which switches always flood. */
static bool is_flooded(uint32_t address)
{
	return (address & 0x7fff00) == 0;
}

uint32_t group_address(const struct settings *settings, const struct node_set *receivers)
{
	struct random hash = {crc32c(0, settings->cluster, strlen(settings->cluster))};
	for (size_t i = 0; i < receivers->count; i++)
		hash.state += random_next(&(struct random){receivers->nodes[i]});
	uint32_t address = 0;
	for (int tries = 0; tries < ADDRESS_TRIES && is_flooded(address); tries++)
		address = settings->multicast_base +
			  (uint32_t)random_below(&hash, settings->multicast_count);
	return address;
}

static struct joined_group *find(const struct rmp *rmp, uint32_t address)
{
	struct joined_group *group;
	HASH_FIND(hh, rmp->groups, &address, sizeof address, group);
	return group;
}

bool group_join(struct rmp *rmp, uint32_t address)
{
	struct joined_group *group = find(rmp, address);
	if (!group) {
		if (rmp->net->join(rmp->net, address) < 0) {
			rmp->counters.join_failures.value++;
			return false;
		}
		group = NEW(struct joined_group);
		group->address = address;
		HASH_ADD(hh, rmp->groups, address, sizeof address, group);
	}
	group->users++;
	return true;
}

static void leave(struct rmp *rmp, struct joined_group *group)
{
	rmp->net->leave(rmp->net, group->address);
	HASH_DEL(rmp->groups, group); // NOLINT(clang-analyzer-*): it misreads uthash
	free(group);
}

void group_release(struct rmp *rmp, uint32_t address)
{
	struct joined_group *group = find(rmp, address);
	group->used_ns = rmp->now_ns;
	if (--group->users == 0 && groups_count(rmp) > GROUPS_TO_LINGER_MAX)
		leave(rmp, group);
}

void groups_leave_idle(struct rmp *rmp)
{
	struct joined_group *group, *next;
	HASH_ITER (hh, rmp->groups, group, next)
		if (!group->users && rmp->now_ns >= group->used_ns + LINGER_NS)
			leave(rmp, group);
}

void groups_leave_all(struct rmp *rmp)
{
	struct joined_group *group, *next;
	HASH_ITER (hh, rmp->groups, group, next)
		leave(rmp, group);
}

size_t groups_count(const struct rmp *rmp)
{
	return HASH_COUNT(rmp->groups);
}

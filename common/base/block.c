#include "base/block.h"

#include <endian.h>
#include <string.h>

#include "base/checksum.h"

static const uint8_t managed_prefix[4] = {0xb1, 0x0c, 0x5e, 0xed};

bool name_is_valid(const char *name)
{
	size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
				     "0123456789._-:");
	return length > 0 && length <= REPLICA_NAME_MAX && name[length] == '\0';
}

node_id node_id_of(const char *name)
{
	return crc32c(0, name, strlen(name));
}

bool node_set_has(const struct node_set *set, node_id node)
{
	for (size_t i = 0; i < set->count; i++)
		if (set->nodes[i] == node)
			return true;
	return false;
}

bool node_set_add(struct node_set *set, node_id node)
{
	if (set->count == REPLICA_NODES_MAX || node_set_has(set, node))
		return false;
	set->nodes[set->count++] = node;
	return true;
}

void node_set_remove(struct node_set *set, node_id node)
{
	struct node_set kept = {0};
	for (size_t i = 0; i < set->count; i++)
		if (set->nodes[i] != node)
			kept.nodes[kept.count++] = set->nodes[i];
	*set = kept;
}

bool node_set_equal(const struct node_set *a, const struct node_set *b)
{
	for (size_t i = 0; i < a->count; i++)
		if (!node_set_has(b, a->nodes[i]))
			return false;
	return a->count == b->count;
}

struct block_key block_key_of(const char *pool, const uint8_t id[REPLICA_ID_BYTES])
{
	struct block_key key = {0};
	memcpy(key.pool, pool, strnlen(pool, REPLICA_NAME_MAX));
	memcpy(key.id, id, sizeof key.id);
	return key;
}

int block_key_compare(const struct block_key *a, const struct block_key *b)
{
	return memcmp(a, b, sizeof *a);
}

void block_id_mint(uint8_t id[REPLICA_ID_BYTES], uint64_t series, uint32_t number)
{
	/* Big-endian, so that a node's IDs sort in the order that it minted them. */
	series = htobe64(series);
	number = htobe32(number);
	uint8_t *next = mempcpy(id, managed_prefix, sizeof managed_prefix);
	next = mempcpy(next, &series, sizeof series);
	memcpy(next, &number, sizeof number);
}

bool block_is_managed(const struct block_key *key)
{
	return memcmp(key->id, managed_prefix, sizeof managed_prefix) == 0;
}

struct id_text block_id_text(const uint8_t id[REPLICA_ID_BYTES])
{
	struct id_text hex = {0};
	for (size_t i = 0; i < REPLICA_ID_BYTES; i++) {
		hex.text[2 * i] = "0123456789abcdef"[id[i] >> 4];
		hex.text[2 * i + 1] = "0123456789abcdef"[id[i] & 15];
	}
	return hex;
}

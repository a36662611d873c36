#include "hdfs/names.h"

#include <endian.h>
#include <stdio.h>
#include <string.h>

static const uint8_t id_prefix[8] = "HDFS";

struct replica_id replica_id_of(uint64_t block_id)
{
	struct replica_id id;
	uint64_t swapped = htobe64(block_id);
	memcpy(id.bytes, id_prefix, sizeof id_prefix);
	memcpy(id.bytes + sizeof id_prefix, &swapped, sizeof swapped);
	return id;
}

bool block_id_of(const struct replica_id *id, uint64_t *block_id)
{
	memcpy(block_id, id->bytes + sizeof id_prefix, sizeof *block_id);
	*block_id = be64toh(*block_id);
	return memcmp(id->bytes, id_prefix, sizeof id_prefix) == 0;
}

bool block_is_striped(uint64_t block_id)
{
	return block_id > INT64_MAX;
}

struct uuid_text uuid_of(const char *cluster, const char *node)
{
	struct uuid_text uuid;
	snprintf(uuid.text, sizeof uuid.text, "replicad+%s+%s", cluster, node);
	return uuid;
}

const char *node_name_of(const char *cluster, const Pb__NodeId *node)
{
	struct uuid_text prefix = uuid_of(cluster, "");
	size_t length = strlen(prefix.text);
	if (strncmp(node->uuid, prefix.text, length) != 0 || !name_is_valid(node->uuid + length))
		return NULL;
	return node->uuid + length;
}

bool node_list_add(struct node_list *list, const char *name)
{
	if (list->count == REPLICA_NODES_MAX)
		return false;
	for (size_t i = 0; i < list->count; i++)
		if (strcmp(list->names[i], name) == 0)
			return false;
	size_t length = strlen(list->text);
	snprintf(list->text + length, sizeof list->text - length, "%s%s", length ? "," : "", name);
	snprintf(list->names[list->count++], NAME_BYTES, "%s", name);
	return true;
}

const struct replica_copy *copy_on(const struct replica_result *result, const char *node)
{
	for (size_t i = 0; i < result->copy_count; i++)
		if (strcmp(result->copies[i].node, node) == 0)
			return &result->copies[i];
	return NULL;
}

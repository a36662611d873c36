/* Checks what callers pass, and puts it in the protocol's terms. */
#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "libreplica/handle.h"

static bool take_name(const char *what, const char *given, size_t length, char name[NAME_BYTES],
		      struct error *error)
{
	memset(name, 0, NAME_BYTES);
	if (length <= REPLICA_NAME_MAX)
		memcpy(name, given, length);
	if (name_is_valid(name))
		return true;
	char safe[100];
	return fail(error, REPLICA_INVALID,
		    "\"%s\" cannot name a %s: use 1 to %d letters, digits and . _ - :",
		    text_make_safe(safe, sizeof safe, given, length), what, REPLICA_NAME_MAX);
}

bool take_pool(const char *given, char pool[NAME_BYTES], struct error *error)
{
	given = given ? given : REPLICA_DEFAULT_POOL;
	return take_name("pool", given, strlen(given), pool, error);
}

static bool take_nodes(const char *list, struct client_block *block, struct error *error)
{
	for (;;) {
		size_t length = strcspn(list, ",");
		if (block->node_count == REPLICA_NODES_MAX)
			return fail(error, REPLICA_LIMIT, "more than %d nodes are named",
				    REPLICA_NODES_MAX);
		if (!take_name("node", list, length, block->nodes[block->node_count++], error))
			return false;
		if (!list[length])
			return true;
		list += length + 1;
	}
}

bool take_block(const struct replica_block *given, struct client_block *block, struct error *error)
{
	if (!require(given, "the request is NULL", error))
		return false;
	memcpy(block->key.id, given->id.bytes, sizeof block->key.id);
	block->generation = given->generation;
	block->node_count = 0;
	return take_pool(given->pool, block->key.pool, error) &&
	       (!given->nodes || !given->nodes[0] || take_nodes(given->nodes, block, error));
}

bool take_write(const struct replica_write *given, struct client_open *open, struct error *error)
{
	if (!require(given, "the request is NULL", error) ||
	    !require(given->attributes || !given->attributes_length, "the attributes are NULL",
		     error))
		return false;
	if (given->attributes_length > REPLICA_ATTRIBUTES_MAX)
		return fail(error, REPLICA_LIMIT,
			    "%zu bytes of attributes are past the limit of %d",
			    given->attributes_length, REPLICA_ATTRIBUTES_MAX);
	*open = (struct client_open){
		.attributes.length = given->attributes_length,
		.reopen = given->reopen,
		.reopen_length = given->reopen ? given->reopen_length : 0,
		.expected_length = given->expected_length,
		.deadline_ms = given->deadline_ms,
		.reservation = given->reservation,
		.patience_ms = given->patience_ms,
	};
	if (given->attributes_length)
		memcpy(open->attributes.bytes, given->attributes, given->attributes_length);
	return take_block(&given->block, &open->block, error);
}

#include "ctl/copies.h"

#include <string.h>

#include "ctl/output.h"
#include "ctl/table.h"

static json_t *copy_json(const struct replica_copy *copy)
{
	return json_pack(
		"{so ss ss so sI sb sb}", "node", text_json(copy->node, strlen(copy->node)), "code",
		replica_code_name(copy->code), "state", replica_state_name(copy->state),
		"generation", unsigned_json(copy->generation), "length", (json_int_t)copy->length,
		"damaged", copy->damaged, "leaving", copy->leaving);
}

json_t *block_json(const struct replica_block *block, const struct replica_result *result)
{
	json_t *copies = json_array();
	for (size_t i = 0; i < result->copy_count; i++)
		json_array_append_new(copies, copy_json(&result->copies[i]));
	return json_pack("{so ss so sI ss so}", "id", id_json(&result->id), "pool",
			 block->pool ? block->pool : REPLICA_DEFAULT_POOL, "generation",
			 unsigned_json(result->generation), "length", (json_int_t)result->length,
			 "state", replica_state_name(result->state), "copies", copies);
}

void print_copies(const struct replica_result *result)
{
	struct table *table = table_new("NODE,STATE,>GENERATION,>LENGTH");
	for (size_t i = 0; i < result->copy_count; i++) {
		const struct replica_copy *copy = &result->copies[i];
		table_text(table, copy->node);
		table_cell(table, "%s%s%s",
			   copy->code ? replica_code_name(copy->code)
				      : replica_state_name(copy->state),
			   copy->damaged ? ",damaged" : "", copy->leaving ? ",leaving" : "");
		if (copy->state == REPLICA_STATE_ABSENT) {
			table_text(table, "");
			table_text(table, "");
		} else {
			table_number(table, copy->generation);
			table_number(table, copy->length);
		}
	}
	table_print(table);
}

void warn_of_failed_copies(const struct replica_result *result)
{
	size_t good = 0;
	for (size_t i = 0; i < result->copy_count; i++)
		good += !result->copies[i].code;
	for (size_t i = 0; i < result->copy_count; i++)
		if (result->copies[i].code)
			warn("done on %zu of %zu nodes: %s was left behind (%s)", good,
			     result->copy_count, result->copies[i].node,
			     replica_code_name(result->copies[i].code));
}

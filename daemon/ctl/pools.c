/* replicactl pools: each pool's account. */
#include <grp.h>
#include <pwd.h>

#include "ctl/output.h"
#include "ctl/session.h"
#include "ctl/table.h"

static void size_or_none(struct table *table, const json_t *pool, const char *key)
{
	if (json_is_integer(json_object_get(pool, key)))
		table_size(table, number_at(pool, key));
	else
		table_text(table, "");
}

static void print_members(FILE *list, const json_t *ids, bool groups)
{
	size_t i;
	const json_t *id;
	json_array_foreach (ids, i, id) {
		unsigned number = (unsigned)json_integer_value(id);
		const struct passwd *user = groups ? NULL : getpwuid(number);
		const struct group *group = groups ? getgrgid(number) : NULL;
		fprintf(list, "%s%s", ftell(list) ? "," : "", groups ? "@" : "");
		if (user || group)
			fputs(user ? user->pw_name : group->gr_name, list);
		else
			fprintf(list, "%u", number);
	}
}

static void access_cell(struct table *table, const json_t *pool)
{
	char text[256] = "";
	if (!is_true_at(pool, "restricted")) {
		table_text(table, *text_at(pool, "parent") ? "as its parent" : "anyone");
		return;
	}
	FILE *list = fmemopen(text, sizeof text - 1, "w");
	if (!list)
		die(REPLICA_SYSTEM, "out of memory");
	print_members(list, json_object_get(pool, "users"), false);
	print_members(list, json_object_get(pool, "groups"), true);
	fclose(list);
	table_text(table, *text ? text : "root");
}

static enum exit_code pools(struct call *call)
{
	json_t *answer = ask(call, "pools", NULL), *pool;
	if (call->json) {
		print_json(answer);
		return EXIT_OK;
	}
	struct table *table =
		table_new("POOL,PARENT,>WEIGHT,>USED,>QUOTA,>HELD,>WRITES,>SENT,>BUDGET,USERS");
	size_t i;
	json_array_foreach (json_object_get(answer, "pools"), i, pool) {
		table_text(table, text_at(pool, "name"));
		table_text(table, text_at(pool, "parent"));
		table_number(table, number_at(pool, "weight"));
		table_size(table, number_at(pool, "used_bytes"));
		size_or_none(table, pool, "quota_bytes");
		table_size(table, number_at(pool, "held_bytes"));
		table_number(table, number_at(pool, "open_writes"));
		table_size(table, number_at(pool, "sent_bytes"));
		size_or_none(table, pool, "urgent_budget_bytes");
		access_cell(table, pool);
	}
	table_print(table);
	unsigned absent = (unsigned)number_at(answer, "absent_nodes");
	if (absent)
		warn("%u node%s did not answer, so USED is an estimate", absent, plural(absent));
	json_decref(answer);
	return EXIT_OK;
}

COMMAND(pools) = {
	.name = "pools",
	.group = GROUP_SHARING,
	.summary = "show each pool's weight, quota, use and budget",
	.details = "USED is the whole cluster's, and includes the pools beneath. HELD (by writes\n"
		   "under way and reservations), WRITES, SENT and BUDGET (for writes with a\n"
		   "deadline) are this node's. See replicad-sharing(7).",
	.run = pools,
};

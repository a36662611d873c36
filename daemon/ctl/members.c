#include "ctl/members.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "ctl/output.h"
#include "ctl/progress.h"
#include "ctl/session.h"

enum { CENSUS_TRIES = 20 };

json_t *members_of(const json_t *status)
{
	return json_object_get(status, "members");
}

json_t *member_named(const json_t *status, const char *name)
{
	size_t i;
	json_t *member;
	json_array_foreach (members_of(status), i, member)
		if (strcmp(text_at(member, "name"), name) == 0)
			return member;
	die(REPLICA_INVALID, "no node named \"%s\" is in [peers]", name);
}

static int compare_names(const void *left, const void *right)
{
	return strverscmp(text_at(*(json_t *const *)left, "name"),
			  text_at(*(json_t *const *)right, "name"));
}

json_t *sorted_by_name(const json_t *nodes)
{
	size_t count = json_array_size(nodes);
	json_t **order = must_resize(NULL, count + 1, sizeof(json_t *));
	for (size_t i = 0; i < count; i++)
		order[i] = json_array_get(nodes, i);
	qsort(order, count, sizeof(json_t *), compare_names);
	json_t *sorted = json_array();
	for (size_t i = 0; i < count; i++)
		json_array_append(sorted, order[i]);
	free(order);
	return sorted;
}

json_t *ask_members(const struct call *call)
{
	json_t *status = ask(call, "status", NULL), *node;
	size_t i;
	json_array_foreach (json_object_get(json_object_get(status, "cluster"), "nodes"), i, node)
		json_object_update(member_named(status, text_at(node, "name")), node);
	json_object_set_new(status, "members", sorted_by_name(members_of(status)));
	return status;
}

/* A page is refused if any node comes or goes while it is counted. */
static json_t *census_page(const struct call *call, json_t *arguments)
{
	struct replica_result result;
	for (unsigned tries = 1;; tries++) {
		json_t *page = try_to_ask(call, "census", json_incref(arguments), &result);
		if (page)
			return page;
		if (result.code != REPLICA_CONFLICT || tries == CENSUS_TRIES)
			die_if_failed(&result);
		sleep_ns(CLUSTER_POLL_NS);
	}
}

void take_census(const struct call *call, const json_t *member, struct census *census)
{
	json_t *arguments = json_pack("{ss sO*}", "node", text_at(member, "name"), "stopping",
				      census->stopping);
	for (bool more = true; more;) {
		json_t *page = census_page(call, arguments),
		       *blocks = json_object_get(page, "blocks");
		for (size_t i = 0; census->visit && i < json_array_size(blocks); i++)
			census->visit(census->context, json_array_get(blocks, i));
		census->managed += number_at(page, "managed");
		census->caller_owned += number_at(page, "caller_owned");
		census->whole += number_at(page, "whole");
		census->whole_bytes += number_at(page, "whole_bytes");
		progress_update(census->managed + census->caller_owned, census->expected_copies);
		json_t *next = json_object_get(page, "next");
		more = json_is_object(next);
		json_object_set(arguments, "after", next);
		json_decref(page);
	}
	json_decref(arguments);
}

void take_full_census(const struct call *call, const json_t *status, struct census *census)
{
	size_t i;
	json_t *member;
	json_array_foreach (members_of(status), i, member)
		if (is_true_at(member, "alive"))
			census->expected_copies += number_at(member, "block_count");
	json_array_foreach (members_of(status), i, member)
		if (is_true_at(member, "alive"))
			take_census(call, member, census);
}

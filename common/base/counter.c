#include "base/counter.h"

#include <assert.h>
#include <string.h>

uint64_t counter_value(struct counter_list list, const char *name)
{
	size_t at = 0;
	while (at < list.count && strcmp(list.counters[at].name, name) != 0)
		at++;
	assert(at < list.count);
	return list.counters[at].value;
}

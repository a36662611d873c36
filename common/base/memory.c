#include "base/memory.h"

#include "base/units.h"

static void *checked(void *memory)
{
	if (!memory)
		abort();
	return memory;
}

void *must_alloc(size_t bytes)
{
	return checked(calloc(1, MAX(bytes, 1)));
}

void *must_resize(void *memory, size_t count, size_t item_bytes)
{
	return checked(reallocarray(memory, MAX(count, 1), item_bytes));
}

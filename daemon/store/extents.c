#include <assert.h>

#include "base/memory.h"
#include "store/index.h"

struct extent *extents_at(const struct extents *extents, size_t position)
{
	assert(position < extents->count);
	return extents->many ? &extents->many[position] : (struct extent *)&extents->only;
}

struct extent *extents_find(const struct extents *extents, uint64_t offset)
{
	size_t low = 0, high = extents->count;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (extents_at(extents, middle)->offset <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low ? extents_at(extents, low - 1) : NULL;
}

void extents_add(struct extents *extents, struct extent extent)
{
	if (extents->count && extents->count >= extents->capacity) {
		bool was_inline = !extents->many;
		extents->capacity = extents->count + extents->count / 4 + 1;
		extents->many = must_resize(extents->many, extents->capacity, sizeof extent);
		if (was_inline)
			extents->many[0] = extents->only;
	}
	extents->count++;
	*extents_at(extents, extents->count - 1) = extent;
}

void extents_free(struct extents *extents)
{
	free(extents->many);
	*extents = (struct extents){0};
}

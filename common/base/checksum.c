#include "base/checksum.h"

#include <assert.h>
#include <isa-l/crc.h>
#include <limits.h>

uint32_t crc32c(uint32_t crc, const void *data, size_t length)
{
	assert(length <= INT_MAX);
	return ~crc32_iscsi((unsigned char *)data, (int)length, ~crc);
}

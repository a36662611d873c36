#pragma once

#include <stddef.h>
#include <stdint.h>

/* CRC32C. Pass 0 to start, or an earlier result to continue it. */
uint32_t crc32c(uint32_t crc, const void *data, size_t length);

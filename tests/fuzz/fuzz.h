/* What each tests/fuzz/fuzz_NAME.c defines. Its seeds are in tests/fuzz/corpus/NAME. */
#pragma once

#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

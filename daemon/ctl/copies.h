/* What the daemon says of a block and each of its copies. */
#pragma once

#include <jansson.h>

#include "ctl/command.h"

json_t *block_json(const struct replica_block *block, const struct replica_result *result);
void print_copies(const struct replica_result *result);
void warn_of_failed_copies(const struct replica_result *result);

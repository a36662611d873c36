/* Counts the copies of a page of this node's blocks, for whichever node asks. */
#pragma once

#include "cluster/state.h"

void census_start(struct core *core);
void census_free(struct core *core);

/* The steps of healing that a node carries out on its own copy, on any healer's order. */
#pragma once

#include "cluster/state.h"

void chores_start(struct core *core);
void chores_free(struct core *core);

/* Gives up each tombstone once every member has synced it. */
#pragma once

#include "cluster/state.h"

void collector_start(struct core *core);
void collector_free(struct core *core);

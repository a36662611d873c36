/* This node's answers to questions about its copies. */
#pragma once

#include "core.h"

void holder_start(struct core *core);
void holder_free(struct core *core);

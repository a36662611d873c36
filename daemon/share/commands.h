/* The administrative commands: explain, pools, reserve, modify, release and reservations. */
#pragma once

#include "core.h"

void commands_serve(struct core *core);
void reservation_commands_serve(struct core *core);

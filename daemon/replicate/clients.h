/* Clients of the Unix socket: their requests become operations, and the results replies. */
#pragma once

#include "core.h"

struct clients *clients_new(struct core *core);
void clients_poll(struct core *core); /* last in each turn: sends the replies that gathered */
void clients_free(struct core *core);

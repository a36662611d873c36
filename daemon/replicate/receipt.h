/* A replica's answers to writes. Those of one turn go to each sender as one notice. */
#pragma once

#include "core.h"
#include "wire/replicate.h"

void receipt_send(struct core *core, node_id sender, uint64_t write, uint64_t barrier,
		  const struct error *error);
void receipts_free(struct core *core);

/* Work on single blocks, a few at a time: the NameNode's transfers and deletions, and mending. */
#pragma once

#include "hdfs/gateway.h"

struct chores *chores_new(struct gateway *gateway);
void chores_free(struct chores *chores); /* after replica_close() */

void chores_obey(struct chores *chores, const Pb__Command__Blocks *command);
/* Mends this node's copy from the others, or else reports it to the NameNodes as bad. */
void chores_mend(struct chores *chores, uint64_t block_id);

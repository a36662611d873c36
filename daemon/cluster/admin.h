/* The daemon's side of replicactl's commands on the cluster. See replicad-cluster(7). */
#pragma once

#include "cluster/state.h"

void cluster_admin_start(struct core *core);
void cluster_admin_free(struct core *core);

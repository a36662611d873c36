/*
 * Ends a block whose writer has gone, or cuts one short, and tells the NameNode the outcome.
 * If it fails, the NameNode asks again later, with a newer stamp and perhaps of another node.
 */
#pragma once

#include "hdfs/gateway.h"

void recovery_start(struct gateway *gateway, const Pb__Recovery *order);

/* The DataNode's RPC port, where a reader asks how long an open block is. */
#pragma once

#include "hdfs/session.h"

extern const struct activity rpc_greeter;

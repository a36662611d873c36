/* A client on the gateway's RPC port. */
#include "fuzz/fuzz.h"
#include "hdfs/rig/rig.h"
#include "hdfs/rpc_server.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct rig *rig = rig_new(0);
	rig_feed(rig, rig_add_client(rig, &rpc_greeter), slice_view(data, size));
	rig_free(rig);
	return 0;
}

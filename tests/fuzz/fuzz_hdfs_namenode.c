/* A NameNode's answers and commands. */
#include "fuzz/fuzz.h"
#include "hdfs/rig/rig.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct rig *rig = rig_new(1);
	rig_feed(rig, rig_add_namenode(rig), slice_view(data, size));
	rig_free(rig);
	return 0;
}

/* A client on the gateway's data port. */
#include "fuzz/fuzz.h"
#include "hdfs/chunks.h"
#include "hdfs/ops.h"
#include "hdfs/rig/rig.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const uint8_t stored[3000];
	Pb__Chunking chunking = PB__CHUNKING__INIT;
	chunking.crc = PB__CRC__CRC32C;
	chunking.chunk_bytes = 512;

	struct rig *rig = rig_new(0);
	evbuffer_add(rig->replica->block, stored, sizeof stored);
	rig->replica->attributes.length =
		chunking_encode(&chunking, rig->replica->attributes.bytes);
	rig_feed(rig, rig_add_client(rig, &op_dispatcher), slice_view(data, size));
	rig_free(rig);
	return 0;
}

/* A block access token's claim. Without the key, none may pass. */
#include <assert.h>

#include "fuzz/fuzz.h"
#include "hdfs/rig/rig.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct keyring keyring = {true, {{7, UINT64_MAX, 6, "secret"}}};
	uint8_t signature[20] = {0};
	Pb__Token token = PB__TOKEN__INIT;
	token.claim = (ProtobufCBinaryData){size, (uint8_t *)data};
	token.signature = (ProtobufCBinaryData){sizeof signature, signature};
	Pb__PoolBlock block = test_block(1, 1);
	Pb__Subject subject = PB__SUBJECT__INIT;
	subject.block = &block;
	subject.token = &token;
	struct error error;
	bool admitted = keyring_admits(&keyring, &subject, PB__ACCESS__READ, 0, &error);
	assert(!admitted);
	return 0;
}

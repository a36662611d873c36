/* Block access tokens: a claim, signed with a key that the NameNode shares with its DataNodes. */
#pragma once

#include "base/error.h"
#include "hdfs/hadoop.pb-c.h"

enum { KEYRING_KEYS_MAX = 256, KEY_BYTES_MAX = 256 };

struct token_key {
	uint32_t id;
	uint64_t expiry_ms;
	size_t length; /* 0: a free slot */
	uint8_t secret[KEY_BYTES_MAX];
};

struct keyring {
	bool enforced; /* once any NameNode has issued keys */
	struct token_key keys[KEYRING_KEYS_MAX];
};

/* When the ring is full, the key that expires first makes way. */
void keyring_add(struct keyring *keyring, const Pb__Keys *keys);
bool keyring_admits(const struct keyring *keyring, const Pb__Subject *subject, Pb__Access access,
		    uint64_t wall_ms, struct error *error);

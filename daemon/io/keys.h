/* The cluster's keys. Two nodes trust each other while they have any one in common. */
#pragma once

#include "base/error.h"
#include "wire/link.h"

enum { KEY_BYTES = 32 };

struct key {
	uint8_t id[KEY_ID_BYTES]; /* public */
	uint8_t secret[KEY_BYTES];
};

struct keyring {
	size_t count;
	struct key keys[KEYS_MAX];
};

struct key_id_text {
	char text[2 * KEY_ID_BYTES + 1];
};

/* Refuses a file that other users can reach. */
bool keyring_load(struct keyring *keyring, const char *path, struct error *error);
const struct key *keyring_find(const struct keyring *keyring, const uint8_t id[KEY_ID_BYTES]);
struct key_id_text key_id_text(const uint8_t id[KEY_ID_BYTES]);

/* HKDF-SHA256 of the key, with `salt` and with `purpose` as its info. */
void key_derive(const struct key *key, const char *purpose, struct slice salt, uint8_t *derived,
		size_t length);

void random_bytes(void *bytes, size_t length); /* fit for keys */

/* AES-GCM for frames and signals, and the short check that guards a datagram's header. */
#pragma once

#include <openssl/types.h>

#include "wire/datagram.h"

enum { SEAL_SECRET_BYTES = 32, SEAL_TAG_BYTES = 16 };

/*
 * Seals or opens numbered texts. The number is the nonce, so none may be sealed twice. The key
 * changes every 2^20 numbers: for frames, within 64 GiB.
 */
struct seal {
	uint8_t secret[SEAL_SECRET_BYTES];
	EVP_CIPHER_CTX *cipher, *checker;
	uint64_t epoch;
};

/* Seals made from one secret for different `purpose`s share no key. */
void seal_init(struct seal *seal, const uint8_t secret[SEAL_SECRET_BYTES], uint64_t purpose);
void seal_clear(struct seal *seal);

void seal_begin(struct seal *seal, uint64_t number, struct slice associated);
void seal_add(struct seal *seal, uint8_t *sealed, struct slice plain);
void seal_end(struct seal *seal, uint8_t tag[SEAL_TAG_BYTES]);
/* `sealed` ends in the tag. `plain` may be the same bytes; after a failure it is rubbish. */
bool seal_open(struct seal *seal, uint64_t number, struct slice associated, struct slice sealed,
	       uint8_t *plain);

uint32_t seal_check(struct seal *seal, const struct data_header *header, uint64_t frame);

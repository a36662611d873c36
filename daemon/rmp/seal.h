/*
 * Authenticated encryption of frames and signals, and the short check that guards a datagram's
 * header. libgcrypt's AES-OCB runs at over three times the speed of OpenSSL 3.0's AES-GCM.
 */
#pragma once

#include "wire/datagram.h"

enum { SEAL_SECRET_BYTES = 32, SEAL_TAG_BYTES = 16 };

/*
 * Seals or opens numbered texts. The number is the nonce, so none may be sealed twice. The key
 * changes every 2^20 numbers: for frames, within 64 GiB.
 */
struct seal {
	uint8_t secret[SEAL_SECRET_BYTES];
	struct gcry_cipher_handle *cipher, *checker;
	uint64_t epoch;
};

/* Seals made from one secret for different `purpose`s share no key. */
void seal_init(struct seal *seal, const uint8_t secret[SEAL_SECRET_BYTES], uint64_t purpose);
void seal_clear(struct seal *seal);

/* In place. `text` ends in room for the tag. */
void seal_close(struct seal *seal, uint64_t number, struct slice associated, struct slice text);
/* `sealed` ends in the tag. `plain` may be the same bytes; after a failure it is rubbish. */
bool seal_open(struct seal *seal, uint64_t number, struct slice associated, struct slice sealed,
	       uint8_t *plain);

uint32_t seal_check(struct seal *seal, const struct data_header *header, uint64_t frame);

#include "rmp/seal.h"

#include <gcrypt.h>
#include <openssl/hmac.h>
#include <stdlib.h>

enum { EPOCH_BITS = 20, KEY_BYTES = 16, NONCE_BYTES = 12 };
enum derivation { DERIVE_SECRET, DERIVE_CIPHER_KEY, DERIVE_CHECK_KEY };

/* With sound arguments, the libraries fail only when memory runs out. */
static void must(bool succeeded)
{
	if (!succeeded)
		abort();
}

static void derive(const uint8_t secret[SEAL_SECRET_BYTES], enum derivation what, uint64_t number,
		   uint8_t derived[SEAL_SECRET_BYTES])
{
	uint8_t label[1 + sizeof number] = {what};
	struct codec codec = codec_encoder(slice_view(label + 1, sizeof number));
	codec_u64(&codec, &number);
	must(HMAC(EVP_sha256(), secret, SEAL_SECRET_BYTES, label, sizeof label, derived, NULL));
}

static gcry_cipher_hd_t keyed(const struct seal *seal, int mode, enum derivation what,
			      uint64_t number)
{
	uint8_t key[SEAL_SECRET_BYTES];
	derive(seal->secret, what, number, key);
	gcry_cipher_hd_t cipher;
	must(gcry_check_version(NULL)); /* which is how the library is started */
	must(!gcry_cipher_open(&cipher, GCRY_CIPHER_AES128, mode, 0));
	must(!gcry_cipher_setkey(cipher, key, KEY_BYTES));
	OPENSSL_cleanse(key, sizeof key);
	return cipher;
}

void seal_init(struct seal *seal, const uint8_t secret[SEAL_SECRET_BYTES], uint64_t purpose)
{
	*seal = (struct seal){0};
	derive(secret, DERIVE_SECRET, purpose, seal->secret);
}

void seal_clear(struct seal *seal)
{
	gcry_cipher_close(seal->cipher);
	gcry_cipher_close(seal->checker);
	OPENSSL_cleanse(seal, sizeof *seal);
}

/* Readies the cipher to take the whole text in one call. */
static void start(struct seal *seal, uint64_t number, struct slice associated)
{
	if (!seal->cipher || seal->epoch != number >> EPOCH_BITS) {
		gcry_cipher_close(seal->cipher);
		seal->epoch = number >> EPOCH_BITS;
		seal->cipher = keyed(seal, GCRY_CIPHER_MODE_OCB, DERIVE_CIPHER_KEY, seal->epoch);
	}
	uint8_t nonce[NONCE_BYTES] = {0};
	struct codec codec = codec_encoder(slice_view(nonce, sizeof nonce));
	codec_u64(&codec, &number);
	must(!gcry_cipher_setiv(seal->cipher, nonce, sizeof nonce));
	must(!gcry_cipher_authenticate(seal->cipher, associated.data, associated.length));
	must(!gcry_cipher_final(seal->cipher));
}

void seal_close(struct seal *seal, uint64_t number, struct slice associated, struct slice text)
{
	size_t length = text.length - SEAL_TAG_BYTES;
	start(seal, number, associated);
	must(!gcry_cipher_encrypt(seal->cipher, text.data, length, NULL, 0));
	must(!gcry_cipher_gettag(seal->cipher, text.data + length, SEAL_TAG_BYTES));
}

bool seal_open(struct seal *seal, uint64_t number, struct slice associated, struct slice sealed,
	       uint8_t *plain)
{
	if (sealed.length < SEAL_TAG_BYTES)
		return false;
	size_t length = sealed.length - SEAL_TAG_BYTES;
	start(seal, number, associated);
	must(!gcry_cipher_decrypt(seal->cipher, plain, length, sealed.data, length));
	return !gcry_cipher_checktag(seal->cipher, sealed.data + length, SEAL_TAG_BYTES);
}

/* One AES block as a pseudorandom function. */
uint32_t seal_check(struct seal *seal, const struct data_header *header, uint64_t frame)
{
	if (!seal->checker)
		seal->checker = keyed(seal, GCRY_CIPHER_MODE_ECB, DERIVE_CHECK_KEY, 0);
	uint8_t block[DATA_CHECKED_BYTES];
	data_header_checked(header, frame, block);
	must(!gcry_cipher_encrypt(seal->checker, block, sizeof block, NULL, 0));

	uint32_t check;
	struct codec codec =
		codec_decoder((struct message){.head = slice_view(block, sizeof block)});
	codec_u32(&codec, &check);
	return check;
}

#include "rmp/seal.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <stdlib.h>

enum { EPOCH_BITS = 20, NONCE_BYTES = 12 };
enum derivation { DERIVE_SECRET, DERIVE_CIPHER_KEY, DERIVE_CHECK_KEY };

/* With sound arguments, OpenSSL fails only when memory runs out. */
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

static EVP_CIPHER_CTX *keyed(const struct seal *seal, const EVP_CIPHER *algorithm,
			     enum derivation what, uint64_t number)
{
	uint8_t key[SEAL_SECRET_BYTES];
	derive(seal->secret, what, number, key);
	EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
	must(context && EVP_EncryptInit_ex(context, algorithm, NULL, key, NULL));
	OPENSSL_cleanse(key, sizeof key);
	return context;
}

void seal_init(struct seal *seal, const uint8_t secret[SEAL_SECRET_BYTES], uint64_t purpose)
{
	*seal = (struct seal){0};
	derive(secret, DERIVE_SECRET, purpose, seal->secret);
}

void seal_clear(struct seal *seal)
{
	EVP_CIPHER_CTX_free(seal->cipher);
	EVP_CIPHER_CTX_free(seal->checker);
	OPENSSL_cleanse(seal, sizeof *seal);
}

static void transform(EVP_CIPHER_CTX *context, uint8_t *to, struct slice from)
{
	int written;
	if (from.length)
		must(EVP_CipherUpdate(context, to, &written, from.data, (int)from.length));
}

static void start(struct seal *seal, uint64_t number, struct slice associated, bool sealing)
{
	if (!seal->cipher || seal->epoch != number >> EPOCH_BITS) {
		EVP_CIPHER_CTX_free(seal->cipher);
		seal->epoch = number >> EPOCH_BITS;
		seal->cipher = keyed(seal, EVP_aes_128_gcm(), DERIVE_CIPHER_KEY, seal->epoch);
	}
	uint8_t nonce[NONCE_BYTES] = {0};
	struct codec codec = codec_encoder(slice_view(nonce, sizeof nonce));
	codec_u64(&codec, &number);
	must(EVP_CipherInit_ex(seal->cipher, NULL, NULL, NULL, nonce, sealing));
	transform(seal->cipher, NULL, associated);
}

void seal_begin(struct seal *seal, uint64_t number, struct slice associated)
{
	start(seal, number, associated, true);
}

void seal_add(struct seal *seal, uint8_t *sealed, struct slice plain)
{
	transform(seal->cipher, sealed, plain);
}

void seal_end(struct seal *seal, uint8_t tag[SEAL_TAG_BYTES])
{
	int written;
	must(EVP_CipherFinal_ex(seal->cipher, tag, &written));
	must(EVP_CIPHER_CTX_ctrl(seal->cipher, EVP_CTRL_AEAD_GET_TAG, SEAL_TAG_BYTES, tag));
}

bool seal_open(struct seal *seal, uint64_t number, struct slice associated, struct slice sealed,
	       uint8_t *plain)
{
	if (sealed.length < SEAL_TAG_BYTES)
		return false;
	size_t length = sealed.length - SEAL_TAG_BYTES;
	start(seal, number, associated, false);
	transform(seal->cipher, plain, slice_part(sealed, 0, length));
	must(EVP_CIPHER_CTX_ctrl(seal->cipher, EVP_CTRL_AEAD_SET_TAG, SEAL_TAG_BYTES,
				 sealed.data + length));
	int written;
	return EVP_CipherFinal_ex(seal->cipher, plain + length, &written) > 0;
}

/* One AES block as a pseudorandom function. */
uint32_t seal_check(struct seal *seal, const struct data_header *header, uint64_t frame)
{
	if (!seal->checker)
		seal->checker = keyed(seal, EVP_aes_128_ecb(), DERIVE_CHECK_KEY, 0);
	uint8_t block[DATA_CHECKED_BYTES];
	struct slice view = slice_view(block, sizeof block);
	data_header_checked(header, frame, block);
	transform(seal->checker, block, view);

	uint32_t check;
	struct codec codec = codec_decoder((struct message){.head = view});
	codec_u32(&codec, &check);
	return check;
}

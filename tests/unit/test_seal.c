/* The seal, against a second implementation of what replicad-datagrams(7) says. */
#include <endian.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <string.h>

#include "base/random.h"
#include "rmp/seal.h"
#include "unit/runner.h"

enum { PURPOSE = 77, TEXT_BYTES_MAX = UINT16_MAX };

static const uint8_t secret[SEAL_SECRET_BYTES] = "thirty-two bytes that are secret";
static const uint8_t associated[] = "in the clear";

static void derive(const uint8_t *from, uint8_t what, uint64_t number, uint8_t *derived)
{
	uint8_t label[9] = {what};
	memcpy(label + 1, &(uint64_t){htole64(number)}, sizeof number);
	HMAC(EVP_sha256(), from, SEAL_SECRET_BYTES, label, sizeof label, derived, NULL);
}

static void seal_by_the_manual(uint64_t number, struct slice clear, struct slice plain,
			       uint8_t *sealed)
{
	uint8_t own_secret[SEAL_SECRET_BYTES], key[SEAL_SECRET_BYTES], nonce[12] = {0};
	derive(secret, 0, PURPOSE, own_secret);
	derive(own_secret, 1, number >> 20, key);
	memcpy(nonce, &(uint64_t){htole64(number)}, sizeof number);
	EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
	int written;
	ck_assert(EVP_EncryptInit_ex(cipher, EVP_aes_128_ocb(), NULL, key, nonce));
	ck_assert(EVP_EncryptUpdate(cipher, NULL, &written, clear.data, (int)clear.length));
	ck_assert(EVP_EncryptUpdate(cipher, sealed, &written, plain.data, (int)plain.length));
	ck_assert(EVP_EncryptFinal_ex(cipher, sealed + written, &written));
	ck_assert(EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, SEAL_TAG_BYTES,
				      sealed + plain.length));
	EVP_CIPHER_CTX_free(cipher);
}

START_TEST(texts_of_any_length_are_sealed_as_documented_and_open_only_unchanged)
{
	static uint8_t plain[TEXT_BYTES_MAX], opened[TEXT_BYTES_MAX];
	static uint8_t ours[TEXT_BYTES_MAX + SEAL_TAG_BYTES], theirs[sizeof ours];
	struct random random = {1};
	struct seal sealing, opening;
	seal_init(&sealing, secret, PURPOSE);
	seal_init(&opening, secret, PURPOSE);
	for (uint64_t i = 0, number = (1 << 20) - 100; i < 400; i++, number++) {
		size_t length = i < 300 ? i : random_below(&random, TEXT_BYTES_MAX);
		struct slice clear = slice_view(associated, i % 2 * sizeof associated);
		struct slice sealed = slice_view(ours, length + SEAL_TAG_BYTES);
		random_fill(&random, plain, length);
		memcpy(ours, plain, length);
		seal_close(&sealing, number, clear, sealed);
		seal_by_the_manual(number, clear, slice_view(plain, length), theirs);
		ck_assert_mem_eq(ours, theirs, sealed.length);

		ck_assert(!seal_open(&opening, number + 1, clear, sealed, opened));
		ck_assert(!seal_open(&opening, number, slice_view(associated, 1), sealed, opened));
		theirs[random_below(&random, sealed.length)] ^= 1 << random_below(&random, 8);
		ck_assert(!seal_open(&opening, number, clear, slice_view(theirs, sealed.length),
				     opened));
		ck_assert(seal_open(&opening, number, clear, sealed, ours));
		ck_assert_mem_eq(ours, plain, length);
	}
	seal_clear(&sealing);
	seal_clear(&opening);
}

void add_tests(TCase *tests)
{
	tcase_add_test(tests, texts_of_any_length_are_sealed_as_documented_and_open_only_unchanged);
}

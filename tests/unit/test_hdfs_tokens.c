#include <openssl/hmac.h>
#include <string.h>

#include "hdfs/rig/rig.h"
#include "unit/runner.h"

enum { EXPIRY_MS = 0x010000, KEY_EXPIRY_MS = 2 * EXPIRY_MS, BLOCK = 0x0102, KEY = -200 };

/* User "u" may read block 0x102 of BP-1 until 0x10000, by key -200: in Hadoop's two forms. */
static const char writable[] = "\x8d\x01\x00\x00\x87\xc7\0\0\0\1u\0\0\0\4BP-1\x8e\x01\x02\1\4READ";
static const char protobuf[] = "\x08\x80\x80\x04\x10\xb8\xfe\xff\xff\x0f\x1a\1u\x22\4BP-1"
			       "\x28\x82\x02\x30\1";

static struct keyring keyring;
static uint8_t claim[64], signature[EVP_MAX_MD_SIZE];
static Pb__Token token = PB__TOKEN__INIT;
static Pb__PoolBlock block;

static void add_key(uint32_t id, uint64_t expiry_ms)
{
	Pb__Key key = PB__KEY__INIT;
	key.id = id;
	key.expiry_ms = expiry_ms;
	key.secret = (ProtobufCBinaryData){6, (uint8_t *)"secret"};
	Pb__Keys keys = PB__KEYS__INIT;
	keys.enabled = true;
	keys.current = &key;
	keyring_add(&keyring, &keys);
}

static void issue(int form)
{
	unsigned length;
	token.claim =
		(ProtobufCBinaryData){(form & 1 ? sizeof protobuf : sizeof writable) - 1, claim};
	memcpy(claim, form & 1 ? protobuf : writable, token.claim.len);
	HMAC(form & 2 ? EVP_sha256() : EVP_sha1(), "secret", 6, claim, token.claim.len, signature,
	     &length);
	token.signature = (ProtobufCBinaryData){length, signature};
	block = test_block(BLOCK, 1);
	add_key(KEY, KEY_EXPIRY_MS);
}

static bool admits(Pb__Access access, uint64_t wall_ms)
{
	Pb__Subject subject = PB__SUBJECT__INIT;
	subject.block = &block;
	subject.token = &token;
	struct error error;
	return keyring_admits(&keyring, &subject, access, wall_ms, &error);
}

START_TEST(a_token_allows_what_it_says_and_no_more)
{
	issue(_i);
	ck_assert(admits(PB__ACCESS__READ, EXPIRY_MS));
	ck_assert(!admits(PB__ACCESS__READ, EXPIRY_MS + 1));
	ck_assert(!admits(PB__ACCESS__WRITE, 0));
	block.id++;
	ck_assert(!admits(PB__ACCESS__READ, 0));
	block.id--;
	block.pool = "BP-";
	ck_assert(!admits(PB__ACCESS__READ, 0));
}

START_TEST(any_change_voids_a_token)
{
	issue(_i);
	ProtobufCBinaryData *parts[] = {&token.claim, &token.signature};
	for (size_t i = 0; i < COUNT_OF(parts); i++) {
		for (size_t bit = 0; bit < 8 * parts[i]->len; bit++) {
			parts[i]->data[bit / 8] ^= 1 << bit % 8;
			ck_assert(!admits(PB__ACCESS__READ, 0));
			parts[i]->data[bit / 8] ^= 1 << bit % 8;
		}
		size_t whole = parts[i]->len;
		for (parts[i]->len = 0; parts[i]->len < whole; parts[i]->len++)
			ck_assert(!admits(PB__ACCESS__READ, 0));
	}
	ck_assert(admits(PB__ACCESS__READ, 0));
}

START_TEST(a_key_lasts_until_it_expires_however_many_came_before)
{
	issue(0);
	for (uint32_t id = 0; id < 2 * KEYRING_KEYS_MAX; id++)
		add_key(id, 1 + id);
	ck_assert(admits(PB__ACCESS__READ, 1000));
	add_key(KEY, 999);
	ck_assert(!admits(PB__ACCESS__READ, 1000));
}

void add_tests(TCase *tests)
{
	tcase_add_loop_test(tests, a_token_allows_what_it_says_and_no_more, 0, 4);
	tcase_add_loop_test(tests, any_change_voids_a_token, 0, 4);
	tcase_add_test(tests, a_key_lasts_until_it_expires_however_many_came_before);
}

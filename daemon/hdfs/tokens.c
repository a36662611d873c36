#include "hdfs/tokens.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <string.h>

#include "hdfs/frames.h"

static const char *const access_names[] = {
	[PB__ACCESS__READ] = "READ",
	[PB__ACCESS__WRITE] = "WRITE",
	[PB__ACCESS__COPY] = "COPY",
	[PB__ACCESS__REPLACE] = "REPLACE",
};

/* What a claim says, held against one request. */
struct claim {
	uint64_t expiry_ms, key_id, block_id;
	bool names_pool, grants_access;
};

static struct token_key *slot_for(struct keyring *keyring, uint32_t id)
{
	struct token_key *earliest = keyring->keys;
	for (struct token_key *key = keyring->keys; key < keyring->keys + KEYRING_KEYS_MAX; key++) {
		if (key->length && key->id == id)
			return key;
		if (key->expiry_ms < earliest->expiry_ms)
			earliest = key;
	}
	return earliest;
}

static void add_key(struct keyring *keyring, const Pb__Key *key)
{
	if (!key->secret.len || key->secret.len > KEY_BYTES_MAX)
		return;
	struct token_key *slot = slot_for(keyring, key->id);
	*slot = (struct token_key){key->id, key->expiry_ms, key->secret.len, {0}};
	memcpy(slot->secret, key->secret.data, key->secret.len);
}

void keyring_add(struct keyring *keyring, const Pb__Keys *keys)
{
	if (!keys->enabled)
		return;
	keyring->enforced = true;
	add_key(keyring, keys->current);
	for (size_t i = 0; i < keys->n_all; i++)
		add_key(keyring, keys->all[i]);
}

/* Hadoop's older numbers: one byte for -112 to 127, else a byte for sign and size, then digits. */
static bool take_number(struct slice *input, uint64_t *value)
{
	if (!take_big_endian(input, 1, value))
		return false;
	int first = *value < 128 ? (int)*value : (int)*value - 256;
	if (first >= -112) {
		*value = first;
		return true;
	}
	bool negative = first < -120;
	if (!take_big_endian(input, (negative ? -120 : -112) - first, value))
		return false;
	*value = negative ? ~*value : *value;
	return true;
}

static bool take_string(struct slice *input, struct slice *text)
{
	uint64_t length;
	return take_big_endian(input, 4, &length) &&
	       take_bytes(input, length == UINT32_MAX ? 0 : length, text);
}

static bool spells(struct slice text, const char *word)
{
	return text.length == strlen(word) && memcmp(text.data, word, text.length) == 0;
}

static bool read_writable_claim(struct slice input, const char *pool, Pb__Access access,
				struct claim *claim)
{
	struct slice user, text;
	uint64_t rights, length;
	if (!take_number(&input, &claim->expiry_ms) || !take_number(&input, &claim->key_id) ||
	    !take_string(&input, &user) || !take_string(&input, &text) ||
	    !take_number(&input, &claim->block_id) || !take_number(&input, &rights))
		return false;
	claim->names_pool = spells(text, pool);
	for (; rights; rights--) {
		if (!take_number(&input, &length) || !take_bytes(&input, length, &text))
			return false;
		claim->grants_access |= spells(text, access_names[access]);
	}
	return true;
}

static bool read_protobuf_claim(struct slice input, const char *pool, Pb__Access access,
				struct claim *claim)
{
	Pb__Claim *message = message_parse(&pb__claim__descriptor, input);
	if (!message)
		return false;
	*claim = (struct claim){.expiry_ms = message->expiry_ms,
				.key_id = message->key_id,
				.block_id = message->block_id,
				.names_pool = message->pool && strcmp(message->pool, pool) == 0};
	for (size_t i = 0; i < message->n_rights; i++)
		claim->grants_access |= message->rights[i] == access;
	message_free(message);
	return true;
}

static const struct token_key *find_key(const struct keyring *keyring, uint32_t id)
{
	for (size_t i = 0; i < KEYRING_KEYS_MAX; i++)
		if (keyring->keys[i].length && keyring->keys[i].id == id)
			return &keyring->keys[i];
	return NULL;
}

/* The NameNode does not say which HMAC it is set to use. The signature's length does. */
static bool is_signed(const Pb__Token *token, const struct token_key *key)
{
	const EVP_MD *digests[] = {EVP_sha1(), EVP_sha256(), EVP_sha384(), EVP_sha512()};
	for (size_t i = 0; i < COUNT_OF(digests); i++) {
		uint8_t expected[EVP_MAX_MD_SIZE];
		if ((size_t)EVP_MD_get_size(digests[i]) == token->signature.len)
			return HMAC(digests[i], key->secret, key->length, token->claim.data,
				    token->claim.len, expected, NULL) &&
			       !CRYPTO_memcmp(expected, token->signature.data,
					      token->signature.len);
	}
	return false;
}

bool keyring_admits(const struct keyring *keyring, const Pb__Subject *subject, Pb__Access access,
		    uint64_t wall_ms, struct error *error)
{
	if (!keyring->enforced)
		return true;
	const Pb__Token *token = subject->token;
	if (!token || !token->claim.len)
		return fail(error, REPLICA_DENIED, "the request has no block access token");

	/* The older form starts with the size byte of a large number. */
	struct slice bytes = slice_view(token->claim.data, token->claim.len);
	bool protobuf = bytes.data[0] > 0 && bytes.data[0] < 128;
	struct claim claim = {0};
	if (!(protobuf ? read_protobuf_claim : read_writable_claim)(bytes, subject->block->pool,
								    access, &claim))
		return fail(error, REPLICA_DENIED, "the block access token is malformed");

	const struct token_key *key = find_key(keyring, claim.key_id);
	if (!key || key->expiry_ms < wall_ms || !is_signed(token, key))
		return fail(error, REPLICA_DENIED,
			    "the block access token is not signed with a current key");
	if (claim.expiry_ms < wall_ms)
		return fail(error, REPLICA_DENIED, "the block access token has expired");
	if (!claim.names_pool || claim.block_id != subject->block->id)
		return fail(error, REPLICA_DENIED, "the block access token is for another block");
	if (!claim.grants_access)
		return fail(error, REPLICA_DENIED, "the block access token does not allow %s",
			    access_names[access]);
	return true;
}

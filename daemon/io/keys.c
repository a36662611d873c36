#include "io/keys.h"

#include <assert.h>
#include <errno.h>
#include <openssl/core_names.h>
#include <openssl/kdf.h>
#include <openssl/params.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/text.h"
#include "io/ini_file.h"

void random_bytes(void *bytes, size_t length)
{
	int result = RAND_bytes(bytes, (int)length);
	assert(result == 1);
}

void key_derive(const struct key *key, const char *purpose, struct slice salt, uint8_t *derived,
		size_t length)
{
	OSSL_PARAM parameters[] = {
		OSSL_PARAM_utf8_string(OSSL_KDF_PARAM_DIGEST, "SHA256", strlen("SHA256")),
		OSSL_PARAM_octet_string(OSSL_KDF_PARAM_KEY, (void *)key->secret, KEY_BYTES),
		OSSL_PARAM_octet_string(OSSL_KDF_PARAM_INFO, (void *)purpose, strlen(purpose)),
		OSSL_PARAM_octet_string(OSSL_KDF_PARAM_SALT, salt.data, salt.length),
		OSSL_PARAM_END,
	};
	EVP_KDF *hkdf = EVP_KDF_fetch(NULL, OSSL_KDF_NAME_HKDF, NULL);
	EVP_KDF_CTX *context = EVP_KDF_CTX_new(hkdf);
	int result = EVP_KDF_derive(context, derived, length, parameters);
	assert(result == 1);
	EVP_KDF_CTX_free(context);
	EVP_KDF_free(hkdf);
}

const struct key *keyring_find(const struct keyring *keyring, const uint8_t id[KEY_ID_BYTES])
{
	for (size_t i = 0; i < keyring->count; i++)
		if (!memcmp(keyring->keys[i].id, id, KEY_ID_BYTES))
			return &keyring->keys[i];
	return NULL;
}

struct key_id_text key_id_text(const uint8_t id[KEY_ID_BYTES])
{
	struct key_id_text made;
	for (size_t i = 0; i < KEY_ID_BYTES; i++)
		snprintf(made.text + 2 * i, 3, "%02x", id[i]);
	return made;
}

static bool add_key(struct keyring *keyring, char *line, struct error *error)
{
	line[strcspn(line, "#\r\n")] = '\0';
	const char *digits = ini_trim(line);
	if (!*digits)
		return true;
	if (keyring->count == KEYS_MAX)
		return fail(error, REPLICA_INVALID, "more than %d keys", KEYS_MAX);
	struct key *key = &keyring->keys[keyring->count];
	if (!parse_hex(digits, key->secret, KEY_BYTES))
		return fail(error, REPLICA_INVALID,
			    "a key is %d hex digits; 'replicactl keygen' makes one", 2 * KEY_BYTES);
	key_derive(key, "replicad key id", slice_view("", 0), key->id, KEY_ID_BYTES);
	keyring->count += !keyring_find(keyring, key->id);
	return true;
}

static bool read_keys(struct keyring *keyring, FILE *file, const char *path, struct error *error)
{
	struct stat status;
	if (fstat(fileno(file), &status) || !S_ISREG(status.st_mode))
		return fail(error, REPLICA_INVALID, "the key file %s is not a regular file", path);
	if (status.st_mode & (S_IRWXG | S_IRWXO))
		return fail(error, REPLICA_DENIED,
			    "other users can read or change the key file %s (mode %04o); "
			    "run 'chmod 600' on it",
			    path, status.st_mode & 07777);

	char line[INI_LINE_BYTES];
	bool valid = true;
	for (unsigned number = 1; valid && fgets(line, sizeof line, file); number++)
		valid = add_key(keyring, line, error) || ini_blame(error, path, number);
	explicit_bzero(line, sizeof line);
	if (valid && !keyring->count)
		return fail(error, REPLICA_INVALID, "the key file %s holds no key", path);
	return valid;
}

bool keyring_load(struct keyring *keyring, const char *path, struct error *error)
{
	keyring->count = 0;
	FILE *file = fopen(path, "re");
	if (!file)
		return fail(error, REPLICA_SYSTEM, "cannot read the key file %s: %s%s", path,
			    strerror(errno),
			    errno == ENOENT   ? "; copy it from another node, or for a new cluster "
						"run 'replicactl keygen' with that path"
			    : errno == EACCES ? "; it must belong to the daemon's user "
						"('replicad --format' as root sees to that)"
					      : "");
	bool loaded = read_keys(keyring, file, path, error);
	fclose(file);
	return loaded;
}

#include "io/greeting.h"

#include <string.h>

#include "io/address.h"

#define DENY(...) fail(why, REPLICA_DENIED, __VA_ARGS__)

struct link_hello greeting_hello(const struct config *config, const char *to,
				 enum link_purpose purpose, uint64_t incarnation, uint64_t attempt)
{
	struct link_hello hello = {.lowest_version = LINK_VERSION,
				   .highest_version = LINK_VERSION,
				   .purpose = purpose,
				   .incarnation = incarnation,
				   .attempt = attempt,
				   .key_count = config->keyring.count};
	memcpy(hello.cluster, config->settings.cluster, NAME_BYTES);
	memcpy(hello.from, config->settings.name, NAME_BYTES);
	snprintf(hello.to, NAME_BYTES, "%s", to);
	for (size_t i = 0; i < hello.key_count; i++)
		memcpy(hello.key_ids[i], config->keyring.keys[i].id, KEY_ID_BYTES);
	return hello;
}

/* The newest, which is the last in the dialler's file. */
static const struct key *common_key(const struct keyring *keyring, const struct link_hello *hello)
{
	const struct key *key = NULL;
	for (size_t i = hello->key_count; !key && i; i--)
		key = keyring_find(keyring, hello->key_ids[i - 1]);
	return key;
}

static struct key_id_text newest_key_id(const struct keyring *keyring)
{
	return key_id_text(keyring->keys[keyring->count - 1].id);
}

static enum link_verdict judge_names(const struct config *config, const struct link_hello *hello,
				     uint32_t from_address, struct error *why)
{
	const struct settings *settings = &config->settings;
	const struct peer_settings *peer = config_peer(config, node_id_of(hello->from));
	if (strcmp(hello->to, settings->name) != 0) {
		DENY("it expects %s at this address, but this node is %s", hello->to,
		     settings->name);
		return LINK_OTHER_NODE;
	}
	if (!peer || peer->id == settings->self || strcmp(peer->name, hello->from) != 0) {
		DENY("it is not among the peers in this node's [peers]");
		return LINK_UNKNOWN_NODE;
	}
	if (peer->endpoint.address != from_address) {
		DENY("this node's [peers] has it at %s", address_text(peer->endpoint.address).text);
		return LINK_OTHER_ADDRESS;
	}
	return LINK_ACCEPTED;
}

struct link_answer greeting_judge(const struct config *config, const struct link_hello *hello,
				  uint32_t from_address, uint64_t incarnation, struct error *why)
{
	struct link_answer answer = {.version = LINK_VERSION};
	const struct key *key = common_key(&config->keyring, hello);
	if (hello->lowest_version > LINK_VERSION || hello->highest_version < LINK_VERSION) {
		answer.verdict = LINK_OTHER_VERSION;
		DENY("it speaks protocol versions %u to %u, and this node %u",
		     hello->lowest_version, hello->highest_version, LINK_VERSION);
	} else if (strcmp(hello->cluster, config->settings.cluster) != 0) {
		answer.verdict = LINK_OTHER_CLUSTER;
		DENY("it belongs to cluster %s, and this node to %s", hello->cluster,
		     config->settings.cluster);
	} else if (!key) {
		answer.verdict = LINK_NO_COMMON_KEY;
		DENY("it has another cluster key (key ID %s; this node's is %s)",
		     key_id_text(hello->key_ids[hello->key_count - 1]).text,
		     newest_key_id(&config->keyring).text);
	} else if ((answer.verdict = judge_names(config, hello, from_address, why)) ==
		   LINK_ACCEPTED) {
		memcpy(answer.key_id, key->id, KEY_ID_BYTES);
		answer.incarnation = incarnation;
	}
	return answer;
}

static void explain_refusal(const struct config *config, const struct link_answer *answer,
			    struct error *why)
{
	switch (answer->verdict) {
	case LINK_ACCEPTED:
		DENY("it chose a key or a protocol version that this node does not have");
		break;
	case LINK_OTHER_VERSION:
		DENY("it speaks protocol version %u, and this node %u; upgrade the older one",
		     answer->version, LINK_VERSION);
		break;
	case LINK_OTHER_CLUSTER:
		DENY("it belongs to another cluster than %s", config->settings.cluster);
		break;
	case LINK_NO_COMMON_KEY:
		DENY("it has another cluster key (this node's key ID is %s); "
		     "give both the same key file",
		     newest_key_id(&config->keyring).text);
		break;
	case LINK_OTHER_NODE:
		DENY("the node at that address has another name; check [peers]");
		break;
	case LINK_UNKNOWN_NODE:
		DENY("its [peers] does not list %s; add it there and reload",
		     config->settings.name);
		break;
	case LINK_OTHER_ADDRESS:
		DENY("its [peers] has %s at another address", config->settings.name);
		break;
	default:
		DENY("it refused, for reason %u of a newer version; see its log", answer->verdict);
	}
}

const struct key *greeting_outcome(const struct config *config, const struct link_answer *answer,
				   struct error *why)
{
	const struct key *key = keyring_find(&config->keyring, answer->key_id);
	if (answer->verdict == LINK_ACCEPTED && answer->version == LINK_VERSION && key)
		return key;
	explain_refusal(config, answer, why);
	return NULL;
}

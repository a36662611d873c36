/* The [peers] section. */
#include <string.h>

#include "base/memory.h"
#include "io/address.h"
#include "io/config_keys.h"
#include "io/ini_file.h"

static bool is_loopback(const struct peer_settings *peer)
{
	return address_is_loopback(peer->endpoint.address);
}

static bool can_coexist(const struct peer_settings *peer, const struct peer_settings *other,
			struct error *error)
{
	if (!strcmp(peer->name, other->name))
		return REFUSE("the node is listed twice");
	if (peer->id == other->id)
		return REFUSE("the name has the same checksum as %s; rename one", other->name);
	if (endpoint_equal(peer->endpoint, other->endpoint))
		return REFUSE("%s already has %s", other->name, endpoint_text(peer->endpoint).text);
	if (is_loopback(peer) == is_loopback(other))
		return true;
	const struct peer_settings *local = is_loopback(peer) ? peer : other;
	return REFUSE("%s has the loopback address %s, which other hosts cannot reach "
		      "(if it is a host name, see /etc/hosts)",
		      local->name, address_text(local->endpoint.address).text);
}

bool config_add_peer(struct settings *settings, const char *name, char *text, struct error *error)
{
	struct peer_settings peer = {0};
	char *rack = config_take_option(text, "rack");
	text = ini_unquote(ini_trim(text));
	if (!config_copy_name(peer.name, name, error) ||
	    (rack && !config_copy_name(peer.rack, ini_lower(rack), error)))
		return false;
	if (strpbrk(text, " \t"))
		return REFUSE("'%.80s' is not ADDRESS[:PORT] [rack=NAME]", text);
	if (settings->peer_count == PEERS_MAX)
		return REFUSE("a cluster has at most %d nodes", PEERS_MAX);
	if (!endpoint_resolve(text, &peer.endpoint, error))
		return false;
	if (!peer.endpoint.address || peer.endpoint.address >= INADDR_UNSPEC_GROUP)
		return REFUSE("%s is not the address of one host", text);
	peer.endpoint.port = peer.endpoint.port ?: DEFAULT_PORT;
	peer.id = node_id_of(name);
	if (!peer.id)
		return REFUSE("the name's checksum is 0, which is reserved; choose another");
	for (size_t i = 0; i < settings->peer_count; i++)
		if (!can_coexist(&peer, &settings->peers[i], error))
			return false;

	settings->peers = must_resize(settings->peers, settings->peer_count + 1, sizeof peer);
	settings->peers[settings->peer_count++] = peer;
	return true;
}

void config_print_peers(const struct settings *settings, FILE *out)
{
	for (size_t i = 0; i < settings->peer_count; i++) {
		const struct peer_settings *peer = &settings->peers[i];
		fprintf(out, "%s = %s%s%s\n", peer->name, endpoint_text(peer->endpoint).text,
			*peer->rack ? " rack=" : "", peer->rack);
	}
}

#include "io/host_status.h"

#include <string.h>
#include <unistd.h>

#include "io/address.h"
#include "io/links.h"
#include "io/udp.h"

void host_counters(const struct host *host, struct counter_list lists[HOST_COUNTER_LISTS])
{
	lists[0] = links_counters(host->links);
	lists[1] = links_doorway_counters(host->links);
	lists[2] = udp_counters(host->udp);
}

static json_t *describe_counters(const struct host *host)
{
	struct counter_list lists[HOST_COUNTER_LISTS];
	host_counters(host, lists);
	json_t *values = json_object();
	for (const struct counter_list *list = lists; list < lists + HOST_COUNTER_LISTS; list++)
		for (size_t i = 0; i < list->count; i++)
			json_object_set_new(values, list->counters[i].name,
					    json_integer((json_int_t)list->counters[i].value));
	return values;
}

/* Each key, with the peers that have not shown it: an old key can go once a new one has none. */
static json_t *describe_keys(const struct host *host)
{
	const struct settings *settings = &host->config->settings;
	json_t *keys = json_array();
	for (size_t k = 0; k < host->config->keyring.count; k++) {
		const struct key *key = &host->config->keyring.keys[k];
		json_t *missing = json_array();
		for (size_t i = 0; i < settings->peer_count; i++) {
			const struct peer_settings *peer = &settings->peers[i];
			if (peer->id != settings->self &&
			    !links_peer_holds(host->links, peer->id, key))
				json_array_append_new(missing, json_string(peer->name));
		}
		json_array_append_new(keys, json_pack("{ss so}", "id", key_id_text(key->id).text,
						      "missing_on", missing));
	}
	return keys;
}

static json_t *describe_addresses(const struct settings *settings)
{
	json_t *addresses = json_object();
	for (size_t i = 0; i < settings->peer_count; i++)
		json_object_set_new(addresses, settings->peers[i].name,
				    json_string(endpoint_text(settings->peers[i].endpoint).text));
	return addresses;
}

static json_t *describe_error(const struct error *error)
{
	char safe[2 * ERROR_TEXT_BYTES];
	if (!error->code)
		return json_null();
	return json_string(text_make_safe(safe, sizeof safe, error->text, strlen(error->text)));
}

json_t *host_describe(const struct core *core, void *context)
{
	const struct host *host = context;
	struct net_facts facts = udp_facts(host->udp);
	return json_pack("{si sI sI so so so si sI sI sI so}", "pid", getpid(), "uptime_s",
			 (json_int_t)((core->now_ns - host->started_ns) / SECOND), "reloads",
			 (json_int_t)host->reload_count, "reload_error",
			 describe_error(&host->reload_error), "keys", describe_keys(host),
			 "addresses", describe_addresses(core->settings), "multicast_port",
			 core->settings->multicast_port, "mtu", (json_int_t)facts.mtu,
			 "receive_buffer_bytes", (json_int_t)facts.receive_buffer_bytes,
			 "wanted_receive_buffer_bytes", (json_int_t)UDP_RECEIVE_BUFFER_BYTES,
			 "counters", describe_counters(host));
}

#include "hdfs/options.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "io/address.h"
#include "io/ini_file.h"

enum { DATA_PORT = 9866, RPC_PORT = 9867, NAMENODE_PORT = 8020 };

/* Each reader takes one of replicad's 4096 calls, and reports and heartbeats need the rest. */
enum { CONNECTIONS_MAX = 3072 };

struct reading {
	struct options *options;
	bool in_section;
	unsigned seen; /* a bit for each key */
};

static bool read_endpoint(const char *text, uint16_t port, struct endpoint *endpoint,
			  struct error *error)
{
	if (!endpoint_resolve(text, endpoint, error))
		return false;
	if (!endpoint->port)
		endpoint->port = port;
	return true;
}

static bool read_text(const char *text, char *into, size_t capacity, struct error *error)
{
	if ((size_t)snprintf(into, capacity, "%s", text) >= capacity)
		return fail(error, REPLICA_INVALID, "longer than %zu bytes", capacity - 1);
	return true;
}

static bool read_count(const char *text, uint64_t most, uint64_t *count, struct error *error)
{
	if (!parse_number(text, count) || !*count || *count > most)
		return fail(error, REPLICA_INVALID, "'%s' is not a number from 1 to %u", text,
			    (unsigned)most);
	return true;
}

static bool read_interval(const char *text, uint64_t least_ns, uint64_t most_ns,
			  uint64_t *interval_ns, struct error *error)
{
	if (!parse_duration(text, interval_ns) || *interval_ns < least_ns || *interval_ns > most_ns)
		return fail(error, REPLICA_INVALID, "'%s' is not a time from %s to %s", text,
			    duration_text(least_ns).text, duration_text(most_ns).text);
	return true;
}

static bool read_listen(struct options *options, const char *text, struct error *error)
{
	if (!read_endpoint(text, DATA_PORT, &options->listen, error))
		return false;
	if (!options->listen.address)
		return fail(error, REPLICA_INVALID,
			    "name the one address at which clients reach this node");
	if (!*options->host_name)
		snprintf(options->host_name, sizeof options->host_name, "%.*s",
			 (int)strcspn(text, ":"), text);
	return true;
}

static bool read_namenode(struct options *options, const char *text, struct error *error)
{
	struct endpoint endpoint;
	if (strncmp(text, "hdfs://", strlen("hdfs://")) == 0)
		return fail(error, REPLICA_INVALID, "give HOST[:PORT], without hdfs://");
	if (!read_endpoint(text, NAMENODE_PORT, &endpoint, error))
		return false;
	for (size_t i = 0; i < options->namenode_count; i++)
		if (endpoint_equal(options->namenodes[i], endpoint))
			return fail(error, REPLICA_INVALID, "%s is listed twice", text);
	if (options->namenode_count == NAMENODES_MAX)
		return fail(error, REPLICA_INVALID, "at most %d can be served", NAMENODES_MAX);
	options->namenodes[options->namenode_count++] = endpoint;
	return true;
}

static bool read_rpc_port(struct options *options, const char *text, struct error *error)
{
	uint64_t port;
	if (!read_count(text, UINT16_MAX, &port, error))
		return false;
	options->rpc_port = port;
	return true;
}

static bool read_max_connections(struct options *options, const char *text, struct error *error)
{
	uint64_t count;
	if (!read_count(text, CONNECTIONS_MAX, &count, error))
		return false;
	options->max_connections = count;
	return true;
}

static bool read_host_name(struct options *options, const char *text, struct error *error)
{
	return read_text(text, options->host_name, sizeof options->host_name, error);
}

static bool read_socket(struct options *options, const char *text, struct error *error)
{
	return read_text(text, options->socket, sizeof options->socket, error);
}

static bool read_user(struct options *options, const char *text, struct error *error)
{
	return read_text(text, options->user, sizeof options->user, error);
}

static bool read_heartbeat(struct options *options, const char *text, struct error *error)
{
	return read_interval(text, 100 * MILLISECOND, 60 * SECOND, &options->heartbeat_ns, error);
}

static bool read_full_report(struct options *options, const char *text, struct error *error)
{
	return read_interval(text, SECOND, SECOND * 3600 * 24 * 30, &options->full_report_ns,
			     error);
}

static const struct {
	const char *name;
	bool (*read)(struct options *options, const char *text, struct error *error);
	bool required, repeats;
} keys[] = {
	{"listen", read_listen, .required = true},
	{"namenode", read_namenode, .required = true, .repeats = true},
	{.name = "rpc_port", read_rpc_port},
	{.name = "host_name", read_host_name},
	{.name = "socket", read_socket},
	{.name = "user", read_user},
	{.name = "heartbeat", read_heartbeat},
	{.name = "full_report", read_full_report},
	{.name = "max_connections", read_max_connections},
};

static bool on_section(void *context, const char *kind, const char *name, unsigned line UNUSED,
		       struct error *error)
{
	struct reading *reading = context;
	reading->in_section = strcmp(kind, "hdfs") == 0 && !*name;
	return reading->in_section || fail(error, REPLICA_INVALID, "the only section is [hdfs]");
}

static bool on_entry(void *context, const char *key, char *value, unsigned line UNUSED,
		     struct error *error)
{
	struct reading *reading = context;
	if (!reading->in_section)
		return fail(error, REPLICA_INVALID, "'%s' comes before [hdfs]", key);
	for (size_t i = 0; i < COUNT_OF(keys); i++) {
		if (strcmp(key, keys[i].name) != 0)
			continue;
		if (reading->seen & 1U << i && !keys[i].repeats)
			return fail(error, REPLICA_INVALID, "'%s' is set twice", key);
		reading->seen |= 1U << i;
		value = ini_unquote(value);
		if (!*value)
			return fail(error, REPLICA_INVALID, "'%s' has no value", key);
		return keys[i].read(reading->options, value, error) ||
		       fail(error, REPLICA_INVALID, "%s: %s", key, error->text);
	}
	return fail(error, REPLICA_INVALID, "unknown key '%s'", key);
}

bool options_read(const char *path, struct options *options, struct error *error)
{
	*options = (struct options){.rpc_port = RPC_PORT,
				    .user = "hdfs",
				    .heartbeat_ns = 3 * SECOND,
				    .full_report_ns = SECOND * 3600 * 6,
				    .max_connections = CONNECTIONS_MAX};
	struct reading reading = {.options = options};
	if (!ini_file_read(path, &(struct ini_visitor){on_section, on_entry}, &reading, error))
		return false;
	for (size_t i = 0; i < COUNT_OF(keys); i++)
		if (keys[i].required && !(reading.seen & 1U << i))
			return fail(error, REPLICA_INVALID, "%s: [hdfs] needs '%s'", path,
				    keys[i].name);
	if (options->rpc_port == options->listen.port)
		return fail(error, REPLICA_INVALID, "%s: listen and rpc_port name the same port",
			    path);
	return true;
}

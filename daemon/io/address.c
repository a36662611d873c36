#include "io/address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>

struct short_text address_text(uint32_t address)
{
	struct short_text made;
	inet_ntop(AF_INET, &(struct in_addr){htonl(address)}, made.text, sizeof made.text);
	return made;
}

struct short_text endpoint_text(struct endpoint endpoint)
{
	struct short_text made = address_text(endpoint.address);
	size_t length = strlen(made.text);
	snprintf(made.text + length, sizeof made.text - length, ":%u", endpoint.port);
	return made;
}

bool address_is_loopback(uint32_t address)
{
	return address >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

bool endpoint_equal(struct endpoint a, struct endpoint b)
{
	return a.address == b.address && a.port == b.port;
}

struct sockaddr_in endpoint_to_socket(struct endpoint endpoint)
{
	return (struct sockaddr_in){.sin_family = AF_INET,
				    .sin_port = htons(endpoint.port),
				    .sin_addr = {htonl(endpoint.address)}};
}

/* A name with several addresses gives its lowest, so that all nodes agree despite rotation. */
static bool look_up(const char *host, uint32_t *address, struct error *error)
{
	struct addrinfo hints = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM}, *found;
	int result = getaddrinfo(host, NULL, &hints, &found);
	if (result)
		return fail(error, REPLICA_INVALID, "cannot resolve '%s': %s", host,
			    gai_strerror(result));
	*address = UINT32_MAX;
	for (const struct addrinfo *each = found; each; each = each->ai_next)
		*address = MIN(*address,
			       ntohl(((struct sockaddr_in *)each->ai_addr)->sin_addr.s_addr));
	freeaddrinfo(found);
	return true;
}

static bool resolve_host(const char *host, uint32_t *address, struct error *error)
{
	/* The resolver would take 10.77.1 for 10.77.0.1, and 010 for 8. */
	if (host[strspn(host, "0123456789.")])
		return look_up(host, address, error);
	struct in_addr parsed;
	if (inet_pton(AF_INET, host, &parsed) != 1)
		return fail(error, REPLICA_INVALID, "'%s' is not an IPv4 address", host);
	*address = ntohl(parsed.s_addr);
	return true;
}

bool endpoint_resolve(const char *text, struct endpoint *endpoint, struct error *error)
{
	const char *colon = strchrnul(text, ':');
	uint64_t port = 0;
	if (*colon && strchr(colon + 1, ':'))
		return fail(error, REPLICA_INVALID,
			    "'%s' is not HOST or HOST:PORT (IPv6 is not supported)", text);
	if (*colon && (!parse_number(colon + 1, &port) || !port || port > UINT16_MAX))
		return fail(error, REPLICA_INVALID, "'%s' is not a port from 1 to 65535",
			    colon + 1);
	endpoint->port = port;

	char host[NI_MAXHOST];
	snprintf(host, sizeof host, "%.*s", (int)(colon - text), text);
	return resolve_host(host, &endpoint->address, error);
}

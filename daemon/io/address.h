/* IPv4 endpoints: as text, and as the kernel takes them. */
#pragma once

#include <netinet/in.h>

#include "base/error.h"
#include "base/text.h"
#include "settings.h"

struct short_text address_text(uint32_t address);
struct short_text endpoint_text(struct endpoint endpoint);
bool address_is_loopback(uint32_t address);
bool endpoint_equal(struct endpoint a, struct endpoint b);
struct sockaddr_in endpoint_to_socket(struct endpoint endpoint);

/* HOST[:PORT]. The port is 0 if none is given. It blocks while a name is looked up. */
bool endpoint_resolve(const char *text, struct endpoint *endpoint, struct error *error);

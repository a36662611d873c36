/* replicad --format. */
#pragma once

#include "io/config.h"

#define SERVICE_USER "replicad"

/*
 * Stamps each empty data directory, and says on `out` what it did. Run as root, it leaves the
 * directories and the key file to the service's user.
 */
bool format_node(const struct config *config, FILE *out, struct error *error);

/* The configuration file: the core's settings, and those that only the host needs. */
#pragma once

#include <stdio.h>

#include "io/keys.h"
#include "settings.h"

#define CONFIG_PATH "/etc/replicad/replicad.conf"

struct config {
	struct settings settings;
	char *key_file, *socket;
	struct endpoint metrics; /* port 0: off */
	struct keyring keyring;
};

/* Reads the file and its keys, and blocks while host names are looked up. NULL on failure. */
struct config *config_load(const char *path, struct error *error);
void config_free(struct config *config);

/* Writes every setting, defaults included, as a configuration file. */
void config_print(const struct config *config, FILE *out);
/* False if `next` changes something that needs a restart. */
bool config_can_follow(const struct config *running, const struct config *next,
		       struct error *error);

const struct peer_settings *config_peer(const struct config *config, node_id id); /* or NULL */
struct endpoint config_own_endpoint(const struct config *config);

/* The keys of the configuration's sections: how each one's value is read and printed. */
#pragma once

#include "base/text.h"
#include "io/config.h"

enum { CONFIG_KEYS_MAX = 32, DEFAULT_PORT = 7400 };

struct config_key;

/* What a value is read into, and the folder that relative paths start from. */
struct config_target {
	void *section;
	const char *folder;
};

struct value_type {
	bool (*read)(const struct config_key *key, char *text, struct config_target target,
		     struct error *error);
	void (*print)(const struct config_key *key, const void *section, FILE *out);
	bool repeats;
};

struct config_key {
	const char *name;
	const struct value_type *type;
	size_t offset;        /* of the field within the section's struct */
	const char *fallback; /* read first, unless NULL */
	uint64_t least, most;
};

/* Each list ends with an empty entry. */
extern const struct config_key cluster_keys[], node_keys[]; /* for a struct config */
extern const struct config_key pool_keys[];                 /* for a struct pool_settings */

extern const struct value_type name_type, count_type, size_type;

/* For the readers and printers of values, which have a `key` and an `error`. */
#define REFUSE(...) fail(error, REPLICA_INVALID, __VA_ARGS__)
#define FIELD(type, section) ((typeof(type) *)((char *)(section) + key->offset))

bool config_copy_name(char name[NAME_BYTES], const char *text, struct error *error);
/* Cuts a last ` NAME=VALUE` off `text`, and returns its value; NULL if there is none. */
char *config_take_option(char *text, const char *name);
struct short_text exact_size_text(uint64_t bytes); /* in the largest unit that loses nothing */

/* Returns the new pool, or NULL. It may move the others. */
struct pool_settings *config_add_pool(struct settings *settings, const char *name,
				      struct error *error);
bool config_check_parent(const struct settings *settings, const struct pool_settings *pool,
			 struct error *error);

/* Reads `ADDRESS[:PORT] [rack=NAME]` and adds the node. */
bool config_add_peer(struct settings *settings, const char *name, char *text, struct error *error);
void config_print_peers(const struct settings *settings, FILE *out);

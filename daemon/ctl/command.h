/* A command of replicactl: how it is declared, and how it reads its command line. */
#pragma once

#include <stdbool.h>

#include "base/text.h"
#include "base/units.h"
#include "libreplica/replica.h"

enum { FLAGS_MAX = 16, ANY_NUMBER = 1 << 30 };

/* Scripts rely on these: see replicactl(1). */
enum exit_code {
	EXIT_OK,
	EXIT_FAILED, /* also "no" from a command that asks a question */
	EXIT_USAGE,
	EXIT_NO_DAEMON,
	EXIT_NO_BLOCK,
	EXIT_DENIED,
	EXIT_NO_ROOM,
	EXIT_UNAVAILABLE,
	EXIT_DAMAGED,
	EXIT_INTERRUPTED = 130,
};

enum command_group { GROUP_BLOCKS, GROUP_WATCHING, GROUP_CLUSTER, GROUP_SHARING, GROUP_SETUP };

struct flag {
	const char *name;  /* without the dashes */
	const char *value; /* its placeholder in the help; NULL for a switch */
	const char *help;
};

/* One run of a command. */
struct call {
	const struct command *command;
	char **arguments;
	int argument_count;
	const char *values[FLAGS_MAX];
	bool json;
	struct replica *replica; /* connects at its first use */
};

struct command {
	const char *name;
	enum command_group group;
	const char *arguments; /* as the help shows them; may be NULL */
	int min_arguments, max_arguments;
	const char *summary; /* one short line */
	const char *details; /* lines of up to 80 columns; may be NULL */
	struct flag flags[FLAGS_MAX];
	enum exit_code (*run)(struct call *call);
};

/* COMMAND(rm) = {.name = "rm", ...}; is all that it takes: the linker gathers them. */
#define COMMAND(identifier) \
	static const struct command identifier##_command; \
	static const struct command *const identifier##_entry \
		__attribute__((used, section("commands"))) = &identifier##_command; \
	static const struct command identifier##_command

/* Each of these ends the program with a usage error if the value is malformed. */
bool flag_is_set(const struct call *call, const char *name);
const char *flag_text(const struct call *call, const char *name, const char *otherwise);
uint64_t flag_number(const struct call *call, const char *name, uint64_t otherwise);
uint64_t flag_size(const struct call *call, const char *name, uint64_t otherwise);
uint64_t flag_rate(const struct call *call, const char *name, uint64_t otherwise);
uint64_t flag_duration_ns(const struct call *call, const char *name, uint64_t otherwise);

/* What --pool, --gen and --nodes say, where the command has them, and the ID unless it is NULL. */
struct replica_block block_named(const struct call *call, const char *id);
/* That, and --deadline and --reservation. */
struct replica_write write_named(const struct call *call, const char *id);
uint64_t reservation_named(const char *id);

#define POOL_FLAG \
	{ \
		"pool", "POOL", "the pool (default: " REPLICA_DEFAULT_POOL ")" \
	}
#define WRITE_FLAGS \
	POOL_FLAG, {"nodes", "A,B,C", "write to these nodes, one copy on each"}, \
		{"deadline", "DURATION", "refuse a write that cannot end in that time"}, \
	{ \
		"reservation", "ID", "spend this reservation" \
	}

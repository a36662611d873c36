#include "ctl/command.h"

#include <assert.h>
#include <endian.h>
#include <string.h>

#include "ctl/output.h"

/* NULL if the command has no such flag. */
static const char *const *slot_of(const struct call *call, const char *name)
{
	const struct flag *flags = call->command->flags;
	for (size_t i = 0; i < FLAGS_MAX && flags[i].name; i++)
		if (!strcmp(flags[i].name, name))
			return &call->values[i];
	return NULL;
}

const char *flag_text(const struct call *call, const char *name, const char *otherwise)
{
	const char *const *slot = slot_of(call, name);
	assert(slot);
	return *slot ? *slot : otherwise;
}

bool flag_is_set(const struct call *call, const char *name)
{
	return flag_text(call, name, NULL);
}

static uint64_t flag_parsed(const struct call *call, const char *name, uint64_t otherwise,
			    bool (*parse)(const char *, uint64_t *), const char *expected)
{
	const char *text = flag_text(call, name, NULL);
	uint64_t value = otherwise;
	if (text && !parse(text, &value))
		die(REPLICA_INVALID, "--%s takes %s, not \"%s\"", name, expected, text);
	return value;
}

uint64_t flag_number(const struct call *call, const char *name, uint64_t otherwise)
{
	return flag_parsed(call, name, otherwise, parse_number, "a whole number");
}

uint64_t flag_size(const struct call *call, const char *name, uint64_t otherwise)
{
	return flag_parsed(call, name, otherwise, parse_size, "a size such as 4096, 4K or 1.5G");
}

uint64_t flag_rate(const struct call *call, const char *name, uint64_t otherwise)
{
	return flag_parsed(call, name, otherwise, parse_rate, "a rate such as 70M or 100MB/s");
}

uint64_t flag_duration_ns(const struct call *call, const char *name, uint64_t otherwise)
{
	return flag_parsed(call, name, otherwise, parse_duration,
			   "seconds, or a duration such as 500ms or 1h30m");
}

/* An empty value is most often an unset shell variable: it must not stand for the default. */
static const char *optional_text(const struct call *call, const char *name)
{
	const char *const *slot = slot_of(call, name);
	if (slot && *slot && !**slot)
		die(REPLICA_INVALID, "--%s is empty", name);
	return slot ? *slot : NULL;
}

struct replica_block block_named(const struct call *call, const char *id)
{
	struct replica_block block = {.pool = optional_text(call, "pool"),
				      .nodes = optional_text(call, "nodes")};
	if (optional_text(call, "gen") && !(block.generation = flag_number(call, "gen", 0)))
		die(REPLICA_INVALID, "generations start at 1");
	if (id && !replica_id_parse(id, &block.id))
		die(REPLICA_INVALID, "\"%s\" is not a block ID, which is 32 hex digits", id);
	return block;
}

uint64_t reservation_named(const char *id)
{
	uint64_t big_endian;
	if (!parse_hex(id, (uint8_t *)&big_endian, sizeof(big_endian)))
		die(REPLICA_INVALID, "\"%s\" is not a reservation ID, which is 16 hex digits", id);
	return be64toh(big_endian);
}

struct replica_write write_named(const struct call *call, const char *id)
{
	const char *reservation = flag_text(call, "reservation", NULL);
	uint64_t deadline_ns = flag_duration_ns(call, "deadline", 0);
	if (flag_is_set(call, "deadline") && !deadline_ns)
		die(REPLICA_INVALID, "--deadline must be more than 0");
	return (struct replica_write){
		.block = block_named(call, id),
		.deadline_ms = howmany(deadline_ns, MILLISECOND),
		.reservation = reservation ? reservation_named(reservation) : 0,
	};
}

#include <string.h>

#include "base/block.h"
#include "base/text.h"
#include "base/units.h"

#define NAME_IN(names, index) ((size_t)(index) < COUNT_OF(names) ? (names)[index] : "unknown")

const char *replica_version(void)
{
	return REPLICAD_VERSION;
}

const char *replica_code_name(enum replica_code code)
{
	static const char *const names[] = {
		[REPLICA_OK] = "ok",
		[REPLICA_INVALID] = "invalid",
		[REPLICA_NOT_FOUND] = "not_found",
		[REPLICA_DELETED] = "deleted",
		[REPLICA_FENCED] = "fenced",
		[REPLICA_CONFLICT] = "conflict",
		[REPLICA_UNSEALED] = "unsealed",
		[REPLICA_STALE] = "stale",
		[REPLICA_DAMAGED] = "damaged",
		[REPLICA_NO_SPACE] = "no_space",
		[REPLICA_DISK_FAILED] = "disk_failed",
		[REPLICA_UNREACHABLE] = "unreachable",
		[REPLICA_NO_DAEMON] = "no_daemon",
		[REPLICA_TIMEOUT] = "timeout",
		[REPLICA_CANCELLED] = "cancelled",
		[REPLICA_LIMIT] = "limit",
		[REPLICA_DENIED] = "denied",
		[REPLICA_SYSTEM] = "system",
		[REPLICA_QUOTA] = "quota",
		[REPLICA_DEADLINE] = "deadline",
	};
	return NAME_IN(names, code);
}

const char *replica_state_name(enum replica_state state)
{
	static const char *const names[] = {
		[REPLICA_STATE_ABSENT] = "absent",
		[REPLICA_STATE_OPEN] = "open",
		[REPLICA_STATE_UNSEALED] = "unsealed",
		[REPLICA_STATE_SEALED] = "sealed",
	};
	return NAME_IN(names, state);
}

const char *replica_event_name(enum replica_event_kind kind)
{
	static const char *const names[] = {
		[REPLICA_EVENT_STORED] = "stored",
		[REPLICA_EVENT_DELETED] = "deleted",
		[REPLICA_EVENT_DROPPED] = "dropped",
		[REPLICA_EVENT_DAMAGED] = "damaged",
		[REPLICA_EVENT_DISK_FAILED] = "disk_failed",
		[REPLICA_EVENT_NODE_DOWN] = "node_down",
		[REPLICA_EVENT_NODE_UP] = "node_up",
		[REPLICA_EVENT_OPENED] = "opened",
		[REPLICA_EVENT_RESERVATION_LOST] = "reservation_lost",
	};
	return kind == REPLICA_EVENT_MISSED ? "missed" : NAME_IN(names, kind);
}

bool replica_id_parse(const char *text, struct replica_id *id)
{
	return text && id && parse_hex(text, id->bytes, sizeof id->bytes);
}

char *replica_id_format(const struct replica_id *id, char text[REPLICA_ID_TEXT_BYTES])
{
	if (!id || !text)
		return NULL;
	return memcpy(text, block_id_text(id->bytes).text, REPLICA_ID_TEXT_BYTES);
}

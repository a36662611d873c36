/* Administration: commands by name, with JSON in and out. Each module registers its own. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "replicate/clients.h"

struct admin_call;
struct share_identity;

enum admin_access { ADMIN_ANYONE, ADMIN_PRIVILEGED };

/*
 * `arguments` is an object, borrowed for this call. Every call is answered once, here or later,
 * and stays valid until then even if its client leaves; clients_free() frees those that are left.
 */
typedef void admin_handler(struct core *core, struct admin_call *call, json_t *arguments,
			   void *context);

/* `command` is a constant. node.c makes the clients before any module that registers. */
void admin_serve(struct core *core, const char *command, enum admin_access access,
		 admin_handler *handler, void *context);

void admin_reply(struct admin_call *call, json_t *answer); /* takes the reference; NULL is {} */
void admin_refuse(struct admin_call *call, enum replica_code code, const char *format, ...)
	PRINTF_LIKE(3);
/* json_unpack(), which refuses the call with the cause if it fails. */
bool admin_unpack(struct admin_call *call, json_t *arguments, const char *format, ...);

const struct credentials *admin_caller(const struct admin_call *call);
const struct share_identity *admin_identity(const struct admin_call *call);
/* Its client has left or cancelled, so long work may stop. It must still be answered. */
bool admin_is_abandoned(const struct admin_call *call);

/* Adds `name`, a constant, to the answer of "status". */
typedef json_t *status_section(const struct core *core, void *context);
void admin_add_status(struct core *core, const char *name, status_section *describe, void *context);

/*
 * The answer of "status": version, cluster_name, node, replicas, min_replicas, members[], store,
 * transport, cluster, clients, latency{operation}, counters{module}, and the added sections.
 */
json_t *admin_status(const struct core *core);

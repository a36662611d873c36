/* A reservation on its writer's node: spending it, and keeping it whole. */
#pragma once

#include "base/text.h"
#include "share/auction.h"

struct short_text reservation_id_text(uint64_t id);

/* The live reservation that this node writes, or NULL and why. */
struct reservation *reservation_of_writer(struct core *core, uint64_t id, struct error *error);
/* The same, if a write may spend it now. Fills `nodes` unless it names some. */
struct reservation *reservation_admit(struct core *core, uint64_t id, const char *pool,
				      const struct tender *tender, struct node_set *nodes,
				      struct error *error);
bool reservation_covers(const struct reservation *reservation, uint64_t more_bytes,
			struct error *error);
void reservation_spend(struct reservation *reservation, uint64_t bytes);
bool reservation_is_behind(struct reservation *reservation);
void reservation_detach_writes(struct reservation *reservation);

bool reservation_can_use(const struct core *core, node_id node);
/* Tells the holder, once, that a node is lost and none can take its place. */
void reservation_report_loss(struct reservation *reservation, const struct error *why);
/* While there are any: expires them, repeats decisions, and moves them off failed nodes. */
void reservations_keep_up(struct core *core);

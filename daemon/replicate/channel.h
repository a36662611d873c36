/*
 * The way to one set of replicas: a stream to those that are peers, and the store if this node is
 * one. Writes to the same set share it.
 */
#pragma once

#include "base/error.h"
#include "core.h"

struct channel;
struct write;

/* Finds or opens the channel to `nodes`, which can all be reached, and puts the write on it. */
void channel_join(struct write *write, const struct node_set *nodes);
void channel_leave(struct write *write);
/* Tells the scheduler what the write has to send now. */
void channel_offer(struct write *write);

/* Whether a write can use that node now. */
bool channel_can_use(const struct core *core, node_id node, struct error *error);

void channels_session_ended(struct core *core, node_id peer);
void channels_poll(struct core *core);
void channels_free(struct core *core);

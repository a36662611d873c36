/*
 * Space quotas, exact without a leader.
 *
 * A write holds space, and a node's holds stay within its claim. To raise its claim, a node first
 * publishes what it asks for, then reads every other node's claim, and only then what each has
 * stored. Of two rivals at least one therefore sees the other, and bytes that pass from a claim to
 * a disk meanwhile are counted twice, never missed. Claims are taken ahead of need, so far from the
 * limit no write waits. All figures here are bytes on disk, every copy counted.
 */
#pragma once

#include "base/error.h"
#include "share/accounts.h"

struct hold;

/* The answer to hold_raise(); NULL if it is granted. */
typedef void hold_decided(struct hold *hold, const struct error *error);

struct hold {
	struct core *core;
	struct account *account;
	hold_decided *decided;
	LIST_ENTRY(hold) among_all;
	uint64_t bytes, wanted_bytes;

	struct quota_poll *awaited; /* NULL unless it waits */
	TAILQ_ENTRY(hold) among_waiting;
	unsigned attempts;
};

void quota_serve(struct core *core);
void quota_reconfigure(struct core *core); /* after the accounts */
void quota_stop(struct core *core);        /* no hold waits any longer, and none is told */

void hold_open(struct core *core, struct hold *hold, struct account *account,
	       hold_decided *decided);
/* True if it holds that much now. Otherwise `decided` is called later. */
bool hold_raise(struct hold *hold, uint64_t bytes);
/* Sets it without asking: to lower it, or for space that was granted before. */
void hold_set(struct hold *hold, uint64_t bytes);
/* That much of it may be on the disks now, where the next poll will find it. */
void hold_spend(struct hold *hold, uint64_t bytes);
void hold_close(struct hold *hold);

/* Adds up the answers to SHARE_STORED. */
struct space_census {
	uint64_t bytes;
	size_t answers;
};

void space_census_note(struct core *core, struct space_census *census, struct message body,
		       const struct error *error);
/* Each node that did not answer is taken to hold the mean of those that did. */
uint64_t space_census_total(const struct core *core, const struct space_census *census);

/* How many copies of a block count as its length. */
unsigned quota_copies(const struct core *core);

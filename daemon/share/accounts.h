/* One account for each configured pool, and one for all other pools together. */
#pragma once

#include <bsd/sys/queue.h>
#include <uthash.h>

#include "core.h"
#include "wire/share.h"

struct account {
	UT_hash_handle by_name, by_key;
	char name[NAME_BYTES];
	uint32_t key; /* as in struct pool_streams */
	const struct pool_settings *settings;
	struct account *parent;

	/* In bytes on disk, every copy counted, and with the pools beneath it: see quota.h. */
	uint64_t held_bytes, claimed_bytes;
	struct quota_poll *poll;
	uint64_t renew_below_bytes; /* the claim is renewed early once less than this is unheld */

	uint64_t owed_bytes, owed_at_ns; /* urgency that the budget has yet to earn back */
	uint64_t make_up_ns, busy_ns;    /* credit for time spent idle, and when it last was not */
	uint64_t open_writes, sent_bytes;

	uint64_t mark, active_weight; /* scratch of accounts_fraction() */
};

struct accounts {
	struct account *by_name, *by_key; /* they last as long as the scheduler */
	struct account others;
	uint64_t mark, active_weight;
};

void accounts_configure(struct accounts *accounts, const struct settings *settings);
void accounts_free(struct accounts *accounts);
struct account *account_of(struct core *core, const char *pool);
bool account_is_within(const struct account *account, const struct account *ancestor);

/* The account's part of a link on which it and the pools in `load` are active. */
double accounts_fraction(struct accounts *accounts, struct account *account,
			 const struct load *load);
/* Notes that it kept a stream busy over the last `span_ns`. */
void account_was_busy(struct account *account, uint64_t now_ns, uint64_t span_ns);
/* Above 1 while it makes up for time spent idle. */
double account_boost(const struct account *account);

/* How many more bytes it may mark urgent now; UINT64_MAX if there is no limit. */
uint64_t account_funds(struct core *core, struct account *account);
bool account_pay(struct core *core, struct account *account, uint64_t bytes);
void account_refund(struct account *account, uint64_t bytes);

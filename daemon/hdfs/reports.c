#include "hdfs/reports.h"

#include <stdio.h>
#include <string.h>
#include <uthash.h>

#include "base/memory.h"
#include "io/loop.h"

enum { CHANGES_MAX = 100000, CHANGES_PER_REPORT = 2048, PAGE_ENTRIES = 1024 };

/* HDFS's numbers for the states of a copy. */
static const uint8_t state_numbers[] = {
	[REPLICA_STATE_SEALED] = 0,   /* finalized */
	[REPLICA_STATE_OPEN] = 1,     /* being written */
	[REPLICA_STATE_UNSEALED] = 2, /* waiting to be recovered */
};

/* Only a block's latest change counts. It stays queued until the NameNode has confirmed it. */
struct change {
	uint64_t block_id;
	Pb__Block block;
	Pb__Change message;
	bool sent;
	UT_hash_handle hh;
};

struct listing {
	uint64_t lease, count;
	struct evbuffer *varints;
	struct replica_entry page[PAGE_ENTRIES];
};

struct reports {
	struct namenode *namenode;
	struct change *changes;
	struct event *send_soon;
	bool urgent;  /* a client or the NameNode is waiting for one of the changes */
	bool sending; /* a call is under way */

	uint64_t full_due_ns, lease, full_count;
	struct listing *listing; /* while the full list is being gathered */
};

static void forget(struct reports *reports, struct change *change)
{
	HASH_DEL(reports->changes, change); // NOLINT(clang-analyzer-*): misreads uthash
	free(change->message.replaced_uuid);
	free(change);
}

static void forget_all(struct reports *reports)
{
	struct change *change, *next;
	HASH_ITER (hh, reports->changes, change, next)
		forget(reports, change);
}

static void announce(struct reports *reports, const struct change *change)
{
	struct gateway *gateway = reports->namenode->gateway;
	if (gateway->active != reports->namenode ||
	    change->message.kind != PB__CHANGE__KIND__RECEIVED)
		return;
	struct report_wait *wait;
	LIST_FOREACH (wait, &gateway->report_waits, entry)
		if (wait->block_id == change->block_id)
			event_active(wait->wake, EV_READ, 0);
}

static void settle_changes(struct reports *reports, bool confirmed)
{
	struct change *change, *next;
	HASH_ITER (hh, reports->changes, change, next) {
		if (change->sent && confirmed) {
			announce(reports, change);
			forget(reports, change);
		} else {
			change->sent = false;
		}
	}
	reports->sending = false;
}

static void send_what_is_due(struct reports *reports);

/* Changes. */

static void on_changes_sent(void *context, const void *reply, const struct error *error)
{
	struct namenode *namenode = context;
	settle_changes(namenode->reports, reply);
	if (reply)
		send_what_is_due(namenode->reports);
	else
		namenode_complain(namenode, error);
}

static void send_changes(struct reports *reports)
{
	struct namenode *namenode = reports->namenode;
	Pb__Change *messages[CHANGES_PER_REPORT];
	size_t count = 0;
	struct change *change = reports->changes;
	for (; change && count < CHANGES_PER_REPORT; change = change->hh.next) {
		messages[count++] = &change->message;
		change->sent = true;
	}
	reports->urgent = change != NULL;

	Pb__Storage storage = PB__STORAGE__INIT;
	storage.id = namenode->gateway->uuid.text;
	Pb__ChangeReport__Listing listing = PB__CHANGE_REPORT__LISTING__INIT;
	listing.storage_id = storage.id;
	listing.storage = &storage;
	listing.n_changes = count;
	listing.changes = messages;
	Pb__ChangeReport report = PB__CHANGE_REPORT__INIT;
	report.registration = namenode->registration;
	report.pool = namenode->gateway->pool;
	report.n_listings = 1;
	report.listings = (Pb__ChangeReport__Listing *[]){&listing};
	reports->sending = true;
	rpc_client_call(namenode->rpc, "blockReceivedAndDeleted", &report.base,
			&pb__empty__descriptor, on_changes_sent);
}

static struct change *change_for(struct reports *reports, uint64_t block_id)
{
	struct change *change;
	HASH_FIND(hh, reports->changes, &block_id, sizeof block_id, change);
	if (change)
		return change;
	if (HASH_COUNT(reports->changes) == CHANGES_MAX) {
		reports->namenode->gateway->counters.reports_overflowed.value++;
		reports_start_over(reports);
	}
	change = NEW(struct change);
	change->block_id = block_id;
	pb__block__init(&change->block);
	pb__change__init(&change->message);
	change->message.block = &change->block;
	HASH_ADD(hh, reports->changes, block_id, sizeof block_id, change);
	return change;
}

void reports_note(struct reports *reports, Pb__Change__Kind kind, const struct replica_entry *copy,
		  const char *replaced_uuid)
{
	uint64_t block_id;
	if (!block_id_of(&copy->id, &block_id))
		return;
	struct change *change = change_for(reports, block_id);
	change->block.id = block_id;
	change->block.stamp = copy->generation;
	change->block.has_length = true;
	change->block.length = copy->length;
	change->message.kind = kind;
	change->sent = false;
	if (replaced_uuid || kind != PB__CHANGE__KIND__RECEIVED) {
		free(change->message.replaced_uuid);
		change->message.replaced_uuid =
			replaced_uuid ? strndup(replaced_uuid, UUID_BYTES) : NULL;
	}
	/* A file cannot close before its blocks are reported. The rest waits for a heartbeat. */
	if (kind == PB__CHANGE__KIND__RECEIVED) {
		reports->urgent = true;
		event_active(reports->send_soon, EV_TIMEOUT, 0);
	}
}

/* The full list. Changes are held back from its first page on, so that none is overruled by it. */

static void on_full_sent(void *context, const void *message, const struct error *error)
{
	struct namenode *namenode = context;
	const Pb__FullReportReply *reply = message;
	namenode->reports->sending = false;
	if (!reply) {
		namenode_complain(namenode, error);
		namenode->reports->full_due_ns = 0;
	} else if (reply->command) {
		namenode_obey(namenode, reply->command);
	}
	send_what_is_due(namenode->reports);
}

static void send_full(struct reports *reports)
{
	struct namenode *namenode = reports->namenode;
	struct listing *gathered = reports->listing;
	Pb__Storage storage = PB__STORAGE__INIT;
	storage.id = namenode->gateway->uuid.text;
	Pb__FullReport__Listing listing = PB__FULL_REPORT__LISTING__INIT;
	listing.storage = &storage;
	listing.has_count = true;
	listing.count = gathered->count;
	listing.n_varints = 1;
	listing.varints =
		&(ProtobufCBinaryData){evbuffer_get_length(gathered->varints),
				       evbuffer_pullup(gathered->varints, -1) ?: (uint8_t *)""};
	Pb__FullReport__Context context = PB__FULL_REPORT__CONTEXT__INIT;
	context.parts = 1;
	context.id = namenode->gateway->started_ns + ++reports->full_count;
	context.has_lease = true;
	context.lease = gathered->lease;

	Pb__FullReport report = PB__FULL_REPORT__INIT;
	report.registration = namenode->registration;
	report.pool = namenode->gateway->pool;
	report.n_listings = 1;
	report.listings = (Pb__FullReport__Listing *[]){&listing};
	report.context = &context;
	reports->sending = true;
	rpc_client_call(namenode->rpc, "blockReport", &report.base,
			&pb__full_report_reply__descriptor, on_full_sent);
}

static void add_entry(struct listing *listing, const struct replica_entry *entry)
{
	uint64_t block_id;
	if (!block_id_of(&entry->id, &block_id) || block_is_striped(block_id) ||
	    entry->state == REPLICA_STATE_ABSENT || entry->state >= COUNT_OF(state_numbers))
		return;
	put_varint(listing->varints, block_id << 1); /* signed, in zigzag form */
	put_varint(listing->varints, entry->length);
	put_varint(listing->varints, entry->generation);
	put_varint(listing->varints, state_numbers[entry->state]);
	listing->count++;
}

static void list_after(struct reports *reports, const struct replica_id *after);

static void on_page(void *context, const struct replica_result *result)
{
	struct reports *reports = context;
	struct namenode *namenode = reports->namenode;
	bool wanted = !namenode->gateway->stopping && namenode->registration;
	if (wanted && !result->code) {
		for (size_t i = 0; i < result->page.count; i++)
			add_entry(reports->listing, &reports->listing->page[i]);
		if (result->page.more) {
			list_after(reports, &result->page.next);
			return;
		}
		send_full(reports);
	} else {
		reports->full_due_ns = 0;
		if (wanted)
			LOG(namenode->gateway, WARNING, "cannot list the blocks: %s",
			    result->message);
	}
	evbuffer_free(reports->listing->varints);
	free(reports->listing);
	reports->listing = NULL;
}

static void list_after(struct reports *reports, const struct replica_id *after)
{
	struct gateway *gateway = reports->namenode->gateway;
	struct replica_list request = {.pool = gateway->pool, .after = after, .local = true};
	must_call(replica_list_async(gateway->replica, &request, reports->listing->page,
				     PAGE_ENTRIES, on_page, reports));
}

static void begin_full(struct reports *reports)
{
	reports->listing = NEW(struct listing);
	reports->listing->lease = reports->lease;
	reports->listing->varints = evbuffer_new();
	reports->lease = 0;
	reports->full_due_ns = monotonic_ns() + reports->namenode->gateway->options->full_report_ns;
	list_after(reports, NULL);
}

static void send_what_is_due(struct reports *reports)
{
	if (reports->sending || reports->listing || !reports->namenode->registration)
		return;
	if (reports->lease)
		begin_full(reports);
	else if (reports->urgent && reports->changes)
		send_changes(reports);
}

void reports_want_full(struct reports *reports)
{
	reports->full_due_ns = 0;
	if (reports->namenode->registration)
		gateway_tick(reports->namenode->gateway);
}

void reports_start_over(struct reports *reports)
{
	forget_all(reports);
	reports_want_full(reports);
}

bool reports_need_lease(const struct reports *reports)
{
	return !reports->lease && !reports->listing && monotonic_ns() >= reports->full_due_ns;
}

void reports_after_heartbeat(struct reports *reports, uint64_t lease)
{
	if (lease)
		reports->lease = lease;
	reports->urgent = true;
	send_what_is_due(reports);
}

void reports_cut_off(struct reports *reports)
{
	reports->lease = 0;
	settle_changes(reports, false);
}

static void on_send_soon(int fd UNUSED, short what UNUSED, void *reports)
{
	send_what_is_due(reports);
}

struct reports *reports_new(struct namenode *namenode)
{
	struct reports *reports = NEW(struct reports);
	reports->namenode = namenode;
	reports->send_soon = evtimer_new(namenode->gateway->base, on_send_soon, reports);
	return reports;
}

void reports_free(struct reports *reports)
{
	forget_all(reports);
	event_free(reports->send_soon);
	free(reports);
}

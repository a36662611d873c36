#include "cluster/roster.h"

#include <stdio.h>
#include <string.h>

#include "base/checksum.h"
#include "base/memory.h"

#define IDENTITY_NOTE "cluster/identity"
#define MEMBER_NOTES "cluster/member/"

static void save_note(struct core *core, const char *member, const struct member_note *note,
		      store_done *done, void *context)
{
	char name[STORE_NOTE_NAME_MAX + 1];
	snprintf(name, sizeof name, MEMBER_NOTES "%s", member);
	cluster_write_note(core, name, member_note_layout, note, done, context);
}

static void save(struct peer *peer)
{
	save_note(peer->core, peer->member.name, &peer->note, NULL, NULL);
}

static struct member_note load_note(const struct core *core, const char *member)
{
	char name[STORE_NOTE_NAME_MAX + 1];
	snprintf(name, sizeof name, MEMBER_NOTES "%s", member);
	struct member_note note;
	return cluster_read_note(core, name, member_note_layout, &note) ? note
									: (struct member_note){0};
}

void roster_load(struct peer *peer)
{
	struct core *core = peer->core;
	peer->note = load_note(core, peer->member.name);
	uint64_t *identity = &peer->gossip.identity;
	if (!peer_is_self(peer) ||
	    cluster_read_note(core, IDENTITY_NOTE, identity_note_layout, identity))
		return;
	*identity = random_next(&core->random);
	cluster_write_note(core, IDENTITY_NOTE, identity_note_layout, identity, NULL, NULL);
}

void roster_check_identity(struct peer *peer)
{
	if (peer->gossip.identity == peer->note.identity)
		return;
	peer->note.identity = peer->gossip.identity;
	peer->note.barred = false;
	save(peer);
}

struct former_member {
	const struct core *core;
	char name[NAME_BYTES];
	struct member_note note;
};

static void find_unbarred(void *context, const char *note_name, struct slice value)
{
	struct former_member *found = context;
	const char *name = note_name + strlen(MEMBER_NOTES);
	struct member_note note;
	if (peer_find(found->core, node_id_of(name)) ||
	    !codec_decode(member_note_layout, (struct message){.head = value}, &note) ||
	    note.barred)
		return;
	snprintf(found->name, sizeof found->name, "%s", name);
	found->note = note;
}

void roster_bar_former_members(struct core *core)
{
	for (size_t i = 0; i < PEERS_MAX; i++) {
		struct former_member former = {.core = core};
		store_notes(core->store, MEMBER_NOTES, find_unbarred, &former);
		if (!former.name[0])
			return;
		former.note.barred = true;
		save_note(core, former.name, &former.note, NULL, NULL);
	}
}

static void list_barred(void *context, const char *note_name, struct slice value)
{
	struct member_list *roster = context;
	const char *name = note_name + strlen(MEMBER_NOTES);
	struct member_note note;
	if (roster->barred_count == MEMBER_LIST_MAX || !name_is_valid(name) ||
	    !codec_decode(member_note_layout, (struct message){.head = value}, &note) ||
	    !note.barred)
		return;
	struct barred_node *barred = &roster->barred[roster->barred_count++];
	snprintf(barred->name, sizeof barred->name, "%s", name);
	barred->identity = note.identity;
}

/* A node that is new, or has new disks, would otherwise take deleted blocks from a barred one. */
static void learn_barred(struct core *core, const struct member_list *roster)
{
	for (size_t i = 0; i < roster->barred_count; i++) {
		const struct barred_node *barred = &roster->barred[i];
		struct peer *peer = peer_find(core, node_id_of(barred->name));
		struct member_note note = load_note(core, barred->name);
		bool met_since = note.identity && (peer || note.identity != barred->identity);
		if (note.barred || met_since || (peer && peer_is_self(peer)))
			continue;
		note.identity = barred->identity;
		note.barred = true;
		save_note(core, barred->name, &note, NULL, NULL);
		if (peer)
			peer->note = note;
	}
}

/* Duties */

static struct roster_entry entry_of(const struct peer *peer)
{
	struct roster_entry entry = {.duty = peer->note.duty};
	memcpy(entry.name, peer->member.name, sizeof entry.name);
	return entry;
}

static void compute_digests(struct core *core)
{
	struct gossip *own = &core->cluster->self->gossip;
	own->list_digest = own->roster_digest = 0;
	FOR_EACH_PEER (peer, core) {
		struct roster_entry entry = entry_of(peer);
		struct message encoded = codec_encode(roster_entry_layout, &entry);
		own->list_digest = crc32c(own->list_digest, entry.name, strlen(entry.name) + 1);
		own->roster_digest =
			crc32c(own->roster_digest, encoded.head.data, encoded.head.length);
		message_release(&encoded);
	}
}

void roster_list_changed(struct core *core)
{
	compute_digests(core);
	FOR_EACH_PEER (peer, core)
		peer->roster_digest_read = 0;
}

void roster_stop(struct peer *peer)
{
	if (peer->roster_call)
		rpc_cancel(peer->roster_call);
	peer->roster_call = NULL;
}

/* A node that takes the same name later starts in service. */
void roster_peer_removed(struct peer *peer)
{
	roster_stop(peer);
	if (!peer->note.duty.version)
		return;
	peer->note.duty = (struct duty_record){0};
	save(peer);
}

enum member_duty roster_duty(const struct peer *peer)
{
	const struct duty_record *record = &peer->note.duty;
	bool over = record->duty == DUTY_MAINTENANCE && peer->core->wall_s >= record->until_wall_s;
	return over ? DUTY_IN_SERVICE : record->duty;
}

void roster_set_duty(struct peer *peer, enum member_duty duty, uint64_t until_wall_s,
		     store_done *done, void *context)
{
	struct core *core = peer->core;
	/* The time lets a later order win even if it is given where an earlier one is unknown. */
	uint64_t version = MAX(peer->note.duty.version + 1, core->wall_s);
	peer->note.duty = (struct duty_record){version, core->settings->self, duty, until_wall_s};
	save_note(core, peer->member.name, &peer->note, done, context);
	compute_digests(core);
	members_refresh(core);
}

static void merge_duties(struct core *core, const struct member_list *roster)
{
	for (size_t i = 0; i < roster->count; i++) {
		const struct duty_record *theirs = &roster->entries[i].duty;
		struct peer *peer = peer_find(core, node_id_of(roster->entries[i].name));
		if (!peer)
			continue;
		struct duty_record *ours = &peer->note.duty;
		if (theirs->version > ours->version ||
		    (theirs->version == ours->version && theirs->author > ours->author)) {
			*ours = *theirs;
			save(peer);
		}
	}
	compute_digests(core);
	members_refresh(core);
}

/* Differences between lists */

static void add_difference(struct peer *peer, const char *verb, const char *name)
{
	size_t used = strlen(peer->difference);
	snprintf(peer->difference + used, sizeof peer->difference - used, "%s%s %s",
		 used ? ", " : "", verb, name);
}

static bool roster_lists(const struct member_list *roster, const char *name)
{
	for (size_t i = 0; i < roster->count; i++)
		if (strcmp(roster->entries[i].name, name) == 0)
			return true;
	return false;
}

static void note_difference(struct peer *other, const struct member_list *roster)
{
	struct core *core = other->core;
	other->difference[0] = '\0';
	if (other->gossip.list_digest == core->cluster->self->gossip.list_digest)
		return;
	for (size_t i = 0; i < roster->count; i++)
		if (!peer_find(core, node_id_of(roster->entries[i].name)))
			add_difference(other, "also lists", roster->entries[i].name);
	FOR_EACH_PEER (peer, core)
		if (!roster_lists(roster, peer->member.name))
			add_difference(other, "does not list", peer->member.name);
}

static void roster_answered(void *context, node_id node UNUSED, struct message body,
			    const struct error *error)
{
	struct peer *peer = context;
	peer->roster_call = NULL;
	if (error) {
		peer->roster_digest_read = 0;
		return;
	}
	struct member_list *roster = NEW(struct member_list);
	if (cluster_decode(peer->core, member_list_layout, body, roster)) {
		note_difference(peer, roster);
		learn_barred(peer->core, roster);
		merge_duties(peer->core, roster);
	}
	free(roster);
}

void roster_compare(struct peer *peer)
{
	struct core *core = peer->core;
	uint32_t digest = peer->gossip.roster_digest;
	if (!peer->member.alive || peer->roster_call || digest == peer->roster_digest_read)
		return;
	bool read_before = peer->roster_digest_read;
	peer->roster_digest_read = digest;
	if (read_before && digest == core->cluster->self->gossip.roster_digest)
		peer->difference[0] = '\0';
	else
		peer->roster_call = rpc_call(core, peer->member.id, REQUEST(CLUSTER_ROSTER), NULL,
					     NULL, LANE_CONTROL, roster_answered, peer);
}

static void serve_roster(struct core *core, const struct rpc_caller *caller,
			 struct message body UNUSED)
{
	_Static_assert((int)PEERS_MAX <= (int)MEMBER_LIST_MAX, "a roster lists every member");
	struct member_list *roster = NEW(struct member_list);
	FOR_EACH_PEER (peer, core)
		roster->entries[roster->count++] = entry_of(peer);
	store_notes(core->store, MEMBER_NOTES, list_barred, roster);
	rpc_reply(core, caller, member_list_layout, roster);
	free(roster);
}

void roster_start(struct core *core)
{
	rpc_serve(core, REQUEST(CLUSTER_ROSTER), serve_roster);
}

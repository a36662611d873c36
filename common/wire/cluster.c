#include "wire/cluster.h"

#include <string.h>

#include "base/random.h"

uint32_t node_set_digest(const struct node_set *set)
{
	uint32_t digest = 0;
	for (size_t i = 0; i < set->count; i++)
		digest += (uint32_t)random_next(&(struct random){set->nodes[i]});
	return digest;
}

/* Returns how many items follow: none after a failure. */
static size_t codec_count(struct codec *codec, uint16_t *count, size_t most)
{
	codec_u16(codec, count);
	codec_require(codec, *count <= most);
	return codec->failed ? 0 : *count;
}

void gossip_layout(struct codec *codec, void *fields)
{
	struct gossip *gossip = fields;
	codec_u64(codec, &gossip->identity);
	codec_u32(codec, &gossip->list_digest);
	codec_u32(codec, &gossip->roster_digest);
	codec_u64(codec, &gossip->capacity_bytes);
	codec_u64(codec, &gossip->used_bytes);
	codec_u64(codec, &gossip->free_bytes);
	codec_u64(codec, &gossip->booked_bytes);
	codec_u64(codec, &gossip->buffered_bytes);
	codec_u64(codec, &gossip->block_count);
	codec_bool(codec, &gossip->has_disks);
	codec_bool(codec, &gossip->disks_stalled);
	codec_bool(codec, &gossip->busy);
	codec_bool(codec, &gossip->catching_up);
	codec_bool(codec, &gossip->searching);
	codec_u64(codec, &gossip->healing_blocks);
	codec_u64(codec, &gossip->healing_bytes);
	codec_u64(codec, &gossip->stuck_blocks);
	codec_u64(codec, &gossip->exposed_blocks);
	codec_u64(codec, &gossip->fetched_bytes);
	codec_u64(codec, &gossip->moving_bytes);
	codec_node_set(codec, &gossip->unheard);
	codec_node_set(codec, &gossip->refused);
	codec_u64(codec, &gossip->probed_bytes_per_s);
}

void duty_record_layout(struct codec *codec, void *fields)
{
	struct duty_record *record = fields;
	codec_u64(codec, &record->version);
	codec_u32(codec, &record->author);
	codec_enum(codec, &record->duty, DUTY_DRAINING);
	codec_u64(codec, &record->until_wall_s);
}

void roster_entry_layout(struct codec *codec, void *fields)
{
	struct roster_entry *entry = fields;
	codec_name(codec, entry->name);
	duty_record_layout(codec, &entry->duty);
}

void member_list_layout(struct codec *codec, void *fields)
{
	struct member_list *roster = fields;
	size_t count = codec_count(codec, &roster->count, MEMBER_LIST_MAX);
	for (size_t i = 0; i < count; i++)
		roster_entry_layout(codec, &roster->entries[i]);
	count = codec_count(codec, &roster->barred_count, MEMBER_LIST_MAX);
	for (size_t i = 0; i < count; i++) {
		codec_name(codec, roster->barred[i].name);
		codec_u64(codec, &roster->barred[i].identity);
	}
}

void member_note_layout(struct codec *codec, void *fields)
{
	struct member_note *note = fields;
	codec_u64(codec, &note->identity);
	codec_bool(codec, &note->barred);
	duty_record_layout(codec, &note->duty);
}

void identity_note_layout(struct codec *codec, void *fields)
{
	codec_u64(codec, fields);
}

void cursor_note_layout(struct codec *codec, void *fields)
{
	struct cursor_note *note = fields;
	codec_u64(codec, &note->own_epoch);
	codec_u64(codec, &note->peer_epoch);
	codec_u64(codec, &note->applied);
	codec_u64(codec, &note->healed);
}

void changes_request_layout(struct codec *codec, void *fields)
{
	struct changes_request *request = fields;
	codec_u64(codec, &request->epoch);
	codec_u64(codec, &request->cursor);
	codec_u64(codec, &request->acknowledged);
	codec_bool(codec, &request->all_copies);
}

/* In a list, a pool's name is left out when it is that of the key before. */
static void listed_key(struct codec *codec, struct block_key *key, const struct block_key *before)
{
	bool decoding = codec->mode == CODEC_DECODE;
	bool same_pool = !decoding && before && strcmp(key->pool, before->pool) == 0;
	codec_bool(codec, &same_pool);
	codec_require(codec, before || !same_pool);
	if (!same_pool || !before)
		codec_name(codec, key->pool);
	else if (decoding)
		memcpy(key->pool, before->pool, sizeof key->pool);
	codec_bytes(codec, key->id, sizeof key->id);
}

static void listed_change(struct codec *codec, struct change *change,
			  const struct block_key *before)
{
	listed_key(codec, &change->key, before);
	codec_enum(codec, &change->kind, CHANGE_COPY);
	if (change->kind != CHANGE_COPY) {
		codec_u64(codec, &change->generation);
		codec_require(codec, change->generation > 0);
		return;
	}
	codec_u64(codec, &change->length);
	codec_u32(codec, &change->replicas_digest);
	codec_bool(codec, &change->sealed);
	codec_bool(codec, &change->names_asker);
}

void change_layout(struct codec *codec, void *fields)
{
	listed_change(codec, fields, NULL);
}

void changes_page_layout(struct codec *codec, void *fields)
{
	struct changes_page *page = fields;
	codec_u64(codec, &page->epoch);
	codec_u64(codec, &page->cursor);
	codec_bool(codec, &page->more);
	codec_bool(codec, &page->was_apart);
	size_t count = codec_count(codec, &page->count, CHANGES_PAGE_MAX);
	for (size_t i = 0; i < count; i++)
		listed_change(codec, &page->changes[i], i ? &page->changes[i - 1].key : NULL);
}

void roll_call_request_layout(struct codec *codec, void *fields)
{
	struct roll_call_request *request = fields;
	size_t count = codec_count(codec, &request->count, ROLL_CALL_MAX);
	for (size_t i = 0; i < count; i++)
		listed_key(codec, &request->keys[i], i ? &request->keys[i - 1] : NULL);
}

void roll_call_reply_layout(struct codec *codec, void *fields)
{
	struct roll_call_reply *reply = fields;
	size_t count = codec_count(codec, &reply->count, ROLL_CALL_MAX);
	for (size_t i = 0; i < count; i++) {
		codec_u16(codec, &reply->answers[i].index);
		codec_bool(codec, &reply->answers[i].storing);
		codec_block_info(codec, &reply->answers[i].info);
	}
}

void order_layout(struct codec *codec, void *fields)
{
	struct order *order = fields;
	codec_key(codec, &order->key);
	codec_node_set(codec, &order->replicas);
	codec_require(codec, order->replicas.count > 0);
	codec_node_set(codec, &order->sources);
	codec_u64(codec, &order->length);
	codec_bool(codec, &order->sealed);
}

void census_request_layout(struct codec *codec, void *fields)
{
	struct census_request *request = fields;
	codec_bool(codec, &request->from_start);
	if (!request->from_start)
		codec_key(codec, &request->after);
	codec_node_set(codec, &request->stopping);
}

void census_page_layout(struct codec *codec, void *fields)
{
	struct census_page *page = fields;
	codec_bool(codec, &page->more);
	if (page->more)
		codec_key(codec, &page->next);
	size_t count = codec_count(codec, &page->count, ROLL_CALL_MAX);
	for (size_t i = 0; i < count; i++) {
		struct census_entry *entry = &page->entries[i];
		listed_key(codec, &entry->key, i ? &page->entries[i - 1].key : NULL);
		codec_u64(codec, &entry->length);
		codec_u8(codec, &entry->wanted);
		codec_u8(codec, &entry->intact);
		codec_u8(codec, &entry->damaged);
		codec_u8(codec, &entry->remaining);
		codec_bool(codec, &entry->sealed);
		codec_bool(codec, &entry->being_written);
		codec_bool(codec, &entry->first);
	}
}

void scrub_order_layout(struct codec *codec, void *fields)
{
	codec_bool(codec, fields);
}

void scrub_report_layout(struct codec *codec, void *fields)
{
	struct scrub_report *report = fields;
	codec_bool(codec, &report->running);
	codec_u64(codec, &report->checked_bytes);
	codec_u64(codec, &report->total_bytes);
	codec_u64(codec, &report->damaged_blocks);
}

void rebalance_order_layout(struct codec *codec, void *fields)
{
	struct rebalance_order *order = fields;
	codec_u8(codec, &order->threshold_percent);
	codec_require(codec, order->threshold_percent <= 100);
}

#include "wire/client.h"

#define IN_RING (UINT32_C(1) << 31)

static void header_layout(struct codec *codec, void *fields)
{
	struct client_header *header = fields;
	codec_u32(codec, &header->head_bytes);
	uint32_t payload = header->payload_bytes | (header->in_ring ? IN_RING : 0);
	codec_u32(codec, &payload);
	header->payload_bytes = payload & ~IN_RING;
	header->in_ring = payload & IN_RING;
	codec_u64(codec, &header->call);
	codec_u8(codec, &header->type);
}

size_t client_measure(const struct client_message *message)
{
	return CLIENT_HEADER_BYTES + codec_measure(message->layout, message->fields);
}

void client_encode(const struct client_message *message, struct slice into)
{
	struct client_header header = {into.length - CLIENT_HEADER_BYTES, message->payload.length,
				       message->call, message->type, message->in_ring};
	struct codec codec = codec_encoder(into);
	header_layout(&codec, &header);
	message->layout(&codec, (void *)message->fields);
}

struct client_header client_header_decode(const uint8_t bytes[CLIENT_HEADER_BYTES])
{
	struct client_header header = {0};
	codec_decode(header_layout,
		     (struct message){.head = slice_view(bytes, CLIENT_HEADER_BYTES)}, &header);
	return header;
}

uint64_t client_body_bytes(const struct client_header *header)
{
	return (uint64_t)header->head_bytes + (header->in_ring ? 0 : header->payload_bytes);
}

struct message client_split(const struct client_header *header, struct slice body)
{
	return (struct message){slice_part(body, 0, header->head_bytes),
				slice_part(body, header->head_bytes, header->payload_bytes)};
}

unsigned client_slots(enum client_request type)
{
	if (type == CLIENT_OPEN)
		return 0;
	return type == CLIENT_LIST || type == CLIENT_ADMIN ? CLIENT_LARGE_REPLY_SLOTS : 1;
}

static void id_field(struct codec *codec, struct replica_id *id)
{
	codec_bytes(codec, id->bytes, sizeof id->bytes);
}

static void state_field(struct codec *codec, enum replica_state *state)
{
	codec_enum(codec, state, REPLICA_STATE_SEALED);
}

/* A count in a size_t, as a u16 of at most `most`. */
static void count_field(struct codec *codec, size_t *count, size_t most)
{
	uint16_t number = codec->mode == CODEC_DECODE ? 0 : *count;
	codec_u16(codec, &number);
	if (codec->mode != CODEC_DECODE)
		return;
	codec_require(codec, number <= most);
	*count = codec->failed ? 0 : number;
}

void client_empty_layout(struct codec *codec UNUSED, void *fields UNUSED)
{
}

void client_hello_layout(struct codec *codec, void *fields)
{
	struct client_hello *hello = fields;
	codec_u32(codec, &hello->magic);
	codec_require(codec, hello->magic == CLIENT_MAGIC);
	codec_u16(codec, &hello->version);
}

void client_error_layout(struct codec *codec, void *fields)
{
	codec_error(codec, fields);
}

void client_number_layout(struct codec *codec, void *fields)
{
	codec_u64(codec, fields);
}

void client_name_layout(struct codec *codec, void *fields)
{
	codec_name(codec, fields);
}

void client_block_layout(struct codec *codec, void *fields)
{
	struct client_block *block = fields;
	codec_key(codec, &block->key);
	codec_u64(codec, &block->generation);
	codec_enum(codec, &block->node_count, REPLICA_NODES_MAX);
	for (unsigned i = 0; i < block->node_count; i++)
		codec_name(codec, block->nodes[i]);
}

void client_open_layout(struct codec *codec, void *fields)
{
	struct client_open *open = fields;
	client_block_layout(codec, &open->block);
	codec_attributes(codec, &open->attributes);
	codec_bool(codec, &open->announce);
	codec_bool(codec, &open->reopen);
	codec_u64(codec, &open->reopen_length);
	codec_u64(codec, &open->expected_length);
	codec_u64(codec, &open->deadline_ms);
	codec_u64(codec, &open->reservation);
	codec_u32(codec, &open->patience_ms);
}

void client_append_layout(struct codec *codec, void *fields)
{
	struct client_append *append = fields;
	codec_u64(codec, &append->backlog_bytes);
	codec_span(codec, &append->span);
	codec_require(codec, append->span.data.length > 0);
}

void client_barrier_layout(struct codec *codec, void *fields)
{
	codec_enum(codec, fields, CLIENT_ABORT);
}

void client_read_layout(struct codec *codec, void *fields)
{
	struct client_read *read = fields;
	client_block_layout(codec, &read->block);
	codec_u64(codec, &read->offset);
	codec_u64(codec, &read->length);
	codec_u64(codec, &read->credit_bytes);
	codec_bool(codec, &read->local);
	codec_bool(codec, &read->unsealed);
}

void client_found_layout(struct codec *codec, void *fields)
{
	struct client_found *found = fields;
	codec_u64(codec, &found->generation);
	codec_u64(codec, &found->block_length);
	state_field(codec, &found->state);
	codec_u64(codec, &found->coming_bytes);
}

void client_data_layout(struct codec *codec, void *fields)
{
	codec_span(codec, fields);
}

void client_list_layout(struct codec *codec, void *fields)
{
	struct client_list *list = fields;
	codec_key(codec, &list->after);
	codec_bool(codec, &list->from_start);
	codec_bool(codec, &list->local);
	codec_u32(codec, &list->limit);
	codec_require(codec, list->limit >= 1 && list->limit <= REPLICA_LIST_MAX);
}

void client_page_layout(struct codec *codec, void *fields)
{
	struct client_page *reply = fields;
	codec_bool(codec, &reply->page.more);
	id_field(codec, &reply->page.next);
	codec_u32(codec, &reply->page.absent_nodes);
	count_field(codec, &reply->page.count, reply->capacity);
	for (size_t i = 0; i < reply->page.count; i++) {
		struct replica_entry *entry = &reply->entries[i];
		id_field(codec, &entry->id);
		codec_u64(codec, &entry->generation);
		codec_u64(codec, &entry->length);
		state_field(codec, &entry->state);
		codec_enum(codec, &entry->copies, UINT8_MAX);
	}
}

static void space_field(struct codec *codec, struct replica_space *space)
{
	codec_u64(codec, &space->capacity_bytes);
	codec_u64(codec, &space->used_bytes);
	codec_u64(codec, &space->free_bytes);
	codec_u64(codec, &space->copies);
}

void client_usage_layout(struct codec *codec, void *fields)
{
	struct replica_usage *usage = fields;
	codec_name(codec, usage->cluster_name);
	codec_name(codec, usage->node_name);
	space_field(codec, &usage->node);
	space_field(codec, &usage->cluster);
	codec_u64(codec, &usage->pool_bytes);
	codec_u32(codec, &usage->working_disks);
	codec_u32(codec, &usage->disks);
	codec_u32(codec, &usage->nodes_up);
	codec_u32(codec, &usage->nodes);
}

void client_subscribe_layout(struct codec *codec, void *fields)
{
	struct client_subscribe *subscribe = fields;
	codec_enum(codec, &subscribe->start, START_AT_NUMBER);
	codec_u64(codec, &subscribe->number);
	codec_text(codec, subscribe->pool, sizeof subscribe->pool);
	codec_require(codec, !subscribe->pool[0] || name_is_valid(subscribe->pool));
}

void client_event_layout(struct codec *codec, void *fields)
{
	struct replica_event *event = fields;
	codec_enum(codec, &event->kind, UINT8_MAX);
	codec_u64(codec, &event->number);
	codec_u64(codec, &event->time_s);
	codec_text(codec, event->pool, sizeof event->pool);
	id_field(codec, &event->id);
	codec_u64(codec, &event->generation);
	codec_u64(codec, &event->length);
	state_field(codec, &event->state);
	codec_text(codec, event->subject, sizeof event->subject);
}

static void copy_field(struct codec *codec, struct replica_copy *copy)
{
	codec_text(codec, copy->node, sizeof copy->node);
	codec_enum(codec, &copy->code, UINT8_MAX);
	state_field(codec, &copy->state);
	codec_u64(codec, &copy->generation);
	codec_u64(codec, &copy->length);
	codec_bool(codec, &copy->damaged);
	codec_bool(codec, &copy->leaving);
}

void client_result_layout(struct codec *codec, void *fields)
{
	struct replica_result *result = fields;
	codec_enum(codec, &result->code, UINT8_MAX);
	codec_text(codec, result->message, ERROR_TEXT_BYTES);
	id_field(codec, &result->id);
	codec_u64(codec, &result->generation);
	codec_u64(codec, &result->length);
	state_field(codec, &result->state);
	count_field(codec, &result->attributes_length, REPLICA_ATTRIBUTES_MAX);
	codec_bytes(codec, result->attributes, result->attributes_length);
	count_field(codec, &result->copy_count, REPLICA_NODES_MAX);
	for (size_t i = 0; i < result->copy_count; i++)
		copy_field(codec, &result->copies[i]);
}

#include "wire/replicate.h"

static void codec_lineage(struct codec *codec, struct lineage *lineage)
{
	codec_u64(codec, &lineage->generation);
	codec_u32(codec, &lineage->origin);
}

static void codec_block_length(struct codec *codec, uint64_t *length)
{
	codec_u64(codec, length);
	codec_require(codec, *length <= REPLICA_BLOCK_MAX);
}

static void codec_opening(struct codec *codec, struct write_opening *opening)
{
	codec_key(codec, &opening->key);
	codec_lineage(codec, &opening->lineage);
	codec_require(codec, opening->lineage.generation > 0);
	codec_node_set(codec, &opening->replicas);
	codec_attributes(codec, &opening->attributes);
	codec_block_length(codec, &opening->kept_length);
	if (opening->kept_length)
		codec_lineage(codec, &opening->base);
}

void write_step_layout(struct codec *codec, void *fields)
{
	struct write_step *step = fields;
	codec_u64(codec, &step->write);
	codec_bool(codec, &step->opens);
	codec_bool(codec, &step->appends);
	codec_enum(codec, &step->mark, MARK_CLOSE);
	if (step->opens)
		codec_opening(codec, &step->opening);
	if (step->appends)
		codec_span(codec, &step->span);
}

void write_progress_layout(struct codec *codec, void *fields)
{
	struct write_progress *progress = fields;
	codec_u64(codec, &progress->write);
	codec_u64(codec, &progress->barrier);
	codec_error(codec, &progress->error);
}

void block_query_layout(struct codec *codec, void *fields)
{
	struct block_query *query = fields;
	codec_key(codec, &query->key);
	codec_u64(codec, &query->generation);
	codec_bool(codec, &query->wants_attributes);
	codec_bool(codec, &query->fences);
}

void block_report_layout(struct codec *codec, void *fields)
{
	struct block_report *report = fields;
	codec_block_info(codec, &report->info);
	codec_bool(codec, &report->has_attributes);
	if (report->has_attributes)
		codec_attributes(codec, &report->attributes);
}

void range_query_layout(struct codec *codec, void *fields)
{
	struct range_query *query = fields;
	codec_key(codec, &query->key);
	codec_lineage(codec, &query->lineage);
	codec_block_length(codec, &query->offset);
	codec_u32(codec, &query->length);
	codec_require(codec, query->length > 0);
	codec_u8(codec, &query->copies_left);
}

void span_layout(struct codec *codec, void *fields)
{
	codec_span(codec, fields);
}

void pull_order_layout(struct codec *codec, void *fields)
{
	struct pull_order *order = fields;
	codec_key(codec, &order->key);
	codec_u64(codec, &order->least_generation);
	codec_node_set(codec, &order->hint);
	codec_node_set(codec, &order->replicas);
	codec_lineage(codec, &order->target);
	codec_lineage(codec, &order->base);
	codec_block_length(codec, &order->length);
}

void list_query_layout(struct codec *codec, void *fields)
{
	struct list_query *query = fields;
	codec_key(codec, &query->after);
	codec_bool(codec, &query->from_start);
	codec_u32(codec, &query->limit);
	codec_require(codec, query->limit > 0 && query->limit <= REPLICA_LIST_MAX);
}

void list_report_layout(struct codec *codec, void *fields)
{
	struct list_report *report = fields;
	codec_bool(codec, &report->more);
	codec_u32(codec, &report->count);
	codec_require(codec, report->count <= REPLICA_LIST_MAX && (report->count || !report->more));
	for (size_t i = 0; i < report->count && !codec->failed; i++) {
		struct listed_block *block = &report->blocks[i];
		codec_bytes(codec, block->id, sizeof block->id);
		codec_enum(codec, &block->state, COPY_SEALED);
		codec_u64(codec, &block->generation);
		codec_block_length(codec, &block->length);
		codec_u64(codec, &block->buried);
	}
}

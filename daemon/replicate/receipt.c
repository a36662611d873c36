#include "replicate/receipt.h"

#include <uthash.h>

#include "base/memory.h"
#include "replicate/rpc.h"
#include "replicate/state.h"

struct receipts {
	node_id sender;
	size_t length;
	UT_hash_handle hh;
	uint8_t bytes[2048];
};

static void receipts_layout(struct codec *codec, void *fields)
{
	struct receipts *receipts = fields;
	codec_bytes(codec, receipts->bytes, receipts->length);
}

static void flush(struct core *core, struct receipts *receipts)
{
	rpc_notify(core, receipts->sender, PEER_WRITE_PROGRESS, receipts_layout, receipts);
	receipts->length = 0;
}

static void flush_all(struct timer *timer)
{
	struct replicate *replicate = CONTAINER_OF(timer, struct replicate, receipt_timer);
	for (struct receipts *receipts = replicate->receipts; receipts;
	     receipts = receipts->hh.next)
		flush(replicate->core, receipts);
	FREE_HASH_TABLE(replicate->receipts);
}

void receipt_send(struct core *core, node_id sender, uint64_t write, uint64_t barrier,
		  const struct error *error)
{
	struct replicate *replicate = core->replicate;
	struct receipts *receipts;
	HASH_FIND(hh, replicate->receipts, &sender, sizeof sender, receipts);
	if (!receipts) {
		receipts = NEW(struct receipts);
		receipts->sender = sender;
		HASH_ADD(hh, replicate->receipts, sender, sizeof sender, receipts);
	}
	struct write_progress progress = {.write = write, .barrier = barrier};
	if (error)
		progress.error = *error;
	size_t length = codec_measure(write_progress_layout, &progress);
	if (receipts->length + length > sizeof receipts->bytes)
		flush(core, receipts);
	struct codec codec = codec_encoder(slice_view(receipts->bytes + receipts->length, length));
	write_progress_layout(&codec, &progress);
	receipts->length += length;
	timer_ensure(core, &replicate->receipt_timer, 0, flush_all);
}

void receipts_free(struct core *core)
{
	timer_stop(core, &core->replicate->receipt_timer);
	FREE_HASH_TABLE(core->replicate->receipts);
}

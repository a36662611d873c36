#include "replicate/replicate.h"

#include "base/memory.h"
#include "replicate/channel.h"
#include "replicate/holder.h"
#include "replicate/intake.h"
#include "replicate/pull.h"
#include "replicate/receipt.h"
#include "replicate/state.h"
#include "replicate/write_state.h"
#include "rmp/rmp.h"

struct replicate *replicate_new(struct core *core)
{
	struct replicate *replicate = core->replicate = NEW(struct replicate);
	*replicate = (struct replicate){core, .counters = {REPLICATE_COUNTERS(COUNTER_VALUE)}};
	TAILQ_INIT(&replicate->channels);
	holder_start(core);
	writes_start(core);
	return replicate;
}

void replicate_free_writes(struct core *core)
{
	writes_free(core);
	channels_free(core);
}

void replicate_free(struct core *core)
{
	pulls_free(core);
	intakes_free(core);
	receipts_free(core);
	holder_free(core);
	free(core->replicate);
}

void replicate_stream_message(struct core *core, node_id sender, uint64_t stream_id,
			      struct message message)
{
	struct write_step step;
	step.opening.base = (struct lineage){0};
	if (codec_decode(write_step_layout, message, &step)) {
		intake_step(core, sender, stream_id, &step);
		return;
	}
	COUNT(core, malformed_messages, 1);
	rmp_disconnect(core->rmp, sender, "it sent a malformed write");
}

void replicate_stream_ended(struct core *core, node_id sender, uint64_t stream_id)
{
	intake_stream_ended(core, sender, stream_id);
}

void replicate_session_ended(struct core *core, node_id peer)
{
	channels_session_ended(core, peer);
}

void replicate_poll(struct core *core)
{
	channels_poll(core);
}

void replicate_begin_stop(struct core *core)
{
	core->replicate->stopping = true;
}

bool replicate_is_idle(const struct core *core)
{
	const struct replicate *replicate = core->replicate;
	for (const struct write *write = replicate->writes; write; write = write->hh.next)
		if (!write->finished)
			return false;
	return !replicate->intakes && !replicate->receipts;
}

bool replicate_is_storing(const struct core *core, const struct block_key *key)
{
	return intake_is_open(core, key) || pull_is_storing(core, key) ||
	       write_is_minting(core, key);
}

struct counter_list replicate_counters(const struct core *core)
{
	return COUNTER_LIST(core->replicate->counters);
}

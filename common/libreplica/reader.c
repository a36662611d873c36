/* Reads, into a buffer or to a sink. Every byte is checked here, at the end of its way. */
#include <inttypes.h>

#include "libreplica/handle.h"

enum { DEFAULT_WINDOW_BYTES = 4 * 1024 * 1024 };

static void return_credit(struct call *call)
{
	struct read_state *read = &call->read;
	bool all_granted = read->found.coming_bytes - call->result.read_bytes <=
			   read->window_bytes - read->owed_credit_bytes;
	if (call->paused || all_granted || read->owed_credit_bytes < read->window_bytes / 4)
		return;
	connection_send(call->replica,
			&(struct client_message){CLIENT_GRANT, call->id, client_number_layout,
						 .fields = &read->owed_credit_bytes});
	read->owed_credit_bytes = 0;
}

static void pour(struct call *call, struct slice data)
{
	struct read_state *read = &call->read;
	call->replica->callbacks++;
	enum replica_flow flow =
		read->sink(read->sink_context, &call->result, data.data, data.length);
	call->result.read_bytes += data.length;
	read->owed_credit_bytes += data.length;
	if (flow == REPLICA_STOP)
		call_fail(call, &(struct error){REPLICA_CANCELLED, "stopped by the caller"});
	if (call->ended)
		return;
	if (flow == REPLICA_PAUSE && read->may_pause) {
		call->paused = true;
		call_progress(call);
	}
	return_credit(call);
}

static bool take_data(struct call *call, struct message message)
{
	struct read_state *read = &call->read;
	uint64_t *read_bytes = &call->result.read_bytes;
	struct span span;
	if (!codec_decode(client_data_layout, message, &span) || !span.data.length ||
	    span.offset != read->offset + *read_bytes ||
	    span.data.length > read->found.coming_bytes - *read_bytes)
		return false;
	if (!span_is_intact(&span)) {
		struct error error;
		fail(&error, REPLICA_DAMAGED,
		     "bytes %" PRIu64 " to %" PRIu64 " changed on their way from the daemon",
		     span.offset, span_end(&span));
		call_fail(call, &error);
	} else if (read->sink) {
		pour(call, span.data);
	} else {
		memcpy(read->buffer + *read_bytes, span.data.data, span.data.length);
		*read_bytes += span.data.length;
	}
	return true;
}

static void describe_copy(struct call *call)
{
	call->result.id = call->read.id;
	call->result.generation = call->read.found.generation;
	call->result.length = call->read.found.block_length;
	call->result.state = call->read.found.state;
}

static bool read_receive(struct call *call, enum client_reply type, struct message message)
{
	struct read_state *read = &call->read;
	if (read->is_found)
		return type == CLIENT_DATA && take_data(call, message);
	read->is_found = type == CLIENT_FOUND &&
			 codec_decode(client_found_layout, message, &read->found) &&
			 read->found.coming_bytes <= read->most_bytes;
	describe_copy(call);
	return read->is_found;
}

static void read_ending(struct call *call)
{
	const struct read_state *read = &call->read;
	describe_copy(call);
	if (!call->result.code &&
	    (!read->is_found || call->result.read_bytes != read->found.coming_bytes))
		call_set_error(call, &(struct error){REPLICA_NO_DAEMON,
						     "the daemon ended the read early"});
}

static const struct call_kind read_kind = {read_receive, read_ending};

replica_call reader_start(struct replica *replica, const struct replica_read *request,
			  struct read_state state, replica_done *done, void *context)
{
	struct call *call = call_new(replica, "read", &read_kind, done, context);
	struct client_read read;
	struct error error;
	if (!call)
		return 0;
	if (!require(request, "the request is NULL", &error) ||
	    !take_block(&request->block, &read.block, &error) ||
	    !require(state.sink || state.buffer || !request->length,
		     "the buffer or the sink is NULL", &error))
		return call_refuse(call, &error);
	state.id = request->block.id;
	state.offset = read.offset = request->offset;
	state.most_bytes = read.length = request->length;
	state.window_bytes = request->window_bytes ? MAX(request->window_bytes, PIECE_BYTES)
						   : DEFAULT_WINDOW_BYTES;
	read.credit_bytes = state.sink ? state.window_bytes : request->length;
	read.local = request->local;
	read.unsealed = request->unsealed;
	call->read = state;
	return call_submit(call, (struct client_message){CLIENT_READ, .layout = client_read_layout,
							 .fields = &read});
}

replica_call replica_read_async(struct replica *replica, const struct replica_read *request,
				void *buffer, replica_done *done, void *context)
{
	return reader_start(replica, request, (struct read_state){.buffer = buffer}, done, context);
}

replica_call replica_stream_async(struct replica *replica, const struct replica_read *request,
				  replica_sink *sink, replica_done *done, void *context)
{
	struct read_state state = {.sink = sink, .sink_context = context, .may_pause = true};
	return reader_start(replica, request, state, done, context);
}

void replica_resume(struct replica *replica, replica_call number)
{
	struct call *call = call_find(replica, number);
	if (!call || !call->paused)
		return;
	call->paused = false;
	call_progress(call);
	return_credit(call);
	loop_kick(replica);
}

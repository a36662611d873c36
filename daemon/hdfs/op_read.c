/* The operations that go through a block's bytes: read, copy and checksum. */
#include <endian.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <string.h>

#include "base/memory.h"
#include "hdfs/chores.h"
#include "hdfs/chunks.h"
#include "hdfs/ops.h"

#define OUTPUT_BYTES_MAX (256 * KIB)
#define WINDOW_BYTES MIB

struct reading {
	const Pb__PoolBlock *block;
	session_step *on_end;
	Pb__Chunking chunking;
	struct chunker chunker;
	uint64_t copy_length, offset, end;

	bool replied, paused;
	int64_t packet_number;

	EVP_MD_CTX *md5;
	uint32_t whole_crc;
};

static void resume_stream(struct session *session)
{
	struct reading *reading = session->state;
	if (reading->paused && session->call)
		replica_resume(session->gateway->replica, session->call);
	reading->paused = false;
}

static void release_reading(void *state)
{
	struct reading *reading = state;
	chunker_release(&reading->chunker);
	EVP_MD_CTX_free(reading->md5);
}

static const struct activity reading_activity = {.drained = resume_stream,
						 .release = release_reading};

static void look_up(struct session *session, const Pb__PoolBlock *block, session_step *next)
{
	struct reading *reading = NEW(struct reading);
	reading->block = block;
	session_begin(session, &reading_activity, reading);
	session_stat(session, gateway_local_block(session->gateway, block), next);
}

static bool found(struct session *session, const struct replica_result *result)
{
	struct reading *reading = session->state;
	if (op_failed(session, result))
		return false;
	reading->copy_length = result->length;
	if (chunking_decode(&reading->chunking,
			    slice_view(result->attributes, result->attributes_length)))
		return true;
	op_refuse(session, PB__STATUS__ERROR, NULL, "the block was not written through HDFS");
	return false;
}

static bool has_range(struct session *session, uint64_t offset, uint64_t length)
{
	struct reading *reading = session->state;
	if (offset <= reading->copy_length && length <= reading->copy_length - offset)
		return true;
	struct error error;
	fail(&error, REPLICA_INVALID,
	     "%" PRIu64 " bytes at %" PRIu64 " lie past the block's end at %" PRIu64, length,
	     offset, reading->copy_length);
	op_refuse(session, PB__STATUS__ERROR, NULL, error.text);
	return false;
}

static enum replica_flow on_bytes(void *context, const struct replica_result *block UNUSED,
				  const void *data, size_t length)
{
	struct session *session = context;
	struct reading *reading = session->state;
	if (session->ended)
		return REPLICA_STOP;
	chunker_feed(&reading->chunker, slice_view(data, length));
	link_send(session->link);
	reading->paused |= evbuffer_get_length(link_output(session->link)) > OUTPUT_BYTES_MAX;
	return reading->paused ? REPLICA_PAUSE : REPLICA_CONTINUE;
}

static void on_streamed(struct session *session, const struct replica_result *result)
{
	struct reading *reading = session->state;
	if (!result->code)
		chunker_finish(&reading->chunker);
	if (!result->code && reading->offset == reading->end) {
		reading->on_end(session, result);
		return;
	}
	if (result->code == REPLICA_DAMAGED)
		chores_mend(session->gateway->chores, reading->block->id);
	const char *cause = result->code ? result->message : "the block was truncated meanwhile";
	if (reading->replied) {
		/* The protocol has no word for a failure among the packets. */
		op_log_refusal(session, cause);
		session_finish(session);
	} else {
		op_refuse(session, PB__STATUS__ERROR, NULL, cause);
	}
}

/* `emit` gets the range in runs of chunks, and advances the offset. A peer covers for damage. */
static void stream(struct session *session, uint64_t offset, uint64_t end,
		   void (*emit)(void *session, struct slice run), session_step *on_end)
{
	struct reading *reading = session->state;
	reading->offset = offset;
	reading->end = end;
	reading->on_end = on_end;
	reading->chunker = (struct chunker){
		.chunk_bytes = reading->chunking.chunk_bytes, .emit = emit, .context = session};
	struct replica_read request = {
		.block = gateway_local_block(session->gateway, reading->block),
		.offset = offset,
		.length = end - offset,
		.unsealed = true,
		.window_bytes = WINDOW_BYTES};
	session_await(session,
		      replica_stream_async(session->gateway->replica, &request, on_bytes,
					   session_resume, session),
		      on_streamed);
}

/* Reads and copies. */

/* The reply waits for the first bytes, so that an early failure can still be explained. */
static void send_packet(struct session *session, struct slice data)
{
	struct reading *reading = session->state;
	struct evbuffer *output = link_output(session->link);
	if (!reading->replied) {
		Pb__OpReply__Reading start = PB__OP_REPLY__READING__INIT;
		start.chunking = &reading->chunking;
		start.offset = reading->offset;
		Pb__OpReply reply = PB__OP_REPLY__INIT;
		reply.reading = &start;
		put_delimited(output, &reply.base);
		reading->replied = true;
	}
	struct packet packet = {.offset = reading->offset,
				.number = reading->packet_number++,
				.last = !data.length,
				.checksums = chunks_checksums(&reading->chunking, data),
				.data = data};
	put_packet(output, &packet);
	slice_release(&packet.checksums);
	reading->offset += data.length;
}

static void send_run(void *session, struct slice run)
{
	send_packet(session, run);
}

/* A reader that wants to keep the connection says how the read went. */
static void take_verdict(struct session *session)
{
	struct slice input = link_input(session->link), verdict;
	enum frame frame = take_delimited(&input, REQUEST_BYTES_MAX, &verdict);
	link_keep(session->link, input);
	if (frame == FRAME_WHOLE)
		session_begin(session, &op_dispatcher, NULL);
	else if (frame == FRAME_BAD)
		session_finish(session);
}

static void end_read(struct session *session, const struct replica_result *result UNUSED)
{
	static const struct activity awaiting_verdict = {.input = take_verdict};
	send_packet(session, (struct slice){0});
	link_send(session->link);
	session->gateway->counters.blocks_read.value++;
	session_begin(session, &awaiting_verdict, NULL);
}

static void begin_read(struct session *session, const struct replica_result *result)
{
	struct reading *reading = session->state;
	const Pb__ReadOp *op = session->request;
	if (!found(session, result) || !has_range(session, op->offset, op->length))
		return;
	if (!op->checksums)
		reading->chunking.crc = PB__CRC__NONE;
	uint64_t chunk_bytes = reading->chunking.chunk_bytes;
	stream(session, op->offset - op->offset % chunk_bytes,
	       MIN(roundup(op->offset + op->length, chunk_bytes), result->length), send_run,
	       end_read);
}

void read_start(struct session *session)
{
	const Pb__ReadOp *op = session->request;
	look_up(session, op->header->subject->block, begin_read);
}

static void end_copy(struct session *session, const struct replica_result *result UNUSED)
{
	static const char done[] = {0, 'd'}; /* a Java char, which the receiver waits for */
	send_packet(session, (struct slice){0});
	evbuffer_add(link_output(session->link), done, sizeof done);
	session->gateway->counters.blocks_read.value++;
	session_finish(session);
}

static void begin_copy(struct session *session, const struct replica_result *result)
{
	if (!found(session, result))
		return;
	if (result->state == REPLICA_STATE_SEALED)
		stream(session, 0, result->length, send_run, end_copy);
	else
		op_refuse(session, PB__STATUS__ERROR, NULL, "the block is still being written");
}

void copy_start(struct session *session)
{
	const Pb__CopyOp *op = session->request;
	look_up(session, op->subject->block, begin_copy);
}

/* Checksums. */

static void digest_run(void *context, struct slice run)
{
	struct session *session = context;
	struct reading *reading = session->state;
	reading->offset += run.length;
	if (!reading->md5) {
		reading->whole_crc = crc_update(reading->chunking.crc, reading->whole_crc, run);
		return;
	}
	struct slice checksums = chunks_checksums(&reading->chunking, run);
	EVP_DigestUpdate(reading->md5, checksums.data, checksums.length);
	slice_release(&checksums);
}

static void end_digest(struct session *session, const struct replica_result *result UNUSED)
{
	struct reading *reading = session->state;
	const Pb__DigestOp *op = session->request;
	uint8_t bytes[EVP_MAX_MD_SIZE];
	unsigned length = CRC_BYTES;
	if (reading->md5)
		EVP_DigestFinal_ex(reading->md5, bytes, &length);
	else
		memcpy(bytes, &(uint32_t){htobe32(reading->whole_crc)}, CRC_BYTES);

	Pb__OpReply__Digest digest = PB__OP_REPLY__DIGEST__INIT;
	digest.chunk_bytes = reading->chunking.chunk_bytes;
	/* Hadoop counts the whole copy's chunks, also when it is asked about a part. */
	if (reading->chunking.crc != PB__CRC__NONE)
		digest.chunks = howmany(reading->copy_length, digest.chunk_bytes);
	digest.digest = (ProtobufCBinaryData){length, bytes};
	digest.has_crc = true;
	digest.crc = reading->chunking.crc;
	digest.options = op->options;
	Pb__OpReply reply = PB__OP_REPLY__INIT;
	reply.digest = &digest;
	put_delimited(link_output(session->link), &reply.base);
	session_finish(session);
}

static const char *prepare_digest(struct reading *reading, const Pb__DigestOptions *options)
{
	if (options && options->stripe_bytes)
		return "replicad-hdfs does not support erasure coding";
	if (!options || options->kind == PB__DIGEST_OPTIONS__KIND__MD5_OF_CRCS) {
		reading->md5 = EVP_MD_CTX_new();
		return EVP_DigestInit_ex(reading->md5, EVP_md5(), NULL)
			       ? NULL
			       : "OpenSSL offers no MD5: use the mode COMPOSITE_CRC";
	}
	if (options->kind != PB__DIGEST_OPTIONS__KIND__WHOLE_CRC)
		return "replicad-hdfs does not know that kind of checksum";
	return reading->chunking.crc == PB__CRC__NONE ? "the block was written without checksums"
						      : NULL;
}

static void begin_digest(struct session *session, const struct replica_result *result)
{
	struct reading *reading = session->state;
	const Pb__DigestOp *op = session->request;
	if (!found(session, result) || !has_range(session, 0, reading->block->length))
		return;
	const char *obstacle = prepare_digest(reading, op->options);
	if (obstacle)
		op_refuse(session, PB__STATUS__UNSUPPORTED, NULL, obstacle);
	else
		stream(session, 0, reading->block->length, digest_run, end_digest);
}

void digest_start(struct session *session)
{
	const Pb__DigestOp *op = session->request;
	look_up(session, op->subject->block, begin_digest);
}

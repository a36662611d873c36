/*
 * The input is a list of frames and tables. They are given true checksums, which would stop a
 * fuzzer at the door, and laid on a disk. A store must then start on it, serve what it lists, and
 * go on.
 */
#include <string.h>

#include "base/checksum.h"
#include "fuzz/fuzz.h"
#include "sim/model/store_rig.h"

enum { SEGMENTS = 3, KEYS_MAX = 16, TABLE_MAX = SECTOR_BYTES - 2 * FRAME_BYTES };

enum quirk { NO_FIRST_FRAME = 1, NO_LAST_FRAME = 2, BAD_TABLE = 4, UNSYNCED = 8, GAP = 16 };

struct keys {
	struct block_key keys[KEYS_MAX];
	size_t count;
};

static void lay_frame(struct store_rig *rig, struct codec *input, uint32_t offsets[SEGMENTS])
{
	struct stamp stamp = rig->model.disks.facts(&rig->model.disks, 0).stamp;
	uint8_t kind, segment, serial, run, sectors, quirks;
	uint16_t length;
	uint8_t *fields[] = {&kind, &segment, &serial, &run, &sectors, &quirks};
	for (size_t i = 0; i < COUNT_OF(fields); i++)
		codec_u8(input, fields[i]);
	codec_u16(input, &length);
	uint8_t table[TABLE_MAX], encoded[FRAME_BYTES];
	length %= TABLE_MAX;
	codec_bytes(input, table, length);

	struct frame frame = {kind % 3,
			      segment % SEGMENTS,
			      .bytes = (1 + sectors % 32) * SECTOR_BYTES,
			      .serial = serial,
			      .run = run,
			      .table_bytes = length,
			      .table_crc = crc32c(0, table, length)};
	uint32_t *next = &offsets[frame.segment];
	*next = (*next + (quirks & GAP ? SECTOR_BYTES : 0)) % stamp.segment_bytes;
	frame.durable = quirks & UNSYNCED ? 0 : *next;
	bool at_end = frame.kind == FRAME_SUMMARY || (frame.kind == FRAME_FREE && *next);
	frame.offset = at_end ? stamp.segment_bytes - frame.bytes : *next;
	*next += at_end ? 0 : frame.bytes;
	frame_encode(&frame, stamp.secret, encoded);

	struct drive *drive = rig->model.drives[0];
	uint64_t start = (uint64_t)frame.segment * stamp.segment_bytes + frame.offset;
	uint64_t last = start + frame.bytes - FRAME_BYTES;
	drive_poke(drive, start + FRAME_BYTES, table, length);
	if (!(quirks & BAD_TABLE))
		drive_poke(drive, last - length, table, length);
	if (!(quirks & NO_FIRST_FRAME))
		drive_poke(drive, start, encoded, sizeof encoded);
	if (!(quirks & NO_LAST_FRAME))
		drive_poke(drive, last, encoded, sizeof encoded);
}

static bool keep_key(void *context, const struct block_key *key,
		     const struct block_info *info UNUSED)
{
	struct keys *keys = context;
	keys->keys[keys->count++] = *key;
	return keys->count < KEYS_MAX;
}

static void use(struct store_rig *rig, const struct block_key *key, bool extend)
{
	struct block_info info = store_lookup(rig->store, key);
	uint8_t bytes[5000] = {0};
	struct attributes attributes;
	uint64_t length = MIN(info.length, sizeof bytes);
	rig_read(rig, key, info.generation, 0, slice_view(bytes, length));
	rig_read(rig, key, info.generation, info.length - length, slice_view(bytes, length));
	rig_read_attributes(rig, key, &attributes);

	struct store_write write = rig_write_of(*key, info.fence + 1);
	struct rig_answer answer;
	write.kept_length = info.length - length / 2;
	struct store_writer *writer = extend ? rig_open(rig, &write, &answer) : NULL;
	if (!writer)
		return;
	rig_append(writer, &write, write.kept_length, write.kept_length + 10);
	rig_barrier(rig, writer, STORE_SEAL, &answer);
	store_write_close(writer);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	uint8_t sector[STAMP_BYTES] = {0};
	if (size)
		memcpy(sector, data, MIN(size, sizeof sector));
	stamp_decode(sector, &(struct stamp){0});

	struct store_rig rig;
	store_rig_init(&rig, 1, 0, DRIVE_SSD(0));
	store_rig_kill(&rig);
	disk_model_add(&rig.model, DRIVE_SSD(8 * MIB));
	struct codec input = codec_decoder((struct message){.head = slice_view(data, size)});
	uint32_t offsets[SEGMENTS] = {0};
	while (!input.failed && input.position < size)
		lay_frame(&rig, &input, offsets);

	for (int start = 0; start < 2; start++) {
		store_rig_start(&rig);
		struct keys keys = {0};
		store_list(rig.store, NULL, keep_key, &keys);
		for (size_t i = 0; i < keys.count; i++)
			use(&rig, &keys.keys[i], i % 2 == 0);
		keys.count = 0;
		store_changes(rig.store, 0, keep_key, &keys);
		store_scrub_now(rig.store);
		store_rig_run(&rig, 2 * SECOND);
		store_rig_kill(&rig);
	}
	store_rig_free(&rig);
	return 0;
}

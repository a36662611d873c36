#include "wire/peer.h"

void envelope_layout(struct codec *codec, void *fields)
{
	struct envelope *envelope = fields;
	codec_enum(codec, &envelope->kind, ENVELOPE_REPLY);
	if (envelope->kind != ENVELOPE_REPLY)
		codec_u8(codec, &envelope->request);
	if (envelope->kind != ENVELOPE_NOTICE)
		codec_u64(codec, &envelope->call);
	if (envelope->kind == ENVELOPE_CALL)
		codec_bool(codec, &envelope->bulk_reply);
	if (envelope->kind == ENVELOPE_REPLY)
		codec_error(codec, &envelope->error);
	if (envelope->layout)
		envelope->layout(codec, (void *)envelope->fields);
}

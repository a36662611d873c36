#include "wire/path_test.h"

void path_question_layout(struct codec *codec, void *fields)
{
	struct path_question *question = fields;
	codec_u32(codec, &question->receiver);
}

void path_verdict_layout(struct codec *codec, void *fields)
{
	struct path_verdict *verdict = fields;
	codec_u16(codec, &verdict->datagram_bytes);
	codec_text(codec, verdict->why, sizeof verdict->why);
}

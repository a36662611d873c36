/*
 * The hello and its answer, which precede TLS so that both sides can say what does not match.
 * Neither is trusted: the TLS key is derived from both, so altering one fails the handshake.
 */
#pragma once

#include "io/config.h"

struct link_hello greeting_hello(const struct config *config, const char *to,
				 enum link_purpose purpose, uint64_t incarnation, uint64_t attempt);
/* On a refusal, `why` is for the log of the node that refuses. */
struct link_answer greeting_judge(const struct config *config, const struct link_hello *hello,
				  uint32_t from_address, uint64_t incarnation, struct error *why);
/* The key that the answer chose; or NULL, and `why` for the log of the node that dialled. */
const struct key *greeting_outcome(const struct config *config, const struct link_answer *answer,
				   struct error *why);

/* A link that streams share: its capacity, divided among them max-min fairly, by weight. */
#pragma once

#include <bsd/sys/queue.h>

#include "rmp/capacity.h"
#include "rmp/meter.h"

#define LEAST_SHARE 16e3

struct stream_claim {
	TAILQ_ENTRY(stream_claim) link;
	bool active, resting;
	uint64_t expires_ns;
	double weight, reserved, demand;
	uint64_t round_trip_ns;
};

struct bottleneck {
	struct capacity capacity;
	double ceiling; /* on top of the link's own limit; INFINITY if there is none */
	TAILQ_HEAD(, stream_claim) claims;
	size_t claim_count;
	struct fading_rate own_tcp; /* what the streams themselves put on the link by TCP */

	double rate, level; /* as last divided: in all, and for each unit of weight */
	double reserved_part;
	uint64_t divide_ns, unpaced_until_ns;
};

void bottleneck_init(struct bottleneck *bottleneck, double growth);
/* The stream has just sent `burst_bytes`. Its claim lapses by itself if no more follows. */
void bottleneck_claim(struct bottleneck *bottleneck, struct stream_claim *claim, double demand,
		      size_t burst_bytes, uint64_t now_ns);
/* The stream has run dry: until its next burst, the others may use its share. */
void bottleneck_rest(struct bottleneck *bottleneck, struct stream_claim *claim);
void bottleneck_release(struct bottleneck *bottleneck, struct stream_claim *claim);
/* A new stream has sent that much by TCP. While that leaves, the datagrams' rate is no measure. */
void bottleneck_note_unpaced(struct bottleneck *bottleneck, size_t bytes, uint64_t now_ns);
/* `rate` is all that crosses the link besides the datagrams. */
void bottleneck_note_other(struct bottleneck *bottleneck, uint64_t rate, uint64_t now_ns);
/* Divides anew if it is time, and says whether it did. */
bool bottleneck_divide(struct bottleneck *bottleneck, uint64_t now_ns);
double bottleneck_share(const struct bottleneck *bottleneck, const struct stream_claim *claim);

#include "ctl/bench_data.h"

#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/units.h"

/* The window moves by a prime number of cache lines, so it comes round only after 65,536 blocks. */
enum { SLACK_BYTES = 4 * MIB, STEP_BYTES = 64 * 1031 };

struct bench_data {
	uint8_t *bytes;
	size_t offset;
};

#define ANY_OF(words, random) (words)[random_below(random, COUNT_OF(words))]

/* A web server's log, which LZ4 shrinks to about a quarter. */
static void fill_with_text(uint8_t *bytes, size_t length, struct random *random)
{
	static const char *const methods[] = {"GET", "GET", "GET", "POST", "PUT"};
	static const char *const paths[] = {"api/v2/orders",   "static/images/thumbnails",
					    "search",          "account/settings",
					    "api/v2/products", "downloads"};
	static const char *const agents[] = {"Mozilla/5.0 (X11; Linux x86_64; rv:115.0)",
					     "curl/7.88.1", "Mozilla/5.0 (Windows NT 10.0; Win64)"};
	for (size_t used = 0, number = 0; used < length; number++) {
		char line[256];
		size_t second = number / 50;
		size_t line_bytes =
			snprintf(line, sizeof(line),
				 "192.0.2.%u - - [01/Mar/2024:%02zu:%02zu:%02zu +0000] "
				 "\"%s /%s/%u HTTP/1.1\" 200 %u \"%s\"\n",
				 (unsigned)random_below(random, 256), second / 3600 % 24,
				 second / 60 % 60, second % 60, ANY_OF(methods, random),
				 ANY_OF(paths, random), (unsigned)random_below(random, 1000000),
				 (unsigned)random_below(random, 100000), ANY_OF(agents, random));
		memcpy(bytes + used, line, MIN(line_bytes, length - used));
		used += line_bytes;
	}
}

struct bench_data *bench_data_new(size_t block_bytes, bool text, struct random *random)
{
	struct bench_data *data = NEW(struct bench_data);
	size_t length = block_bytes + SLACK_BYTES;
	data->bytes = must_alloc(length);
	if (text)
		fill_with_text(data->bytes, length, random);
	else
		random_fill(random, data->bytes, length);
	return data;
}

const uint8_t *bench_data_next(struct bench_data *data)
{
	data->offset = (data->offset + STEP_BYTES) % SLACK_BYTES;
	return data->bytes + data->offset;
}

void bench_data_free(struct bench_data *data)
{
	free(data->bytes);
	free(data);
}

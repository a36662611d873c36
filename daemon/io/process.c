#include "io/process.h"

#include <errno.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/text.h"

enum { EXIT_USAGE = 2 };

static uint8_t *advised_end;

static uint8_t *heap_end(void)
{
	uint8_t *end = sbrk(0);
	return end - (uintptr_t)end % (uintptr_t)getpagesize();
}

void process_prepare(void)
{
	signal(SIGPIPE, SIG_IGN);
	struct rlimit files;
	if (!getrlimit(RLIMIT_NOFILE, &files))
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
	/* Buffers come and go by the megabyte; giving each back to the kernel costs page faults. */
	mallopt(M_MMAP_THRESHOLD, 8 * MIB);
	mallopt(M_TRIM_THRESHOLD, 16 * MIB);
	mallopt(M_TOP_PAD, 6 * MIB);
	advised_end = heap_end();
}

void process_use_huge_pages(void)
{
	uint8_t *end = heap_end();
	if (end > advised_end)
		madvise(advised_end, end - advised_end, MADV_HUGEPAGE);
	advised_end = end;
}

int process_complain(const struct error *error)
{
	char safe[2 * ERROR_TEXT_BYTES];
	fprintf(stderr, "%s: %s\n", program_invocation_short_name,
		text_make_safe(safe, sizeof safe, error->text, strlen(error->text)));
	return EXIT_FAILURE;
}

int process_misuse(const char *cause)
{
	if (cause)
		fprintf(stderr, "%s: %s\n", program_invocation_short_name, cause);
	fprintf(stderr, "Try '%s --help'.\n", program_invocation_short_name);
	return EXIT_USAGE;
}

#include "io/process.h"

#include <errno.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "base/text.h"

enum { EXIT_USAGE = 2 };

void process_prepare(void)
{
	signal(SIGPIPE, SIG_IGN);
	struct rlimit files;
	if (!getrlimit(RLIMIT_NOFILE, &files))
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
	/* Buffers come and go by the megabyte; giving each back to the kernel costs page faults. */
	mallopt(M_MMAP_THRESHOLD, 4 * MIB);
	mallopt(M_TRIM_THRESHOLD, 16 * MIB);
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

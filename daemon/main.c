#include <getopt.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "base/text.h"
#include "io/daemon.h"
#include "io/format.h"
#include "io/journal.h"

enum { EXIT_USAGE = 2 };

enum action { RUN, CHECK = 'k', FORMAT = 'f' };

static const char usage[] =
	"usage: replicad [-c FILE] [--check | --format]\n"
	"\n"
	"Runs a node of a replicad cluster in the foreground.\n"
	"\n"
	"  -c, --config FILE  the configuration (" CONFIG_PATH ")\n"
	"      --check        check it and the key file, print the settings, and exit\n"
	"      --format       stamp the empty data directories, and exit\n"
	"  -q, --quiet        with --check, print only what is wrong\n"
	"  -h, --help         print this help\n"
	"  -V, --version      print the version\n"
	"\n"
	"SIGHUP reloads. SIGTERM stops after the writes in flight. See replicad(8).\n";

static void prepare_process(void)
{
	signal(SIGPIPE, SIG_IGN);
	struct rlimit files;
	if (!getrlimit(RLIMIT_NOFILE, &files))
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
	/* Buffers come and go by the megabyte; giving each back to the kernel costs page faults. */
	mallopt(M_MMAP_THRESHOLD, 4 * MIB);
	mallopt(M_TRIM_THRESHOLD, 16 * MIB);
}

static int complain(const struct error *error, int status)
{
	char safe[2 * ERROR_TEXT_BYTES];
	fprintf(stderr, "replicad: %s\n",
		text_make_safe(safe, sizeof safe, error->text, strlen(error->text)));
	return status;
}

static int run(const char *path, struct config *config)
{
	prepare_process();
	struct log *log = journal_open();
	bool stopped_cleanly = daemon_run(path, config, log);
	journal_close(log);
	return stopped_cleanly ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int act(enum action action, const char *path, bool quiet)
{
	struct error error = {0};
	struct config *config = config_load(path, &error);
	if (!config)
		return complain(&error, EXIT_FAILURE);
	if (action == RUN)
		return run(path, config);

	int status = EXIT_SUCCESS;
	if (action == CHECK && !quiet)
		config_print(config, stdout);
	if (action == FORMAT && !format_node(config, stdout, &error))
		status = complain(&error, EXIT_FAILURE);
	config_free(config);
	return status;
}

static int misuse(const char *cause)
{
	if (cause)
		fprintf(stderr, "replicad: %s\n", cause);
	fputs("Try 'replicad --help'.\n", stderr);
	return EXIT_USAGE;
}

int main(int argc, char **argv)
{
	static const struct option options[] = {
		{"config", required_argument, NULL, 'c'},
		{"check", no_argument, NULL, CHECK},
		{"format", no_argument, NULL, FORMAT},
		{"help", no_argument, NULL, 'h'},
		{"quiet", no_argument, NULL, 'q'},
		{"version", no_argument, NULL, 'V'},
		{0},
	};
	const char *path = CONFIG_PATH;
	enum action action = RUN;
	bool quiet = false;
	for (int option; (option = getopt_long(argc, argv, "c:hqV", options, NULL)) != -1;) {
		switch (option) {
		case 'c':
			path = optarg;
			break;
		case CHECK:
		case FORMAT:
			if (action != RUN)
				return misuse("give only one of --check and --format");
			action = option;
			break;
		case 'q':
			quiet = true;
			break;
		case 'h':
			fputs(usage, stdout);
			return EXIT_SUCCESS;
		case 'V':
			puts("replicad " REPLICAD_VERSION);
			return EXIT_SUCCESS;
		default:
			return misuse(NULL);
		}
	}
	if (optind < argc)
		return misuse("there are only options; name the configuration with -c FILE");
	return act(action, path, quiet);
}

#include <getopt.h>
#include <stdlib.h>

#include "io/daemon.h"
#include "io/format.h"
#include "io/journal.h"
#include "io/process.h"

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

static int run(const char *path, struct config *config)
{
	process_prepare();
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
		return process_complain(&error);
	if (action == RUN)
		return run(path, config);

	int status = EXIT_SUCCESS;
	if (action == CHECK && !quiet)
		config_print(config, stdout);
	if (action == FORMAT && !format_node(config, stdout, &error))
		status = process_complain(&error);
	config_free(config);
	return status;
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
				return process_misuse("give only one of --check and --format");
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
			return process_misuse(NULL);
		}
	}
	if (optind < argc)
		return process_misuse(
			"there are only options; name the configuration with -c FILE");
	return act(action, path, quiet);
}

#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <systemd/sd-daemon.h>

#include "hdfs/gateway.h"
#include "io/address.h"
#include "io/journal.h"
#include "io/loop.h"
#include "io/process.h"

#define DEFAULT_PATH "/etc/replicad/replicad-hdfs.conf"

static const char usage[] =
	"usage: replicad-hdfs [-c FILE] [--check]\n"
	"\n"
	"Takes the place of an HDFS DataNode, and keeps its blocks in the local replicad.\n"
	"\n"
	"  -c, --config FILE  the configuration (" DEFAULT_PATH ")\n"
	"      --check        check it and exit\n"
	"  -h, --help         print this help\n"
	"  -V, --version      print the version\n"
	"\n"
	"SIGUSR1 logs the counters. See replicad-hdfs(8).\n";

static void on_stop(int number UNUSED, short what UNUSED, void *loop)
{
	loop_stop(loop);
}

static void on_report(int number UNUSED, short what UNUSED, void *gateway)
{
	gateway_log_counters(gateway);
}

static uint64_t turn(void *gateway)
{
	gateway_flush(gateway);
	return NEVER;
}

static void serve(struct gateway *gateway, struct loop *loop)
{
	struct event *signals[] = {evsignal_new(loop_base(loop), SIGTERM, on_stop, loop),
				   evsignal_new(loop_base(loop), SIGINT, on_stop, loop),
				   evsignal_new(loop_base(loop), SIGUSR1, on_report, gateway)};
	for (size_t i = 0; i < COUNT_OF(signals); i++)
		event_add(signals[i], NULL);
	LOG(gateway, INFO, "replicad-hdfs " REPLICAD_VERSION " listens on %s",
	    endpoint_text(gateway->options->listen).text);
	sd_notify(0, "READY=1");
	loop_run(loop, turn, gateway);
	gateway_log_counters(gateway);
	for (size_t i = 0; i < COUNT_OF(signals); i++)
		event_free(signals[i]);
}

static bool run(const struct options *options, struct error *error)
{
	process_prepare();
	struct loop *loop = loop_new(error);
	if (!loop)
		return false;
	struct log *log = journal_open();
	struct gateway *gateway = gateway_new(options, loop_base(loop), log);
	bool started = gateway_start(gateway, error);
	if (started)
		serve(gateway, loop);
	gateway_free(gateway);
	journal_close(log);
	loop_free(loop);
	return started;
}

int main(int argc, char **argv)
{
	static const struct option flags[] = {{"config", required_argument, NULL, 'c'},
					      {"check", no_argument, NULL, 'k'},
					      {"help", no_argument, NULL, 'h'},
					      {"version", no_argument, NULL, 'V'},
					      {0}};
	const char *path = DEFAULT_PATH;
	bool check_only = false;
	for (int flag; (flag = getopt_long(argc, argv, "c:hV", flags, NULL)) != -1;) {
		switch (flag) {
		case 'c':
			path = optarg;
			break;
		case 'k':
			check_only = true;
			break;
		case 'h':
			fputs(usage, stdout);
			return EXIT_SUCCESS;
		case 'V':
			puts("replicad-hdfs " REPLICAD_VERSION);
			return EXIT_SUCCESS;
		default:
			return process_misuse(NULL);
		}
	}
	if (optind < argc)
		return process_misuse(
			"there are only options; name the configuration with -c FILE");

	struct options options;
	struct error error;
	if (!options_read(path, &options, &error))
		return process_complain(&error);
	if (!check_only && !run(&options, &error))
		return process_complain(&error);
	return EXIT_SUCCESS;
}

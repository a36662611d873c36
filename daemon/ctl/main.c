/* replicactl: finds the command, reads its options, and runs it. */
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "ctl/help.h"
#include "ctl/output.h"
#include "ctl/progress.h"
#include "ctl/session.h"

enum { OPTION_JSON = 256, OPTION_TIMEOUT, OPTION_FIRST_FLAG };

static const struct option common_options[] = {
	{"socket", required_argument, NULL, 's'},
	{"json", no_argument, NULL, OPTION_JSON},
	{"timeout", required_argument, NULL, OPTION_TIMEOUT},
	{"help", no_argument, NULL, 'h'},
	{"version", no_argument, NULL, 'V'},
};

struct common {
	const char *socket_path;
	uint64_t timeout_ns;
	bool help, version;
};

_Noreturn static void refuse(const struct call *call, const char *problem, const char *word)
{
	die(REPLICA_INVALID, "%s %s; try replicactl %s%s--help", problem, word,
	    call->command ? call->command->name : "", call->command ? " " : "");
}

/* Up to the command's name while that is unknown; then all of its own words. */
static void read_options(struct call *call, struct common *common, int count, char **words)
{
	struct option options[COUNT_OF(common_options) + FLAGS_MAX + 1] = {0};
	memcpy(options, common_options, sizeof(common_options));
	for (int i = 0; call->command && i < FLAGS_MAX && call->command->flags[i].name; i++) {
		const struct flag *flag = &call->command->flags[i];
		options[COUNT_OF(common_options) + i] =
			(struct option){flag->name, flag->value ? required_argument : no_argument,
					NULL, OPTION_FIRST_FLAG + i};
	}

	optind = 0;
	const char *letters = call->command ? ":s:hV" : "+:s:hV";
	for (int option; (option = getopt_long(count, words, letters, options, NULL)) != -1;) {
		if (option == 's')
			common->socket_path = optarg;
		else if (option == 'h')
			common->help = true;
		else if (option == 'V')
			common->version = true;
		else if (option == OPTION_JSON)
			complain_in_json(call->json = true);
		else if (option >= OPTION_FIRST_FLAG)
			call->values[option - OPTION_FIRST_FLAG] = optarg ? optarg : "";
		else if (option == ':')
			refuse(call, "a value must follow", words[optind - 1]);
		else if (option == '?' && optopt > 0 && optopt < OPTION_JSON)
			refuse(call, "unknown option", (char[]){'-', (char)optopt, '\0'});
		else if (option == '?')
			refuse(call, "unknown option", words[optind - 1]);
		else if (!parse_duration(optarg, &common->timeout_ns))
			refuse(call, "--timeout takes a duration, not", optarg);
	}
	call->arguments = words + optind;
	call->argument_count = count - optind;
}

static void read_command_line(struct call *call, struct common *common, int count, char **words)
{
	read_options(call, common, count, words);
	if (call->argument_count && !strcmp(call->arguments[0], "help")) {
		common->help = true;
		call->arguments++;
		call->argument_count--;
	}
	if (!call->argument_count)
		return;
	call->command = command_named(call->arguments[0]);
	if (!call->command)
		refuse(call, "unknown command", call->arguments[0]);
	read_options(call, common, call->argument_count, call->arguments);
}

static enum exit_code run(struct call *call, const struct common *common)
{
	const struct command *command = call->command;
	if (call->argument_count < command->min_arguments)
		refuse(call, "missing argument: expected", command->arguments);
	if (call->argument_count > command->max_arguments)
		refuse(call, "unexpected argument", call->arguments[command->max_arguments]);

	call->replica = replica_open(common->socket_path);
	if (!call->replica)
		die(REPLICA_SYSTEM, "cannot start: %s", strerror(errno));
	replica_set_timeout(call->replica, MIN(howmany(common->timeout_ns, MILLISECOND), UINT_MAX));
	enum exit_code code = command->run(call);
	progress_clear();
	catch_interrupts(NULL);
	replica_close(call->replica);
	return code;
}

/* Else the daemon's socket could take a closed stream's number, and be sent a block's bytes. */
static void occupy_closed_streams(void)
{
	for (int stream = 0; stream <= 2; stream++)
		if (fcntl(stream, F_GETFD) < 0)
			open("/dev/null", stream ? O_RDONLY : O_WRONLY);
}

int main(int count, char **words)
{
	occupy_closed_streams();
	struct call call = {0};
	struct common common = {.timeout_ns = REPLICA_DEFAULT_TIMEOUT_MS * MILLISECOND};
	read_command_line(&call, &common, count, words);

	enum exit_code code = EXIT_OK;
	if (common.version)
		say("replicactl %s", REPLICAD_VERSION);
	else if (common.help && call.command)
		print_command_help(call.command);
	else if (common.help)
		print_help();
	else if (call.command)
		code = run(&call, &common);
	else
		refuse(&call, "no command", "given");
	flush_output();
	return code;
}

#include "ctl/help.h"

#include <stdio.h>
#include <string.h>

/* The linker defines these around the entries that COMMAND() makes. */
extern const struct command *const __start_commands[], *const __stop_commands[];

#define EACH_ENTRY(entry) \
	const struct command *const *entry = __start_commands; \
	(entry) != __stop_commands; \
	(entry)++

enum { FLAG_COLUMNS = 26 };

const struct command *command_named(const char *name)
{
	for (EACH_ENTRY(entry))
		if (!strcmp((*entry)->name, name))
			return *entry;
	return NULL;
}

/* The group's next command in alphabetical order, or NULL. */
static const struct command *command_after(enum command_group group, const char *name)
{
	const struct command *next = NULL;
	for (EACH_ENTRY(entry))
		if ((*entry)->group == group && strcmp((*entry)->name, name) > 0 &&
		    (!next || strcmp((*entry)->name, next->name) < 0))
			next = *entry;
	return next;
}

static void print_option(const char *dashes, const struct flag *flag)
{
	int used = printf("  %s%s %s", dashes, flag->name, flag->value ? flag->value : "");
	printf("%*s%s\n", MAX(FLAG_COLUMNS - used, 1), "", flag->help);
}

static void print_common_options(void)
{
	print_option("-s, --",
		     &(struct flag){"socket", "PATH",
				    "the daemon's socket (default: $REPLICAD_SOCKET, or"});
	printf("%*s%s)\n", FLAG_COLUMNS, "", REPLICA_DEFAULT_SOCKET);
	print_option("--", &(struct flag){"json", NULL, "print JSON"});
	print_option("--", &(struct flag){"timeout", "DURATION",
					  "give up after that long without progress (30s)"});
	print_option("-h, --", &(struct flag){"help", NULL, "show this text"});
}

void print_help(void)
{
	static const char *const titles[] = {
		[GROUP_BLOCKS] = "Blocks",   [GROUP_WATCHING] = "Watching",
		[GROUP_CLUSTER] = "Cluster", [GROUP_SHARING] = "Sharing",
		[GROUP_SETUP] = "Set-up",
	};
	puts("usage: replicactl [-s SOCKET] COMMAND [OPTION...] [ARGUMENT...]");
	for (size_t group = 0; group < COUNT_OF(titles); group++) {
		printf("\n%s:\n", titles[group]);
		for (const struct command *command = command_after(group, ""); command;
		     command = command_after(group, command->name))
			printf("  %-14s%s\n", command->name, command->summary);
	}
	puts("\nOptions:");
	print_common_options();
	print_option("-V, --", &(struct flag){"version", NULL, "show the version"});
	puts("\nSee replicactl COMMAND --help, and replicactl(1).");
}

void print_command_help(const struct command *command)
{
	printf("usage: replicactl %s [OPTION...]%s%s\n%s\n", command->name,
	       command->arguments ? " " : "", command->arguments ? command->arguments : "",
	       command->summary);
	if (command->details)
		printf("\n%s\n", command->details);
	puts("\nOptions:");
	for (size_t i = 0; i < FLAGS_MAX && command->flags[i].name; i++)
		print_option("--", &command->flags[i]);
	print_common_options();
}

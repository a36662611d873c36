/* The list of commands, and their help. */
#pragma once

#include "ctl/command.h"

const struct command *command_named(const char *name); /* or NULL */
void print_help(void);
void print_command_help(const struct command *command);

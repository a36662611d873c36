/* The command "test_path" {from, to}, with which `replicactl doctor` tries multicast each way. */
#pragma once

#include "core.h"

struct path_tests *path_tests_new(struct core *core);
void path_tests_free(struct core *core); /* before the transport goes */

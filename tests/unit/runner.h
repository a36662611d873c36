/* Each test program defines add_tests(); runner.c is its main. */
#pragma once

#include <check.h>

#undef fail /* an obsolete macro of Check's; base/error.h has the name */

void add_tests(TCase *tests);

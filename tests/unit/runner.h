/* Each test program defines add_tests(); runner.c is its main. */
#pragma once

#include <check.h>

void add_tests(TCase *tests);

#include "unit/runner.h"

#include <errno.h>
#include <stdlib.h>

/* Only a guard against hangs: no test measures real time. */
enum { TEST_TIMEOUT_S = 600 };

int main(void)
{
	Suite *suite = suite_create(program_invocation_short_name);
	TCase *tests = tcase_create("all");
	tcase_set_timeout(tests, TEST_TIMEOUT_S);
	add_tests(tests);
	suite_add_tcase(suite, tests);

	SRunner *runner = srunner_create(suite);
	srunner_run_all(runner, CK_ENV);
	int failed = srunner_ntests_failed(runner);
	srunner_free(runner);
	return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

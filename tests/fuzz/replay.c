/* Makes a fuzz target an ordinary test, which runs it on each file of its corpus. */
#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/memory.h"
#include "fuzz/fuzz.h"
#include "unit/runner.h"

static void replay(const char *path)
{
	struct stat status;
	FILE *file = fopen(path, "rb");
	ck_assert_msg(file && fstat(fileno(file), &status) == 0, "cannot read %s", path);
	size_t size = status.st_size;
	uint8_t *data = must_alloc(size);
	ck_assert_uint_eq(fread(data, 1, size, file), size);
	ck_assert_int_eq(fclose(file), 0);
	LLVMFuzzerTestOneInput(data, size);
	free(data);
}

START_TEST(survives_its_corpus)
{
	char pattern[256];
	(void)snprintf(pattern, sizeof(pattern), "tests/fuzz/corpus/%s/*",
		       program_invocation_short_name + strlen("fuzz_"));
	glob_t files;
	ck_assert_msg(glob(pattern, 0, NULL, &files) == 0, "nothing matches %s", pattern);
	for (size_t i = 0; i < files.gl_pathc; i++)
		replay(files.gl_pathv[i]);
	globfree(&files);
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_test(tests, survives_its_corpus);
}

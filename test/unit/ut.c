/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "ut.h"

#include <CUnit/Basic.h>
#include <ftw.h>
#include <limits.h>
#include <openssl/crypto.h>
#include <stdio.h>

#define UT_PATHS_MAX 64

static char g_dir[PATH_MAX];
static char *g_paths[UT_PATHS_MAX];
static size_t g_path_count;

uint64_t
ut_random(void)
{
	uint64_t high = (uint32_t)mrand48();

	return high << 32 | (uint32_t)mrand48();
}

uint64_t
ut_random_below(uint64_t limit)
{
	return ut_random() % limit;
}

void
ut_random_fill(void *buf, size_t len)
{
	for (size_t done = 0; done < len; done += sizeof(uint64_t)) {
		uint64_t word = ut_random();

		memcpy((uint8_t *)buf + done, &word, PAC_MIN(sizeof(word), len - done));
	}
}

size_t
ut_unhex(const char *hex, uint8_t *bytes, size_t size)
{
	size_t len = 0;

	UT_REQUIRE(OPENSSL_hexstr2buf_ex(bytes, size, &len, hex, '\0') == 1);
	return len;
}

bool
ut_equals_hex(const uint8_t *bytes, const char *hex)
{
	uint8_t expected[256];
	size_t len = ut_unhex(hex, expected, sizeof(expected));

	return memcmp(bytes, expected, len) == 0;
}

const char *
ut_path(const char *name)
{
	if (g_dir[0] == '\0') {
		snprintf(g_dir, sizeof(g_dir), "%s/pac_ut.XXXXXX", getenv("TMPDIR") ?: P_tmpdir);
		UT_REQUIRE(mkdtemp(g_dir) != NULL);
	}
	UT_REQUIRE(g_path_count < UT_PATHS_MAX);
	UT_REQUIRE(asprintf(&g_paths[g_path_count], "%s/%s", g_dir, name) > 0);
	return g_paths[g_path_count++];
}

void
ut_write_file(const char *path, const void *data, size_t len)
{
	FILE *file = fopen(path, "w");

	UT_REQUIRE(file != NULL);
	CU_ASSERT(fwrite(data, 1, len, file) == len);
	CU_ASSERT(fclose(file) == 0);
}

static int
ut_remove(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	(void)status;
	(void)type;
	(void)walk;
	return remove(path);
}

static void
ut_set_up(void)
{
	srand48(atol(getenv("PAC_UT_SEED") ?: "1"));
}

static void
ut_tear_down(void)
{
	if (g_dir[0] != '\0') {
		nftw(g_dir, ut_remove, 8, FTW_DEPTH | FTW_PHYS);
		g_dir[0] = '\0';
	}
	while (g_path_count > 0) {
		free(g_paths[--g_path_count]);
	}
}

int
main(void)
{
	CU_SuiteInfo suites[] = {
		{ program_invocation_short_name, NULL, NULL, ut_set_up, ut_tear_down, g_ut_tests },
		CU_SUITE_INFO_NULL,
	};
	bool failed;

	setlinebuf(stdout);
	CU_set_error_action(CUEA_ABORT);
	CU_initialize_registry();
	CU_register_suites(suites);
	CU_run_all_tests();

	failed = CU_get_number_of_failures() > 0;
	if (failed) {
		CU_basic_show_failures(CU_get_failure_list());
		putchar('\n');
	}
	printf("  %-6s %s: %u tests, %u checks\n", failed ? "FAIL" : "PASS",
	       program_invocation_name, CU_get_number_of_tests_run(), CU_get_number_of_asserts());
	CU_cleanup_registry();
	return failed;
}

/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* What the unit suites share. Each ends with UT_SUITE(), and ut.c has main(). */

#ifndef PAC_UT_H
#define PAC_UT_H

#include "util/util.h"

#include <CUnit/CUnit.h>

#define UT_TEST(function)           \
	{                           \
#function, function \
	}
#define UT_SUITE(...) CU_TestInfo g_ut_tests[] = { __VA_ARGS__, CU_TEST_INFO_NULL }

extern CU_TestInfo g_ut_tests[];

/* End the test unless this holds. Compilers can see that it does not return. */
#define UT_REQUIRE(condition)                     \
	do {                                      \
		if (!(condition)) {               \
			CU_FAIL_FATAL(condition); \
			abort();                  \
		}                                 \
		CU_PASS(condition);               \
	} while (0)

/* Each test draws the same numbers on every run, unless PAC_UT_SEED changes the seed. */
uint64_t ut_random(void);
uint64_t ut_random_below(uint64_t limit);
void ut_random_fill(void *buf, size_t len);

/* Decode hex digits, and return the number of bytes. */
size_t ut_unhex(const char *hex, uint8_t *bytes, size_t size);

bool ut_equals_hex(const uint8_t *bytes, const char *hex);

/* A path in a directory that is empty when a test starts. It is valid until the test ends. */
const char *ut_path(const char *name);

void ut_write_file(const char *path, const void *data, size_t len);

#endif

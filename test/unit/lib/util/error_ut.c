/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "ut.h"
#include "util/error.h"

static void
test_sets_code_and_message(void)
{
	struct pac_error err;

	CU_ASSERT(pac_error_set(&err, PAC_E_IO, "block %d of %s", 7, "Pac0") == PAC_E_IO);
	CU_ASSERT(err.code == PAC_E_IO);
	CU_ASSERT_STRING_EQUAL(err.message, "block 7 of Pac0");
}

static void
test_parameter_lasts_until_the_next_error(void)
{
	struct pac_error err;

	CU_ASSERT(pac_error_set_parameter(&err, PAC_E_INVALID, "arity", "%d is odd", 3) ==
		  PAC_E_INVALID);
	CU_ASSERT(pac_error_is_about(&err, "arity") && !pac_error_is_about(&err, "tree"));
	CU_ASSERT_STRING_EQUAL(err.message, "3 is odd");

	pac_error_set(&err, PAC_E_IO, "the disk failed");
	CU_ASSERT(!pac_error_is_about(&err, "arity"));
}

static void
test_message_that_just_fits_is_whole(void)
{
	struct pac_error err;
	int fits = sizeof(err.message) - 1;

	pac_error_set(&err, PAC_E_IO, "%*s", fits, "end");
	CU_ASSERT_STRING_EQUAL(err.message + fits - 3, "end");
}

static void
test_cut_falls_between_characters(void)
{
	static const char *const characters[] = { "x", "\u00e9", "\u20ac", "\U0001f511" };
	struct pac_error err;

	for (size_t i = 0; i < PAC_COUNTOF(characters); i++) {
		size_t width = strlen(characters[i]);
		char text[sizeof(err.message) + 8] = "";

		while (strlen(text) < sizeof(err.message)) {
			strcat(text, characters[i]);
		}
		for (int shift = 0; shift < 4; shift++) {
			size_t length;

			pac_error_set(&err, PAC_E_IO, "%*s%s", shift, "", text);
			length = strnlen(err.message, sizeof(err.message));
			CU_ASSERT(length < sizeof(err.message));
			CU_ASSERT(length + width + 1 >= sizeof(err.message));
			CU_ASSERT((length - shift) % width == 0);
		}
	}
}

UT_SUITE(UT_TEST(test_sets_code_and_message), UT_TEST(test_parameter_lasts_until_the_next_error),
	 UT_TEST(test_message_that_just_fits_is_whole), UT_TEST(test_cut_falls_between_characters));

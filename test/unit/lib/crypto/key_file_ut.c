/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "ut.h"
#include "crypto/key.h"

#include <openssl/evp.h>

#define FIRST_HALF  "9f3c51e7a2b8d046c1f5e9370b6da48e"
#define SECOND_HALF "5D72E0B9C3A6184FE8D1720C96B5F34A"
#define HEX	    FIRST_HALF SECOND_HALF
#define BASE64	    "nzxR56K40EbB9ek3C22kjl1y4LnDphhP6NFyDJa180o"
#define UTF8_MARK   "\xef\xbb\xbf"

static bool
is_accepted(const void *file, size_t len, const uint8_t expected[PAC_KEY_SIZE])
{
	uint8_t key[PAC_KEY_SIZE];
	struct pac_error err;

	return pac_key_parse(file, len, key, &err) == 0 && memcmp(key, expected, PAC_KEY_SIZE) == 0;
}

/* A refusal says what was found and how to make a key, and shows none of the file. */
static bool
is_refused(const void *file, size_t len, const char *finding)
{
	uint8_t key[PAC_KEY_SIZE] = {};
	struct pac_error err = {};

	if (pac_key_parse(file, len, key, &err) != PAC_E_KEY_MALFORMED) {
		return false;
	}
	for (size_t i = 0; i + 6 <= len; i++) {
		CU_ASSERT(memmem(err.message, strlen(err.message), (const char *)file + i, 6) ==
			  NULL);
	}
	return err.code == PAC_E_KEY_MALFORMED && pac_is_zero(key, sizeof(key)) &&
	       strstr(err.message, finding) != NULL && strstr(err.message, "openssl rand") != NULL;
}

static size_t
to_utf16(const char *text, bool big_endian, uint8_t *file)
{
	size_t len = 2;

	file[big_endian] = 0xff;
	file[!big_endian] = 0xfe;
	for (; *text != '\0'; text++, len += 2) {
		file[len + big_endian] = *text;
		file[len + !big_endian] = 0;
	}
	return len;
}

static void
test_text_in_each_encoding(void)
{
	static const char *const texts[] = {
		HEX,
		HEX "\n",
		HEX "\r\n",
		" \t\r\n" HEX " \n\n",
		"\"" HEX "\"\n",
		"9f3c51e7a2b8d046c1f5e9370b6da48e5d72e0b9c3a6184fe8d1720c96b5\r\nf34a\r\n",
		" 9f 3c 51 e7 a2 b8 d0 46 c1 f5 e9 37 0b 6d a4 8e\n " SECOND_HALF,
		"9f:3c:51:e7:a2:b8:d0:46:c1:f5:e9:37:0b:6d:a4:8e:\n    " SECOND_HALF,
		"9F3C51E7-A2B8D046-C1F5E937-0B6DA48E-" SECOND_HALF,
		BASE64,
		BASE64 "=",
		BASE64 "=\r\n",
		"'" BASE64 "='",
		"nzxR56K40EbB9ek3C22kjl1y\n  4LnDphhP6NFyDJa180o=\n",
	};
	uint8_t key[PAC_KEY_SIZE], file[256];

	ut_unhex(HEX, key, sizeof(key));
	for (size_t i = 0; i < PAC_COUNTOF(texts); i++) {
		CU_ASSERT(is_accepted(texts[i], strlen(texts[i]), key));
		strcpy(stpcpy((char *)file, UTF8_MARK), texts[i]);
		CU_ASSERT(is_accepted(file, strlen((char *)file), key));
		CU_ASSERT(is_accepted(file, to_utf16(texts[i], false, file), key));
		CU_ASSERT(is_accepted(file, to_utf16(texts[i], true, file), key));
	}
}

static void
test_random_keys_in_both_alphabets_of_base64(void)
{
	uint8_t key[PAC_KEY_SIZE];
	char text[45];

	for (int i = 0; i < 1000; i++) {
		ut_random_fill(key, sizeof(key));
		EVP_EncodeBlock((uint8_t *)text, key, sizeof(key));
		CU_ASSERT(is_accepted(text, 44, key));
		for (char *at = text; (at = strpbrk(at, "+/")) != NULL;) {
			*at = *at == '+' ? '-' : '_';
		}
		CU_ASSERT(is_accepted(text, 44, key));
	}
}

static void
test_raw_key_is_never_trimmed(void)
{
	static const char *const edges[] = { "", " ", "\r\n", UTF8_MARK, "\xff\xfe", "\xfe\xff" };
	uint8_t key[PAC_KEY_SIZE] = {};

	CU_ASSERT(is_accepted(key, sizeof(key), key));
	for (size_t i = 0; i < PAC_COUNTOF(edges); i++) {
		size_t len = strlen(edges[i]);

		ut_random_fill(key, sizeof(key));
		memcpy(key, edges[i], len);
		memcpy(key + sizeof(key) - len, edges[i], len);
		CU_ASSERT(is_accepted(key, sizeof(key), key));
	}
}

static void
test_wrong_text_is_described(void)
{
	static const char *const cases[][2] = {
		{ "", "empty" },
		{ " \r\n", "only white space" },
		{ UTF8_MARK, "only white space" },
		{ FIRST_HALF, "32 hex digits" },
		{ FIRST_HALF "\n", "32 hex digits" },
		{ "9f3c51e7a2b8d046c1f5e9370b6da48\n", "31 hex digits" },
		{ HEX "0", "65 hex digits" },
		{ HEX HEX, "128 hex digits" },
		{ "0x" HEX, "character 2 is not" },
		{ HEX "\n" HEX "\n", "128 hex digits" },
		{ FIRST_HALF "5D72E0B9C30", "43 hex digits" },
		{ "key=" HEX, "character 1 is not" },
		{ "\"" HEX, "character 1 is not" },
		{ FIRST_HALF "5D72E0B9C3A6184FE8D1720C96B5F34G", "character 64 is not" },
		{ "nzxR56K40EbB9ek3C22kjg==\n", "16 bytes" },
		{ BASE64 BASE64 "==", "base64 -d" },
		{ BASE64 "==", "not its ending" },
		{ "=" BASE64, "not its ending" },
		{ "nzxR56K40EbB9ek3C22kjl1y4LnDphhP6NFyDJa180p=", "not its ending" },
		{ "nzxR56K40EbB9ek3C22kjl1y4Ln*phhP6NFyDJa180o=", "character 28 is not of" },
		{ "correct-horse-battery-staple-Is-My-Own-word"
		  "\n",
		  "passphrase" },
		{ "Correct Horse Battery Staple Opens All Of My Disks 0", "passphrase" },
	};

	for (size_t i = 0; i < PAC_COUNTOF(cases); i++) {
		CU_ASSERT(is_refused(cases[i][0], strlen(cases[i][0]), cases[i][1]));
	}
}

static void
test_wrong_bytes_are_described(void)
{
	uint8_t file[PAC_KEY_FILE_MAX + 1];
	size_t len;

	ut_random_fill(file, sizeof(file));
	file[32] = '\n';
	CU_ASSERT(is_refused(file, 31, "31 bytes"));
	CU_ASSERT(is_refused(file, 33, "newline"));
	CU_ASSERT(is_refused(file, 64, "64 bytes"));
	CU_ASSERT(is_refused(file, sizeof(file), "larger than 4096"));
	CU_ASSERT(is_refused(HEX, sizeof(HEX), "65 bytes"));

	/* Half a character, and a character of which only the low byte is a digit. */
	len = to_utf16(HEX, false, file);
	CU_ASSERT(is_refused(file, len + 1, "not ASCII"));
	file[3] = 0x04;
	CU_ASSERT(is_refused(file, len, "not ASCII"));
}

static void
test_a_refused_file_is_named(void)
{
	const char *path = ut_path("key");
	uint8_t key[PAC_KEY_SIZE];
	struct pac_error err;

	CU_ASSERT(pac_key_file_read(path, key, &err) == PAC_E_NO_KEY && strstr(err.message, path));
	for (size_t len = 0; len < 2; len++) {
		ut_write_file(path, HEX, len);
		CU_ASSERT(pac_key_file_read(path, key, &err) == PAC_E_KEY_MALFORMED);
		CU_ASSERT(strstr(err.message, path) != NULL);
	}
	ut_write_file(path, HEX, strlen(HEX));
	CU_ASSERT(pac_key_file_read(path, key, &err) == 0 && ut_equals_hex(key, HEX));
}

UT_SUITE(UT_TEST(test_text_in_each_encoding), UT_TEST(test_random_keys_in_both_alphabets_of_base64),
	 UT_TEST(test_a_refused_file_is_named), UT_TEST(test_raw_key_is_never_trimmed),
	 UT_TEST(test_wrong_text_is_described), UT_TEST(test_wrong_bytes_are_described));

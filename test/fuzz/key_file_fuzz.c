/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A key file: the input as it is, and as patches to a valid file in each encoding. */

#include "fuzz.h"
#include "crypto/key.h"

#include <ctype.h>
#include <openssl/evp.h>
#include <stdio.h>

/* Whether the file is this text, with nothing but white space, marks and the extras besides. */
static bool
spells(const uint8_t *file, size_t len, const char *text, const char *extras, int (*fold)(int c))
{
	for (size_t i = 0; i < len; i++) {
		bool is_mark = i < 3 && file[i] >= 0x80;
		bool is_high_byte = file[i] == 0 && file[0] >= 0xfe;
		bool is_extra =
			isspace(file[i]) || (file[i] != 0 && strchr(extras, file[i]) != NULL);

		if (!is_mark && !is_high_byte && !is_extra &&
		    (*text == '\0' || fold(file[i]) != *text++)) {
			return false;
		}
	}
	return *text == '\0';
}

static int
to_usual_alphabet(int c)
{
	return c == '-' ? '+' : c == '_' ? '/' : c;
}

static void
check_spells(const uint8_t *file, size_t len, const uint8_t key[PAC_KEY_SIZE])
{
	char digits[2 * PAC_KEY_SIZE + 1], symbols[2 * PAC_KEY_SIZE];

	for (size_t i = 0; i < PAC_KEY_SIZE; i++) {
		snprintf(&digits[2 * i], 3, "%02x", key[i]);
	}
	symbols[EVP_EncodeBlock((uint8_t *)symbols, key, PAC_KEY_SIZE) - 1] = '\0';
	assert(spells(file, len, digits, "\"':-", tolower) ||
	       spells(file, len, symbols, "\"'=", to_usual_alphabet));
}

static bool
is_accepted(const uint8_t *file, size_t len)
{
	uint8_t key[PAC_KEY_SIZE] = {};
	struct pac_error err;
	int rc = pac_key_parse(file, len, key, &err);

	if (rc != 0) {
		fuzz_check_error(rc, &err, PAC_E_KEY_MALFORMED, PAC_E_KEY_MALFORMED);
		assert(pac_is_zero(key, sizeof(key)));
	} else if (len == PAC_KEY_SIZE) {
		assert(memcmp(key, file, len) == 0);
	} else {
		check_spells(file, len, key);
	}
	return rc == 0;
}

#define TEXT   " 0123456789abcdef0123456789ABCDEF0123456789abcdef0123456789ABCDEF\r\n"
#define BASE64 "nzxR56K40EbB9ek3C22kjl1y\n4LnDphhP6NFyDJa180o=\n"

int
LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
	static const struct iovec templates[] = {
		{ TEXT, sizeof(TEXT) - 1 },
		{ BASE64, sizeof(BASE64) - 1 },
		{ "\ufeff" TEXT, sizeof("\ufeff" TEXT) - 1 },
		{ u"\ufeff" TEXT, sizeof(u"\ufeff" TEXT) - 2 },
	};

	is_accepted(input, size);
	for (size_t i = 0; i < PAC_COUNTOF(templates); i++) {
		size_t len = templates[i].iov_len;
		uint8_t file[len];
		bool accepted;

		memcpy(file, templates[i].iov_base, len);
		fuzz_patch(file, len, input, size);
		accepted = is_accepted(file, len);
		assert(accepted || size > 0);
	}
	return 0;
}

/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Reading a user's key file. A message may give sizes and positions, but never a byte's value. */

#include "crypto/key.h"

#include <openssl/crypto.h>

#define KEY_DIGITS (2 * PAC_KEY_SIZE)

#define KEY_ADVICE                                                                 \
	" A key file holds 32 raw bytes or 64 hex digits. To make a new key, run " \
	"'(umask 077; openssl rand -hex 32 > FILE)'."

struct key_encoding {
	const char *mark;
	size_t width; /* of a character, in bytes */
	size_t low; /* which of them is the least significant */
};

static const struct key_encoding g_encodings[] = {
	{ "\xef\xbb\xbf", 1, 0 }, /* UTF-8 */
	{ "\xff\xfe", 2, 0 }, /* UTF-16LE, which PowerShell writes */
	{ "\xfe\xff", 2, 1 }, /* UTF-16BE */
	{ "", 1, 0 },
};

/* The file seen as characters, without its byte-order mark and the white space around them. */
struct key_text {
	const struct key_encoding *encoding;
	const uint8_t *bytes;
	size_t length;
};

/* Returns -1 for a character that is not ASCII. */
static int
key_text_at(const struct key_text *text, size_t i)
{
	const struct key_encoding *encoding = text->encoding;
	const uint8_t *unit = text->bytes + i * encoding->width;

	if (unit[encoding->low] >= 0x80 || (encoding->width == 2 && unit[1 - encoding->low] != 0)) {
		return -1;
	}
	return unit[encoding->low];
}

static bool
key_is_space(int c)
{
	return c == ' ' || (c >= '\t' && c <= '\r');
}

static bool
key_is_printable(int c)
{
	return key_is_space(c) || (c > ' ' && c <= '~');
}

static bool
key_is_digit(int c)
{
	return c >= 0 && OPENSSL_hexchar2int(c) >= 0;
}

static bool
key_encoding_fits(const struct key_encoding *encoding, const uint8_t *file, size_t len)
{
	size_t mark_len = strlen(encoding->mark);

	return len >= mark_len && memcmp(file, encoding->mark, mark_len) == 0 &&
	       len % encoding->width == 0;
}

static struct key_text
key_text_from_file(const uint8_t *file, size_t len)
{
	const struct key_encoding *encoding = g_encodings;
	struct key_text text;

	while (!key_encoding_fits(encoding, file, len)) {
		encoding++;
	}
	text.encoding = encoding;
	text.bytes = file + strlen(encoding->mark);
	text.length = (len - strlen(encoding->mark)) / encoding->width;

	while (text.length > 0 && key_is_space(key_text_at(&text, 0))) {
		text.bytes += encoding->width;
		text.length--;
	}
	while (text.length > 0 && key_is_space(key_text_at(&text, text.length - 1))) {
		text.length--;
	}
	return text;
}

/* How many characters, from the first on, are of a kind. */
static size_t
key_text_span(const struct key_text *text, bool (*is_of_kind)(int c))
{
	size_t count = 0;

	while (count < text->length && is_of_kind(key_text_at(text, count))) {
		count++;
	}
	return count;
}

static int
key_parse_hex(const struct key_text *text, uint8_t key[PAC_KEY_SIZE], struct pac_error *err)
{
	size_t digits = key_text_span(text, key_is_digit);

	if (text->length == 0) {
		return pac_error_set(err, PAC_E_KEY_MALFORMED,
				     "The key file holds only white space." KEY_ADVICE);
	}
	if (digits < text->length) {
		return pac_error_set(
			err, PAC_E_KEY_MALFORMED,
			"The key file holds %zu characters of text, and character %zu is "
			"not a hex digit." KEY_ADVICE,
			text->length, digits + 1);
	}
	if (digits != KEY_DIGITS) {
		return pac_error_set(err, PAC_E_KEY_MALFORMED,
				     "The key file holds %zu hex digits." KEY_ADVICE, digits);
	}
	for (size_t i = 0; i < PAC_KEY_SIZE; i++) {
		key[i] = OPENSSL_hexchar2int(key_text_at(text, 2 * i)) << 4 |
			 OPENSSL_hexchar2int(key_text_at(text, 2 * i + 1));
	}
	return 0;
}

int
pac_key_parse(const uint8_t *file, size_t len, uint8_t key[PAC_KEY_SIZE], struct pac_error *err)
{
	struct key_text text;
	size_t digits;

	if (len == 0) {
		return pac_error_set(err, PAC_E_KEY_MALFORMED, "The key file is empty." KEY_ADVICE);
	}
	if (len > PAC_KEY_FILE_MAX) {
		return pac_error_set(err, PAC_E_KEY_MALFORMED,
				     "The key file is larger than %d bytes." KEY_ADVICE,
				     PAC_KEY_FILE_MAX);
	}

	/*
	 * 32 bytes that read as hex digits are a 128-bit key or a truncated one. Random bytes do
	 * that with a probability below 2^-100.
	 */
	text = key_text_from_file(file, len);
	digits = key_text_span(&text, key_is_digit);
	if (len == PAC_KEY_SIZE && digits < text.length) {
		memcpy(key, file, PAC_KEY_SIZE);
		return 0;
	}
	if (key_text_span(&text, key_is_printable) < text.length) {
		return pac_error_set(
			err, PAC_E_KEY_MALFORMED,
			"The key file holds %zu bytes that are not ASCII text%s." KEY_ADVICE, len,
			file[len - 1] == '\n' ? ", the last a newline" : "");
	}
	return key_parse_hex(&text, key, err);
}

/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Reading a user's key file. A message may give sizes and positions, but never a byte's value. */

#include "crypto/key.h"
#include "crypto/secret_file.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>

#define KEY_DIGITS (2 * PAC_KEY_SIZE)
/* A key in base64 is this many symbols and one '='. */
#define KEY_SYMBOLS 43
/* A random key's symbols have fewer capitals or small letters with a chance below 2^-18. */
#define FEWEST_OF_A_CASE 4

#define KEY_ADVICE                                                                            \
	" A key is 32 bytes: raw, as 64 hex digits, or in base64. If a volume has this key, " \
	"mend it or restore it from your copy. To make another, run "                         \
	"'(umask 077; set -C; openssl rand -hex 32 > NEW_FILE)'."

#define KEY_REFUSE(err, format, ...) \
	pac_error_set(err, PAC_E_KEY_MALFORMED, "The key " format KEY_ADVICE, ##__VA_ARGS__)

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

/* Tools wrap hex, and put one of these between its bytes or groups. */
static bool
key_is_of_hex(int c)
{
	return key_is_digit(c) || key_is_space(c) || c == ':' || c == '-';
}

static bool
key_is_capital(int c)
{
	return c >= 'A' && c <= 'Z';
}

static bool
key_is_small(int c)
{
	return c >= 'a' && c <= 'z';
}

/* Of base64's usual alphabet, or of the one for URLs. */
static bool
key_is_symbol(int c)
{
	return key_is_capital(c) || key_is_small(c) ||
	       (c > 0 && strchr("0123456789+/-_", c) != NULL);
}

static bool
key_is_of_base64(int c)
{
	return key_is_symbol(c) || key_is_space(c) || c == '=';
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

static size_t
key_text_count(const struct key_text *text, bool (*is_of_kind)(int c))
{
	size_t count = 0;

	for (size_t i = 0; i < text->length; i++) {
		count += is_of_kind(key_text_at(text, i));
	}
	return count;
}

/* A value that was cut from JSON or YAML may have kept its quotes. */
static void
key_text_unquote(struct key_text *text)
{
	int first = text->length > 2 ? key_text_at(text, 0) : 0;

	if ((first == '"' || first == '\'') && key_text_at(text, text->length - 1) == first) {
		text->bytes += text->encoding->width;
		text->length -= 2;
	}
}

static int
key_parse_hex(const struct key_text *text, uint8_t key[PAC_KEY_SIZE], struct pac_error *err)
{
	size_t digits = key_text_count(text, key_is_digit);

	if (digits != KEY_DIGITS) {
		return KEY_REFUSE(err, "has %zu hex digits.", digits);
	}
	for (size_t i = 0, taken = 0; i < text->length; i++) {
		int value = OPENSSL_hexchar2int(key_text_at(text, i));

		if (value >= 0) {
			key[taken / 2] = taken % 2 == 0 ? value << 4 : key[taken / 2] | value;
			taken++;
		}
	}
	return 0;
}

/* The text has KEY_SYMBOLS symbols. Fails unless an encoder would write just these. */
static bool
key_decode_base64(const struct key_text *text, uint8_t key[PAC_KEY_SIZE])
{
	struct {
		uint8_t given[KEY_SYMBOLS + 1], bytes[PAC_KEY_SIZE + 1];
	} work = { .given[KEY_SYMBOLS] = 'A' };
	bool exact;

	for (size_t i = 0, taken = 0; i < text->length; i++) {
		int c = key_text_at(text, i);

		if (key_is_symbol(c)) {
			work.given[taken++] = c == '-' ? '+' : c == '_' ? '/' : c;
		}
	}
	/* 'A' stands for zero bits, so the byte after the key holds the last symbol's spare ones.
	 */
	exact = EVP_DecodeBlock(work.bytes, work.given, sizeof(work.given)) == sizeof(work.bytes) &&
		work.bytes[PAC_KEY_SIZE] == 0;
	if (exact) {
		memcpy(key, work.bytes, PAC_KEY_SIZE);
	}
	pac_wipe(&work, sizeof(work));
	return exact;
}

static int
key_parse_base64(const struct key_text *text, uint8_t key[PAC_KEY_SIZE], struct pac_error *err)
{
	size_t symbols = key_text_count(text, key_is_symbol);
	size_t spaces = key_text_count(text, key_is_space);
	size_t padding = text->length - symbols - spaces;
	bool padded = padding == 1 && key_text_at(text, text->length - 1) == '=';

	if (symbols != KEY_SYMBOLS) {
		return KEY_REFUSE(
			err,
			"is text of which character %zu is not a hex digit, and as base64 it "
			"would be %zu bytes.%s",
			key_text_span(text, key_is_of_hex) + 1, symbols * 3 / 4,
			padding > 0 && symbols * 3 / 4 >= KEY_DIGITS ?
				" If a key file was encoded, pass it through 'base64 -d'." :
				"");
	}
	/* Decoded, a passphrase would pass for a random key. */
	if (padding == 0 &&
	    (spaces > 0 || key_text_count(text, key_is_capital) < FEWEST_OF_A_CASE ||
	     key_text_count(text, key_is_small) < FEWEST_OF_A_CASE)) {
		return KEY_REFUSE(err,
				  "looks like a passphrase. If it is base64, end it with '='.");
	}
	if ((padding > 0 && !padded) || !key_decode_base64(text, key)) {
		return KEY_REFUSE(err, "has the length of base64, but not its ending.");
	}
	return 0;
}

int
pac_key_parse(const uint8_t *file, size_t len, uint8_t key[PAC_KEY_SIZE], struct pac_error *err)
{
	struct key_text text;

	if (len == 0) {
		return KEY_REFUSE(err, "is empty.");
	}
	if (len > PAC_KEY_FILE_MAX) {
		return KEY_REFUSE(err, "is larger than %d bytes.", PAC_KEY_FILE_MAX);
	}

	/*
	 * No text that spells a key is as short as a raw one. 32 bytes that read as hex digits are
	 * a 128-bit key or a truncated one. Random bytes do that with a probability below 2^-100.
	 */
	text = key_text_from_file(file, len);
	if (len == PAC_KEY_SIZE && key_text_span(&text, key_is_digit) < text.length) {
		memcpy(key, file, PAC_KEY_SIZE);
		return 0;
	}
	if (key_text_span(&text, key_is_printable) < text.length) {
		return KEY_REFUSE(err, "has %zu bytes that are not ASCII text%s.", len,
				  file[len - 1] == '\n' ? ", the last a newline" : "");
	}
	if (text.length == 0) {
		return KEY_REFUSE(err, "is only white space.");
	}

	/* Hex comes first, so that 43 digits are a truncated key and not base64. */
	key_text_unquote(&text);
	if (key_text_span(&text, key_is_of_hex) == text.length) {
		return key_parse_hex(&text, key, err);
	}
	if (key_text_span(&text, key_is_of_base64) == text.length) {
		return key_parse_base64(&text, key, err);
	}
	return KEY_REFUSE(err,
			  "is text of which character %zu is not a hex digit, and character %zu is "
			  "not of base64.",
			  key_text_span(&text, key_is_of_hex) + 1,
			  key_text_span(&text, key_is_of_base64) + 1);
}

int
pac_key_file_read(const char *path, uint8_t key[PAC_KEY_SIZE], struct pac_error *err)
{
	uint8_t *file = pac_secret_alloc(PAC_KEY_FILE_MAX);
	struct pac_error cause;
	int rc;

	if (file == NULL) {
		return pac_error_set(err, PAC_E_NO_MEMORY, "there is no memory for the key");
	}
	rc = pac_secret_file_read_with(path, "key file", PAC_SECRET_FILE_WAIT, file,
				       PAC_KEY_FILE_MAX, err);
	if (rc == 0) {
		rc = pac_error_set(err, PAC_E_KEY_MALFORMED,
				   "the key file '%s' is empty: if it is a pipe, check the command "
				   "that writes to it",
				   path);
	} else if (rc > 0 && (rc = pac_key_parse(file, rc, key, &cause)) != 0) {
		pac_error_set(err, rc, "the key file '%s' holds no key. %s", path, cause.message);
	}
	pac_secret_free(file, PAC_KEY_FILE_MAX);
	return rc;
}

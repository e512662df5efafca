/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Telling a random key from a mistake. No test can prove a key random, so these only catch what
 * evidently is not. Each states how often a random key fails it. The sum is below 2^-32.
 */

#include "crypto/key.h"

/* A random key has about 30 different values, and fewer than this with a chance of 2^-42. */
#define FEWEST_VALUES 18
/* A random key repeats one value more often than this with a chance of 2^-39. */
#define MOST_REPEATS 8
/* A random key has this many equal steps in a row, at any stride, with a chance of 2^-47. */
#define PATTERN_STEPS 8
/* A random key has more small letters and spaces than this with a chance of 2^-38. */
#define MOST_LETTERS 19

static bool
key_repeats_values(const uint8_t *key)
{
	uint8_t counts[UINT8_MAX + 1] = {};
	unsigned values = 0, most = 0;

	for (size_t i = 0; i < PAC_KEY_SIZE; i++) {
		values += counts[key[i]]++ == 0;
		most = PAC_MAX(most, counts[key[i]]);
	}
	pac_wipe(counts, sizeof(counts));
	return values < FEWEST_VALUES || most > MOST_REPEATS;
}

/* A part that comes twice has steps of zero at its length. A counter has steps of one. */
static bool
key_has_pattern(const uint8_t *key)
{
	for (size_t stride = 1; stride + PATTERN_STEPS <= PAC_KEY_SIZE; stride++) {
		unsigned run = 0;
		uint8_t last = 0;

		for (size_t i = stride; i < PAC_KEY_SIZE; i++) {
			uint8_t step = key[i] - key[i - stride];

			run = step == last ? run + 1 : 1;
			last = step;
			if (run == PATTERN_STEPS) {
				return true;
			}
		}
	}
	return false;
}

/* Text may have white space, the escape that starts a colour, and zeroes as padding. */
static bool
key_is_ascii_text(uint8_t byte)
{
	return (byte >= ' ' && byte <= '~') || (byte >= '\t' && byte <= '\r') || byte == '\033' ||
	       byte == '\0';
}

/* Whether the key is UTF-8, perhaps cut short. A random key is, with a chance of 2^-33. */
static bool
key_is_utf8_text(const uint8_t *key)
{
	unsigned owed = 0;

	for (size_t i = 0; i < PAC_KEY_SIZE; i++) {
		if (owed > 0 && (key[i] & 0xc0) == 0x80) {
			owed--;
		} else if (owed == 0 && key[i] >= 0xc2 && key[i] <= 0xf4) {
			owed = 1 + (key[i] >= 0xe0) + (key[i] >= 0xf0);
		} else if (owed > 0 || !key_is_ascii_text(key[i])) {
			return false;
		}
	}
	return true;
}

/* Words in an older character set, such as Latin-1. */
static bool
key_is_mostly_letters(const uint8_t *key)
{
	unsigned letters = 0;

	for (size_t i = 0; i < PAC_KEY_SIZE; i++) {
		letters += key[i] == ' ' || (key[i] >= 'a' && key[i] <= 'z');
	}
	return letters > MOST_LETTERS;
}

int
pac_key_check_random(const uint8_t key[PAC_KEY_SIZE], struct pac_error *err)
{
	bool text = key_is_utf8_text(key) || key_is_mostly_letters(key);
	bool pattern = key_has_pattern(key);

	if (!text && !pattern && !key_repeats_values(key)) {
		return 0;
	}
	return pac_error_set(err, PAC_E_KEY_MALFORMED,
			     "The new key is not random, so it could be guessed: it %s. To make a "
			     "key, run 'pacctl keygen FILE'.",
			     text && !pattern ?
				     "is text, such as a passphrase or an error message" :
				     "repeats a value or follows a pattern");
}

/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "util/text.h"

#include <limits.h>
#include <string.h>
#include <sys/types.h>
#include <wchar.h>
#include <wctype.h>

/* The two ranges change the direction in which the rest of a line is shown. */
size_t
pac_text_printable(const char *text)
{
	mbstate_t state = {};
	wchar_t character;
	ssize_t length = mbrtowc(&character, text, strnlen(text, MB_LEN_MAX), &state);

	if (length <= 0 || !iswprint(character) || (character >= 0x202a && character <= 0x202e) ||
	    (character >= 0x2066 && character <= 0x2069)) {
		return 0;
	}
	return length;
}

void
pac_text_make_printable(char *text)
{
	while (*text != '\0') {
		size_t length = pac_text_printable(text);

		if (length == 0) {
			*text++ = '?';
		}
		text += length;
	}
}

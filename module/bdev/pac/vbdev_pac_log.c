/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_log.h"

/* Room for a volume's name and an error's message. */
#define MAX_LENGTH 1536

void
vbdev_pac_log(enum spdk_log_level level, const char *file, int line, const char *func,
	      const char *format, ...)
{
	char text[MAX_LENGTH], escaped[4 * MAX_LENGTH], *end = escaped;
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);

	for (const unsigned char *c = (unsigned char *)text; *c != '\0'; c++) {
		/* U+0080 to U+009F, which are controls too. */
		if (c[0] == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0) {
			c++;
			end += sprintf(end, "\\x%02x", *c);
		} else if (*c < ' ' || *c == 0x7f) {
			end += sprintf(end, "\\x%02x", *c);
		} else {
			*end++ = *c;
		}
	}
	spdk_log(level, file, line, func, "%.*s\n", (int)(end - escaped), escaped);
}

/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "util/error.h"

#include <stdarg.h>
#include <stdio.h>

int
pac_error_set_parameter(struct pac_error *err, int code, const char *parameter, const char *format,
			...)
{
	size_t end = sizeof(err->message) - 1;
	va_list args;
	int length;

	va_start(args, format);
	length = vsnprintf(err->message, sizeof(err->message), format, args);
	va_end(args);

	/* JSON cannot carry half a character, so a message that was cut loses its last one. */
	if (length > (int)end) {
		do {
			end--;
		} while (end > 0 && (err->message[end] & 0xc0) == 0x80);
		err->message[end] = '\0';
	}
	err->code = code;
	err->parameter = parameter;
	return code;
}

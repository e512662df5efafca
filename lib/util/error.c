/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "util/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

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

bool
pac_error_is_about(const struct pac_error *err, const char *parameter)
{
	return err->parameter != NULL && strcmp(err->parameter, parameter) == 0;
}

int
pac_error_from_errno(struct pac_error *err, const char *action, const char *path)
{
	int code = errno == ENOENT || errno == ENOTDIR ? PAC_E_NO_DEVICE : PAC_E_IO;

	return pac_error_set(err, code, "cannot %s '%s': %s", action, path, strerror(errno));
}

/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "anchor/password.h"
#include "crypto/key.h"
#include "crypto/secret_file.h"
#include "util/util.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* Leave out what an editor adds. Returns where the rest begins. */
static const char *
password_trim(const char *text, size_t *length)
{
	size_t mark = strlen(BYTE_ORDER_MARK);

	if (*length >= mark && memcmp(text, BYTE_ORDER_MARK, mark) == 0) {
		text += mark;
		*length -= mark;
	}
	while (*length > 0 && (text[*length - 1] == '\n' || text[*length - 1] == '\r')) {
		--*length;
	}
	return text;
}

int
pac_password_read(const char *path, const char *option, void *password, size_t size,
		  struct pac_error *err)
{
	char text[2 * PAC_PASSWORD_MAX];
	struct pac_error cause;
	int rc = pac_secret_file_read(path, "password file", text, sizeof(text), &cause);
	size_t length = PAC_MAX(rc, 0);
	const char *start = password_trim(text, &length);

	if (rc == PAC_E_KEY_MALFORMED || length > size) {
		rc = pac_error_set(err, PAC_E_ANCHOR_DOWN,
				   "The password file '%s' holds more than the %zu bytes of a "
				   "password. Give as %s a file with the password alone.",
				   path, size, option);
	} else if (rc < 0) {
		rc = pac_error_set(err, PAC_E_ANCHOR_DOWN, "The anchor's %s is unusable: %s.",
				   option, cause.message);
	} else {
		memcpy(password, start, length);
		rc = length;
	}
	pac_wipe(text, sizeof(text));
	return rc;
}

/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "commands.h"
#include "report.h"

#include "crypto/key.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

static bool
key_write(int fd)
{
	uint8_t key[PAC_KEY_SIZE];
	char text[2 * PAC_KEY_SIZE + 1];
	struct pac_error unlucky;
	bool written;

	do {
		if (getentropy(key, sizeof(key)) != 0) {
			return false;
		}
	} while (pac_key_check_random(key, &unlucky) != 0);
	for (size_t i = 0; i < sizeof(key); i++) {
		snprintf(&text[2 * i], 3, "%02x", key[i]);
	}
	text[sizeof(text) - 1] = '\n';
	/* A short write sets no errno. */
	errno = ENOSPC;
	written = write(fd, text, sizeof(text)) == sizeof(text);
	pac_wipe(key, sizeof(key));
	pac_wipe(text, sizeof(text));
	return written;
}

int
ctl_keygen(const struct ctl_args *args, struct pac_error *err)
{
	const char *path = args->operand;
	int fd, rc;

	if (strcmp(path, "-") == 0) {
		return pac_error_set(err, PAC_E_INVALID, "a key is never printed: name a new file");
	}
	if (pac_process_guard(err) != 0) {
		return err->code;
	}
	fd = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);
	if (fd < 0 && errno == EEXIST) {
		return pac_error_set(err, PAC_E_UNCONFIRMED,
				     "'%s' exists, and may be the only key to a volume: name a new "
				     "file",
				     path);
	}
	if (fd < 0) {
		return pac_error_from_errno(err, "create", path);
	}
	rc = key_write(fd) ? pac_key_file_sync(path, err) :
			     pac_error_from_errno(err, "write", path);
	close(fd);
	if (rc != 0) {
		unlink(path);
		return rc;
	}
	ctl_report_text("key_file", path);
	return 0;
}

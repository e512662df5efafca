/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Reading a key from the kernel's keyrings. The C library has no functions for these calls. */

#include "crypto/key.h"

#include <linux/keyctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Returns the key's whole length, or a negative errno. */
static long
kernel_read(const char *description, void *buffer, size_t size)
{
	long serial, length;

	/*
	 * Only a thread that can reach a key through its own keyrings may read it, and systemd
	 * gives a service a session keyring that does not lead to its user's.
	 */
	syscall(SYS_keyctl, KEYCTL_LINK, KEY_SPEC_USER_KEYRING, KEY_SPEC_THREAD_KEYRING);
	serial = syscall(SYS_request_key, "user", description, NULL, 0);
	length = serial < 0 ? serial : syscall(SYS_keyctl, KEYCTL_READ, serial, buffer, size);
	length = length < 0 ? -errno : length;
	syscall(SYS_keyctl, KEYCTL_UNLINK, KEY_SPEC_USER_KEYRING, KEY_SPEC_THREAD_KEYRING);
	return length;
}

int
pac_key_kernel_read(const char *description, void *buffer, size_t size, struct pac_error *err)
{
	long length = kernel_read(description, buffer, size);

	if (length > (long)size) {
		pac_wipe(buffer, size);
		return pac_error_set(err, PAC_E_KEY_MALFORMED,
				     "the kernel's key '%s' is larger than %zu bytes", description,
				     size);
	}
	if (length >= 0) {
		return length;
	}
	if (length == -ENOKEY || length == -EKEYEXPIRED || length == -EKEYREVOKED) {
		return pac_error_set(err, PAC_E_NO_KEY,
				     "the kernel's keyring %s '%s' of the type 'user': as user %u, "
				     "pipe the key into 'keyctl padd user DESCRIPTION @u'",
				     length == -ENOKEY	    ? "has no key" :
				     length == -EKEYEXPIRED ? "has only an expired key" :
							      "has only a revoked key",
				     description, getuid());
	}
	return pac_error_set(err, PAC_E_NO_KEY, "the kernel's key '%s' cannot be read (%s): %s",
			     description, strerror(-length),
			     length == -EPERM || length == -ENOSYS ?
				     "allow the calls keyctl and request_key, which a container's "
				     "seccomp profile may forbid" :
				     "check its description and its permissions with keyctl");
}

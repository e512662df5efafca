/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* What the tpm2: anchor needs of its process. The tests with a TPM are in test/e2e. */

#include "ut.h"
#include "crypto/key.h"

#include <sys/wait.h>
#include <unistd.h>

static int
use_openssl(void)
{
	uint8_t key[PAC_KEY_SIZE] = {}, derived[PAC_KEY_SIZE];

	return pac_key_derive(key, NULL, 0, "label", 0, derived);
}

static void
use_openssl_last(void)
{
	_exit(use_openssl() == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
}

/* A call that outlives its volume may still be running then. Exit handlers run newest first. */
static void
test_openssl_works_until_the_process_is_gone(void)
{
	pid_t child = fork();
	int status;

	if (child == 0) {
		atexit(use_openssl_last);
		use_openssl();
		exit(EXIT_FAILURE);
	}
	UT_REQUIRE(waitpid(child, &status, 0) == child);
	CU_ASSERT(status == 0);
}

UT_SUITE(UT_TEST(test_openssl_works_until_the_process_is_gone));

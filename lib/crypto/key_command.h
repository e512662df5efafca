/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Getting a key from a program that the operator names, such as a key server's client. */

#ifndef PAC_KEY_COMMAND_H
#define PAC_KEY_COMMAND_H

#include "crypto/key.h"

#include <stdatomic.h>

/*
 * Run argv, with no shell, and parse what it prints like a key file. The program gets a session of
 * its own, no input, and none of this process's descriptors. Only the calling thread waits for it.
 * The program's process group is killed if it takes too long, if it prints too much, or once *stop
 * is true.
 *
 * Fails with PAC_E_KEY_MALFORMED if the output is no key, with PAC_E_INVALID if argv cannot be
 * used, and with PAC_E_NO_KEY if the program failed. The message then quotes the end of its
 * standard error, less anything that could be a key.
 */
int pac_key_command_run(char *const argv[], uint32_t timeout_ms, const atomic_bool *stop,
			uint8_t key[PAC_KEY_SIZE], struct pac_error *err);

#endif

/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Key material: where it is kept, how it is read from a user's file, how it is derived. */

#ifndef PAC_KEY_H
#define PAC_KEY_H

#include "crypto/gcm.h"

/* The largest key file that is looked at. */
#define PAC_KEY_FILE_MAX 4096

/*
 * Call this before a key is read, and always on the same thread. From then on the process dumps no
 * core, and none of its memory is swapped to a disk. Fails with PAC_E_NO_MEMORY if the machine has
 * such swap and the process may not lock its memory.
 */
int pac_process_guard(struct pac_error *err);

/* Zeroed, page-aligned memory that stays out of core dumps. Returns NULL without memory. */
void *pac_secret_alloc(size_t size);

/* Wipe and release. Accepts NULL. */
void pac_secret_free(void *secret, size_t size);

/* Zero memory in a way that the compiler cannot drop. */
void pac_wipe(void *buf, size_t len);

/*
 * Read a key file's bytes: 32 raw ones, or text that spells them in hex or in base64. Fails with
 * PAC_E_KEY_MALFORMED and a message that describes what was found without showing any of it.
 */
int pac_key_parse(const uint8_t *file, size_t len, uint8_t key[PAC_KEY_SIZE],
		  struct pac_error *err);

/* Read and parse a key file of any mode, or a pipe. Blocks, so it is for tools. */
int pac_key_file_read(const char *path, uint8_t key[PAC_KEY_SIZE], struct pac_error *err);

/*
 * Read a key of the type "user" from the kernel's keyrings: this user's, and the session's. Returns
 * its length. Fails with PAC_E_KEY_MALFORMED if that is above size, or else with PAC_E_NO_KEY.
 */
int pac_key_kernel_read(const char *description, void *buffer, size_t size, struct pac_error *err);

/*
 * For a key that is new to a volume. Fails with PAC_E_KEY_MALFORMED if it is evidently not random.
 * A random key is refused with a chance below 2^-32.
 */
int pac_key_check_random(const uint8_t key[PAC_KEY_SIZE], struct pac_error *err);

/* Make a key file and the folders that lead to it durable. Blocks. Fails with PAC_E_NO_KEY. */
int pac_key_file_sync(const char *path, struct pac_error *err);

/* HKDF-SHA-256, with info = label | le64(index). Returns 0 or PAC_E_NO_MEMORY. */
int pac_key_derive(const uint8_t key[PAC_KEY_SIZE], const void *salt, size_t salt_len,
		   const char *label, uint64_t index, uint8_t derived[PAC_KEY_SIZE]);

#endif

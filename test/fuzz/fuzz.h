/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * What the fuzz targets share.
 *
 * Random bytes would never pass a MAC, and seldom the checks behind it. So a target builds a
 * valid object, applies the input to it as patches, and gives the result its MAC or checksum.
 * The empty input leaves the object valid, and each target asserts that it is accepted.
 */

#ifndef PAC_FUZZ_H
#define PAC_FUZZ_H

#include "engine/ondisk/envelope.h"

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size);
int LLVMFuzzerInitialize(int *argc, char ***argv);

/* A small volume, set up before the first input. */
extern struct pac_layout g_fuzz_layout;
extern struct pac_hasher *g_fuzz_hasher;
extern struct pac_meta_cipher *g_fuzz_cipher;

/* Each patch is a 16-bit position, a length, and 1 to 8 bytes to put there. */
void fuzz_patch(void *object, size_t object_size, const uint8_t *input, size_t size);

/* Flip one bit, which the input chooses. */
void fuzz_flip(void *object, size_t object_size, const uint8_t *input, size_t size);

/* Make a folder, which is removed with its contents at the exit. There can be only one. */
const char *fuzz_folder(void);

void fuzz_log_nothing(const char *line);

/* Whether this is one of the small volume's physical blocks. */
bool fuzz_is_pblock(uint64_t pblock);

/* Assert that a refusal has one of two codes, and a message. */
void fuzz_check_error(int rc, const struct pac_error *err, int code, int other_code);

#endif

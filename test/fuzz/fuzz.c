/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "fuzz.h"

#include <ftw.h>
#include <stdio.h>

#define PATCH_HEADER_SIZE 3

struct pac_layout g_fuzz_layout;
struct pac_hasher *g_fuzz_hasher;
struct pac_meta_cipher *g_fuzz_cipher;

static char g_folder[] = "/dev/shm/pac_fuzz.XXXXXX";

int
LLVMFuzzerInitialize(int *argc, char ***argv)
{
	const uint8_t key[PAC_KEY_SIZE] = { 1 };
	static const struct pac_keys keys = { .generation_shift = 32 };
	struct pac_error err;

	(void)argc;
	(void)argv;
	pac_layout_init(&g_fuzz_layout, 1000, 1100, 16, PAC_MAX_FANOUT, false);
	g_fuzz_hasher = pac_hasher_create(key);
	g_fuzz_cipher = pac_gcm_init(&err) == 0 ? pac_meta_cipher_create(&keys) : NULL;
	assert(g_fuzz_hasher != NULL && g_fuzz_cipher != NULL);
	return 0;
}

void
fuzz_patch(void *object, size_t object_size, const uint8_t *input, size_t size)
{
	while (size > PATCH_HEADER_SIZE) {
		uint32_t position = input[0] | input[1] << 8;
		/* The top bits scale the rest down, because an object's fields crowd at its start.
		 */
		size_t offset = (position % 4096 >> position / 4096 % 8) % object_size;
		size_t length = PAC_MIN(input[2] % 8u + 1, size - PATCH_HEADER_SIZE);

		memcpy((uint8_t *)object + offset, input + PATCH_HEADER_SIZE,
		       PAC_MIN(length, object_size - offset));
		input += PATCH_HEADER_SIZE + length;
		size -= PATCH_HEADER_SIZE + length;
	}
}

void
fuzz_flip(void *object, size_t object_size, const uint8_t *input, size_t size)
{
	uint16_t bit = 0;

	memcpy(&bit, input, PAC_MIN(size, sizeof(bit)));
	((uint8_t *)object)[bit / 8 % object_size] ^= 1 << bit % 8;
}

bool
fuzz_is_pblock(uint64_t pblock)
{
	return pblock >= g_fuzz_layout.first_pblock && pblock < g_fuzz_layout.needs[PAC_DEV_DATA];
}

void
fuzz_check_error(int rc, const struct pac_error *err, int code, int other_code)
{
	assert(rc == code || rc == other_code);
	assert(err->code == rc && err->message[0] != '\0');
}

static int
path_remove(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	(void)status;
	(void)type;
	(void)walk;
	return remove(path);
}

static void
folder_remove(void)
{
	nftw(g_folder, path_remove, 8, FTW_DEPTH | FTW_PHYS);
}

const char *
fuzz_folder(void)
{
	if (mkdtemp(g_folder) == NULL) {
		abort();
	}
	atexit(folder_remove);
	return g_folder;
}

void
fuzz_log_nothing(const char *line)
{
	(void)line;
}

/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Opens a view, writes what the volume held then to the file "plain", forgets every block, and
 * closes the view. After "open" and after "read" it prints that word, and waits for SIGUSR1.
 * Usage: view_reader RPC_SOCKET NAME KEY_FILE
 */

#include "../../app/pacctl/progress.h"
#include "../../app/pacctl/view.h"

#include "crypto/key.h"
#include "posix/posix.h"

#include <signal.h>
#include <stdio.h>

#define SAMPLES 600

static sigset_t g_go;

static void
stand_by(const char *word)
{
	int number;

	puts(word);
	fflush(stdout);
	sigwait(&g_go, &number);
}

/* A list of runs and gaps must read as one large read does. The volume has filled these blocks. */
static int
gather_check(struct ctl_view *view, struct pac_error *err)
{
	const struct pac_posix_device *base = &view->bases[PAC_DEV_DATA];
	static uint8_t whole[3 * SAMPLES][PAC_BLOCK_SIZE], some[SAMPLES][PAC_BLOCK_SIZE];
	uint64_t blocks[SAMPLES];

	for (uint64_t i = 0; i < SAMPLES; i++) {
		blocks[i] = i < SAMPLES / 2 ? i + i / 50 : 3 * SAMPLES - 2 * i + SAMPLES / 2;
	}
	if (ctl_view_gather(view, PAC_DEV_DATA, blocks, SAMPLES, some, err) != 0) {
		return err->code;
	}
	if (base->read(base->ctx, whole, 0, sizeof(whole)) != 0) {
		return pac_error_set(err, PAC_E_IO, "the large read has failed");
	}
	for (uint64_t i = 0; i < SAMPLES; i++) {
		if (memcmp(some[i], whole[blocks[i]], PAC_BLOCK_SIZE) != 0) {
			return pac_error_set(err, PAC_E_IO, "a gathered block differs");
		}
	}
	return 0;
}

static int
plain_write(struct pac_posix *volume, struct pac_error *err)
{
	uint8_t *plain = malloc(volume->info.size);
	FILE *file = fopen("plain", "w");
	int rc;

	assert(plain != NULL && file != NULL);
	rc = pac_posix_read(volume, 0, plain, volume->info.size, err);
	if (rc == 0 && fwrite(plain, volume->info.size, 1, file) != 1) {
		rc = pac_error_from_errno(err, "write", "plain");
	}
	fclose(file);
	free(plain);
	return rc;
}

static int
view_read(struct ctl_view *view, const char *key_file, struct pac_error *err)
{
	uint8_t key[PAC_KEY_SIZE];
	struct pac_posix volume = { .key = key, .warn = ctl_warn };
	struct pac_options opts;
	int rc;

	pac_options_init(&opts);
	opts.inspect = true;
	memcpy(volume.bases, view->bases, sizeof(volume.bases));
	pac_posix_anchor_give(&volume.anchor, view->record);
	rc = pac_key_file_read(key_file, key, err);
	rc = rc ?: pac_posix_open(&volume, &volume.anchor, &opts, err);
	rc = rc ?: plain_write(&volume, err);
	rc = pac_posix_close(&volume, rc, err);
	return rc ?: gather_check(view, err);
}

/* The read carries the news to the target. */
static int
view_forget_all(struct ctl_view *view, struct pac_error *err)
{
	uint8_t block[PAC_BLOCK_SIZE];

	for (int dev = 0; dev < PAC_DEVS; dev++) {
		ctl_view_forget(view, dev, 0, UINT64_MAX);
	}
	return ctl_view_gather(view, PAC_DEV_DATA, &(uint64_t){ 0 }, 1, block, err);
}

int
main(int argc, char **argv)
{
	struct ctl_view view;
	struct pac_error err;
	int rc;

	assert(argc == 4);
	sigaddset(&g_go, SIGUSR1);
	sigprocmask(SIG_BLOCK, &g_go, NULL);
	rc = ctl_view_open(&view, argv[1], argv[2], ".", &err);
	if (rc == 0) {
		stand_by("open");
		rc = view_read(&view, argv[3], &err) ?: view_forget_all(&view, &err);
	}
	if (rc == 0) {
		stand_by("read");
	}
	if (ctl_view_close(&view, rc, &err) != 0) {
		puts(err.message);
		return 1;
	}
	return 0;
}

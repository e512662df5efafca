/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A disk and an anchor that can fail, beneath the real file system code. The linker sends the
 * store's system calls and the anchor's calls here. The files are real, but nothing is synced:
 * each change is logged until its sync, so that a power cut can undo any of them.
 *
 * Every write is also checked for plaintext, and every nonce for a repeat.
 */

#ifndef TEST_DISK_H
#define TEST_DISK_H

#include "fs/fs.h"

#include "anchor/call.h"

/* All names and contents in the tests have this in them. */
#define DISK_SECRET "plaintext"

struct disk {
	/* Changes to the store and calls to the anchor so far, and the one that ends the process.
	 */
	uint64_t events, dies_at;
	bool dead;
	/* The next read, write or sync from this event on fails once. */
	uint64_t fails_at;
	uint64_t failures;
	/* Each read takes at least this long. */
	struct timespec read_time;
	/* The store takes no more space. */
	bool full;
	/* Swaps fail, whether or not they take effect. */
	bool anchor_down;
	/* Runs once, at the next sync or swap. */
	void (*meanwhile)(void);

	unsigned short entropy[3];
	bool has_record;
	uint8_t record[PAC_ANCHOR_SIZE];
};

extern struct disk g_disk;

/* Start afresh, with no anchor record. */
void disk_reset(const char *store);

/* Once the file system has been closed: come back to life, after a kill or after a power cut. */
void disk_restart(bool power_cut);

/* Let the lease run out, with no other owner to take it, or renew it. */
void disk_set_lease(bool holds);

/* The real call, for the reference folder. */
int __real_fallocate(int fd, int mode, off_t offset, off_t length);

#endif

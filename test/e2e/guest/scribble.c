/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Runs in the guest. Writes and reads a disk through a buffer that another thread keeps changing.
 * What such a write stores is undefined, but it must be readable. Overwrites the disk's start.
 *
 * Usage: scribble DEVICE BLOCK_SIZE WRITES
 */

#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define PAGE	   4096
#define MAX_LENGTH (64 * 1024)
#define SPAN	   (4 * 1024 * 1024)
#define WORDS	   (MAX_LENGTH / sizeof(uint64_t))

static _Alignas(PAGE) volatile uint64_t g_live[WORDS];
static _Alignas(PAGE) uint64_t g_still[WORDS];
static _Atomic uint64_t g_sweeps;

/* One word in every 256 bytes, so that even an emulated CPU is soon back at each block. */
static void *
scribble(void *unused)
{
	for (;;) {
		uint64_t sweep = ++g_sweeps;

		for (size_t i = 0; i < WORDS; i += 32) {
			g_live[i] = sweep;
		}
	}
	return unused;
}

static void
check(ssize_t done, size_t length, const char *what, off_t offset)
{
	if (done != (ssize_t)length) {
		err(1, "%s %zu bytes at %jd", what, length, (intmax_t)offset);
	}
}

int
main(int argc, char **argv)
{
	unsigned int seed = 1;
	pthread_t thread;
	int fd, block_size, writes, raced = 0;

	if (argc != 4) {
		errx(2, "usage: scribble DEVICE BLOCK_SIZE WRITES");
	}
	block_size = atoi(argv[2]);
	writes = atoi(argv[3]);
	fd = open(argv[1], O_RDWR | O_DIRECT);
	if (fd < 0) {
		err(1, "%s", argv[1]);
	}
	if (pthread_create(&thread, NULL, scribble, NULL) != 0) {
		errx(1, "cannot start a thread");
	}

	/* A write counts only if the buffer changed while it lasted. */
	while (raced < writes) {
		off_t offset = rand_r(&seed) % (SPAN / block_size) * block_size;
		size_t length = (1 + rand_r(&seed) % (MAX_LENGTH / block_size)) * block_size;
		uint64_t before = g_sweeps;

		check(pwrite(fd, (void *)g_live, length, offset), length, "writing", offset);
		raced += g_sweeps > before + 1;
		check(pread(fd, g_still, length, offset), length, "reading", offset);
		check(pread(fd, (void *)g_live, length, offset), length, "rereading", offset);
	}
	printf("%d\n", raced);
	return 0;
}

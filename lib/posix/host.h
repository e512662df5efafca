/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The engine's host on files. The calling thread is both the update thread and the only reactor.
 * I/O goes through the page cache as soon as it is submitted, and the next step completes it.
 */

#ifndef PAC_POSIX_HOST_H
#define PAC_POSIX_HOST_H

#include "posix/anchor.h"
#include "posix/device.h"
#include "engine/ondisk/format.h"
#include "engine/pac.h"

/* Takes one line, without its end, about a fault that need not fail the call in progress. */
typedef void (*pac_posix_warn_fn)(const char *format, ...) __attribute__((format(printf, 1, 2)));

struct pac_posix_msg_queue {
	struct pac_msg *msgs[PAC_CHANNEL_MSGS];
	uint32_t taken;
	uint32_t put;
};

struct pac_posix_host {
	const struct pac_posix_device *bases; /* PAC_DEVS of them */
	struct pac_posix_anchor *anchor;
	/* For a clone or a revert. Set it before the open. */
	struct pac_posix_anchor *snapshot;
	/* Whichever of those two had the latest call. */
	struct pac_posix_anchor *called;
	/* What the engine has last read from an anchor. For a snapshot, that is its record. */
	struct pac_seal record;
	struct pac_volume *vol;

	struct pac_dev_io *finished;
	struct pac_dev_io **finished_end;
	struct pac_posix_msg_queue posts;
	struct pac_posix_msg_queue replies;
	bool release_asked;
	pac_posix_warn_fn warn;
	/* The last errno of a base that was passed to warn, so that a repeat is left out. */
	int last_warned;
};

/* Make host->vol, which the caller frees. The context of its one channel is the host. */
int pac_posix_host_init(struct pac_posix_host *host, const struct pac_posix_device *bases,
			struct pac_posix_anchor *anchor, const struct pac_options *opts,
			const uint8_t key[PAC_KEY_SIZE], pac_posix_warn_fn warn,
			struct pac_error *err);

/* Deliver what has arrived, and poll. Returns whether anything happened. */
bool pac_posix_host_step(struct pac_posix_host *host);

/* Call this after a step in which nothing happened. It sleeps until there may be work. */
void pac_posix_host_sleep(struct pac_posix_host *host);

/* The host's source of random bytes, which needs no ctx. Ends the program if there are none. */
void pac_posix_random(void *ctx, void *buf, size_t len);

#endif
